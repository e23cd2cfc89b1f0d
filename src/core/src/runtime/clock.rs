//! The time by which things are deleted. It follows a jump of the system's clock only once that has
//! lasted.

use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

/// A smaller difference is followed at once.
pub(crate) const DRIFT: SignedDuration = SignedDuration::from_secs(60);
/// A jump is believed after several times as long as NTP takes to put a clock right.
const JUMP_LASTS: Duration = Duration::from_secs(3600);
/// The clock is read about once a minute. A longer silence is a machine that was stopped, whose
/// clocks are both in doubt.
const LONGEST_STEP: Duration = Duration::from_secs(120);

/// A clock that is handed the system's time, and follows a jump in it only once the jump has lasted
/// for [`JUMP_LASTS`].
pub(crate) struct SteadyClock {
    /// What the system's clock should show, by the time that has passed.
    expected: Timestamp,
    read: Instant,
    differs_for: Duration,
}

impl SteadyClock {
    pub(crate) fn new(shown: Timestamp, at: Instant) -> Self {
        Self {
            expected: shown,
            read: at,
            differs_for: Duration::ZERO,
        }
    }

    /// Gives a time that is never later than `shown`, which is the system's time at that instant.
    pub(crate) fn read(&mut self, shown: Timestamp, at: Instant) -> Timestamp {
        let passed = at.saturating_duration_since(self.read).min(LONGEST_STEP);
        self.read = at;
        self.expected = self.expected.checked_add(passed).unwrap_or(shown);
        let difference = shown.duration_since(self.expected);
        if difference.abs() <= DRIFT || self.differs_for >= JUMP_LASTS {
            self.expected = shown;
            self.differs_for = Duration::ZERO;
        } else {
            if self.differs_for.is_zero() {
                tracing::warn!(
                    seconds = difference.as_secs(),
                    "the clock has jumped; nothing is deleted by it for an hour"
                );
            }
            self.differs_for += passed;
        }
        shown.min(self.expected)
    }
}

/// A [`SteadyClock`] that reads the system's clocks.
pub(crate) struct DeletionClock(Mutex<SteadyClock>);

impl DeletionClock {
    pub(crate) fn new() -> Self {
        let clock = SteadyClock::new(Timestamp::now(), Instant::now());
        Self(Mutex::new(clock))
    }

    /// The time to delete by, and to let things expire by. It does not follow a jump ahead at once.
    pub(crate) fn earliest(&self) -> Timestamp {
        self.0.lock().read(Timestamp::now(), Instant::now())
    }

    /// The time to date events by. It does not follow a jump back at once, or they would soon seem
    /// old.
    pub(crate) fn latest(&self) -> Timestamp {
        let mut clock = self.0.lock();
        let shown = Timestamp::now();
        clock.read(shown, Instant::now());
        shown.max(clock.expected)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jump_counts_only_once_it_has_lasted_an_hour() {
        let start = Instant::now();
        let at = |minute: u64| Timestamp::from_second(60 * minute.cast_signed()).unwrap();
        let mut clock = SteadyClock::new(at(100), start);
        let mut read = |minute: u64, shown: u64| {
            clock.read(at(shown), start + Duration::from_secs(60 * minute))
        };
        assert_eq!(
            [read(1, 20_000), read(2, 102), read(3, 0), read(4, 104)],
            [at(101), at(102), at(0), at(104)]
        );
        let lasting: Vec<_> = (5..=65)
            .map(|minute| read(minute, 20_000 + minute))
            .collect();
        assert_eq!(lasting[59..], [at(164), at(20_065)]);
    }
}
