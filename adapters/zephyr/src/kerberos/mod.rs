//! Kerberos 5 as Zephyr uses it: nothing is encrypted, and each datagram has a keyed checksum.

#[expect(unsafe_code, reason = "the binding to libkrb5")]
mod acceptor;
#[expect(unsafe_code, reason = "the binding to libkrb5")]
mod context;
mod error;
#[expect(unsafe_code, reason = "the binding to libkrb5")]
mod ffi;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::runtime::StartError;

pub(crate) use self::acceptor::{Accepted, Acceptor};
use self::context::Credentials;
pub(crate) use self::context::{Context, Key};
pub(crate) use self::error::KerberosError;
use crate::wire::{Notice, SignError, Signer};

/// The bytes that need escaping differ from one authenticator to the next, by two or so.
const ESCAPES: usize = 24;

/// The usage keeps a checksum made for one direction from being used in the other.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Usage {
    ToServer = 1027,
    ToClient = 1029,
}

/// A session key is a secret of one client and the server. It has no `Debug`, so that it cannot be
/// logged.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SessionKey {
    enctype: i32,
    #[serde(with = "hex")]
    bytes: Vec<u8>,
}

/// The service's principal is the same on every server of a realm.
pub(crate) fn service_in(realm: &str) -> String {
    format!("zephyr/zephyr@{realm}")
}

/// The library's own errors do not name the file.
pub(crate) async fn require_readable(keytab: &Path) -> Result<(), StartError> {
    let refusal = |error| {
        StartError::new(format!(
            "cannot read the keytab {}: {error}; check `keytab`",
            keytab.display()
        ))
    };
    tokio::fs::File::open(keytab).await.map_err(refusal)?;
    Ok(())
}

/// A login holds what it takes to get a ticket for a realm's Zephyr servers.
#[derive(Debug, Clone)]
pub(crate) struct Login {
    pub(crate) keytab: PathBuf,
    pub(crate) principal: String,
    pub(crate) realm: String,
}

pub(crate) struct Ticket {
    credentials: Credentials,
    key: Key,
    overhead: usize,
}

impl Ticket {
    /// Blocks on the KDC.
    pub(crate) fn fetch(login: &Login) -> Result<Self, KerberosError> {
        let credentials =
            Credentials::from_keytab(&login.keytab, &login.principal, &service_in(&login.realm))?;
        let mut ticket = Self {
            key: credentials.context.prepare(&credentials.session_key())?,
            credentials,
            overhead: 0,
        };
        let sample = Notice::default();
        ticket.overhead = ticket.encode_signed(&sample)?.len() - sample.header_len() + ESCAPES;
        Ok(ticket)
    }

    pub(crate) fn key(&self) -> SessionKey {
        self.credentials.session_key()
    }

    /// The time is by the KDC's clock, so it shows our skew.
    pub(crate) fn issued(&self) -> Timestamp {
        self.credentials.issued()
    }

    pub(crate) fn expires(&self) -> Timestamp {
        self.credentials.expires()
    }

    fn encode_signed(&self, notice: &Notice) -> Result<Vec<u8>, KerberosError> {
        let notice = Notice {
            claims_authentic: true,
            authenticator: self.credentials.authenticator()?,
            ..notice.clone()
        };
        notice.encode_signed(|covered| {
            self.credentials
                .context
                .checksum(&self.key, Usage::ToServer, covered)
        })
    }
}

impl Signer for Ticket {
    fn sign(&self, notice: &Notice) -> Result<Vec<u8>, SignError> {
        self.encode_signed(notice)
            .map_err(|error| SignError(Box::new(error)))
    }

    fn overhead(&self) -> usize {
        self.overhead
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::captures;

    #[test]
    fn captured_checksums_hold_for_their_own_bytes_and_direction_only() {
        let context = Context::new().unwrap();
        let mut checked = 0;
        for capture in captures::all() {
            let (_, checksum) = Notice::parse(&capture.datagram).unwrap();
            let Some(mut checksum) = checksum else {
                continue;
            };
            let Some(captured) = capture.kerberos else {
                continue;
            };
            let key = context
                .prepare(&SessionKey {
                    enctype: captured.enctype,
                    bytes: captured.session_key,
                })
                .unwrap();
            let was_made_for =
                |usage: Usage| captured.checksum_valid && captured.key_usage == usage as i32;
            let ours = context
                .checksum(&key, Usage::ToServer, &checksum.covered)
                .unwrap();
            assert_eq!(
                ours == checksum.value,
                was_made_for(Usage::ToServer),
                "{}",
                capture.name
            );
            assert_eq!(
                context.verifies(&key, Usage::ToClient, &checksum),
                was_made_for(Usage::ToClient),
                "{}",
                capture.name
            );

            checksum.covered.push(0);
            assert!(!context.verifies(&key, Usage::ToClient, &checksum));
            checksum.covered.pop();
            checksum.value.pop();
            assert!(!context.verifies(&key, Usage::ToClient, &checksum));
            checked += 1;
        }
        assert!(checked > 5);
    }
}
