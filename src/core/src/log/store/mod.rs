//! What the core needs of a database: no more than a replicated stream and a key-value bucket give.

mod blobs;
pub(crate) mod decode;
mod error;
mod tail;

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::blobs::{BlobId, BlobStore, CHUNK_BYTES, chunk_count};
pub use self::decode::{DecodeError, decode};
pub use self::error::{StoreError, StoreFuture};
pub use self::tail::TailCache;
use crate::model::{Channel, Cursor, Digest, Entry, Event, EventId, IndexKey, Receipt, Scope};

/// A store remembers a dedupe key for at least this long, even after its events are trimmed.
pub const DEDUPE_WINDOW: Duration = Duration::from_secs(7 * 24 * 3600);

/// A page of events ends once it holds this many bytes.
pub const PAGE_BYTES: usize = 1024 * 1024;

/// One ordered log of events, with small records and the bytes of files beside it.
///
/// Reads pass over a damaged event, and count it in [`Usage`]. An answer is empty only if no other
/// event follows.
pub trait Store: Send + Sync {
    /// Appends all of the batch or none, and answers once it is durable.
    ///
    /// The batch is queued by the call itself: batches are stored in the order of the calls,
    /// whether or not their answers are awaited. A full queue is an error at once.
    fn append(&self, batch: Batch) -> Result<StoreFuture<Appended>, StoreError>;

    /// The cursor of the newest event ever stored.
    fn head(&self) -> watch::Receiver<Cursor>;

    /// Its newest events. In a cluster it may still hold some that another gateway has removed.
    fn tail(&self) -> &TailCache;

    /// Up to `limit` events after a cursor that lie in any of `scopes`, oldest first.
    fn read(&self, scopes: Arc<[Scope]>, after: Cursor, limit: usize) -> StoreFuture<Page>;

    /// Up to `limit` of the newest events in a scope, up to and including a cursor, oldest first.
    fn newest(&self, scope: Scope, through: Cursor, limit: usize) -> StoreFuture<Vec<Entry>>;

    /// The newest event of each channel that has any, at or below `top`, in the order of their
    /// keys. It starts after the channel `after`, and is empty only when there are no more.
    fn newest_by_channel(
        &self,
        top: Channel,
        after: Option<Channel>,
        limit: usize,
    ) -> StoreFuture<Vec<Entry>>;

    fn find(&self, wanted: Lookup) -> StoreFuture<Option<Entry>>;

    /// The cursors of the newest `limit` events that have a key among [`IndexKey::all_of`], oldest first. An event is
    /// found from the moment that it can be read, at a cost that does not grow with the log.
    fn indexed(&self, key: IndexKey, limit: usize) -> StoreFuture<Vec<Cursor>>;

    /// Whether [`Self::indexed`] would find any, at a cost that does not grow with their number.
    fn is_indexed(&self, key: IndexKey) -> StoreFuture<bool> {
        let newest = self.indexed(key, 1);
        Box::pin(async { Ok(!newest.await?.is_empty()) })
    }

    fn blobs(&self) -> Arc<dyn BlobStore>;

    /// Erases the events of each span. Some may stay until those that were stored together with
    /// them go too.
    fn trim(&self, spans: Vec<Span>) -> StoreFuture<()>;

    /// Erases exactly one event, if it is there. Every other keeps its cursor. After a failure,
    /// call it again.
    ///
    /// Of gateways that share a store, only one at a time may erase or trim.
    fn erase(&self, channel: Channel, cursor: Cursor) -> StoreFuture<()>;

    /// Erases what the files still hold of the records' earlier values.
    fn erase_earlier_values(&self) -> StoreFuture<()> {
        Box::pin(async { Ok(()) })
    }

    /// Forgets some thousands of the dedupe keys from before a time, if they count in
    /// [`Self::usage`].
    fn forget_keys(&self, _before: Timestamp) -> StoreFuture<()> {
        Box::pin(async { Ok(()) })
    }

    /// It counts all that was stored before the last empty batch or trimming, and may count more.
    fn usage(&self) -> StoreFuture<Usage>;

    /// About what each channel's events take, with their files. A channel without events is left out.
    fn channel_sizes(&self) -> StoreFuture<Vec<(Channel, u64)>>;

    fn record(&self, key: String) -> StoreFuture<Option<Record>>;

    /// Up to `limit` records whose keys start with `prefix` and sort after `after`, in the order of
    /// their keys.
    fn records_after(
        &self,
        prefix: String,
        after: String,
        limit: usize,
    ) -> StoreFuture<Vec<Record>>;

    /// All records whose keys start with `prefix`, in the order of their keys.
    fn records(&self, prefix: String) -> StoreFuture<Vec<Record>> {
        self.records_after(prefix, String::new(), usize::MAX)
    }

    /// Durably sets a record, or deletes it for `None`. Answers `false`, and changes nothing, if
    /// the record is not as expected.
    fn swap(&self, key: String, expected: Expect, value: Option<Vec<u8>>) -> StoreFuture<bool>;

    /// Gives the store's further duties, if other gateways use it too.
    fn shared(&self) -> Option<&dyn Shared> {
        None
    }
}

/// What to catch up with. Publishing needs only the records, and is faster so.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Records,
    RecordsAndEvents,
}

/// What more a store must do for gateways that share it. Its reads fail while it is not current.
///
/// An event is read only after [`Self::watch`] has been told of all changes that were made before
/// it was appended.
pub trait Shared: Send + Sync {
    /// Tells `observer` of each change that another gateway makes to a record from now on, in their
    /// order. It is also told of a change of this gateway's own that was reported as failed, and has happened.
    ///
    /// If it cannot read the new value, the store is not current until that record changes again.
    /// `observer` is then told of a change from the last value that it did read.
    fn watch(&self, observer: Observer);

    /// Tells the observers of a change from `value`, unless the record still has that.
    fn report_if_replaced(&self, key: &str, value: Option<&[u8]>);

    /// Waits until all that any gateway had written at the call can be read here.
    fn catch_up(&self, extent: Extent) -> StoreFuture<()>;

    /// Waits until each other gateway has been told of all records that this one has written, or is no longer current.
    fn await_others(&self) -> BoxFuture<'static, ()>;

    /// Stops being current for good, so that no other gateway waits for this one.
    fn leave(&self) -> BoxFuture<'static, ()>;

    /// Whether it has caught up within the last few seconds, and has understood all that it found.
    fn require_current(&self) -> Result<(), StoreError>;

    /// How long a record has been the same, by this machine's own clock. Leases rest on this.
    fn age_of(&self, key: &str) -> Option<Duration>;
}

pub type Observer = Box<dyn Fn(Change<'_>) -> Result<(), DecodeError> + Send + Sync>;

#[derive(Debug, Clone, Copy)]
pub struct Change<'a> {
    pub key: &'a str,
    pub old: Option<&'a [u8]>,
    pub new: Option<&'a [u8]>,
}

#[derive(Debug, Clone, Default)]
pub struct Batch {
    /// The events, which are all on one channel.
    pub events: Vec<Arc<Event>>,
    /// If a batch with this key was stored before, this one is not.
    pub dedupe: Option<Digest>,
    /// A digest that is kept with the key, so that a repeat can be told from another use of it.
    pub fingerprint: Option<Digest>,
}

impl Batch {
    /// About what its events will take in a store, with their files.
    pub(crate) fn estimated_bytes(&self) -> u64 {
        /// An event's other fields, and its part of the indexes.
        const OVERHEAD_BYTES: u64 = 512;
        let of_event = |event: &Arc<Event>| {
            OVERHEAD_BYTES + event.content.size() as u64 + event.content.stored_file_bytes()
        };
        self.events.iter().map(of_event).sum()
    }
}

/// The events of exactly one channel after one cursor, up to and including another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Span {
    pub channel: Channel,
    pub after: Cursor,
    pub through: Cursor,
}

impl Span {
    pub fn through(channel: Channel, through: Cursor) -> Self {
        Self {
            channel,
            after: Cursor::START,
            through,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Appended {
    pub receipts: Vec<Receipt>,
    /// The receipts are those of an earlier batch with the same dedupe key.
    pub repeat: bool,
    /// The fingerprint of the earlier batch, if it is known.
    pub first_fingerprint: Option<Digest>,
}

impl Appended {
    pub fn new(receipts: Vec<Receipt>) -> Self {
        Self {
            receipts,
            repeat: false,
            first_fingerprint: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// Where to read on from. It passes events that were not selected.
    pub next: Cursor,
}

impl Page {
    /// Takes entries until the page is full. `selected` has all that are wanted after one cursor,
    /// up to the other.
    pub fn fill(
        selected: impl IntoIterator<Item = Entry>,
        after: Cursor,
        through: Cursor,
        limit: usize,
    ) -> Self {
        let mut entries = Vec::new();
        let mut bytes = 0;
        for entry in selected {
            if entry.cursor > through {
                break;
            }
            let next = entry.cursor;
            bytes += entry.event.content.size();
            entries.push(entry);
            if entries.len() >= limit || bytes >= PAGE_BYTES {
                return Self { entries, next };
            }
        }
        Self {
            entries,
            next: through.max(after),
        }
    }
}

#[derive(Debug, Clone)]
pub enum Lookup {
    Id(EventId),
    /// The newest event on exactly this channel that has this `key`.
    Key(Channel, String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub key: String,
    pub value: Vec<u8>,
    pub revision: Revision,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// What the events, records and blobs take.
    pub bytes: u64,
    /// The part of that which is in blobs.
    pub blob_bytes: u64,
    /// About the part of it which is in dedupe keys.
    pub key_bytes: u64,
    /// How much more it would take before it is full, if that is known.
    pub room: Option<u64>,
    /// It refuses events, and still takes records.
    pub is_full: bool,
    /// How many events were found damaged since it was opened.
    pub damaged_events: usize,
}

/// A number that differs after each change of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Revision(pub u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Revision(Revision),
}

impl Expect {
    pub fn is_met_by(self, found: Option<Revision>) -> bool {
        match self {
            Self::Anything => true,
            Self::Absent => found.is_none(),
            Self::Revision(expected) => found == Some(expected),
        }
    }
}

impl Change<'_> {
    /// The old and the new value. An old one that cannot be read was never in effect here.
    pub(crate) fn decoded<T: DeserializeOwned>(&self) -> Result<[Option<T>; 2], DecodeError> {
        let old = self.old.and_then(|old| decode(old).ok());
        let new = self.new.map(decode).transpose()?;
        Ok([old, new])
    }
}
