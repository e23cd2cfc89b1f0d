//! Making sure that a change is made to the state that its maker saw.

use std::fmt;
use std::str::FromStr;

use super::digest::Digest;
use super::parse_error::ParseError;

/// Stands for one state of a channel's rules, or of a subscription.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version(u64);

impl Version {
    pub(crate) fn of(state: &[u8]) -> Self {
        Self(Digest::of(&[state]).short())
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl FromStr for Version {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let number = u64::from_str_radix(written, 16);
        number.map(Self).map_err(|_| ParseError::Version)
    }
}

crate::serde_as_text!(Version);

/// What must still be so for a change to be made.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Precondition {
    #[default]
    None,
    /// The thing has one of these versions.
    Versions(Vec<Version>),
    /// The subscription still awaits a decision.
    Undecided,
}

impl Precondition {
    pub(crate) fn admits(&self, current: Version) -> bool {
        match self {
            Self::None | Self::Undecided => true,
            Self::Versions(versions) => versions.contains(&current),
        }
    }
}

impl From<Version> for Precondition {
    fn from(version: Version) -> Self {
        Self::Versions(vec![version])
    }
}
