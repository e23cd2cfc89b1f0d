//! The tables that belong to the daemon itself.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::{Scheme, SettingError};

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

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Store {
    nats: Vec<String>,
    /// Beyond this the oldest events are removed.
    pub(super) max_size: Option<Size>,
    /// With less free space on the disk, new events are refused.
    pub(crate) min_free: Option<Size>,
}

/// Such as "10GB" or "512MiB".
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Size(pub(crate) u64);

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        let size = written.trim().parse::<ByteSize>().ok().filter(|size| *size >= ByteSize::mb(1));
        size.map(|size| Self(size.0)).ok_or("write a size of a megabyte or more, such as \"10GB\" or \"512MiB\"")
    }
}

impl Store {
    pub(super) fn check(&self) -> Result<(), SettingError> {
        match self.nats.is_empty() {
            true => Ok(()),
            false => Err(SettingError::new("nats", "this Windrose stores in SQLite only; leave the list empty")),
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
