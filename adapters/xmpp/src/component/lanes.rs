//! Doing each person's requests in their order, and nobody's at another's cost.

use std::collections::{HashMap, VecDeque};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio_xmpp::jid::BareJid;

/// Enough to share the store's syncs.
const MAX_ABREAST: usize = 256;
const MAX_LANE_BYTES: usize = 32 << 20;
const MAX_BYTES: usize = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    /// It starts when all before it have ended, and ends before the next starts.
    Alone,
    /// It takes its place in the log when first polled, so the next of its kind need not wait.
    Abreast,
}

pub(super) struct Job<T> {
    pub(super) person: BareJid,
    pub(super) pace: Pace,
    /// The memory that it holds.
    pub(super) bytes: usize,
    pub(super) work: BoxFuture<'static, T>,
}

struct Lane<T> {
    waiting: VecDeque<Job<T>>,
    running: usize,
    /// Of those that are running.
    pace: Pace,
    bytes: usize,
}

pub(super) struct Lanes<T> {
    lanes: HashMap<BareJid, Lane<T>>,
    /// Those that may be able to start a job.
    stirred: Vec<BareJid>,
    running: FuturesUnordered<BoxFuture<'static, (BareJid, usize, T)>>,
    bytes: usize,
}

impl<T: 'static> Lanes<T> {
    pub(super) fn new() -> Self {
        Self { lanes: HashMap::new(), stirred: Vec::new(), running: FuturesUnordered::new(), bytes: 0 }
    }

    pub(super) fn has_room_for(&self, person: &BareJid) -> bool {
        self.bytes < MAX_BYTES && self.lanes.get(person).is_none_or(|lane| lane.bytes < MAX_LANE_BYTES)
    }

    /// Whether something is under way for them that deliveries should not overtake.
    pub(super) fn is_changing(&self, person: &BareJid) -> bool {
        self.lanes.get(person).is_some_and(|lane| lane.running > 0 && lane.pace == Pace::Alone)
    }

    pub(super) fn push(&mut self, job: Job<T>) {
        let new = || Lane { waiting: VecDeque::new(), running: 0, pace: Pace::Alone, bytes: 0 };
        let lane = self.lanes.entry(job.person.clone()).or_insert_with(new);
        (lane.bytes, self.bytes) = (lane.bytes + job.bytes, self.bytes + job.bytes);
        self.stirred.push(job.person.clone());
        lane.waiting.push_back(job);
    }

    pub(super) fn start(&mut self) {
        for person in self.stirred.drain(..) {
            let Some(lane) = self.lanes.get_mut(&person) else { continue };
            while let Some(Job { person, pace, bytes, work }) = lane.take_next() {
                (lane.running, lane.pace) = (lane.running + 1, pace);
                self.running.push(work.map(move |result| (person, bytes, result)).boxed());
            }
        }
    }

    /// The next result, if anything is running. It may be cancelled and called again.
    pub(super) async fn next(&mut self) -> Option<(BareJid, T)> {
        let (person, bytes, result) = self.running.next().await?;
        let lane = self.lanes.get_mut(&person)?;
        (lane.running, lane.bytes, self.bytes) = (lane.running - 1, lane.bytes - bytes, self.bytes - bytes);
        match (lane.running, lane.waiting.is_empty()) {
            (0, true) => drop(self.lanes.remove(&person)),
            (_, true) => {}
            (_, false) => self.stirred.push(person.clone()),
        }
        Some((person, result))
    }
}

impl<T> Lane<T> {
    fn take_next(&mut self) -> Option<Job<T>> {
        let is_abreast = self.pace == Pace::Abreast && self.waiting.front()?.pace == Pace::Abreast;
        if self.running == 0 || (is_abreast && self.running < MAX_ABREAST) { self.waiting.pop_front() } else { None }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn job(person: &str, pace: Pace, work: impl Future<Output = u8> + Send + 'static) -> Job<u8> {
        Job { person: person.parse().unwrap(), pace, bytes: MAX_LANE_BYTES / 3, work: work.boxed() }
    }

    #[test]
    fn a_slow_request_holds_up_only_what_must_follow_it() {
        let mut lanes = Lanes::new();
        lanes.push(job("a", Pace::Abreast, pending()));
        lanes.push(job("a", Pace::Abreast, ready(1)));
        lanes.push(job("a", Pace::Alone, ready(2)));
        lanes.push(job("a", Pace::Abreast, ready(3)));
        lanes.push(job("b", Pace::Alone, ready(4)));
        lanes.push(job("b", Pace::Alone, ready(5)));
        assert!(!lanes.has_room_for(&"a".parse().unwrap()) && lanes.has_room_for(&"b".parse().unwrap()));
        let ended = std::iter::from_fn(|| {
            lanes.start();
            Some(lanes.next().now_or_never()??.1)
        });
        assert_eq!(Vec::from_iter(ended), [1, 4, 5]);
    }
}
