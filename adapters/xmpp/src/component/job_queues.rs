//! Doing each person's requests in their order, and nobody's at another's cost.

use std::collections::{HashMap, VecDeque};

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio_xmpp::jid::BareJid;

/// This many concurrent jobs are enough to share the store's syncs.
const MAX_CONCURRENT: usize = 256;
const MAX_QUEUE_BYTES: usize = 32 << 20;
const MAX_BYTES: usize = 128 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Concurrency {
    /// It starts when all before it have ended, and ends before the next starts.
    Exclusive,
    /// It takes its place in the log when first polled, so the next of its kind need not wait.
    Concurrent,
}

pub(super) struct Job<T> {
    pub(super) person: BareJid,
    pub(super) concurrency: Concurrency,
    /// The job holds about this much memory, which counts against the limits.
    pub(super) bytes: usize,
    pub(super) work: BoxFuture<'static, T>,
}

struct Queue<T> {
    waiting: VecDeque<Job<T>>,
    running: usize,
    /// All running jobs of a queue have this concurrency.
    concurrency: Concurrency,
    bytes: usize,
}

/// Each person has a queue, whose jobs start in order. No queue waits for another.
///
/// A queue exists only while it has a job, and `bytes` is the sum over all queues. Jobs begin only
/// in [`Self::start`], so call that after [`Self::push`] and [`Self::next`].
pub(super) struct JobQueues<T> {
    queues: HashMap<BareJid, Queue<T>>,
    /// These queues may be able to start a job.
    ready_queues: Vec<BareJid>,
    running: FuturesUnordered<BoxFuture<'static, (BareJid, usize, T)>>,
    bytes: usize,
}

impl<T: 'static> JobQueues<T> {
    pub(super) fn new() -> Self {
        Self {
            queues: HashMap::new(),
            ready_queues: Vec::new(),
            running: FuturesUnordered::new(),
            bytes: 0,
        }
    }

    pub(super) fn has_room_for(&self, person: &BareJid) -> bool {
        self.bytes < MAX_BYTES
            && self
                .queues
                .get(person)
                .is_none_or(|queue| queue.bytes < MAX_QUEUE_BYTES)
    }

    /// Returns whether something is under way for them that deliveries should not overtake.
    pub(super) fn is_changing(&self, person: &BareJid) -> bool {
        self.queues
            .get(person)
            .is_some_and(|queue| queue.running > 0 && queue.concurrency == Concurrency::Exclusive)
    }

    pub(super) fn push(&mut self, job: Job<T>) {
        let new = || Queue {
            waiting: VecDeque::new(),
            running: 0,
            concurrency: Concurrency::Exclusive,
            bytes: 0,
        };
        let queue = self.queues.entry(job.person.clone()).or_insert_with(new);
        queue.bytes += job.bytes;
        self.bytes += job.bytes;
        self.ready_queues.push(job.person.clone());
        queue.waiting.push_back(job);
    }

    pub(super) fn start(&mut self) {
        for person in self.ready_queues.drain(..) {
            let Some(queue) = self.queues.get_mut(&person) else {
                continue;
            };
            while let Some(Job {
                person,
                concurrency,
                bytes,
                work,
            }) = queue.take_next()
            {
                queue.running += 1;
                queue.concurrency = concurrency;
                self.running
                    .push(work.map(move |result| (person, bytes, result)).boxed());
            }
        }
    }

    /// Returns the next result, if anything is running. It may be cancelled and called again.
    pub(super) async fn next(&mut self) -> Option<(BareJid, T)> {
        let (person, bytes, result) = self.running.next().await?;
        let queue = self.queues.get_mut(&person)?;
        queue.running -= 1;
        queue.bytes -= bytes;
        self.bytes -= bytes;
        if !queue.waiting.is_empty() {
            self.ready_queues.push(person.clone());
        } else if queue.running == 0 {
            self.queues.remove(&person);
        }
        Some((person, result))
    }
}

impl<T> Queue<T> {
    fn take_next(&mut self) -> Option<Job<T>> {
        let is_concurrent = self.concurrency == Concurrency::Concurrent
            && self.waiting.front()?.concurrency == Concurrency::Concurrent;
        if self.running == 0 || (is_concurrent && self.running < MAX_CONCURRENT) {
            self.waiting.pop_front()
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use super::*;

    fn job(
        person: &str,
        concurrency: Concurrency,
        work: impl Future<Output = u8> + Send + 'static,
    ) -> Job<u8> {
        Job {
            person: person.parse().unwrap(),
            concurrency,
            bytes: MAX_QUEUE_BYTES / 3,
            work: work.boxed(),
        }
    }

    #[test]
    fn a_slow_request_holds_up_only_what_must_follow_it() {
        let mut queues = JobQueues::new();
        queues.push(job("a", Concurrency::Concurrent, pending()));
        queues.push(job("a", Concurrency::Concurrent, ready(1)));
        queues.push(job("a", Concurrency::Exclusive, ready(2)));
        queues.push(job("a", Concurrency::Concurrent, ready(3)));
        queues.push(job("b", Concurrency::Exclusive, ready(4)));
        queues.push(job("b", Concurrency::Exclusive, ready(5)));
        assert!(
            !queues.has_room_for(&"a".parse().unwrap())
                && queues.has_room_for(&"b".parse().unwrap())
        );
        let ended = std::iter::from_fn(|| {
            queues.start();
            Some(queues.next().now_or_never()??.1)
        });
        let ended: Vec<_> = ended.collect();
        assert_eq!(ended, [1, 4, 5]);
    }
}
