//! Settings that must not be shown.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, de};

use super::error::StartError;
use crate::model::SettingError;

/// A password or token. It appears in no debug output and in no error.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

crate::schema_of!(Secret, String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(secret)")
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        // Serde's own message would quote the value.
        let unquoted = |_| de::Error::custom("a secret must be a string; put it in quotes");
        String::deserialize(input).map(Self).map_err(unquoted)
    }
}

/// A secret given as `KEY`, or to be read at start-up from the file that `KEY_file` names.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecretSource {
    Inline(Secret),
    File(PathBuf),
}

impl SecretSource {
    /// Takes whichever of the two forms of `key` is set.
    pub fn choose(
        key: &str,
        inline: Option<Secret>,
        file: Option<PathBuf>,
    ) -> Result<Option<Self>, SettingError> {
        match (inline, file) {
            (Some(_), Some(_)) => Err(SettingError::new(
                key,
                format!("set `{key}` or `{key}_file`, not both"),
            )),
            (Some(secret), None) if secret.0.is_empty() => {
                Err(SettingError::new(key, "this is empty; give it a value"))
            }
            (inline, file) => Ok(inline.map(Self::Inline).or(file.map(Self::File))),
        }
    }

    pub async fn read(&self) -> Result<Secret, StartError> {
        let path = match self {
            Self::Inline(secret) => return Ok(secret.clone()),
            Self::File(path) => path,
        };
        let text = tokio::fs::read_to_string(path).await.map_err(|error| {
            StartError::new(format!(
                "cannot read the secret in {}: {error}",
                path.display()
            ))
        })?;
        // What an editor adds is no part of the secret.
        let text = text.trim_start_matches('\u{feff}');
        match text.trim_matches(['\r', '\n']) {
            "" => Err(StartError::new(format!(
                "{} is empty; put the secret in it",
                path.display()
            ))),
            secret => Ok(Secret(secret.to_owned())),
        }
    }
}
