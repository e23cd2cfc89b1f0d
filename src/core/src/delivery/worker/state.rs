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
/// A cursor that has passed only events for others is saved after this much quiet.
const QUIET: Duration = Duration::from_secs(1);
/// Endpoints are many, so one that stays busy saves its cursor at this pace and not after each
/// window.
const SAVE_EVERY: Duration = Duration::from_millis(100);
/// An endpoint counts as busy once its saves are this far ahead of that pace.
const SAVE_AHEAD: Duration = Duration::from_secs(1);
/// Looking again while a peer is down lets events expire, and keeps the backlog's age true.
const LOOK_AGAIN: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DestinationKind {
    Leg,
    Endpoint,
}

/// How a window ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum WindowEnd {
    AllSettled,
    MustRetry,
}

/// What to do when the log holds nothing more to send.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Idle {
    AwaitEvents,
    /// The worker waits this long for an event. If none comes, it saves its cursor.
    SaveAfter(Duration),
}

/// One destination's place in the log, and the pace at which it is sent to.
///
/// - The cursor passes an event only once that is settled, and never passes over one that is not.
/// - A settled event is not sent again, although an earlier one may still wait.
/// - After a failure, windows hold one event, which keeps the order and singles out a bad event.
#[derive(Debug)]
pub(super) struct DeliveryState {
    kind: DestinationKind,
    cursor: Cursor,
    /// The settled events after the cursor.
    settled: BTreeMap<Cursor, PassReason>,
    /// The events up to here may have arrived although they are not settled, since the adapter or an earlier run has not
    /// said.
    uncertain_through: Cursor,
    is_saved: bool,
    /// Something has gone out since the last save, and a crash would repeat it.
    has_sent: bool,
    /// When the saves so far would have ended, at the pace of a busy endpoint.
    paced_until: Instant,
    width: usize,
    max_width: usize,
    backoff: Backoff,
    /// The peer has asked to be left alone until then.
    not_before: Instant,
}

impl DeliveryState {
    pub(super) fn new(
        now: Instant,
        kind: DestinationKind,
        cursor: Cursor,
        max_width: usize,
    ) -> Self {
        Self {
            kind,
            cursor,
            settled: BTreeMap::new(),
            uncertain_through: Cursor::START,
            is_saved: true,
            has_sent: false,
            paced_until: now,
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

    /// Passing only other channels' events calls for no save, or every event would cost each
    /// destination a write.
    pub(super) fn advance(&mut self, page: &Page) {
        if self.passable(page).next().is_some() {
            self.is_saved = false;
        }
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

    pub(super) fn handle_sent(&mut self) {
        self.has_sent = true;
    }

    /// Whether a worker that goes straight on to its next window may leave the cursor unsaved.
    pub(super) fn may_put_off_save(&self, now: Instant) -> bool {
        self.kind == DestinationKind::Endpoint && self.paced_until > now + SAVE_AHEAD
    }

    pub(super) fn unsaved_cursor(&self) -> Option<Cursor> {
        (!self.is_saved).then_some(self.cursor)
    }

    pub(super) fn handle_saved(&mut self, now: Instant) {
        if !self.is_saved {
            self.paced_until = self.paced_until.max(now) + SAVE_EVERY;
        }
        self.is_saved = true;
        self.has_sent = false;
    }

    pub(super) fn idle(&self) -> Idle {
        if self.is_saved && self.kind == DestinationKind::Leg {
            Idle::AwaitEvents
        } else if self.has_sent {
            Idle::SaveAfter(SAVE_EVERY)
        } else {
            Idle::SaveAfter(QUIET)
        }
    }

    /// A leg's worker stays, since its breaker must remember.
    pub(super) fn may_rest(&self) -> bool {
        self.kind == DestinationKind::Endpoint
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

    fn new(now: Instant, kind: DestinationKind) -> DeliveryState {
        DeliveryState::new(now, kind, Cursor::START, 8)
    }

    /// Delivers one event, and tells whether the cursor was saved after it.
    fn deliver(state: &mut DeliveryState, now: Instant, position: u64) -> bool {
        state.settle(at(position), PassReason::Handled);
        state.advance(&page(&[position], position));
        state.handle_sent();
        let saves = !state.may_put_off_save(now);
        if saves {
            state.handle_saved(now);
        }
        saves
    }

    #[test]
    fn the_cursor_stops_before_the_first_event_that_is_not_settled() {
        let mut state = new(Instant::now(), DestinationKind::Leg);
        let page = page(&[2, 4, 6], 9);
        state.settle(at(2), PassReason::Handled);
        state.settle(at(6), PassReason::Handled);
        state.advance(&page);
        assert_eq!(state.unsaved_cursor(), Some(at(2)));
        assert!(state.is_settled(at(6)));

        state.settle(at(4), PassReason::NotAskedFor);
        state.advance(&page);
        assert_eq!(state.cursor(), at(9));
        assert!(state.settled.is_empty());
    }

    #[test]
    fn other_channels_events_cost_no_write() {
        let mut state = new(Instant::now(), DestinationKind::Leg);
        state.advance(&page(&[], 500));
        assert_eq!(state.cursor(), at(500));
        assert_eq!(state.unsaved_cursor(), None);
        assert_eq!(state.idle(), Idle::AwaitEvents);
    }

    #[test]
    fn a_failure_narrows_the_window_and_successes_widen_it_again() {
        let mut state = new(Instant::now(), DestinationKind::Leg);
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
        let mut state = new(Instant::now(), DestinationKind::Leg);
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
        let mut state = new(now, DestinationKind::Endpoint);
        state.handle_retry_after(now, Duration::from_secs(100));
        assert_eq!(state.held_up_wait(now), LOOK_AGAIN);
        assert_eq!(state.held_up_wait(later(90)), Duration::from_secs(10));
        assert!(state.is_deferred(later(99)) && !state.is_deferred(later(100)));
        state.handle_pause(later(1));
        assert!(!state.is_deferred(later(1)));
    }

    #[test]
    fn a_busy_endpoint_saves_ten_times_a_second_and_a_leg_after_each_window() {
        let now = Instant::now();
        let saves_in_ten_seconds = |kind| {
            let mut state = new(now, kind);
            (1..=10_000)
                .filter(|millis| deliver(&mut state, now + Duration::from_millis(*millis), *millis))
                .count()
        };
        assert_eq!(saves_in_ten_seconds(DestinationKind::Endpoint), 110);
        assert_eq!(saves_in_ten_seconds(DestinationKind::Leg), 10_000);
    }

    #[test]
    fn a_save_that_was_put_off_follows_within_a_tenth_of_a_second() {
        let now = Instant::now();
        let mut state = new(now, DestinationKind::Endpoint);
        let put_off = (1..100)
            .find(|position| !deliver(&mut state, now, *position))
            .unwrap();
        assert_eq!(state.unsaved_cursor(), Some(at(put_off)));
        assert_eq!(state.idle(), Idle::SaveAfter(SAVE_EVERY));
    }
}
