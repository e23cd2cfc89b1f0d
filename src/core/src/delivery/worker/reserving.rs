//! Keeping what a worker holds in memory within the budget.

use super::DeliveryWorker;
use crate::delivery::budget::{FREE_EVENT_BYTES, Reservation};
use crate::log::store::Page;
use crate::model::Entry;
use crate::policy::Due;

/// Whether a worker may go on with a page.
pub(super) enum Room {
    Enough(Option<Reservation>),
    /// It must drop the page, and wait for room for this many bytes.
    Lacking(usize),
}

impl DeliveryWorker {
    /// Reserves room for a page, or shortens it to the room that there is. `reserved` is what the worker has waited for.
    pub(super) fn make_room(
        &self,
        page: &mut Page,
        due: &mut Vec<Due>,
        reserved: Option<Reservation>,
    ) -> Room {
        page.entries
            .retain(|entry| entry.cursor > self.state.cursor());
        let bytes: usize = page.entries.iter().map(bytes_of).sum();
        if bytes <= FREE_EVENT_BYTES {
            return Room::Enough(None);
        }
        if reserved
            .as_ref()
            .is_some_and(|reserved| reserved.covers(bytes))
        {
            return Room::Enough(reserved);
        }
        let standing = self.destination.progress.lock().standing;
        if let Some(whole) = self.context.budget.try_reserve(standing, bytes) {
            return Room::Enough(Some(whole));
        }
        // A digest must have all of its period.
        if self.period.is_some() {
            return Room::Lacking(bytes);
        }
        let fits = |bytes: usize| {
            bytes <= FREE_EVENT_BYTES || reserved.as_ref().is_some_and(|it| it.covers(bytes))
        };
        let mut sum = 0;
        let fitting = page.entries.iter().take_while(|entry| {
            sum += bytes_of(entry);
            fits(sum)
        });
        let Some(last) = fitting.last().map(|entry| entry.cursor) else {
            return Room::Lacking(sum);
        };
        page.entries.retain(|entry| entry.cursor <= last);
        page.next = last;
        due.retain(|due| due.entry.cursor <= last);
        Room::Enough(reserved)
    }

    pub(super) async fn wait_for_memory(&mut self, bytes: usize) {
        let standing = self.destination.progress.lock().standing;
        tokio::select! {
            reserved = self.context.budget.reserve(standing, bytes) => self.reserved = reserved,
            () = self.destination.backlog_changed.notified() => {}
        }
    }
}

fn bytes_of(entry: &Entry) -> usize {
    entry.event.content.size()
}
