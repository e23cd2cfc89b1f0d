//! The tables that belong to the daemon itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::Scheme;

pub(crate) const DEFAULT_DATA_DIR: &str = "windrose-data";

/// The keys before the first table.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Top {
    pub(super) data_dir: PathBuf,
}

impl Default for Top {
    fn default() -> Self {
        Self { data_dir: DEFAULT_DATA_DIR.into() }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Metrics {
    pub(crate) listen: SocketAddr,
}

impl Default for Metrics {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 9464).into() }
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Identity {
    realm: Option<String>,
    xmpp_domain: Option<String>,
    mail_domain: Option<String>,
}

impl Identity {
    pub(super) fn schemes(self) -> Vec<Scheme> {
        vec![
            Scheme {
                name: windrose_zephyr::SCHEME,
                ignores_case: false,
                is_private: false,
                tag_mark: None,
                home: self.realm,
            },
            Scheme {
                name: windrose_xmpp::SCHEME,
                ignores_case: true,
                is_private: true,
                tag_mark: None,
                home: self.xmpp_domain,
            },
            Scheme {
                name: windrose_email::SCHEME,
                ignores_case: true,
                is_private: true,
                tag_mark: Some('+'),
                home: self.mail_domain,
            },
        ]
    }
}
