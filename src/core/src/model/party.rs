//! The names under which rights are held.

use std::fmt;
use std::str::FromStr;

use super::address::Address;
use super::parse_error::ParseError;
use crate::text::fold;

/// What people see as the sender of the gateway's own notices.
pub(crate) const GATEWAY_NAME: &str = "windrose";
pub(super) const GATEWAY_SCHEME: &str = "gateway";
pub(crate) const MAX_NAME_BYTES: usize = 256;

/// One person or service of this site.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PrincipalName(String);

impl PrincipalName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Reads a name as a directory or a person spells it, such as `John.Smith`.
    pub fn in_any_case(written: &str) -> Result<Self, ParseError> {
        written.to_lowercase().parse()
    }

    /// Whether what they write would pass for the gateway's own word.
    pub(crate) fn is_gateways(&self) -> bool {
        fold(&self.0) == GATEWAY_NAME
    }

    /// Takes back what [`Self::as_str`] has given.
    pub(crate) fn from_checked(name: &str) -> Self {
        Self(name.into())
    }

    pub(crate) fn is_unwritable(&self) -> bool {
        self.0.starts_with('\0')
    }

    /// A name that no settings file and no protocol can hold.
    pub(crate) fn unwritable(length: usize) -> Self {
        Self("\0".repeat(length))
    }
}

impl FromStr for PrincipalName {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let odd = |c: char| c.is_whitespace() || c.is_control() || "/@:!*?".contains(c);
        if written.to_lowercase() != written {
            Err(ParseError::PrincipalCase(written.into()))
        } else if matches!(written, "anyone" | "authenticated") {
            Err(ParseError::ReservedPrincipal(written.into()))
        } else if written.is_empty() || written.len() > MAX_NAME_BYTES || written.contains(odd) {
            Err(ParseError::Principal(written.into()))
        } else {
            Ok(Self(written.to_owned()))
        }
    }
}

impl fmt::Display for PrincipalName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(PrincipalName);

/// Somebody whose name is proved, and who can therefore hold a subscription or a grant.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Party {
    Member(PrincipalName),
    /// Somebody from another site, such as a JID on another server.
    Outsider(Address),
}

impl Party {
    /// Whether it is the sender of the gateway's own notices.
    pub fn is_gateway(&self) -> bool {
        matches!(self, Self::Outsider(address) if address.scheme() == GATEWAY_SCHEME)
    }
}

impl FromStr for Party {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        if written.contains(':') {
            written.parse().map(Self::Outsider)
        } else {
            written.parse().map(Self::Member)
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Member(name) => name.fmt(f),
            Self::Outsider(address) => address.fmt(f),
        }
    }
}

crate::serde_as_text!(Party);
