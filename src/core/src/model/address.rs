//! Where someone is found in one protocol.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::parse_error::ParseError;

/// A scheme and a name in it, written `scheme:name`.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address(Arc<str>);

impl Address {
    pub fn new(scheme: &str, name: &str) -> Self {
        Self([scheme, ":", name].concat().into())
    }

    /// Makes `scheme:user@domain`.
    pub(crate) fn of_user(scheme: &str, user: &str, domain: &str) -> Self {
        Self([scheme, ":", user, "@", domain].concat().into())
    }

    /// Takes back what [`Self::as_str`] has given.
    pub(crate) fn from_checked(address: &str) -> Self {
        Self(address.into())
    }

    pub fn scheme(&self) -> &str {
        self.0.split_once(':').map_or("", |(scheme, _)| scheme)
    }

    pub fn name(&self) -> &str {
        self.0.split_once(':').map_or("", |(_, name)| name)
    }

    /// The address as logs show it. What follows a URL's host is often a key, and an outlet's query may
    /// name an unlisted channel.
    pub fn without_secrets(&self) -> &str {
        if let Some(url) = self.name().strip_prefix("//")
            && let Some(host_end) = url.find(['/', '?'])
        {
            let rest = &url[host_end..];
            return &self.0[..self.0.len() - rest.len()];
        }
        self.0.split_once('?').map_or(&self.0, |(person, _)| person)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Address {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        match written.split_once(':') {
            Some((scheme, name)) => Ok(Self::new(&scheme.to_ascii_lowercase(), name)),
            None => Err(ParseError::Address(written.into())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(Address);
