//! What was last written for readers, so that those who are given the same events share it.

use std::sync::Arc;

use axum::body::Bytes;
use hashlink::LruCache;
use parking_lot::Mutex;
use windrose_core::model::{Cursor, Entry, EventId};

/// Readers who keep up ask within moments of each other.
const MAX_ENCODINGS: usize = 64;
const MAX_BYTES: usize = 6 << 20;

/// The form of an answer, the cursor that it names, and its events.
type Key = (&'static str, Option<Cursor>, Vec<EventId>);

#[derive(Clone)]
pub struct EncodingCache(Arc<Mutex<Contents>>);

struct Contents {
    by_key: LruCache<Key, Bytes>,
    bytes: usize,
}

impl EncodingCache {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Contents {
            by_key: LruCache::new_unbounded(),
            bytes: 0,
        })))
    }

    /// `write` may use nothing but the entries, the cursor and what `form` names. The rules must have been asked already.
    pub fn get_or_write(
        &self,
        form: &'static str,
        cursor: Option<Cursor>,
        entries: &[Entry],
        write: impl FnOnce() -> Bytes,
    ) -> Bytes {
        // The URL of a file is each reader's own.
        let has_files = |entry: &Entry| !entry.event.content.attachments.is_empty();
        if entries.is_empty() || entries.iter().any(has_files) {
            return write();
        }
        let key = (
            form,
            cursor,
            entries.iter().map(|entry| entry.event.id).collect(),
        );
        if let Some(known) = self.0.lock().by_key.get(&key) {
            return known.clone();
        }
        let written = write();
        self.0.lock().insert(key, written.clone());
        written
    }
}

impl Contents {
    fn insert(&mut self, key: Key, written: Bytes) {
        self.bytes += written.len();
        self.bytes -= self
            .by_key
            .insert(key, written)
            .map_or(0, |earlier| earlier.len());
        while (self.by_key.len() > MAX_ENCODINGS || self.bytes > MAX_BYTES)
            && let Some((_, oldest)) = self.by_key.remove_lru()
        {
            self.bytes -= oldest.len();
        }
    }
}
