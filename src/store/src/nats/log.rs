//! Reading the stream of events. The server filters by subject, and reads only forwards.

use std::collections::{BTreeMap, VecDeque};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::watch;
use windrose_core::log::store::{DecodeError, PAGE_BYTES, Page, Span, StoreError};
use windrose_core::model::{Channel, Cursor, Entry, Scope};

use super::bucket::Bucket;
use super::feed::{Feed, Reader};
use super::format::{Numbering, filter_of, key_in, subject_of};
use super::jetstream::{Message, Stream};
use super::pulse::STALE_AFTER;
use crate::damage::DamagedEvents;

const TAIL_BYTES: usize = 4 << 20;
/// Another gateway may trim an event as soon as a second after it came.
const TAIL_AGE: Duration = Duration::from_secs(1);

pub(super) struct Log {
    pub(super) stream: Stream,
    pub(super) numbering: Numbering,
    pub(super) feed: Arc<Feed>,
    pub(super) damaged: DamagedEvents,
    pub(super) bucket: Arc<Bucket>,
    head: watch::Sender<Cursor>,
    tail: Mutex<Tail>,
}

/// Every event after `start`, up to and including `end`.
#[derive(Default)]
struct Tail {
    start: Cursor,
    end: Cursor,
    entries: VecDeque<(Instant, Entry)>,
    bytes: usize,
}

impl Log {
    pub(super) fn new(stream: Stream, numbering: Numbering, bucket: Arc<Bucket>) -> Arc<Self> {
        Arc::new(Self {
            stream,
            numbering,
            feed: Arc::new(Feed::new()),
            damaged: DamagedEvents::default(),
            bucket,
            head: watch::Sender::default(),
            tail: Mutex::default(),
        })
    }

    pub(super) fn head(&self) -> watch::Receiver<Cursor> {
        self.head.subscribe()
    }

    pub(super) fn announce(&self, cursor: Cursor) {
        self.head.send_if_modified(|head| std::mem::replace(head, cursor.max(*head)) < cursor);
    }

    /// Waits for the feed to reach the head, and gives that.
    pub(super) async fn readable(&self) -> Result<Cursor, StoreError> {
        self.bucket.require_current()?;
        let head = *self.head.borrow();
        self.feed.reach(self.seq_after(head).await? - 1).await.map(|()| head)
    }

    pub(super) async fn read(&self, scopes: &[Scope], after: Cursor, limit: usize) -> Result<Page, StoreError> {
        let head = self.readable().await?;
        let mut page = self.read_page(scopes, after, head, limit).await?;
        // All that was looked at may have been damaged.
        while page.entries.is_empty() && page.next < head {
            page = self.read_page(scopes, page.next, head, limit).await?;
        }
        Ok(page)
    }

    async fn read_page(&self, scopes: &[Scope], after: Cursor, head: Cursor, limit: usize) -> Result<Page, StoreError> {
        let in_memory = self.tail.lock().select(scopes, after, limit);
        let (entries, looked_through) = match in_memory {
            Some(entries) => (entries, head),
            None => self.fetch(scopes, after, head, limit).await?,
        };
        let (mut page, mut bytes) = (Page { entries: Vec::new(), next: after }, 0);
        for entry in entries.into_iter().filter(|entry| entry.cursor <= looked_through) {
            (page.next, bytes) = (entry.cursor, bytes + entry.event.content.size());
            page.entries.push(entry);
            if page.entries.len() >= limit || bytes >= PAGE_BYTES {
                return Ok(page);
            }
        }
        Ok(Page { next: looked_through.max(after), ..page })
    }

    /// Also tells up to where it has found all.
    async fn fetch(
        &self,
        scopes: &[Scope],
        after: Cursor,
        head: Cursor,
        limit: usize,
    ) -> Result<(Vec<Entry>, Cursor), StoreError> {
        let (first, last) = (self.seq_after(after).await?, self.seq_after(head).await? - 1);
        let (mut found, mut complete) = (BTreeMap::new(), head);
        // One after the other, since a destination can have thousands.
        for scope in scopes {
            let (messages, through) =
                self.stream.scan(&filter_of(&self.stream.prefix, scope), first, last, limit).await?;
            let entries = self.entries_in(&messages)?;
            if through < last {
                complete = complete.min(entries.last().map_or(self.numbering.cursor_of(through), |entry| entry.cursor));
            }
            found.extend(entries.into_iter().filter(|entry| entry.cursor > after).map(|entry| (entry.cursor, entry)));
            while found.len() > limit {
                found.pop_last();
            }
        }
        Ok((found.into_values().collect(), complete))
    }

    /// Looks at ever longer stretches, further and further back. One that holds too much is halved.
    pub(super) async fn newest(&self, scope: &Scope, through: Cursor, limit: usize) -> Result<Vec<Entry>, StoreError> {
        let (through, filter) = (through.min(self.readable().await?), filter_of(&self.stream.prefix, scope));
        let Some(oldest) = self.stream.next(&filter, 1).await? else { return Ok(Vec::new()) };
        let newest = self.stream.last(&filter).await?.map_or(0, |message| message.seq);
        let (mut last, mut length) = (newest.min(self.seq_after(through.just_before()).await?), 2);
        let (mut newest_first, mut bytes) = (Vec::new(), 0);
        while last >= oldest.seq && newest_first.len() < limit && bytes < PAGE_BYTES {
            let first = last.saturating_sub(length - 1).max(oldest.seq);
            let (messages, looked_through) = self.stream.scan(&filter, first, last, 2 * limit + 16).await?;
            if looked_through < last {
                length = (last - looked_through).div_ceil(2);
                continue;
            }
            for entry in self.entries_in(&messages)?.into_iter().rev().filter(|entry| entry.cursor <= through) {
                if newest_first.len() < limit && bytes < PAGE_BYTES {
                    bytes += entry.event.content.size();
                    newest_first.push(entry);
                }
            }
            (last, length) = (first - 1, length.saturating_mul(if messages.is_empty() { 8 } else { 2 }));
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
        for subject in self.stream.subjects(&filter_of(prefix, &Scope::tree(top))).await? {
            let key = match key_in(prefix, &subject) {
                Some(key) => Some(key),
                None => self.last_on(&subject).await?.map(|entry| entry.event.channel.key().to_owned()),
            };
            by_key.extend(key.filter(|key| after.as_ref().is_none_or(|after| **key > *after.key())).zip(Some(subject)));
        }
        let newest = try_join_all(by_key.values().take(limit).map(|subject| self.last_on(subject))).await?;
        Ok(newest.into_iter().flatten().collect())
    }

    pub(super) async fn trim(&self, spans: Vec<Span>) -> Result<(), StoreError> {
        // Otherwise the feed could bring them into the tail afterwards.
        self.readable().await?;
        for Span { channel, after, through } in spans {
            // The message that holds the event at `after` stays.
            let first = if after == Cursor::START { 1 } else { self.seq_after(after.just_before()).await? + 1 };
            self.stream
                .erase(&subject_of(&self.stream.prefix, &channel), first..self.seq_after(through).await?)
                .await?;
            self.tail.lock().drop_while(|_, _, oldest| oldest.cursor <= through);
        }
        Ok(())
    }

    pub(super) fn find_recent(&self, is_wanted: impl Fn(&Entry) -> bool) -> Option<Entry> {
        self.tail.lock().entries.iter().map(|(_, entry)| entry).rfind(|entry| is_wanted(entry)).cloned()
    }

    pub(super) fn entries_in(&self, messages: &[Message]) -> Result<Vec<Entry>, StoreError> {
        let mut entries = Vec::new();
        for message in messages {
            match self.numbering.entries_in(message) {
                Ok(decoded) => entries.extend(decoded),
                Err(DecodeError::Damaged) => self.damaged.note(self.numbering.cursor_of(message.seq)),
                Err(DecodeError::Newer) => {
                    return Err(self.bucket.undecodable.add_event(&self.stream.name, message.seq));
                }
            }
        }
        Ok(entries)
    }

    /// The first number up to `last` from which on `has_passed` holds of each message's last event, or the one after.
    pub(super) async fn bisect(&self, last: u64, has_passed: impl Fn(&Entry) -> bool) -> Result<u64, StoreError> {
        let (everything, mut low, mut high) = (self.stream.everything(), 1, last + 1);
        while low < high {
            let middle = low.midpoint(high);
            match self.stream.next(&everything, middle).await?.filter(|message| message.seq < high) {
                Some(message) if !self.entries_in(slice::from_ref(&message))?.last().is_some_and(&has_passed) => {
                    low = message.seq + 1
                }
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// The first message that may hold an event after `cursor`.
    pub(super) async fn seq_after(&self, cursor: Cursor) -> Result<u64, StoreError> {
        match self.numbering.seq_after(cursor) {
            Some(seq) => Ok(seq),
            None => self.bisect(self.numbering.imported, |entry| entry.cursor > cursor).await,
        }
    }

    async fn last_on(&self, subject: &str) -> Result<Option<Entry>, StoreError> {
        Ok(self.entries_in(self.stream.last(subject).await?.as_slice())?.pop())
    }
}

impl Reader for Log {
    async fn take(&self, messages: Vec<Message>, through: u64) -> Result<(), StoreError> {
        let entries = self.entries_in(&messages)?;
        // So that a subscription or a revocation that came first is known first.
        self.bucket.feed.catch_up(STALE_AFTER).await?;
        let (mut tail, now) = (self.tail.lock(), Instant::now());
        tail.bytes += entries.iter().map(size_of).sum::<usize>();
        tail.entries.extend(entries.into_iter().map(|entry| (now, entry)));
        tail.end = self.numbering.cursor_of(through);
        tail.drop_while(|bytes, _, _| bytes > TAIL_BYTES);
        self.announce(tail.end);
        Ok(())
    }

    async fn start_afresh(&self) -> Result<u64, StoreError> {
        let last = self.stream.info().await?.state.last_seq;
        self.bucket.feed.catch_up(STALE_AFTER).await?;
        let end = self.numbering.cursor_of(last);
        *self.tail.lock() = Tail { start: end, end, ..Tail::default() };
        self.announce(end);
        Ok(last)
    }
}

impl Tail {
    fn select(&mut self, scopes: &[Scope], after: Cursor, limit: usize) -> Option<Vec<Entry>> {
        self.drop_while(|_, came, _| came.elapsed() > TAIL_AGE);
        let later = self
            .entries
            .range(self.entries.partition_point(|(_, entry)| entry.cursor <= after)..)
            .map(|(_, entry)| entry);
        let wanted = later.filter(|entry| scopes.iter().any(|scope| scope.covers(&entry.event.channel)));
        (after >= self.start).then(|| wanted.take(limit).cloned().collect())
    }

    fn drop_while(&mut self, must_go: impl Fn(usize, Instant, &Entry) -> bool) {
        while let Some((_, oldest)) = self.entries.pop_front_if(|(came, oldest)| must_go(self.bytes, *came, oldest)) {
            (self.start, self.bytes) = (oldest.cursor, self.bytes - size_of(&oldest));
        }
    }
}

fn size_of(entry: &Entry) -> usize {
    entry.event.content.size() + std::mem::size_of::<windrose_core::model::Event>()
}
