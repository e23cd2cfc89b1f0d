//! Reading the stream of events. The server filters by subject, and reads only forwards.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::watch;
use windrose_core::log::store::{DecodeError, PAGE_BYTES, Page, Span, StoreError, TailCache};
use windrose_core::model::{Channel, Cursor, Entry, EventId, IndexKey, Scope};

use super::bucket::Bucket;
use super::feed::{Feed, Reader};
use super::format::{
    Contents, Numbering, Remainder, filter_of, is_replacement, key_in, subject_of,
};
use super::index::Index;
use super::jetstream::{Message, Stream};
use super::messages::Messages;
use crate::damage::DamagedEvents;

/// One round of appends can hold several thousand events.
const TAIL_ENTRIES: usize = 8192;
/// Another gateway may trim an event as soon as a second after it came.
const TAIL_AGE: Duration = Duration::from_secs(1);

/// The events, read from the stream or from the cache of its newest entries.
///
/// - The head never goes back. An append may move it ahead of the feed, so a read first waits for
///   the feed.
/// - The feed announces an event only once the records that were written before it are known.
pub(super) struct Log {
    pub(super) stream: Stream,
    pub(super) messages: Messages,
    pub(super) index: Index,
    pub(super) numbering: Numbering,
    pub(super) feed: Arc<Feed>,
    pub(super) damaged: DamagedEvents,
    pub(super) bucket: Arc<Bucket>,
    head: watch::Sender<Cursor>,
    pub(super) tail: TailCache,
    /// Trimming and erasing take turns, or one could bring back what the other removes.
    removing: tokio::sync::Mutex<()>,
}

impl Log {
    pub(super) fn new(
        stream: Stream,
        index: Index,
        numbering: Numbering,
        bucket: Arc<Bucket>,
    ) -> Arc<Self> {
        Arc::new(Self {
            messages: Messages::new(stream.clone(), Arc::clone(&bucket)),
            stream,
            index,
            numbering,
            feed: Arc::new(Feed::new()),
            damaged: DamagedEvents::default(),
            bucket,
            head: watch::Sender::default(),
            tail: TailCache::new(Cursor::START, TAIL_ENTRIES),
            removing: tokio::sync::Mutex::default(),
        })
    }

    pub(super) fn head(&self) -> watch::Receiver<Cursor> {
        self.head.subscribe()
    }

    pub(super) fn announce(&self, cursor: Cursor) {
        self.head.send_if_modified(|head| {
            let is_newer = cursor > *head;
            if is_newer {
                *head = cursor;
            }
            is_newer
        });
    }

    /// Waits for the feed to reach the head, and returns the head.
    pub(super) async fn readable(&self) -> Result<Cursor, StoreError> {
        self.bucket.require_current()?;
        let head = *self.head.borrow();
        let last = self.seq_after(head).await? - 1;
        self.feed.reach(last).await?;
        Ok(head)
    }

    pub(super) async fn read(
        &self,
        scopes: &[Scope],
        after: Cursor,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let head = self.readable().await?;
        let mut page = self.read_page(scopes, after, head, limit).await?;
        // A page is empty if all of its messages were damaged.
        while page.entries.is_empty() && page.next < head {
            page = self.read_page(scopes, page.next, head, limit).await?;
        }
        Ok(page)
    }

    async fn read_page(
        &self,
        scopes: &[Scope],
        after: Cursor,
        head: Cursor,
        limit: usize,
    ) -> Result<Page, StoreError> {
        if self.tail.is_fresh_after(after, TAIL_AGE)
            && self.tail.end() >= head
            && let Some(page) = self.tail.read(scopes, after, head, limit)
        {
            return Ok(page);
        }
        let first = self.seq_after(after).await?;
        let last = self.seq_after(head).await? - 1;
        let seqs = first..=last;
        loop {
            let known = self.messages.replacements_known(seqs.clone());
            let page = self.fetch(scopes, seqs.clone(), after, head, limit).await?;
            self.messages.catch_up().await?;
            if self.messages.replacements_known(seqs.clone()) == known {
                return Ok(page);
            }
        }
    }

    /// Reads a page from the server. `seqs` are the messages that may hold events after `after` and
    /// up to `head`.
    async fn fetch(
        &self,
        scopes: &[Scope],
        seqs: RangeInclusive<u64>,
        after: Cursor,
        head: Cursor,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let (first, last) = seqs.into_inner();
        let mut found = BTreeMap::new();
        let mut complete_through = last;
        // The scopes are scanned one at a time, since a destination can have thousands.
        for scope in scopes {
            let filter = filter_of(&self.stream.prefix, scope);
            let (messages, through) = self
                .messages
                .scan_as_known(&filter, first, last, limit)
                .await?;
            complete_through = complete_through.min(through);
            for entry in self.entries_in(&messages)? {
                if entry.cursor > after {
                    found.insert(entry.cursor, entry);
                }
            }
            while found.len() > limit {
                found.pop_last();
            }
        }
        let through = if complete_through < last {
            self.cursor_after(complete_through).await?
        } else {
            head
        };
        Ok(Page::fill(found.into_values(), after, through, limit))
    }

    /// The cursor that parts the events up to a message from those of later ones.
    async fn cursor_after(&self, seq: u64) -> Result<Cursor, StoreError> {
        let everything = self.stream.everything();
        let mut passed = seq;
        while passed < self.numbering.imported
            && let Some(next) = self.messages.next(&everything, passed + 1).await?
            && next.seq <= self.numbering.imported
        {
            if let Some(first) = self.entries_in(slice::from_ref(&next))?.first() {
                return Ok(first.cursor.just_before());
            }
            passed = next.seq;
        }
        Ok(self.numbering.cursor_of(seq))
    }

    /// Scans backwards in ever longer ranges, since the server reads only forwards. A range that
    /// holds too much is halved.
    pub(super) async fn newest(
        &self,
        scope: &Scope,
        through: Cursor,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let through = through.min(self.readable().await?);
        let filter = filter_of(&self.stream.prefix, scope);
        let Some(oldest) = self.messages.next(&filter, 1).await? else {
            return Ok(Vec::new());
        };
        let newest = self.messages.highest_seq(&filter).await?;
        let mut last = newest.min(self.seq_after(through.just_before()).await?);
        let mut length = 2;
        let mut newest_first = Vec::new();
        let mut bytes = 0;
        while last >= oldest.seq && newest_first.len() < limit && bytes < PAGE_BYTES {
            let first = last.saturating_sub(length - 1).max(oldest.seq);
            let (messages, looked_through) = self
                .messages
                .scan(&filter, first, last, 2 * limit + 16)
                .await?;
            if looked_through < last {
                length = (last - looked_through).div_ceil(2);
                continue;
            }
            for entry in self.entries_in(&messages)?.into_iter().rev() {
                if entry.cursor <= through && newest_first.len() < limit && bytes < PAGE_BYTES {
                    bytes += entry.event.content.size();
                    newest_first.push(entry);
                }
            }
            last = first - 1;
            let growth = if messages.is_empty() { 8 } else { 2 };
            length = length.saturating_mul(growth);
        }
        newest_first.reverse();
        Ok(newest_first)
    }

    pub(super) async fn newest_by_channel(
        &self,
        top: Channel,
        after: Option<Channel>,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        self.readable().await?;
        let filter = filter_of(&self.stream.prefix, &Scope::tree(top));
        let mut by_key = BTreeMap::new();
        for subject in self.messages.subjects(&filter).await?.into_keys() {
            let Some(key) = self.channel_key_of(&subject).await? else {
                continue;
            };
            if after
                .as_ref()
                .is_none_or(|after| key.as_str() > after.key())
            {
                by_key.insert(key, subject);
            }
        }
        let lookups = by_key
            .values()
            .take(limit)
            .map(|subject| self.last_on(subject));
        let newest = try_join_all(lookups).await?;
        Ok(newest.into_iter().flatten().collect())
    }

    /// A subject that holds a digest does not spell out its channel, so an event is read for it.
    async fn channel_key_of(&self, subject: &str) -> Result<Option<String>, StoreError> {
        if let Some(key) = key_in(&self.stream.prefix, subject) {
            return Ok(Some(key));
        }
        let newest = self.last_on(subject).await?;
        Ok(newest.map(|entry| entry.event.channel.key().to_owned()))
    }

    pub(super) async fn trim(&self, spans: Vec<Span>) -> Result<(), StoreError> {
        let _turn = self.removing.lock().await;
        self.prepare_removal().await?;
        let is_indexed = !self.index.is_empty().await?;
        for span in spans {
            let subject = subject_of(&self.stream.prefix, &span.channel);
            let seqs = self.wholly_within(&subject, &span).await?;
            let keys = if is_indexed {
                self.keys_within(&subject, seqs.clone()).await?
            } else {
                Vec::new()
            };
            self.messages.erase(&subject, seqs).await?;
            self.remove_from_index(keys).await?;
            self.tail.forget_through(span.through);
        }
        Ok(())
    }

    async fn keys_within(
        &self,
        subject: &str,
        seqs: Range<u64>,
    ) -> Result<Vec<(IndexKey, EventId)>, StoreError> {
        let mut keys = Vec::new();
        let mut from = seqs.start;
        while from < seqs.end {
            let (messages, through) = self
                .messages
                .scan(subject, from, seqs.end - 1, usize::MAX)
                .await?;
            keys.extend(self.entries_in(&messages)?.iter().flat_map(keys_of));
            from = through + 1;
        }
        Ok(keys)
    }

    async fn remove_from_index(&self, keys: Vec<(IndexKey, EventId)>) -> Result<(), StoreError> {
        const AT_ONCE: usize = 32;
        let removals =
            futures::stream::iter(keys).map(|(key, event)| self.index.remove(key, event));
        removals.buffer_unordered(AT_ONCE).try_collect().await
    }

    /// The messages that hold no event outside a span.
    async fn wholly_within(&self, subject: &str, span: &Span) -> Result<Range<u64>, StoreError> {
        let mut first = 1;
        if span.after > Cursor::START {
            first = self.seq_after(span.after).await?;
            let cursors = self.cursors_in(subject, first).await?;
            if cursors.iter().any(|cursor| *cursor <= span.after) {
                first += 1;
            }
        }
        let mut end = self.seq_after(span.through).await?;
        // A message's last events may have been erased, so that no span would ever reach its end.
        if !self.messages.replacements_known(end..=end).is_empty() {
            let cursors = self.cursors_in(subject, end).await?;
            if cursors.iter().all(|cursor| *cursor <= span.through) {
                end += 1;
            }
        }
        Ok(first..end)
    }

    async fn cursors_in(&self, subject: &str, seq: u64) -> Result<Vec<Cursor>, StoreError> {
        let message = self.messages.at(subject, seq).await?;
        let entries = self.entries_in(message.as_slice())?;
        Ok(entries.iter().map(|entry| entry.cursor).collect())
    }

    pub(super) async fn erase(&self, channel: &Channel, cursor: Cursor) -> Result<(), StoreError> {
        let _turn = self.removing.lock().await;
        self.prepare_removal().await?;
        let subject = subject_of(&self.stream.prefix, channel);
        let first = self.seq_after(cursor.just_before()).await?;
        if let Some(message) = self.messages.next(&subject, first).await? {
            let seq = message.seq;
            let entries = self.entries_in(slice::from_ref(&message))?;
            let erased = entries.iter().filter(|entry| entry.cursor == cursor);
            let keys = erased.flat_map(keys_of).collect();
            match self.numbering.without(&message, cursor)? {
                Remainder::Unchanged => self.messages.erase_superseded(&subject, seq).await?,
                Remainder::Empty => self.messages.erase(&subject, seq..seq + 1).await?,
                Remainder::Replacement(body) => self.messages.replace(&subject, seq, body).await?,
            }
            self.remove_from_index(keys).await?;
        }
        self.tail.forget_through(cursor);
        Ok(())
    }

    async fn prepare_removal(&self) -> Result<(), StoreError> {
        // The feed must catch up first, or it could bring removed events into the cache afterwards.
        self.readable().await?;
        self.messages.catch_up().await
    }

    pub(super) fn entries_in(&self, messages: &[Message]) -> Result<Vec<Entry>, StoreError> {
        let mut entries = Vec::new();
        for message in messages {
            if let Some(contents) = self.contents_of(message)? {
                entries.extend(contents.entries);
            }
        }
        Ok(entries)
    }

    /// Decodes a message, or returns `None` if it is damaged.
    fn contents_of(&self, message: &Message) -> Result<Option<Contents>, StoreError> {
        match self.numbering.contents_of(message) {
            Ok(contents) => Ok(Some(contents)),
            Err(DecodeError::Damaged) => {
                self.damaged.note(self.numbering.cursor_of(message.seq));
                Ok(None)
            }
            Err(DecodeError::Newer) => Err(self
                .bucket
                .undecodable
                .add_event(&self.stream.name, message.seq)),
        }
    }

    /// Returns the first number from which every message satisfies `has_passed`, or `last + 1` if
    /// there is none.
    pub(super) async fn bisect(
        &self,
        last: u64,
        has_passed: impl Fn(&Contents) -> bool,
    ) -> Result<u64, StoreError> {
        let everything = self.stream.everything();
        let mut low = 1;
        let mut high = last + 1;
        while low < high {
            let middle = low.midpoint(high);
            let next = self.messages.next(&everything, middle).await?;
            let Some(message) = next.filter(|message| message.seq < high) else {
                high = middle;
                continue;
            };
            let contents = self.contents_of(&message)?;
            if contents.as_ref().is_some_and(&has_passed) {
                high = middle;
            } else {
                low = message.seq + 1;
            }
        }
        Ok(low)
    }

    /// The first message that may hold an event after `cursor`.
    pub(super) async fn seq_after(&self, cursor: Cursor) -> Result<u64, StoreError> {
        if let Some(seq) = self.numbering.seq_after(cursor) {
            return Ok(seq);
        }
        let imported = self.numbering.imported;
        let first = self
            .bisect(imported, |contents| contents.last > cursor)
            .await?;
        // That number may be one of a message that has been removed.
        let message = self.messages.next(&self.stream.everything(), first).await?;
        let seq = message.map_or(u64::MAX, |message| message.seq);
        Ok(seq.min(imported + 1))
    }

    async fn last_on(&self, subject: &str) -> Result<Option<Entry>, StoreError> {
        let message = self.messages.last(subject).await?;
        let mut entries = self.entries_in(message.as_slice())?;
        Ok(entries.pop())
    }

    /// Finds an event in the cache, if it is too new for another gateway to have trimmed it.
    pub(super) fn recent(&self, id: EventId) -> Option<Entry> {
        let entry = self.tail.find(id)?;
        let is_fresh = self
            .tail
            .is_fresh_after(entry.cursor.just_before(), TAIL_AGE);
        is_fresh.then_some(entry)
    }
}

fn keys_of(entry: &Entry) -> impl Iterator<Item = (IndexKey, EventId)> {
    let keys = IndexKey::all_of(&entry.event).into_iter();
    keys.map(|key| (key, entry.event.id))
}

impl Reader for Log {
    async fn take(&self, mut messages: Vec<Message>, through: u64) -> Result<(), StoreError> {
        let has_replacement = messages.iter().any(is_replacement);
        messages.retain(|message| !is_replacement(message));
        let entries = self.entries_in(&messages)?;
        // A subscription or a revocation that came first must be known first.
        self.messages.catch_up().await?;
        let first = self
            .numbering
            .seq_after(self.tail.end())
            .unwrap_or_default();
        let end = self.numbering.cursor_of(through);
        if has_replacement || !self.messages.replacements_known(first..=through).is_empty() {
            // The cache may hold an erased event, or the feed may have missed the message that it
            // was in.
            self.tail.restart_at(end);
        } else {
            self.tail.extend(entries, end);
        }
        self.announce(end);
        Ok(())
    }

    async fn start_afresh(&self) -> Result<u64, StoreError> {
        let last = self.stream.info().await?.state.last_seq;
        self.messages.catch_up().await?;
        let end = self.numbering.cursor_of(last);
        self.tail.restart_at(end);
        self.announce(end);
        Ok(last)
    }
}
