//! The `[adapter.NAME]` table.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::{NonZeroU8, NonZeroU16};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use windrose_core::model::{Direction, Network, SettingError};
use windrose_core::runtime::{Secret, SecretSource};
use windrose_http::time_setting;

use crate::endpoint::spell_domain;

/// This limit leaves room for the text in an event.
const MAX_KEPT_BYTES: usize = 700_000;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(crate) domain: String,
    pub(crate) smtp_listen: Option<SocketAddr>,
    #[schemars(with = "Option<String>")]
    pub(crate) lmtp_listen: Option<Socket>,
    pub(crate) tls_certificate: Option<PathBuf>,
    pub(crate) tls_key: Option<PathBuf>,
    pub(crate) auth_without_tls: bool,
    pub(crate) authserv_id: Option<String>,
    pub(crate) verified_domains: Vec<String>,
    mta_networks: Option<Vec<Network>>,
    pub(crate) max_message_bytes: usize,
    pub(crate) max_kept_bytes: usize,
    pub(crate) max_connections: NonZeroU16,
    #[serde(deserialize_with = "time_setting")]
    #[schemars(with = "String")]
    pub(crate) idle_timeout: Duration,
    #[schemars(with = "Option<String>")]
    pub(crate) relay: Option<RelayUrl>,
    pub(crate) relay_user: Option<String>,
    relay_password: Option<Secret>,
    relay_password_file: Option<PathBuf>,
    pub(crate) relay_ca_file: Option<PathBuf>,
    pub(crate) bounce_days: NonZeroU8,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            domain: String::new(),
            smtp_listen: None,
            lmtp_listen: None,
            tls_certificate: None,
            tls_key: None,
            auth_without_tls: false,
            authserv_id: None,
            verified_domains: Vec::new(),
            mta_networks: None,
            // This has room for a file of the usual `store.max_file_size`, in base64.
            max_message_bytes: 37_000_000,
            max_kept_bytes: MAX_KEPT_BYTES,
            max_connections: NonZeroU16::MIN.saturating_add(99),
            idle_timeout: Duration::from_secs(300),
            relay: None,
            relay_user: None,
            relay_password: None,
            relay_password_file: None,
            relay_ca_file: None,
            bounce_days: NonZeroU8::MIN.saturating_add(2),
        }
    }
}

impl Settings {
    /// Returns the settings with their domains spelled as they are compared.
    pub(crate) fn checked(mut self) -> Result<Self, SettingError> {
        let spell = |key: &str, domain: &str| {
            spell_domain(domain).ok_or_else(|| {
                SettingError::new(key, "give a bare domain, such as \"lists.example.org\"")
            })
        };
        self.domain = spell("domain", &self.domain)?;
        for domain in &mut self.verified_domains {
            *domain = spell("verified_domains", domain)?;
        }
        let password = self.relay_password()?;
        let invalid = |key: &str, why: &str| Err(SettingError::new(key, why));
        if !self.listens() && self.relay.is_none() {
            return invalid("relay", "set this, `smtp_listen` or `lmtp_listen`");
        }
        if self.tls_certificate.is_some() != self.tls_key.is_some() {
            return invalid(
                "tls_key",
                "set both `tls_certificate` and `tls_key`, or neither",
            );
        }
        if self.authserv_id.is_some() == self.verified_domains.is_empty() {
            return invalid(
                "verified_domains",
                "set both `authserv_id` and `verified_domains`, or neither",
            );
        }
        if self.max_message_bytes < 1024 {
            return invalid("max_message_bytes", "give at least 1024");
        }
        if self.max_kept_bytes > MAX_KEPT_BYTES {
            return invalid("max_kept_bytes", "give at most 700000");
        }
        if password.is_some() != self.relay_user.is_some() {
            return invalid(
                "relay_user",
                "set both `relay_user` and `relay_password`, or neither",
            );
        }
        Ok(self)
    }

    pub(crate) fn check_link(&self, direction: Direction) -> Result<(), SettingError> {
        match direction {
            Direction::Out | Direction::Both if self.relay.is_none() => Err(SettingError::new(
                "adapter",
                "this adapter cannot send; set its `relay`",
            )),
            Direction::In if !self.listens() => Err(SettingError::new(
                "adapter",
                "this adapter takes no mail; set its `smtp_listen` or `lmtp_listen`",
            )),
            _ => Ok(()),
        }
    }

    /// An MTA that has the Unix socket leaves loopback to local users, who could forge its word.
    pub(crate) fn is_mta(&self, address: IpAddr) -> bool {
        match (&self.mta_networks, &self.lmtp_listen) {
            (Some(networks), _) => networks.iter().any(|network| network.contains(address)),
            (None, Some(Socket::Unix(_))) => false,
            (None, _) => address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST,
        }
    }

    pub(crate) fn listens(&self) -> bool {
        self.smtp_listen.is_some() || self.lmtp_listen.is_some()
    }

    pub(crate) fn relay_password(&self) -> Result<Option<SecretSource>, SettingError> {
        SecretSource::choose(
            "relay_password",
            self.relay_password.clone(),
            self.relay_password_file.clone(),
        )
    }
}

/// Where LMTP listens.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Socket {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl TryFrom<String> for Socket {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        match written.parse::<SocketAddr>() {
            Ok(address) if address.port() == 25 => {
                Err("LMTP may not use port 25; take 24, or a socket's path")
            }
            Ok(address) => Ok(Self::Tcp(address)),
            Err(_) if written.contains('/') => {
                Ok(Self::Unix(written.trim_start_matches("unix:").into()))
            }
            Err(_) => Err("write IP:PORT, or a socket's path with a / in it"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct RelayUrl {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) tls_mode: TlsMode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum TlsMode {
    None,
    StartTls,
    Tls,
}

impl TryFrom<String> for RelayUrl {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        const FORM: &str = "write smtp://HOST:PORT or smtps://HOST:PORT; the first may end in ?tls=required or ?tls=none";
        let url = Url::parse(&written)
            .ok()
            .filter(|url| url.path().len() <= 1)
            .ok_or(FORM)?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("move the login to `relay_user` and `relay_password`");
        }
        let host = url
            .host_str()
            .ok_or(FORM)?
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        let is_here = host == "localhost"
            || host
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback());
        let (tls_mode, port) = match (url.scheme(), url.query()) {
            ("smtps", None) => (TlsMode::Tls, 465),
            ("smtp", None) if is_here => (TlsMode::None, 25),
            ("smtp", None | Some("tls=required")) => (TlsMode::StartTls, 25),
            ("smtp", Some("tls=none")) => (TlsMode::None, 25),
            _ => return Err(FORM),
        };
        Ok(Self {
            host,
            port: url.port().unwrap_or(port),
            tls_mode,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relay_elsewhere_needs_tls_unless_it_is_waived() {
        let read = |url: &str| {
            RelayUrl::try_from(url.to_owned())
                .map(|url| (url.port, url.tls_mode))
                .ok()
        };
        assert_eq!(read("smtp://[::1]"), Some((25, TlsMode::None)));
        assert_eq!(
            read("smtp://mail.example.org:587"),
            Some((587, TlsMode::StartTls))
        );
        assert_eq!(
            read("smtp://mail.example.org?tls=none"),
            Some((25, TlsMode::None))
        );
        assert_eq!(read("smtps://localhost"), Some((465, TlsMode::Tls)));
        for wrong in [
            "mail.example.org:25",
            "smtp://me:secret@mail.example.org",
            "smtp://a?tls=maybe",
        ] {
            assert_eq!(read(wrong), None, "{wrong}");
        }
    }
}
