//! Breaking long lines for a terminal, and joining them again for a screen that breaks its own.
//!
//! Both only trade spaces for line breaks, take linear time, and leave alone whatever may not be
//! prose.

mod join;
mod shape;
#[cfg(test)]
mod tests;
mod wrap;

pub use self::join::join;
pub use self::wrap::{fits, wrap};
