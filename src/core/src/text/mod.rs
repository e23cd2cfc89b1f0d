//! Reading and cleaning strangers' text.

pub mod charset;
pub mod html;
mod plain;

pub use self::plain::{fold, indented, one_line, printable, reorders, shorten};
