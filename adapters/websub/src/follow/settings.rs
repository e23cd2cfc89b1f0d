//! A link's own keys.

use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::model::SettingError;
use windrose_core::runtime::{Secret, SecretSource, StartError};

use crate::urls::web_url;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinkSettings {
    pub(super) hub: Option<String>,
    pub(super) topic: Option<String>,
    #[serde(deserialize_with = "windrose_http::time_setting")]
    #[schemars(with = "String")]
    pub(super) poll_every: Duration,
    pub(super) secret_over_http: bool,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self {
            hub: None,
            topic: None,
            poll_every: Duration::from_secs(900),
            secret_over_http: false,
            token: None,
            token_file: None,
        }
    }
}

impl LinkSettings {
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        for (key, url) in [("hub", &self.hub), ("topic", &self.topic)] {
            if let Some(url) = url {
                web_url(url).map_err(|why| SettingError::new(key, why))?;
            }
        }
        self.token()?;
        Ok(())
    }

    pub(crate) async fn authorization(&self) -> Result<Option<String>, StartError> {
        let Ok(Some(source)) = self.token() else {
            return Ok(None);
        };
        Ok(Some(format!("Bearer {}", source.read().await?.expose())))
    }

    fn token(&self) -> Result<Option<SecretSource>, SettingError> {
        SecretSource::choose("token", self.token.clone(), self.token_file.clone())
    }
}
