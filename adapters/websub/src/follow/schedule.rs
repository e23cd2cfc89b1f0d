//! When a link polls, and when it asks its hub again. It is handed the time.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// While a hub is known to work, polls are this much rarer.
const POLL_SLOWDOWN_WITH_HUB: u32 = 4;
const FIRST_RETRY: Duration = Duration::from_secs(10);
const SHORTEST_RENEWAL: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// The times of a link's next poll and next discovery. The serde form is the stored format.
///
/// Call [`Self::polling`] before a poll, and [`Self::polled`] or [`Self::failed`] after it. Nothing
/// is due before `not_before`, however soon a hub asks for a poll.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Schedule {
    /// The server has asked, by `Retry-After`, not to be polled before this time.
    not_before: Timestamp,
    lease_ends: Timestamp,
    /// At this time the link discovers afresh, and subscribes if there is a hub.
    discovery: Timestamp,
    /// A restart polls at once.
    #[serde(skip)]
    poll: Timestamp,
    #[serde(skip)]
    failures: u32,
    #[serde(skip)]
    unanswered: u32,
    /// A poll found what the hub had not delivered.
    #[serde(skip)]
    pub(super) is_hub_silent: bool,
}

impl Schedule {
    pub(super) fn next(&self) -> Timestamp {
        self.poll.min(self.discovery).max(self.not_before)
    }

    pub(super) fn must_discover(&self, now: Timestamp) -> bool {
        self.discovery <= now
    }

    /// A request to poll that comes from now on outlasts this poll.
    pub(super) fn polling(&mut self) {
        self.poll = Timestamp::MAX;
    }

    pub(super) fn polled(&mut self, now: Timestamp, every: Duration) {
        self.failures = 0;
        let has_working_hub = now < self.lease_ends && !self.is_hub_silent;
        let interval = if has_working_hub {
            every * POLL_SLOWDOWN_WITH_HUB
        } else {
            every
        };
        self.poll = self.poll.min(now + interval);
    }

    pub(super) fn failed(&mut self, now: Timestamp, every: Duration, asked: Option<Duration>) {
        self.poll = now + retry(&mut self.failures).min(every);
        self.discovery = self.discovery.max(self.poll);
        self.not_before = now + asked.unwrap_or_default().min(LONGEST_PAUSE);
    }

    pub(super) fn found_no_hub(&mut self, now: Timestamp) {
        self.discovery = now + LONGEST_PAUSE;
    }

    /// Schedules another request, in case the hub never verifies this one.
    pub(super) fn asking(&mut self, now: Timestamp) {
        self.discovery = now + retry(&mut self.unanswered);
    }

    pub(super) fn granted(&mut self, now: Timestamp, lease: Duration) {
        if lease.is_zero() {
            return;
        }
        let lease = lease.min(LONGEST_PAUSE * 30);
        self.unanswered = 0;
        self.lease_ends = now + lease;
        self.discovery = now + (lease / 2).max(SHORTEST_RENEWAL);
    }

    pub(super) fn denied(&mut self, now: Timestamp, every: Duration) {
        self.lease_ends = now;
        self.discovery = now + every.max(FIRST_RETRY) * POLL_SLOWDOWN_WITH_HUB;
        self.poll = self.poll.min(now + every);
    }

    pub(super) fn poll_soon(&mut self, now: Timestamp) {
        self.poll = self.poll.min(now + Duration::from_secs(1));
    }

    pub(super) fn discover_at_once(&mut self) {
        self.discovery = Timestamp::UNIX_EPOCH;
    }
}

/// The wait doubles up to about six hours.
fn retry(count: &mut u32) -> Duration {
    let wait = FIRST_RETRY * (1 << *count);
    *count = (*count + 1).min(11);
    wait
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERY: Duration = Duration::from_secs(900);

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn it_asks_until_it_is_verified_and_renews_halfway_through_the_granted_lease() {
        let mut schedule = Schedule::default();
        schedule.polling();
        schedule.polled(at(0), EVERY);
        assert_eq!(
            [0, 10, 30].map(|now| {
                schedule.asking(at(now));
                schedule.next()
            }),
            [at(10), at(30), at(70)]
        );
        schedule.granted(at(31), Duration::from_secs(100));
        assert_eq!(
            (schedule.next(), schedule.must_discover(at(81))),
            (at(81), true)
        );
    }

    #[test]
    fn polls_are_rare_only_while_the_hub_works_and_obey_the_server() {
        let mut schedule = Schedule::default();
        schedule.granted(at(0), Duration::from_secs(100_000));
        schedule.polling();
        schedule.polled(at(0), EVERY);
        assert_eq!(schedule.next(), at(3600));
        schedule.is_hub_silent = true;
        schedule.polling();
        schedule.polled(at(3600), EVERY);
        assert_eq!(schedule.next(), at(4500));
        schedule.polling();
        schedule.poll_soon(at(4500));
        schedule.polled(at(4500), EVERY);
        assert_eq!(schedule.next(), at(4501));
        schedule.failed(at(4500), EVERY, Some(Duration::from_secs(5000)));
        schedule.poll_soon(at(4600));
        assert_eq!(schedule.next(), at(9500));
    }
}
