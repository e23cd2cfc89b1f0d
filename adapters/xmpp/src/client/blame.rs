//! Finding the stanza that keeps ending the stream. Sending it for ever would stop every link.

use hashlink::LruCache;
use windrose_core::Outcome;

use super::exchange::Now;
use super::pacing::Pacer;
use super::session::Session;
use crate::stanza::SAFE_STANZA_BYTES;

/// Two complaints, or three breaks.
const PROOF: u32 = 6;
const SUSPECTS: usize = 1024;

/// How a stream ended, by how much that counts against a stanza.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    /// A server's complaint is often lost when it hangs up on a large stanza.
    Break = 2,
    Complaint = 3,
}

impl Evidence {
    pub(super) fn of_stream_error(condition: &str) -> Option<Self> {
        let about_a_stanza = ["policy-violation", "not-well-formed", "bad-format", "invalid-xml", "restricted-xml"];
        about_a_stanza.contains(&condition).then_some(Self::Complaint)
    }
}

pub(super) struct Blame(LruCache<String, u32>);

impl Blame {
    pub(super) fn new() -> Self {
        Self(LruCache::new(SUSPECTS))
    }

    /// Counts the evidence against the largest stanza that the server may not have taken. Tells
    /// whether that is now given up.
    pub(super) fn weigh(&mut self, now: Now, evidence: Evidence, session: &mut Session, pacer: &Pacer) -> bool {
        let largest_unread = pacer.unacknowledged().max();
        let is_suspect = |(size, _): &(usize, &str)| match evidence {
            Evidence::Complaint => largest_unread.is_none_or(|largest| *size == largest),
            Evidence::Break => Some(*size) == largest_unread && *size > SAFE_STANZA_BYTES,
        };
        let Some(id) = session.underway().filter(is_suspect).max().map(|(_, id)| id.to_owned()) else { return false };
        let weight = self.0.remove(&id).unwrap_or(0) + evidence as u32;
        if weight < PROOF {
            self.0.insert(id, weight);
            return false;
        }
        let why = "the stream ends each time that it is sent; set `max_stanza_bytes` to what the server takes";
        session.give_up(now, &id, &Outcome::Undeliverable(why.into()));
        true
    }
}
