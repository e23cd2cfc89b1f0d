//! What we have sent that the server is not yet known to have taken.
//!
//! A component gets no acknowledgements. So a batch is followed by a ping to our own
//! domain, which the server routes back behind any bounce of the batch.

use std::collections::VecDeque;

use windrose_core::delivery::{Outcome, Parcel};

use super::address::Peer;
use super::wire::SerializedStanza;
use crate::stanza::SAFE_STANZA_BYTES;
use crate::stream_failures::{Evidence, StreamFailures};

/// One ping can be on its way back while the next batch goes out. More would only make the batches
/// smaller.
const MAX_PINGS: u64 = 2;
const PING_ID_PREFIX: &str = "fence-";

struct PendingParcel {
    to: Peer,
    ids: Vec<String>,
    largest: usize,
    parcel: Parcel,
}

/// A parcel is done once the ping that followed it has returned. A `T` is a task that waits in the
/// same way.
///
/// Both queues are sorted by the number of their ping, and `pings_returned` never exceeds
/// `pings_sent`.
pub(super) struct Unconfirmed<T> {
    /// Each parcel has the number of the ping that follows it.
    parcels: VecDeque<(u64, PendingParcel)>,
    follow_ups: VecDeque<(u64, T)>,
    pings_sent: u64,
    pings_returned: u64,
    wants_ping: bool,
}

impl<T> Unconfirmed<T> {
    pub(super) fn new() -> Self {
        Self {
            parcels: VecDeque::new(),
            follow_ups: VecDeque::new(),
            pings_sent: 0,
            pings_returned: 0,
            wants_ping: false,
        }
    }

    pub(super) fn enter(&mut self, to: Peer, stanzas: &[SerializedStanza], parcel: Parcel) {
        let ids = stanzas
            .iter()
            .filter_map(|stanza| stanza.id.clone())
            .collect();
        let largest = stanzas
            .iter()
            .map(|stanza| stanza.bytes.len())
            .max()
            .unwrap_or(0);
        let pending = PendingParcel {
            to,
            ids,
            largest,
            parcel,
        };
        self.parcels.push_back((self.pings_sent + 1, pending));
        self.wants_ping = true;
    }

    pub(super) fn follow_with(&mut self, follow_up: T) {
        self.follow_ups.push_back((self.pings_sent + 1, follow_up));
        self.wants_ping = true;
    }

    /// Asks for a sign of life, unless one is due anyway.
    pub(super) fn probe(&mut self) {
        self.wants_ping |= self.pings_sent == self.pings_returned;
    }

    /// Returns the id of a ping that should be sent now.
    pub(super) fn poll_ping(&mut self) -> Option<String> {
        if !self.wants_ping || self.pings_sent - self.pings_returned >= MAX_PINGS {
            return None;
        }
        self.pings_sent += 1;
        self.wants_ping = false;
        Some(format!("{PING_ID_PREFIX}{}", self.pings_sent))
    }

    /// Settles all that went before a ping, and gives what is to be done next.
    pub(super) fn handle_ping(&mut self, id: &str) -> Vec<T> {
        let number = id
            .strip_prefix(PING_ID_PREFIX)
            .and_then(|number| number.parse::<u64>().ok());
        if let Some(number) = number
            && number <= self.pings_sent
        {
            self.pings_returned = self.pings_returned.max(number);
        }
        let taken = self
            .parcels
            .partition_point(|(ping, _)| *ping <= self.pings_returned);
        for (_, pending) in self.parcels.drain(..taken) {
            pending.parcel.report(Outcome::Done);
        }
        let due = self
            .follow_ups
            .partition_point(|(ping, _)| *ping <= self.pings_returned);
        self.follow_ups
            .drain(..due)
            .map(|(_, follow_up)| follow_up)
            .collect()
    }

    /// Returns the parcel that a bounce is about. Only the one that it went to can bounce it.
    pub(super) fn take_bounced(&mut self, from: &Peer, id: &str) -> Option<Parcel> {
        let is_it = |PendingParcel { to, ids, .. }: &PendingParcel| {
            to == from && ids.iter().any(|sent| sent == id)
        };
        let index = self
            .parcels
            .iter()
            .position(|(_, pending)| is_it(pending))?;
        self.parcels
            .remove(index)
            .map(|(_, pending)| pending.parcel)
    }

    pub(super) fn unconfirmed_bytes(&self) -> usize {
        self.parcels
            .iter()
            .map(|(_, pending)| pending.largest)
            .sum()
    }

    /// Gives all parcels back, but for a large one that keeps ending the stream.
    pub(super) fn abandon(self, evidence: Option<Evidence>, stream_failures: &mut StreamFailures) {
        let suspects = self
            .parcels
            .into_iter()
            .map(|(_, pending)| pending)
            .filter(|it| it.largest > SAFE_STANZA_BYTES);
        let Some(evidence) = evidence else { return };
        let Some(suspect) = suspects.max_by_key(|pending| pending.largest) else {
            return;
        };
        let id = format!("{} {}", suspect.parcel.event.id, suspect.to);
        if let Some(outcome) = stream_failures.record(&id, evidence) {
            suspect.parcel.report(outcome);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::oneshot::Receiver;
    use tokio::sync::oneshot::error::TryRecvError;
    use windrose_core::model::{Channel, Event};
    use windrose_core::testing::event;

    use super::*;

    fn send(
        unconfirmed: &mut Unconfirmed<()>,
        event: &Event,
        to: &str,
        size: usize,
    ) -> Receiver<Outcome> {
        let (parcel, report) = Parcel::new(Arc::new(event.clone()), Channel::root());
        unconfirmed.enter(
            Peer::parse(to).unwrap(),
            &[SerializedStanza {
                id: Some("id".into()),
                bytes: vec![0; size],
            }],
            parcel,
        );
        report
    }

    #[test]
    fn a_parcel_is_done_only_when_its_own_ping_is_back() {
        let mut unconfirmed = Unconfirmed::new();
        let event = event("help", "hi");
        let mut early = send(&mut unconfirmed, &event, "a", 1);
        let first = unconfirmed.poll_ping().unwrap();
        let mut late = send(&mut unconfirmed, &event, "b", 1);
        assert!(unconfirmed.handle_ping("fence-2").is_empty() && early.try_recv().is_err());
        let second = unconfirmed.poll_ping().unwrap();
        unconfirmed.handle_ping(&first);
        assert_eq!(
            (early.try_recv(), late.try_recv()),
            (Ok(Outcome::Done), Err(TryRecvError::Empty))
        );
        assert!(
            unconfirmed
                .take_bounced(&Peer::parse("c").unwrap(), "id")
                .is_none()
        );
        unconfirmed.handle_ping(&second);
        assert_eq!(
            (late.try_recv(), unconfirmed.poll_ping()),
            (Ok(Outcome::Done), None)
        );
    }

    #[test]
    fn only_the_stanza_that_keeps_ending_the_stream_is_given_up() {
        let mut stream_failures = StreamFailures::new();
        let small = event("help", "small");
        let large = event("help", "large");
        let mut end_stream = || {
            let mut unconfirmed = Unconfirmed::new();
            let mut reports = [
                send(&mut unconfirmed, &small, "a", 100),
                send(&mut unconfirmed, &large, "a", 100_000),
            ];
            unconfirmed.abandon(Some(Evidence::Complaint), &mut stream_failures);
            reports
                .each_mut()
                .map(|report| matches!(report.try_recv(), Ok(Outcome::Undeliverable(_))))
        };
        assert_eq!(
            [end_stream(), end_stream()],
            [[false, false], [false, true]]
        );
    }
}
