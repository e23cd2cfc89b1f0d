//! What a worker knows between two reads of the log, and what it does next. It does no I/O, and is
//! handed the time.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::log::store::Page;
use crate::log::stored::PassReason;
use crate::model::{Cursor, Entry};
use crate::runtime::Backoff;

const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(30));
/// Looking again while a peer is down lets events expire, and keeps the backlog's age true.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

/// How a window ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WindowEnd {
    AllSettled,
    MustRetry,
}

/// One destination's place in the log, and the pace at which it is sent to.
///
/// - The cursor passes an event only once that is settled, and never passes over one that is not.
/// - A settled event is not sent again, although an earlier one may still wait.
/// - After a failure, windows hold one event, which keeps the order and singles out a bad event.
#[derive(Debug)]
pub(super) struct DeliveryState {
    cursor: Cursor,
    /// The settled events after the cursor.
    settled: BTreeMap<Cursor, PassReason>,
    /// The events up to here may have arrived although they are not settled, since the adapter or an earlier run has not
    /// said.
    uncertain_through: Cursor,
    width: usize,
    max_width: usize,
    backoff: Backoff,
    /// The peer has asked to be left alone until then.
    not_before: Instant,
}

impl DeliveryState {
    pub(super) fn new(now: Instant, cursor: Cursor, max_width: usize) -> Self {
        Self {
            cursor,
            settled: BTreeMap::new(),
            uncertain_through: Cursor::START,
            width: max_width,
            max_width,
            backoff: RETRY,
            not_before: now,
        }
    }

    pub(super) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The most events that the next window may hold.
    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn is_settled(&self, event: Cursor) -> bool {
        self.settled.contains_key(&event)
    }

    /// Call this only once whatever explains the event's fate is stored.
    pub(super) fn settle(&mut self, event: Cursor, reason: PassReason) {
        self.settled.insert(event, reason);
    }

    pub(super) fn handle_uncertainty(&mut self, through: Cursor) {
        self.uncertain_through = self.uncertain_through.max(through);
    }

    pub(super) fn may_have_arrived(&self, event: Cursor) -> bool {
        event <= self.uncertain_through
    }

    /// No event after this has arrived.
    pub(super) fn sent_through(&self) -> Cursor {
        let settled = self
            .settled
            .iter()
            .rfind(|(_, reason)| **reason == PassReason::Handled);
        let last_settled = settled.map_or(self.cursor, |(event, _)| *event);
        last_settled.max(self.uncertain_through)
    }

    /// Whether an event lies ahead of the cursor, and has not gone.
    pub(super) fn has_never_sent(&self, event: Cursor) -> bool {
        event > self.cursor
            && self.settled.get(&event) != Some(&PassReason::Handled)
            && !self.may_have_arrived(event)
    }

    /// Where [`Self::advance`] would put the cursor.
    pub(super) fn cursor_after(&self, page: &Page) -> Cursor {
        let passed = self
            .passable(page)
            .last()
            .map_or(self.cursor, |(last, _)| last.cursor);
        let is_all_passed = page.entries.last().is_none_or(|last| last.cursor <= passed);
        if is_all_passed { page.next } else { passed }
    }

    /// The settled events at the front of `page`, which [`Self::advance`] would pass.
    pub(super) fn passable<'a>(
        &'a self,
        page: &'a Page,
    ) -> impl Iterator<Item = (&'a Entry, &'a PassReason)> {
        let ahead = page
            .entries
            .iter()
            .filter(|entry| entry.cursor > self.cursor);
        ahead.map_while(|entry| Some((entry, self.settled.get(&entry.cursor)?)))
    }

    pub(super) fn advance(&mut self, page: &Page) {
        self.cursor = self.cursor_after(page);
        self.settled.retain(|event, _| *event > self.cursor);
    }

    pub(super) fn handle_window_end(&mut self, end: WindowEnd) {
        match end {
            WindowEnd::AllSettled => {
                self.width = (self.width * 2).min(self.max_width);
                self.backoff.reset();
            }
            WindowEnd::MustRetry => self.width = 1,
        }
    }

    /// Each call gives a longer wait, until a window is settled.
    pub(super) fn next_retry_wait(&mut self) -> Duration {
        self.backoff.next_wait()
    }

    pub(super) fn handle_retry_after(&mut self, now: Instant, wait: Duration) {
        self.not_before = now + wait;
    }

    /// An administrator who pauses and resumes a destination wants it tried at once.
    pub(super) fn handle_pause(&mut self, now: Instant) {
        self.not_before = now;
    }

    pub(super) fn is_deferred(&self, now: Instant) -> bool {
        now < self.not_before
    }

    /// How long to wait at most for a destination that is down, paused or deferred.
    pub(super) fn held_up_wait(&self, now: Instant) -> Duration {
        if self.is_deferred(now) {
            (self.not_before - now).min(LOOK_AGAIN)
        } else {
            LOOK_AGAIN
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::entry;

    fn at(position: u64) -> Cursor {
        Cursor::from_position(position)
    }

    fn page(positions: &[u64], next: u64) -> Page {
        Page {
            entries: positions
                .iter()
                .map(|position| entry(*position, "a"))
                .collect(),
            next: at(next),
        }
    }

    fn new(now: Instant) -> DeliveryState {
        DeliveryState::new(now, Cursor::START, 8)
    }

    #[test]
    fn the_cursor_stops_before_the_first_event_that_is_not_settled() {
        let mut state = new(Instant::now());
        let page = page(&[2, 4, 6], 9);
        state.settle(at(2), PassReason::Handled);
        state.settle(at(6), PassReason::Handled);
        state.advance(&page);
        assert_eq!(state.cursor(), at(2));
        assert!(state.is_settled(at(6)));

        state.settle(at(4), PassReason::NotAskedFor);
        state.advance(&page);
        assert_eq!(state.cursor(), at(9));
        assert!(state.settled.is_empty());
    }

    #[test]
    fn a_failure_narrows_the_window_and_successes_widen_it_again() {
        let mut state = new(Instant::now());
        state.handle_window_end(WindowEnd::MustRetry);
        let mut widths = Vec::new();
        for _ in 0..5 {
            widths.push(state.width());
            state.handle_window_end(WindowEnd::AllSettled);
        }
        assert_eq!(widths, [1, 2, 4, 8, 8]);
    }

    #[test]
    fn retries_slow_down_to_half_a_minute_and_start_over_after_a_success() {
        let mut state = new(Instant::now());
        let waits: Vec<_> = (0..20)
            .map(|_| state.next_retry_wait().as_secs_f64())
            .collect();
        assert!(waits[0] <= 0.5 && (22.5..=30.0).contains(&waits[19]));
        state.handle_window_end(WindowEnd::AllSettled);
        assert!(state.next_retry_wait() <= Duration::from_millis(500));
    }

    #[test]
    fn a_peer_is_left_alone_as_it_asks_unless_an_administrator_steps_in() {
        let now = Instant::now();
        let later = |seconds| now + Duration::from_secs(seconds);
        let mut state = new(now);
        state.handle_retry_after(now, Duration::from_secs(100));
        assert_eq!(state.held_up_wait(now), LOOK_AGAIN);
        assert_eq!(state.held_up_wait(later(90)), Duration::from_secs(10));
        assert!(state.is_deferred(later(99)) && !state.is_deferred(later(100)));
        state.handle_pause(later(1));
        assert!(!state.is_deferred(later(1)));
    }
}
