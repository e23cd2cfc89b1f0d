//! Acknowledgements: a datagram's own header, sent back under another kind.

use std::net::SocketAddr;

use super::{Kind, MAX_HEADER, Notice, Uid, from_hex};

/// A shorter acknowledgement would buy a datagram too cheaply.
const SHORTEST_HEADER: usize = 128;

/// A server answers a notice with one of these.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AckKind {
    Sent,
    /// Nobody would get it, or it means nothing to the server.
    Lost,
    Refused,
    /// There is no such location.
    Failed,
}

/// This is the acknowledgement of one datagram, before it is known what it will say.
#[derive(Debug)]
pub(crate) struct PendingAck {
    header: Notice,
    pub(crate) to: SocketAddr,
}

impl PendingAck {
    pub(crate) fn for_datagram(notice: &Notice, to: SocketAddr) -> Self {
        Self {
            header: Notice {
                authenticator: Vec::new(),
                body: Vec::new(),
                ..notice.clone()
            },
            to,
        }
    }

    pub(crate) fn uid(&self) -> Uid {
        self.header.uid
    }

    pub(crate) fn by_client(self) -> Vec<u8> {
        Notice {
            kind: Kind::ClientAck,
            ..self.header
        }
        .encode()
    }

    pub(crate) fn by_server(self, ack_kind: AckKind) -> Vec<u8> {
        let (kind, body) = match ack_kind {
            AckKind::Sent => (Kind::ServerAck, "SENT\0"),
            AckKind::Lost => (Kind::ServerAck, "LOST\0"),
            AckKind::Refused => (Kind::ServerNak, "LOST\0"),
            AckKind::Failed => (Kind::ServerNak, "FAIL\0"),
        };
        let ack = Notice {
            kind,
            part: None,
            body: body.into(),
            ..self.header
        };
        let Notice {
            uid,
            multiuid,
            port,
            ..
        } = ack;
        let datagram = ack.encode();
        if datagram.len() <= MAX_HEADER {
            return datagram;
        }
        Notice {
            kind,
            uid,
            multiuid,
            port,
            body: body.into(),
            ..Notice::default()
        }
        .encode()
    }
}

/// Returns the uid that a datagram acknowledges, if it is a client's acknowledgement. Most that a
/// server gets are.
pub(crate) fn acked_by_client(datagram: &[u8]) -> Option<Uid> {
    let mut fields = datagram.split(|byte| *byte == 0).skip(2);
    let kind = from_hex(fields.next()?).map(u32::from_be_bytes)?;
    if kind != Kind::ClientAck as u32 || datagram.len() < SHORTEST_HEADER {
        return None;
    }
    from_hex(fields.next()?).map(Uid)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::captures;

    #[test]
    fn only_a_clients_acknowledgement_is_taken_for_one() {
        for capture in captures::all() {
            let (notice, _) = Notice::parse(&capture.datagram).unwrap();
            assert_eq!(
                acked_by_client(&capture.datagram),
                (notice.kind == Kind::ClientAck).then_some(notice.uid)
            );
        }
    }

    #[test]
    fn the_refusal_of_a_long_header_is_short_enough_to_be_passed_on() {
        let notice = Notice {
            uid: Uid([7; 12]),
            instance: vec![b'i'; 800],
            ..Notice::default()
        };
        let datagram = PendingAck::for_datagram(&notice, ([127, 0, 0, 1], 1).into())
            .by_server(AckKind::Refused);
        let (ack, _) = Notice::parse(&datagram).unwrap();
        assert!(
            datagram.len() < MAX_HEADER && (ack.kind, ack.uid) == (Kind::ServerNak, notice.uid)
        );
    }
}
