//! How much has passed through an adapter or a leg in the last hour.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

const MINUTES: usize = 60;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Minute {
    pub taken_in: u64,
    pub sent_out: u64,
    /// The age of the oldest waiting event at the end of the minute.
    pub backlog_oldest_seconds: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Traffic {
    taken_in: AtomicU64,
    sent_out: AtomicU64,
    past: Mutex<VecDeque<Minute>>,
}

impl Traffic {
    pub(crate) fn count_in(&self, events: usize) {
        self.taken_in.fetch_add(events as u64, Ordering::Relaxed);
    }

    pub(crate) fn count_out(&self) {
        self.sent_out.fetch_add(1, Ordering::Relaxed);
    }

    /// Returns the minutes from the oldest on. The last one is still running.
    pub(crate) fn last_hour(&self, backlog_oldest_seconds: u64) -> Vec<Minute> {
        let running = Minute {
            taken_in: self.taken_in.load(Ordering::Relaxed),
            sent_out: self.sent_out.load(Ordering::Relaxed),
            backlog_oldest_seconds,
        };
        let past = self.past.lock();
        past.iter().copied().chain([running]).collect()
    }

    pub(crate) fn end_minute(&self, backlog_oldest_seconds: u64) {
        let taken_in = self.taken_in.swap(0, Ordering::Relaxed);
        let sent_out = self.sent_out.swap(0, Ordering::Relaxed);
        let mut past = self.past.lock();
        past.push_back(Minute {
            taken_in,
            sent_out,
            backlog_oldest_seconds,
        });
        if past.len() == MINUTES {
            past.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_is_kept_and_ends_with_the_running_minute() {
        let traffic = Traffic::default();
        for minute in 0..100 {
            traffic.end_minute(0);
            traffic.count_in(minute);
        }
        let minutes = traffic.last_hour(0);
        let taken_in: Vec<u64> = minutes.iter().map(|minute| minute.taken_in).collect();
        let expected: Vec<u64> = (40..100).collect();
        assert_eq!(taken_in, expected);
    }
}
