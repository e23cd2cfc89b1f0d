//! Reading the stream of events. The server filters by subject, and reads only forwards.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::watch;
use windrose_core::log::store::{DecodeError, PAGE_BYTES, Page, Span, StoreError, TailCache};
use windrose_core::model::{Channel, Cursor, Entry, EventId, Scope};

use super::bucket::Bucket;
use super::feed::{Feed, Reader};
use super::format::{
    Contents, Numbering, Remainder, filter_of, is_replacement, key_in, subject_of,
};
use super::jetstream::{Message, Stream};
use super::messages::Messages;
use crate::damage::DamagedEvents;

/// One round of appends can hold several thousand events.
const TAIL_ENTRIES: usize = 8192;
/// Another gateway may trim an event as soon as a second after it came.
const TAIL_AGE: Duration = Duration::from_secs(1);

pub(super) struct Log {
    pub(super) stream: Stream,
    pub(super) messages: Messages,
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
    pub(super) fn new(stream: Stream, numbering: Numbering, bucket: Arc<Bucket>) -> Arc<Self> {
        Arc::new(Self {
            messages: Messages::new(stream.clone(), Arc::clone(&bucket)),
            stream,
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
        self.head
            .send_if_modified(|head| std::mem::replace(head, cursor.max(*head)) < cursor);
    }

    /// Waits for the feed to reach the head, and gives that.
    pub(super) async fn readable(&self) -> Result<Cursor, StoreError> {
        self.bucket.require_current()?;
        let head = *self.head.borrow();
        self.feed
            .reach(self.seq_after(head).await? - 1)
            .await
            .map(|()| head)
    }

    pub(super) async fn read(
        &self,
        scopes: &[Scope],
        after: Cursor,
        limit: usize,
    ) -> Result<Page, StoreError> {
        let head = self.readable().await?;
        let mut page = self.read_page(scopes, after, head, limit).await?;
        // All that was looked at may have been damaged.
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
        let seqs = self.seq_after(after).await?..=self.seq_after(head).await? - 1;
        loop {
            let known = self.messages.replacements_known(seqs.clone());
            let page = self.fetch(scopes, seqs.clone(), after, head, limit).await?;
            self.messages.catch_up().await?;
            if self.messages.replacements_known(seqs.clone()) == known {
                return Ok(page);
            }
        }
    }

    /// `seqs` are the messages that may hold events after one cursor, up to the other.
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
        // They go one after the other, since a destination can have thousands.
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

    /// Looks at ever longer stretches, further and further back. One that holds too much is halved.
    pub(super) async fn newest(
        &self,
        scope: &Scope,
        through: Cursor,
        limit: usize,
    ) -> Result<Vec<Entry>, StoreError> {
        let (through, filter) = (
            through.min(self.readable().await?),
            filter_of(&self.stream.prefix, scope),
        );
        let Some(oldest) = self.messages.next(&filter, 1).await? else {
            return Ok(Vec::new());
        };
        let newest = self.messages.highest_seq(&filter).await?;
        let (mut last, mut length) = (newest.min(self.seq_after(through.just_before()).await?), 2);
        let (mut newest_first, mut bytes) = (Vec::new(), 0);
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
            for entry in self
                .entries_in(&messages)?
                .into_iter()
                .rev()
                .filter(|entry| entry.cursor <= through)
            {
                if newest_first.len() < limit && bytes < PAGE_BYTES {
                    bytes += entry.event.content.size();
                    newest_first.push(entry);
                }
            }
            (last, length) = (
                first - 1,
                length.saturating_mul(if messages.is_empty() { 8 } else { 2 }),
            );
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
        let (prefix, mut by_key) = (&self.stream.prefix, BTreeMap::new());
        for subject in self
            .messages
            .subjects(&filter_of(prefix, &Scope::tree(top)))
            .await?
        {
            let key = match key_in(prefix, &subject) {
                Some(key) => Some(key),
                None => self
                    .last_on(&subject)
                    .await?
                    .map(|entry| entry.event.channel.key().to_owned()),
            };
            by_key.extend(
                key.filter(|key| after.as_ref().is_none_or(|after| **key > *after.key()))
                    .zip(Some(subject)),
            );
        }
        let newest = try_join_all(
            by_key
                .values()
                .take(limit)
                .map(|subject| self.last_on(subject)),
        )
        .await?;
        Ok(newest.into_iter().flatten().collect())
    }

    pub(super) async fn trim(&self, spans: Vec<Span>) -> Result<(), StoreError> {
        let _turn = self.removing.lock().await;
        self.prepare_removal().await?;
        for span in spans {
            let subject = subject_of(&self.stream.prefix, &span.channel);
            let seqs = self.wholly_within(&subject, &span).await?;
            self.messages.erase(&subject, seqs).await?;
            self.tail.forget_through(span.through);
        }
        Ok(())
    }

    /// The messages that hold no event outside a span.
    async fn wholly_within(&self, subject: &str, span: &Span) -> Result<Range<u64>, StoreError> {
        let mut first = 1;
        if span.after > Cursor::START {
            first = self.seq_after(span.after).await?;
            if self
                .cursors_in(subject, first)
                .await?
                .iter()
                .any(|cursor| *cursor <= span.after)
            {
                first += 1;
            }
        }
        let mut end = self.seq_after(span.through).await?;
        // Its last events may have been erased, so that no span would ever reach to its end.
        if !self.messages.replacements_known(end..=end).is_empty()
            && self
                .cursors_in(subject, end)
                .await?
                .iter()
                .all(|cursor| *cursor <= span.through)
        {
            end += 1;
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
            match self.numbering.without(&message, cursor)? {
                Remainder::Unchanged => self.messages.erase_superseded(&subject, seq).await?,
                Remainder::Empty => self.messages.erase(&subject, seq..seq + 1).await?,
                Remainder::Replacement(body) => self.messages.replace(&subject, seq, body).await?,
            }
        }
        self.tail.forget_through(cursor);
        Ok(())
    }

    async fn prepare_removal(&self) -> Result<(), StoreError> {
        // Otherwise the feed could bring the events into the cache afterwards.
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

    /// A damaged message has none.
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

    /// The first number up to `last` from which on `has_passed` holds of each message, or the one
    /// after.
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
            match self
                .messages
                .next(&everything, middle)
                .await?
                .filter(|message| message.seq < high)
            {
                Some(message)
                    if !self
                        .contents_of(&message)?
                        .as_ref()
                        .is_some_and(&has_passed) =>
                {
                    low = message.seq + 1;
                }
                _ => high = middle,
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
        Ok(message
            .map_or(u64::MAX, |message| message.seq)
            .min(imported + 1))
    }

    async fn last_on(&self, subject: &str) -> Result<Option<Entry>, StoreError> {
        Ok(self
            .entries_in(self.messages.last(subject).await?.as_slice())?
            .pop())
    }

    /// An event that is too new for another gateway to have trimmed it.
    pub(super) fn recent(&self, id: EventId) -> Option<Entry> {
        self.tail.find(id).filter(|entry| {
            self.tail
                .is_fresh_after(entry.cursor.just_before(), TAIL_AGE)
        })
    }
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
            // The cache may hold an erased event, or the feed may have missed the message that it was in.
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
