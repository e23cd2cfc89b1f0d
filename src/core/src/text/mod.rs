//! Reading and cleaning strangers' text.

use std::str::FromStr;

pub mod charset;
pub mod html;
mod plain;
mod quoting;
pub mod search;
pub mod template;
mod words;
pub mod wrapping;

pub use self::plain::{fold, indented, one_line, printable, reorders, shorten};
pub use self::quoting::{quote, quote_optional};
pub(crate) use self::words::words;

/// Whether a label can stand in any header without quotes.
pub fn is_word(label: &str) -> bool {
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !label.is_empty() && label.bytes().all(is_in_word)
}

/// Compiles a regular expression that no input has a part in.
#[expect(
    clippy::expect_used,
    reason = "The patterns are made of constants, and the tests compile them."
)]
pub fn compile<R: FromStr<Err = regex::Error>>(pattern: &str) -> R {
    pattern.parse().expect("a valid pattern")
}
