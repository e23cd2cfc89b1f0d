//! The keys of a `zephyr-client`.

use std::path::PathBuf;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::model::{Host, SettingError};

use crate::kerberos::Login;
use crate::settings::{charset_named, check_realm, is_plain};

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    servers: Vec<Host>,
    realm: String,
    principal: String,
    keytab: Option<PathBuf>,
    charset: Option<String>,
}

/// A realm is made only from settings that have been checked.
pub(super) struct Realm {
    pub(super) servers: Vec<Host>,
    /// The principal includes its realm.
    pub(super) principal: String,
    /// There is no login in a realm without Kerberos.
    pub(super) login: Option<Login>,
    /// This charset is assumed for notices that name none.
    pub(super) charset: Option<&'static Encoding>,
}

impl Settings {
    pub(super) fn check(self) -> Result<Realm, SettingError> {
        let Self {
            servers,
            realm,
            principal,
            keytab,
            charset,
        } = self;
        if servers.is_empty() {
            return Err(SettingError::new(
                "servers",
                "this is empty; list the realm's servers as HOST or HOST:PORT",
            ));
        }
        check_realm(&realm)?;
        let (name, home) = principal.split_once('@').unwrap_or((&principal, &realm));
        if !is_plain(name) || !is_plain(home) {
            return Err(SettingError::new("principal", "write this as NAME@REALM"));
        }
        if home != realm && home.eq_ignore_ascii_case(&realm) {
            let why = format!("case matters in a realm's name; write {home} and {realm} alike");
            return Err(SettingError::new("principal", why));
        }
        let charset = charset_named(charset)?;
        let principal = format!("{name}@{home}");
        let login = keytab.map(|keytab| Login {
            keytab,
            principal: principal.clone(),
            realm,
        });
        Ok(Realm {
            servers,
            principal,
            login,
            charset,
        })
    }
}
