//! The tables that belong to the daemon itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::policy::Scheme;

pub(super) const DEFAULT_DATA_DIR: &str = "windrose-data";

/// The keys before the first table.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TopLevel {
    pub(super) data_dir: PathBuf,
    /// More files of settings, by names or patterns that are relative to this one.
    include: Vec<String>,
}

impl Default for TopLevel {
    fn default() -> Self {
        Self {
            data_dir: DEFAULT_DATA_DIR.into(),
            include: Vec::new(),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metrics {
    pub(crate) listen: SocketAddr,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9464).into(),
        }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Identity {
    realm: Option<Domain>,
    xmpp_domain: Option<Domain>,
    mail_domain: Option<Domain>,
}

/// What follows the @ in an address.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
struct Domain(String);

impl TryFrom<String> for Domain {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        let is_forbidden =
            |character: char| character.is_whitespace() || "@/:*,".contains(character);
        if written.is_empty() || written.contains(is_forbidden) {
            return Err("write only what follows the @ in people's addresses");
        }
        Ok(Self(written))
    }
}

impl Identity {
    pub(super) fn schemes(self) -> Vec<Scheme> {
        vec![
            Scheme {
                name: windrose_zephyr::SCHEME,
                ignores_case: false,
                is_private: false,
                tag_mark: None,
                home: self.realm.map(|domain| domain.0),
            },
            Scheme {
                name: windrose_xmpp::SCHEME,
                ignores_case: true,
                is_private: true,
                tag_mark: None,
                home: self.xmpp_domain.map(|domain| domain.0),
            },
            Scheme {
                name: windrose_email::SCHEME,
                ignores_case: true,
                is_private: true,
                tag_mark: Some('+'),
                home: self.mail_domain.map(|domain| domain.0),
            },
        ]
    }
}
