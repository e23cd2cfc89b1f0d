//! A notice that the server must act on, and the reply that its handler gives.

use std::net::SocketAddr;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use windrose_core::control::ControlError;
use windrose_core::model::Address;
use windrose_core::policy::{Claim, Proof};

use crate::SCHEME;
use crate::kerberos::SessionKey;
use crate::wire::{AckKind, Kind, Notice};

/// A request is a whole notice whose authenticity has been checked.
pub(super) struct Request {
    pub(super) notice: Notice,
    pub(super) from: SocketAddr,
    pub(super) authenticity: Authenticity,
}

pub(super) enum Authenticity {
    Unauthentic,
    Trusted,
    Signed(SessionKey),
}

impl Request {
    /// Returns where the sender takes deliveries.
    pub(super) fn client_port(&self) -> SocketAddr {
        SocketAddr::new(self.from.ip(), self.notice.port)
    }

    pub(super) fn authentic_sender(&self) -> Option<&str> {
        if matches!(self.authenticity, Authenticity::Unauthentic) {
            return None;
        }
        str::from_utf8(&self.notice.sender).ok()
    }

    pub(super) fn claim(&self) -> Claim {
        let proof = match self.authenticity {
            Authenticity::Unauthentic => Proof::None,
            Authenticity::Trusted => Proof::Trusted,
            Authenticity::Signed(_) => Proof::Checked,
        };
        claim(&String::from_utf8_lossy(&self.notice.sender), proof)
    }
}

pub(super) fn claim(name: &str, proof: Proof) -> Claim {
    Claim {
        address: Address::new(SCHEME, name),
        proof,
        name: None,
        handle: None,
    }
}

/// Makes the answer to a request for a list: the request's own header, around the entries.
pub(super) fn listing(request: Notice, entries: impl Iterator<Item = Vec<u8>>) -> Reply {
    let kind = Kind::Acked;
    let uid = request.multiuid;
    let body = entries.flatten().collect();
    let notice = Notice {
        kind,
        uid,
        body,
        claims_authentic: false,
        authenticator: Vec::new(),
        ..request
    };
    Reply {
        ack_kind: Some(AckKind::Sent),
        listing: Some(notice),
    }
}

#[derive(Default)]
pub(super) struct Reply {
    /// This is absent if the notice is not one that is acknowledged.
    pub(super) ack_kind: Option<AckKind>,
    /// The listing goes to the port that the notice names.
    pub(super) listing: Option<Notice>,
}

impl From<AckKind> for Reply {
    fn from(ack_kind: AckKind) -> Self {
        Self {
            ack_kind: Some(ack_kind),
            listing: None,
        }
    }
}

/// An error that is our own trouble gets no answer, so the sender tries again.
pub(super) type Work = BoxFuture<'static, Result<Reply, ControlError>>;

pub(super) fn immediate(reply: impl Into<Reply>) -> Work {
    ready(Ok(reply.into())).boxed()
}
