//! Places in the log.

use std::fmt;
use std::str::FromStr;

use super::ParseError;

/// A place in the log. Only a store gives meaning to its number.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cursor(u64);

impl Cursor {
    /// The place before every event.
    pub const START: Self = Self(0);

    /// The place after every event that there will ever be.
    pub(crate) const END: Self = Self(u64::MAX);

    pub fn from_position(position: u64) -> Self {
        Self(position)
    }

    /// Reading from here starts with the event at this cursor.
    pub fn just_before(self) -> Self {
        Self(self.0.saturating_sub(1))
    }

    pub fn position(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Cursor {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; 8];
        hex::decode_to_slice(written, &mut bytes).map_err(|_| ParseError::Cursor)?;
        Ok(Self(u64::from_be_bytes(bytes)))
    }
}

crate::serde_as_text!(Cursor);
