//! Reading and cleaning strangers' text.

pub mod charset;
pub mod html;
mod plain;
mod quoting;
pub mod wrapping;

pub use self::plain::{fold, indented, one_line, printable, reorders, shorten};
pub use self::quoting::{quote, quote_optional};
