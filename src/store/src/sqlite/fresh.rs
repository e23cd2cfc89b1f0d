//! The newest events. The log's follower asks for just those, and is spared the disk.

use std::collections::VecDeque;

use parking_lot::Mutex;
use windrose_core::log::store::{PAGE_BYTES, Page};
use windrose_core::model::{Cursor, Entry};

const MOST: usize = 2048;

pub(super) struct Fresh(Mutex<Kept>);

/// Every event after `start`.
#[derive(Default)]
struct Kept {
    start: Cursor,
    entries: VecDeque<Entry>,
    bytes: usize,
}

impl Fresh {
    pub(super) fn after(start: Cursor) -> Self {
        Self(Mutex::new(Kept { start, ..Kept::default() }))
    }

    pub(super) fn start_over(&self, start: Cursor) {
        *self.0.lock() = Kept { start, ..Kept::default() };
    }

    pub(super) fn extend(&self, entries: Vec<Entry>) {
        let mut kept = self.0.lock();
        kept.bytes += entries.iter().map(|entry| entry.event.content.size()).sum::<usize>();
        kept.entries.extend(entries);
        while (kept.entries.len() > MOST || kept.bytes > PAGE_BYTES)
            && let Some(oldest) = kept.entries.pop_front()
        {
            kept.start = oldest.cursor;
            kept.bytes -= oldest.event.content.size();
        }
    }

    /// The events after a cursor, if they are here.
    pub(super) fn page(&self, after: Cursor, head: Cursor, limit: usize) -> Option<Page> {
        let kept = self.0.lock();
        let first = (after >= kept.start).then(|| kept.entries.partition_point(|entry| entry.cursor <= after))?;
        let announced = kept.entries.range(first..).take_while(|entry| entry.cursor <= head);
        let entries: Vec<Entry> = announced.take(limit).cloned().collect();
        Some(Page { next: entries.last()?.cursor, entries })
    }
}
