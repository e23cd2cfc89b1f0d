//! What we have sent that the server is not yet known to have taken.
//!
//! A component gets no acknowledgements. So a batch is followed by a fence: a ping to our own
//! domain, which the server routes back behind any bounce of the batch.

use std::collections::VecDeque;

use windrose_core::delivery::{Outcome, Parcel};

use super::address::Peer;
use super::wire::Written;
use crate::blame::{Evidence, StreamFailures};
use crate::stanza::SAFE_STANZA_BYTES;

/// One on its way back while the next batch goes out. More would only make the batches smaller.
const MAX_FENCES: u64 = 2;
const FENCE_PREFIX: &str = "fence-";

struct Underway {
    to: Peer,
    ids: Vec<String>,
    largest: usize,
    parcel: Parcel,
}

/// `T` is something to do once all before it has been taken.
pub(super) struct Unconfirmed<T> {
    /// Each with the number of the fence that follows it.
    parcels: VecDeque<(u64, Underway)>,
    sequels: VecDeque<(u64, T)>,
    fences_sent: u64,
    fences_back: u64,
    wants_fence: bool,
}

impl<T> Unconfirmed<T> {
    pub(super) fn new() -> Self {
        Self { parcels: VecDeque::new(), sequels: VecDeque::new(), fences_sent: 0, fences_back: 0, wants_fence: false }
    }

    pub(super) fn enter(&mut self, to: Peer, stanzas: &[Written], parcel: Parcel) {
        let ids = stanzas.iter().filter_map(|stanza| stanza.id.clone()).collect();
        let largest = stanzas.iter().map(|stanza| stanza.bytes.len()).max().unwrap_or(0);
        self.parcels.push_back((self.fences_sent + 1, Underway { to, ids, largest, parcel }));
        self.wants_fence = true;
    }

    pub(super) fn follow_with(&mut self, sequel: T) {
        self.sequels.push_back((self.fences_sent + 1, sequel));
        self.wants_fence = true;
    }

    /// Asks for a sign of life, unless one is due anyway.
    pub(super) fn probe(&mut self) {
        self.wants_fence |= self.fences_sent == self.fences_back;
    }

    /// The id of a fence that should be sent now.
    pub(super) fn poll_fence(&mut self) -> Option<String> {
        (self.wants_fence && self.fences_sent - self.fences_back < MAX_FENCES).then(|| {
            (self.fences_sent, self.wants_fence) = (self.fences_sent + 1, false);
            format!("{FENCE_PREFIX}{}", self.fences_sent)
        })
    }

    /// Settles all that went before a fence, and gives what is to be done next.
    pub(super) fn handle_fence(&mut self, id: &str) -> Vec<T> {
        let number = id.strip_prefix(FENCE_PREFIX).and_then(|number| number.parse::<u64>().ok());
        self.fences_back = number.filter(|number| *number <= self.fences_sent).unwrap_or(0).max(self.fences_back);
        let taken = self.parcels.partition_point(|(fence, _)| *fence <= self.fences_back);
        self.parcels.drain(..taken).for_each(|(_, underway)| underway.parcel.report(Outcome::Done));
        let due = self.sequels.partition_point(|(fence, _)| *fence <= self.fences_back);
        self.sequels.drain(..due).map(|(_, sequel)| sequel).collect()
    }

    /// The parcel that a bounce is about. Only the one that it went to can bounce it.
    pub(super) fn take_bounced(&mut self, from: &Peer, id: &str) -> Option<Parcel> {
        let is_it = |Underway { to, ids, .. }: &Underway| to == from && ids.iter().any(|sent| sent == id);
        let place = self.parcels.iter().position(|(_, underway)| is_it(underway))?;
        self.parcels.remove(place).map(|(_, underway)| underway.parcel)
    }

    pub(super) fn unconfirmed_bytes(&self) -> usize {
        self.parcels.iter().map(|(_, underway)| underway.largest).sum()
    }

    /// Gives all parcels back, but for a large one that keeps ending the stream.
    pub(super) fn abandon(self, evidence: Option<Evidence>, blame: &mut StreamFailures) {
        let suspects =
            self.parcels.into_iter().map(|(_, underway)| underway).filter(|it| it.largest > SAFE_STANZA_BYTES);
        let (Some(suspect), Some(evidence)) = (suspects.max_by_key(|it| it.largest), evidence) else { return };
        if let Some(outcome) = blame.weigh(&format!("{} {}", suspect.parcel.event.id, suspect.to), evidence) {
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

    fn send(post: &mut Unconfirmed<()>, event: &Event, to: &str, size: usize) -> Receiver<Outcome> {
        let (parcel, report) = Parcel::new(Arc::new(event.clone()), Channel::root());
        post.enter(Peer::parse(to).unwrap(), &[Written { id: Some("id".into()), bytes: vec![0; size] }], parcel);
        report
    }

    #[test]
    fn a_parcel_is_done_only_when_its_own_fence_is_back() {
        let (mut post, event) = (Unconfirmed::new(), event("help", "hi"));
        let mut early = send(&mut post, &event, "a", 1);
        let first = post.poll_fence().unwrap();
        let mut late = send(&mut post, &event, "b", 1);
        assert!(post.handle_fence("fence-2").is_empty() && early.try_recv().is_err());
        let second = post.poll_fence().unwrap();
        post.handle_fence(&first);
        assert_eq!((early.try_recv(), late.try_recv()), (Ok(Outcome::Done), Err(TryRecvError::Empty)));
        assert!(post.take_bounced(&Peer::parse("c").unwrap(), "id").is_none());
        post.handle_fence(&second);
        assert_eq!((late.try_recv(), post.poll_fence()), (Ok(Outcome::Done), None));
    }

    #[test]
    fn only_the_stanza_that_keeps_ending_the_stream_is_given_up() {
        let (mut blame, small, large) = (StreamFailures::new(), event("help", "small"), event("help", "large"));
        let mut end_stream = || {
            let mut post = Unconfirmed::new();
            let mut reports = [send(&mut post, &small, "a", 100), send(&mut post, &large, "a", 100_000)];
            post.abandon(Some(Evidence::Complaint), &mut blame);
            reports.each_mut().map(|report| matches!(report.try_recv(), Ok(Outcome::Undeliverable(_))))
        };
        assert_eq!([end_stream(), end_stream()], [[false, false], [false, true]]);
    }
}
