//! Finding the stanza that keeps ending the stream. Sending it for ever would stop all others.

use hashlink::LruCache;
use windrose_core::delivery::Outcome;

/// A stanza is given up at this weight, which two complaints or three breaks reach.
const MAX_WEIGHT: u32 = 6;
const MAX_TRACKED: usize = 1024;

/// The way in which a stream ended decides how much it counts against a stanza.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// A server's complaint is often lost when it hangs up on a large stanza.
    Break = 2,
    Complaint = 3,
}

impl Evidence {
    pub(crate) fn of_stream_error(condition: &str) -> Option<Self> {
        let about_a_stanza = [
            "policy-violation",
            "not-well-formed",
            "bad-format",
            "invalid-xml",
            "restricted-xml",
        ];
        about_a_stanza
            .contains(&condition)
            .then_some(Self::Complaint)
    }
}

pub(crate) struct StreamFailures(LruCache<String, u32>);

impl StreamFailures {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(MAX_TRACKED))
    }

    /// Adds the evidence to a stanza's weight, and returns an outcome once the stanza must be given
    /// up.
    pub(crate) fn record(&mut self, id: &str, evidence: Evidence) -> Option<Outcome> {
        let weight = self.0.remove(id).unwrap_or(0) + evidence as u32;
        if weight < MAX_WEIGHT {
            self.0.insert(id.to_owned(), weight);
            return None;
        }
        let why = "the stream ends each time that it is sent; set `max_stanza_bytes` to what the server takes";
        Some(Outcome::Undeliverable(why.into()))
    }
}
