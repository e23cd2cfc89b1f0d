//! The events of the last commit. The log's follower asks for just those, and is spared the disk.

use parking_lot::Mutex;
use windrose_core::store::{Cursor, Entry, PAGE_BYTES, Page};

#[derive(Default)]
pub(super) struct Fresh(Mutex<Vec<Entry>>);

impl Fresh {
    pub(super) fn replace(&self, mut entries: Vec<Entry>) {
        if entries.iter().map(|entry| entry.event.content.size()).sum::<usize>() > PAGE_BYTES {
            entries.clear();
        }
        *self.0.lock() = entries;
    }

    /// All events after a cursor, if they are all here.
    pub(super) fn page(&self, after: Cursor, head: Cursor, limit: usize) -> Option<Page> {
        let entries = self.0.lock();
        let is_whole = entries.first()?.cursor.position() == after.position().saturating_add(1)
            && entries.last()?.cursor == head
            && entries.len() <= limit;
        is_whole.then(|| Page { entries: entries.clone(), next: head })
    }
}
