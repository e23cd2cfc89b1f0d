//! Which messages have been changed of late, so that delivering any other asks nothing of the store.

use hashlink::LinkedHashMap;

use crate::model::{Cursor, Entry, EventId};

/// This many take about a megabyte.
const REMEMBERED: usize = 16 * 1024;

/// It knows of every change that has been announced after `complete_after`.
pub(crate) struct RecentChanges {
    /// The cursor of each message's newest change, the oldest first.
    newest: LinkedHashMap<EventId, Cursor>,
    complete_after: Cursor,
}

impl RecentChanges {
    pub(super) fn after(head: Cursor) -> Self {
        Self {
            newest: LinkedHashMap::new(),
            complete_after: head,
        }
    }

    pub(super) fn note(&mut self, entries: &[Entry]) {
        for entry in entries {
            if let Some(change) = entry.event.change() {
                self.newest.insert(change.target(), entry.cursor);
            }
        }
        while self.newest.len() > REMEMBERED
            && let Some((_, forgotten)) = self.newest.pop_front()
        {
            self.complete_after = forgotten;
        }
    }

    pub(crate) fn newest_of(&self, message: EventId) -> Option<Cursor> {
        self.newest.get(&message).copied()
    }

    pub(crate) fn may_have_changed(&self, message: &Entry) -> bool {
        message.cursor <= self.complete_after || self.newest.contains_key(&message.event.id)
    }
}
