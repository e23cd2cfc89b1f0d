//! Zephyr's datagrams, and the notices that span several of them.

mod ack;
#[cfg(test)]
pub(crate) mod captures;
mod field;
mod fragments;
mod notice;
mod reassembly;
mod triple;
mod uid;

pub(crate) use ack::{AckKind, PendingAck, acked_by_client};
pub(crate) use field::from_hex;
pub(crate) use fragments::{Fragments, TooLarge};
pub(crate) use notice::{
    Checksum, Kind, Notice, Part, PreparedDatagram, SignError, Signer, Unsigned,
};
pub(crate) use reassembly::{MAX_HELD, Progress, RESEND_PERIOD, Reassembly, ReceivedNotice};
pub(crate) use triple::Triple;
pub(crate) use uid::Uid;

/// zephyrd cuts a longer datagram short, and still says that it was sent.
pub(crate) const MAX_DATAGRAM: usize = 1024;
/// libzephyr cannot write a longer header, and so cannot acknowledge one. zephyrd says that it was
/// sent.
const MAX_HEADER: usize = 832;
/// libzephyr acknowledges a longer notice and throws it away.
pub(crate) const MAX_BODY: usize = 400_000;
