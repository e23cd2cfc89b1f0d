//! Choosing the next datagram to send: resends first, then subscription requests, then notices.

use std::time::{Duration, Instant};

use super::in_flight::{Proof, Purpose, Unanswered};
use super::peer::{Peer, Reachability};
use super::{Action, CONTROL_CLASS, RESEND_AFTER, Uplink, UplinkError};
use crate::client::subscriptions::Request;
use crate::wire::{MAX_DATAGRAM, Notice, Part};

/// A lost datagram holds up its whole queue. So once one is lost, the first resends come sooner for
/// a while.
pub(super) const FAST_RESEND_AFTER: Duration = Duration::from_millis(250);
pub(super) const FAST_RESEND_PERIOD: Duration = Duration::from_secs(60);
pub(super) const TRIES: u32 = 3;
/// There is no flow control, and zephyrd's socket holds fewer than a hundred datagrams.
pub(super) const IN_FLIGHT: usize = 16;

impl Uplink {
    /// Returns when to poll again, if nothing happens before.
    pub(in crate::client) fn deadline(&self) -> Option<Instant> {
        let resends = self.unanswered.values().map(|sent| sent.deadline);
        if !self.can_send() {
            return resends.min();
        }
        let requests = self
            .peers
            .iter()
            .filter_map(|peer| peer.subscriptions.deadline());
        resends.chain(requests).min()
    }

    pub(in crate::client) fn poll_action(&mut self, now: Instant) -> Option<Action> {
        while self.actions.is_empty() && self.can_send() {
            let next = self
                .next_resend(now)
                .or_else(|| self.next_control(now))
                .or_else(|| self.next_request(now))
                .or_else(|| self.next_fragment(now))?;
            if let Err(reason) = self.send(now, next) {
                self.fail(now + RESEND_AFTER / 8, reason);
            }
        }
        self.actions.pop_front()
    }

    fn can_send(&self) -> bool {
        self.signer.is_some() && !self.peers.is_empty()
    }

    fn next_resend(&mut self, now: Instant) -> Option<Unanswered> {
        self.unanswered
            .extract_if(|_, sent| sent.deadline <= now)
            .next()
            .map(|(_, sent)| sent)
    }

    fn next_control(&mut self, now: Instant) -> Option<Unanswered> {
        let is_due = |peer: &&Peer| peer.subscriptions.deadline().is_some_and(|due| due <= now);
        let server = self.peers.iter().find(is_due)?.server.address;
        let uid = self.next_uid(now);
        let mut notice = self.as_ours(Notice {
            uid,
            multiuid: uid,
            class: CONTROL_CLASS.into(),
            instance: b"CLIENT".into(),
            opcode: b"SUBSCRIBE_NODEFS".into(),
            part: Some(Part {
                offset: 0,
                total: MAX_DATAGRAM,
            }),
            ..Notice::default()
        });
        let used = notice.header_len() + self.signer.as_ref()?.overhead() + self.personals.len();
        let room = MAX_DATAGRAM.saturating_sub(used);
        let (purpose, body) = match self.peer(server)?.subscriptions.poll_request(now, room)? {
            Request::Subscribe(list) => (
                Purpose::Change(server),
                [&list[..], &self.personals].concat(),
            ),
            Request::Unsubscribe(list) => {
                notice.opcode = b"UNSUBSCRIBE".into();
                (Purpose::Change(server), list)
            }
            Request::List => {
                notice.opcode = b"GIMME".into();
                let port = format!("0x{:04X}\0", self.identity.port);
                (Purpose::Listing(server), port.into())
            }
        };
        let notice = Notice {
            part: Some(Part {
                offset: 0,
                total: body.len(),
            }),
            body,
            ..notice
        };
        Some(Unanswered::new(notice, purpose, now))
    }

    fn next_fragment(&mut self, now: Instant) -> Option<Unanswered> {
        while self.unanswered.len() < IN_FLIGHT {
            let mut queue = self.queues.pop_front()?;
            // Two links can take one event to one class. The second then gives its parcels back.
            match queue.next() {
                Some(notice) if self.unanswered.contains_key(&notice.uid) => {}
                Some(notice) => return Some(Unanswered::new(notice, Purpose::Deliver(queue), now)),
                None => {}
            }
        }
        None
    }

    fn send(&mut self, now: Instant, mut next: Unanswered) -> Result<(), UplinkError> {
        let in_use = self.peers.front().map(|peer| peer.server.address);
        let Some(server) = next.purpose.server().or(in_use) else {
            return Ok(());
        };
        if next.tries == TRIES {
            if !self.is_in_use(server) {
                self.give_up_on(now, server, Reachability::Silent { runs: false });
                return Ok(());
            }
            if let Some(peer) = self.peers.front_mut() {
                peer.give_up(Reachability::Silent { runs: false }, now);
            }
            self.peers.rotate_left(1);
            return Err(UplinkError::NoAnswer);
        }
        let Some(signer) = &self.signer else {
            return Ok(());
        };
        let datagram = match &next.purpose {
            Purpose::Request(request) if request.proof == Proof::Unsigned => next.notice.encode(),
            _ => signer.sign(&next.notice)?,
        };
        if datagram.len() > MAX_DATAGRAM {
            return Err(UplinkError::TicketTooLarge);
        }
        self.actions.push_back(Action::Send(datagram, server));
        if next.timeout == RESEND_AFTER && Some(server) == in_use {
            self.fast_resend_until = now + FAST_RESEND_PERIOD;
        }
        let is_fast = next.tries == 0
            && now < self.fast_resend_until
            && matches!(next.purpose, Purpose::Deliver(_));
        next.timeout = if is_fast {
            FAST_RESEND_AFTER
        } else {
            RESEND_AFTER
        };
        next.tries += 1;
        next.deadline = now + next.timeout;
        self.unanswered.insert(next.notice.uid, next);
        Ok(())
    }
}
