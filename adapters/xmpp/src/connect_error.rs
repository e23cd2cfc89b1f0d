//! Why an attempt to connect to the server failed.

use std::io;

use rustls::pki_types::InvalidDnsNameError;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::xmlstream::{ReadError, RecvFeaturesError};
use windrose_core::runtime::StartError;

use crate::stanza_error::StanzaError;

/// Each variant names the stage that failed, and tells the operator what to check.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectError {
    #[error(transparent)]
    Setup(#[from] StartError),
    #[error("the server does not answer; check `server`")]
    Timeout,
    #[error("cannot reach {server}: {source}; check `server`")]
    Unreachable {
        server: String,
        source: NegotiationError,
    },
    #[error("no verified TLS with {domain}: {source}; check `jid` and `ca_file`")]
    Tls {
        domain: String,
        source: NegotiationError,
    },
    #[error("cannot log in as {jid}: {source}; check `jid` and `password`")]
    Login {
        jid: BareJid,
        source: NegotiationError,
    },
    #[error("cannot start a session: {0}; see the server's log")]
    Session(#[source] NegotiationError),
    #[error("cannot attach as {domain}: {source}")]
    Attach {
        domain: String,
        source: NegotiationError,
    },
}

/// This is the cause of a failure within one stage.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NegotiationError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Idna(#[from] idna::Errors),
    #[error(transparent)]
    ServerName(#[from] InvalidDnsNameError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Features(Box<RecvFeaturesError>),
    #[error(transparent)]
    Sasl(Box<tokio_xmpp::Error>),
    #[error("the server does not offer STARTTLS")]
    StartTlsNotOffered,
    #[error("the server refused STARTTLS")]
    StartTlsRefused,
    #[error(transparent)]
    Bind(StanzaError),
    #[error("the server ended the stream")]
    StreamEnded,
    #[error("that is no port for components; check `server`")]
    NotComponentPort,
    #[error("{condition}; {}", advice_for(condition))]
    HandshakeRefused { condition: String },
}

impl From<RecvFeaturesError> for NegotiationError {
    fn from(error: RecvFeaturesError) -> Self {
        Self::Features(Box::new(error))
    }
}

impl From<tokio_xmpp::Error> for NegotiationError {
    fn from(error: tokio_xmpp::Error) -> Self {
        Self::Sasl(Box::new(error))
    }
}

fn advice_for(condition: &str) -> &'static str {
    match condition {
        "not-authorized" => "check `secret` and `domain`",
        "host-unknown" => "check `domain`, and that the server has a component of that name",
        "conflict" => "another program is attached under this domain; stop it",
        _ => "check `server`, and see its log",
    }
}
