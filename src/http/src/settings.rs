//! The `[http]` table.

use std::net::{Ipv4Addr, SocketAddr};
use std::num::{NonZeroU16, NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use axum::http::HeaderName;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use url::Url;
use windrose_core::model::{Network, SettingError};

use crate::Outbound;
use crate::outbound::CONNECTIONS_PER_HOST;

const MAX_CONNECTIONS: usize = 1 << 20;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub listen: SocketAddr,
    public_url: Option<String>,
    allow_outbound: Vec<Network>,
    max_outbound_per_host: NonZeroU16,
    pub(crate) tls_certificate: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) trusted_proxies: Vec<Network>,
    /// Names the console's user, in a request from a trusted proxy.
    pub(crate) user_header: Option<String>,
    pub console: bool,
    pub(crate) max_body_bytes: usize,
    pub(crate) max_connections: usize,
    pub(crate) max_connections_per_address: Option<NonZeroUsize>,
    /// Requests a second for each caller.
    pub(crate) rate_limit: Option<NonZeroU32>,
    /// Also ends a connection that sits idle between requests.
    #[serde(deserialize_with = "time_setting")]
    #[schemars(with = "String")]
    pub(crate) header_timeout: Duration,
    /// An upload is given up once nothing of it has come for so long.
    #[serde(deserialize_with = "time_setting")]
    #[schemars(with = "String")]
    pub(crate) upload_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 8080).into(),
            public_url: None,
            allow_outbound: Vec::new(),
            max_outbound_per_host: CONNECTIONS_PER_HOST,
            tls_certificate: None,
            tls_key: None,
            trusted_proxies: Vec::new(),
            user_header: None,
            console: true,
            // Room for one event of the largest size, however it is escaped, or a batch of ordinary
            // ones.
            max_body_bytes: 8 << 20,
            max_connections: 4096,
            max_connections_per_address: None,
            rate_limit: None,
            header_timeout: Duration::from_secs(30),
            upload_timeout: Duration::from_secs(30),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<(), SettingError> {
        let is_web =
            |url: &str| Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        let invalid = |key: &str, why: &str| Err(SettingError::new(key, why));
        if self.tls_certificate.is_some() && self.tls_key.is_none() {
            return invalid(
                "tls_certificate",
                "this needs its `tls_key`; set both, or neither",
            );
        }
        if self.tls_key.is_some() && self.tls_certificate.is_none() {
            return invalid(
                "tls_key",
                "this needs its `tls_certificate`; set both, or neither",
            );
        }
        if let Some(url) = &self.public_url
            && !is_web(url)
        {
            return invalid(
                "public_url",
                "write this as https://HOST or http://HOST:PORT",
            );
        }
        if !(1..=MAX_CONNECTIONS).contains(&self.max_connections) {
            return invalid("max_connections", "give from 1 to a million");
        }
        if let Some(header) = &self.user_header {
            if self.trusted_proxies.is_empty() {
                return invalid(
                    "user_header",
                    "only a proxy is believed; list it in `trusted_proxies`",
                );
            }
            if header.parse::<HeaderName>().is_err() {
                return invalid(
                    "user_header",
                    "give a header's name, such as \"X-Remote-User\"",
                );
            }
        }
        if self.max_body_bytes < 1024 {
            return invalid("max_body_bytes", "give at least 1024");
        }
        Ok(())
    }

    /// The URL has no slash at its end.
    pub fn public_url(&self) -> Option<&str> {
        self.public_url
            .as_deref()
            .map(|url| url.trim_end_matches('/'))
    }

    /// Tells whether people reach the gateway by HTTPS.
    pub fn is_encrypted(&self) -> bool {
        match self.public_url() {
            Some(url) => url.to_ascii_lowercase().starts_with("https:"),
            None => self.tls_key.is_some(),
        }
    }

    /// Returns the client for addresses that users give.
    pub fn guarded_client(&self) -> Outbound {
        Outbound::guarded(self.allow_outbound.clone(), self.max_outbound_per_host)
    }
}

/// Reads a time such as "30s", for `deserialize_with`.
pub fn time_setting<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let written = String::deserialize(input)?;
    match humantime::parse_duration(&written) {
        Ok(time) if (1..=86_400).contains(&time.as_secs()) => Ok(time),
        _ => Err(de::Error::custom(
            "write a time from a second to a day, such as \"30s\"",
        )),
    }
}
