//! The keys of an `xmpp-component`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio_xmpp::jid::BareJid;
use windrose_core::model::{Host, SettingError};
use windrose_core::runtime::{Secret, SecretSource};

use crate::stanza::stanza_limit;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    domain: String,
    server: Host,
    secret: Option<Secret>,
    secret_file: Option<PathBuf>,
    max_stanza_bytes: Option<usize>,
}

/// A config is made only from settings that have been checked.
pub(super) struct Config {
    pub(super) domain: String,
    pub(super) server: Host,
    pub(super) secret: SecretSource,
    pub(super) max_stanza_bytes: usize,
}

impl Settings {
    pub(super) fn check(self) -> Result<Config, SettingError> {
        let Self {
            domain,
            server,
            secret,
            secret_file,
            max_stanza_bytes,
        } = self;
        let domain = domain
            .parse::<BareJid>()
            .ok()
            .filter(|jid| jid.node().is_none())
            .ok_or_else(|| {
                SettingError::new(
                    "domain",
                    "write the component's domain, as in bridge.example.org",
                )
            })?;
        let secret = SecretSource::choose("secret", secret, secret_file)?.ok_or_else(|| {
            SettingError::new(
                "secret",
                "the server asks for one; set `secret` or `secret_file`",
            )
        })?;
        Ok(Config {
            domain: domain.to_string(),
            server,
            secret,
            max_stanza_bytes: stanza_limit(max_stanza_bytes)?,
        })
    }
}
