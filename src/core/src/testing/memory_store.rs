//! A store that keeps everything in memory, for tests.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::memory_blobs::MemoryBlobs;
use crate::log::store::{
    Appended, Batch, BlobStore, Expect, Lookup, Page, Record, Revision, Span, Store, StoreError,
    StoreFuture, TailCache, Usage,
};
use crate::log::stored::{decode_event, encode_event};
use crate::model::{Channel, Cursor, Digest, Entry, EventId, IndexKey, Receipt, Scope};

/// It is small, so that tests read both from the cache and from the store.
const TAIL_ENTRIES: usize = 16;

/// A [`Store`] that needs no disk and no clock. It passes the same contract as the real ones.
pub struct MemoryStore {
    contents: Mutex<Contents>,
    head: watch::Sender<Cursor>,
    tail: TailCache,
    blobs: Arc<MemoryBlobs>,
}

#[derive(Default)]
struct Contents {
    /// They are kept in their stored form, so that what cannot be stored is lost here too.
    events: BTreeMap<Cursor, (Channel, String)>,
    /// These two keep the cursors of removed events too.
    by_id: HashMap<EventId, Cursor>,
    index: HashMap<IndexKey, Vec<Cursor>>,
    seen: HashMap<Digest, Appended>,
    records: BTreeMap<String, Record>,
    last_revision: u64,
    /// While it is set, every write fails with it.
    failure: Option<StoreError>,
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self {
            contents: Mutex::default(),
            head: watch::Sender::default(),
            blobs: Arc::default(),
            tail: TailCache::new(Cursor::START, TAIL_ENTRIES),
        }
    }
}

impl MemoryStore {
    /// Makes every write fail from now on, or work again for `None`.
    pub fn fail_writes(&self, failure: Option<StoreError>) {
        self.contents.lock().failure = failure;
    }

    fn write<T>(
        &self,
        change: impl FnOnce(&mut Contents) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let mut contents = self.contents.lock();
        match &contents.failure {
            Some(failure) => Err(failure.clone()),
            None => change(&mut contents),
        }
    }

    fn append_now(&self, contents: &mut Contents, batch: Batch) -> Result<Appended, StoreError> {
        if let Some(first) = batch.dedupe.and_then(|key| contents.seen.get(&key)) {
            return Ok(first.clone());
        }
        let mut head = *self.head.borrow();
        let mut entries = Vec::new();
        for event in batch.events {
            head = Cursor::from_position(head.position() + 1);
            contents
                .events
                .insert(head, (event.channel.clone(), encode_event(&event)?));
            contents.by_id.insert(event.id, head);
            for key in IndexKey::all_of(&event) {
                contents.index.entry(key).or_default().push(head);
            }
            entries.push(Entry {
                cursor: head,
                event,
            });
        }
        let receipts = Vec::from_iter(entries.iter().map(|it| Receipt {
            id: it.event.id,
            cursor: it.cursor,
        }));
        if let Some(key) = batch.dedupe {
            let repeat = Appended {
                receipts: receipts.clone(),
                repeat: true,
                first_fingerprint: batch.fingerprint,
            };
            contents.seen.insert(key, repeat);
        }
        self.tail.extend(entries, head);
        self.head.send_replace(head);
        Ok(Appended::new(receipts))
    }
}

impl Contents {
    fn entries(
        &self,
        range: impl std::ops::RangeBounds<Cursor>,
    ) -> impl DoubleEndedIterator<Item = Entry> {
        self.events
            .range(range)
            .filter_map(|(cursor, (_, stored))| {
                let event = decode_event(stored.as_bytes()).ok()?;
                Some(Entry {
                    cursor: *cursor,
                    event: Arc::new(event),
                })
            })
    }
}

/// A real store never answers at once, and a test that polls in a loop must let other tasks run.
fn answer<T: Send + 'static>(outcome: Result<T, StoreError>) -> StoreFuture<T> {
    Box::pin(async {
        tokio::task::yield_now().await;
        outcome
    })
}

impl Store for MemoryStore {
    fn append(&self, batch: Batch) -> Result<StoreFuture<Appended>, StoreError> {
        Ok(answer(
            self.write(|contents| self.append_now(contents, batch)),
        ))
    }

    fn head(&self) -> watch::Receiver<Cursor> {
        self.head.subscribe()
    }

    fn tail(&self) -> &TailCache {
        &self.tail
    }

    fn read(&self, scopes: Arc<[Scope]>, after: Cursor, limit: usize) -> StoreFuture<Page> {
        let contents = self.contents.lock();
        let selected = contents
            .entries(after..)
            .filter(|entry| entry.cursor > after && entry.is_in_any(&scopes));
        answer(Ok(Page::fill(selected, after, *self.head.borrow(), limit)))
    }

    fn newest(&self, scope: Scope, through: Cursor, limit: usize) -> StoreFuture<Vec<Entry>> {
        let contents = self.contents.lock();
        let selected = contents
            .entries(..=through)
            .rev()
            .filter(|entry| scope.covers(&entry.event.channel));
        let mut entries: Vec<Entry> = selected.take(limit).collect();
        entries.reverse();
        answer(Ok(entries))
    }

    fn newest_by_channel(
        &self,
        top: Channel,
        after: Option<Channel>,
        limit: usize,
    ) -> StoreFuture<Vec<Entry>> {
        let is_wanted = |channel: &Channel| {
            top.contains(channel) && after.as_ref().is_none_or(|after| channel > after)
        };
        let mut newest = BTreeMap::new();
        for entry in self
            .contents
            .lock()
            .entries(..)
            .filter(|entry| is_wanted(&entry.event.channel))
        {
            newest.insert(entry.event.channel.clone(), entry);
        }
        answer(Ok(newest.into_values().take(limit).collect()))
    }

    fn find(&self, wanted: Lookup) -> StoreFuture<Option<Entry>> {
        let contents = self.contents.lock();
        let found = match &wanted {
            Lookup::Id(id) => contents
                .by_id
                .get(id)
                .and_then(|cursor| contents.entries(cursor..=cursor).next()),
            Lookup::Key(channel, key) => contents.entries(..).rfind(|Entry { event, .. }| {
                event.channel == *channel && event.content.key.as_ref() == Some(key)
            }),
        };
        answer(Ok(found))
    }

    fn indexed(&self, key: IndexKey, limit: usize) -> StoreFuture<Vec<Cursor>> {
        let contents = self.contents.lock();
        let newest_first = contents.index.get(&key).into_iter().flatten().rev();
        let stored = newest_first.filter(|cursor| contents.events.contains_key(cursor));
        let mut cursors: Vec<Cursor> = stored.take(limit).copied().collect();
        cursors.reverse();
        answer(Ok(cursors))
    }

    fn blobs(&self) -> Arc<dyn BlobStore> {
        self.blobs.clone()
    }

    fn trim(&self, spans: Vec<Span>) -> StoreFuture<()> {
        answer(self.write(|contents| {
            for span in spans {
                let is_in_span = |cursor: Cursor| span.after < cursor && cursor <= span.through;
                contents.events.retain(|cursor, (channel, _)| {
                    !(*channel == span.channel && is_in_span(*cursor))
                });
                self.tail.forget_through(span.through);
            }
            Ok(())
        }))
    }

    fn erase(&self, channel: Channel, cursor: Cursor) -> StoreFuture<()> {
        self.trim(vec![Span {
            channel,
            after: cursor.just_before(),
            through: cursor,
        }])
    }

    fn usage(&self) -> StoreFuture<Usage> {
        let bytes: u64 = self
            .contents
            .lock()
            .events
            .values()
            .map(|(_, stored)| stored.len() as u64)
            .sum();
        let blob_bytes = self.blobs.size();
        answer(Ok(Usage {
            bytes: bytes + blob_bytes,
            blob_bytes,
            ..Usage::default()
        }))
    }

    fn channel_sizes(&self) -> StoreFuture<Vec<(Channel, u64)>> {
        let contents = self.contents.lock();
        let mut sizes: BTreeMap<Channel, u64> = BTreeMap::new();
        for Entry { event, .. } in contents.entries(..) {
            let stored = encode_event(&event).unwrap_or_default();
            *sizes.entry(event.channel.clone()).or_default() +=
                stored.len() as u64 + event.content.stored_file_bytes();
        }
        answer(Ok(sizes.into_iter().collect()))
    }

    fn record(&self, key: String) -> StoreFuture<Option<Record>> {
        answer(Ok(self.contents.lock().records.get(&key).cloned()))
    }

    fn records_after(
        &self,
        prefix: String,
        after: String,
        limit: usize,
    ) -> StoreFuture<Vec<Record>> {
        let contents = self.contents.lock();
        let wanted = contents
            .records
            .values()
            .filter(|record| record.key.starts_with(&prefix) && record.key > after);
        answer(Ok(wanted.take(limit).cloned().collect()))
    }

    fn swap(&self, key: String, expected: Expect, value: Option<Vec<u8>>) -> StoreFuture<bool> {
        answer(self.write(|contents| {
            if !expected.is_met_by(contents.records.get(&key).map(|record| record.revision)) {
                return Ok(false);
            }
            contents.last_revision += 1;
            let revision = Revision(contents.last_revision);
            match value {
                Some(value) => contents.records.insert(
                    key.clone(),
                    Record {
                        key,
                        value,
                        revision,
                    },
                ),
                None => contents.records.remove(&key),
            };
            Ok(true)
        }))
    }
}
