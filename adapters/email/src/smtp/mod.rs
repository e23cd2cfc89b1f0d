//! The server's side of SMTP (RFC 5321) and LMTP (RFC 2033). Nothing here touches a socket.

mod command;

mod data;
mod dialogue;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;

mod reply;

use std::net::IpAddr;

pub(crate) use self::data::DataReader;
pub(crate) use self::dialogue::{Dialogue, Envelope, SessionOptions, Step};
pub(crate) use self::reply::Reply;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Smtp,
    Lmtp,
}

/// Who is at the other end of a connection.
#[derive(Debug, Clone)]
pub(crate) struct Peer {
    pub(crate) protocol: Protocol,
    /// A peer on a Unix socket has no address.
    pub(crate) address: Option<IpAddr>,
    /// The peer gave this token in AUTH. It is checked again for each mail, since it may be
    /// revoked.
    pub(crate) token: Option<String>,
}
