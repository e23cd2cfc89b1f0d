//! The keys of a `zephyr-server`.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;

use encoding_rs::Encoding;
use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::model::SettingError;

use crate::settings::{charset_named, check_realm};

const DEFAULT_ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 2103);

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    listen: Option<SocketAddrV4>,
    realm: String,
    keytab: Option<PathBuf>,
    #[serde(default)]
    trust_claims: bool,
    charset: Option<String>,
}

/// A realm is made only from settings that have been checked.
pub(super) struct Realm {
    pub(super) name: String,
    pub(super) listen: SocketAddrV4,
    /// There is no keytab where claims are trusted.
    pub(super) keytab: Option<PathBuf>,
    pub(super) charset: Option<&'static Encoding>,
}

impl Settings {
    pub(super) fn check(self) -> Result<Realm, SettingError> {
        let Self {
            listen,
            realm,
            keytab,
            trust_claims,
            charset,
        } = self;
        check_realm(&realm)?;
        match (&keytab, trust_claims) {
            (Some(_), true) => Err(SettingError::new(
                "trust_claims",
                "this would make `keytab` useless; remove one",
            )),
            (None, false) => {
                let why = "set this to the key of zephyr/zephyr or, in a realm without Kerberos, set `trust_claims = true`";
                Err(SettingError::new("keytab", why))
            }
            _ => Ok(Realm {
                name: realm,
                listen: listen.unwrap_or(DEFAULT_ADDRESS),
                keytab,
                charset: charset_named(charset)?,
            }),
        }
    }
}

impl Realm {
    /// Returns where our own notices say that they come from.
    pub(super) fn address(&self) -> Ipv4Addr {
        let address = *self.listen.ip();
        if address.is_unspecified() {
            Ipv4Addr::LOCALHOST
        } else {
            address
        }
    }

    /// Returns whether a name, or the bare `@REALM` that means everyone, is in this realm.
    pub(super) fn holds(&self, name: &str) -> bool {
        name.rsplit_once('@')
            .is_some_and(|(_, realm)| realm.eq_ignore_ascii_case(&self.name))
    }

    pub(super) fn is_everyone(&self, recipient: &[u8]) -> bool {
        recipient.is_empty()
            || recipient
                .strip_prefix(b"@")
                .is_some_and(|it| it.eq_ignore_ascii_case(self.name.as_bytes()))
    }
}
