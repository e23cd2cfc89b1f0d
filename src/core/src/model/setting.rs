//! What the settings of every part have in common.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::parse_error::ParseError;

/// A setting that has the right type and still cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct SettingError {
    /// Its key, in the table that was being read.
    pub key: String,
    pub message: String,
}

impl SettingError {
    pub fn new(key: &str, message: impl fmt::Display) -> Self {
        Self {
            key: key.to_owned(),
            message: message.to_string(),
        }
    }
}

/// A table that takes no keys.
#[derive(Debug, Default, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoKeys {}

/// What the operator calls an adapter or a link. Safe in logs, labels and record keys.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Name(Arc<str>);

impl Name {
    pub(crate) fn of_console() -> Self {
        Self("console".into())
    }

    pub(crate) fn generate() -> Self {
        Self(format!("{:016x}", rand::random::<u64>()).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        if (1..=64).contains(&written.len()) && written.bytes().all(plain) {
            Ok(Self(written.to_ascii_lowercase().into()))
        } else {
            Err(ParseError::Name(written.into()))
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

crate::serde_as_text!(Name);
