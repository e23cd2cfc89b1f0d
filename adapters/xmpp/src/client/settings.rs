//! The keys of an `xmpp-client` and of its links.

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
    jid: String,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
    server: Option<Host>,
    ca_file: Option<PathBuf>,
    max_stanza_bytes: Option<usize>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    pub(super) nick: Option<String>,
    password: Option<Secret>,
    password_file: Option<PathBuf>,
}

impl LinkSettings {
    pub(super) fn password(&self) -> Result<Option<SecretSource>, SettingError> {
        SecretSource::choose(
            "password",
            self.password.clone(),
            self.password_file.clone(),
        )
    }
}

/// An account is made only from settings that have been checked.
pub(super) struct Account {
    pub(super) jid: BareJid,
    pub(super) user: String,
    pub(super) password: SecretSource,
    /// Without a server, DNS is asked.
    pub(super) server: Option<Host>,
    /// Without a file, the system's authorities are trusted.
    pub(super) ca_file: Option<PathBuf>,
    pub(super) max_stanza_bytes: usize,
}

impl Settings {
    pub(super) fn check(self) -> Result<Account, SettingError> {
        let Self {
            jid,
            password,
            password_file,
            server,
            ca_file,
            max_stanza_bytes,
        } = self;
        let max_stanza_bytes = stanza_limit(max_stanza_bytes)?;
        let malformed =
            || SettingError::new("jid", "write the account as NAME@DOMAIN, with no resource");
        let jid = jid.parse::<BareJid>().map_err(|_| malformed())?;
        let user = jid.node().ok_or_else(malformed)?.to_string();
        let password =
            SecretSource::choose("password", password, password_file)?.ok_or_else(|| {
                SettingError::new(
                    "password",
                    "the account needs one; set `password` or `password_file`",
                )
            })?;
        Ok(Account {
            jid,
            user,
            password,
            server,
            ca_file,
            max_stanza_bytes,
        })
    }
}
