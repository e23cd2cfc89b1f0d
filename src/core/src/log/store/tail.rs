//! The newest entries of the log, in memory.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::RwLock;

use super::Page;
use crate::model::{Cursor, Entry, EventId, Scope};

/// There is room for the largest relayed document, so that its subscribers share one copy.
const MAX_BYTES: usize = 12 * 1024 * 1024;

/// The newest entries of a store. Readers that keep up share them, and never go to the disk or the
/// network.
///
/// - It holds every entry in one range of cursors, so a read either finds all that it asks for or
///   is not answered.
/// - Its store adds entries only once they are durable, and makes it forget those that are removed.
pub struct TailCache {
    max_entries: usize,
    range: RwLock<CachedRange>,
}

/// Every entry after `start`, up to and including `end`.
#[derive(Default)]
struct CachedRange {
    start: Cursor,
    end: Cursor,
    entries: VecDeque<Cached>,
    bytes: usize,
}

struct Cached {
    entry: Entry,
    added: Instant,
    bytes: usize,
}

impl TailCache {
    pub fn new(head: Cursor, max_entries: usize) -> Self {
        Self {
            max_entries,
            range: RwLock::new(CachedRange::empty_at(head)),
        }
    }

    /// Forgets all, for a store that cannot tell what came before `head`.
    pub fn restart_at(&self, head: Cursor) {
        *self.range.write() = CachedRange::empty_at(head);
    }

    pub fn end(&self) -> Cursor {
        self.range.read().end
    }

    /// Takes all the entries that follow the last call's, up to `end`.
    pub fn extend(&self, entries: Vec<Entry>, end: Cursor) {
        let now = Instant::now();
        let mut range = self.range.write();
        for entry in entries {
            let bytes = entry.event.content.size();
            range.bytes += bytes;
            range.entries.push_back(Cached {
                entry,
                added: now,
                bytes,
            });
        }
        range.end = end;
        while range.entries.len() > self.max_entries || range.bytes > MAX_BYTES {
            range.drop_oldest();
        }
    }

    pub fn forget_through(&self, cursor: Cursor) {
        let mut range = self.range.write();
        while let Some(oldest) = range.entries.front()
            && oldest.entry.cursor <= cursor
        {
            range.drop_oldest();
        }
    }

    /// Reads as [`super::Store::read`] does, and no further than `through`.
    pub fn read(
        &self,
        scopes: &[Scope],
        after: Cursor,
        through: Cursor,
        limit: usize,
    ) -> Option<Page> {
        let range = self.range.read();
        if after < range.start {
            return None;
        }
        let through = through.min(range.end);
        let selected = range
            .after(after)
            .map(|cached| &cached.entry)
            .filter(|entry| entry.is_in_any(scopes));
        Some(Page::fill(selected.cloned(), after, through, limit))
    }

    /// Whether all that it holds after a cursor was added within `age`.
    pub fn is_fresh_after(&self, cursor: Cursor, age: Duration) -> bool {
        let range = self.range.read();
        let oldest = range.after(cursor).next();
        oldest.is_none_or(|oldest| oldest.added.elapsed() <= age)
    }

    pub fn find(&self, id: EventId) -> Option<Entry> {
        let range = self.range.read();
        let entries = range.entries.iter().map(|cached| &cached.entry);
        let mut newest_first = entries.rev();
        newest_first.find(|entry| entry.event.id == id).cloned()
    }
}

impl CachedRange {
    fn empty_at(head: Cursor) -> Self {
        Self {
            start: head,
            end: head,
            ..Self::default()
        }
    }

    fn after(&self, cursor: Cursor) -> impl Iterator<Item = &Cached> {
        let first = self
            .entries
            .partition_point(|cached| cached.entry.cursor <= cursor);
        self.entries.range(first..)
    }

    fn drop_oldest(&mut self) {
        if let Some(oldest) = self.entries.pop_front() {
            self.start = oldest.entry.cursor;
            self.bytes -= oldest.bytes;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::entry;

    fn read(cache: &TailCache, after: u64, through: u64) -> Option<(Vec<u64>, u64)> {
        let scopes = [Scope::tree("a".parse().unwrap())];
        let page = cache.read(
            &scopes,
            Cursor::from_position(after),
            Cursor::from_position(through),
            9,
        )?;
        let positions = page.entries.iter().map(|entry| entry.cursor.position());
        Some((positions.collect(), page.next.position()))
    }

    #[test]
    fn a_read_is_answered_whole_or_not_at_all() {
        let cache = TailCache::new(Cursor::from_position(1), 3);
        cache.extend(
            vec![entry(2, "a"), entry(3, "b"), entry(4, "a/x")],
            Cursor::from_position(5),
        );
        assert_eq!(read(&cache, 0, 9), None);
        assert_eq!(read(&cache, 1, 9), Some((vec![2, 4], 5)));
        assert_eq!(read(&cache, 1, 3), Some((vec![2], 3)));

        cache.extend(vec![entry(6, "a")], Cursor::from_position(6));
        assert_eq!(read(&cache, 1, 9), None);
        assert_eq!(read(&cache, 2, 9), Some((vec![4, 6], 6)));

        cache.forget_through(Cursor::from_position(4));
        assert_eq!(read(&cache, 3, 9), None);
        assert_eq!(read(&cache, 4, 9), Some((vec![6], 6)));
    }
}
