//! What the core needs of a full-text index.

use std::hash::Hasher;
use std::ops::Range;

use jiff::Timestamp;
use siphasher::sip::SipHasher13;

use crate::model::{Channel, Cursor, Digest, EventId};

/// One gateway's index of the log. It holds nothing that the log does not, so it may be lost.
///
/// Every method blocks. What a method has changed outlasts a crash either whole or not at all.
pub trait SearchIndex: Send {
    /// Tells how far the log is indexed, if [`Self::reset`] was last given this `source`.
    fn position(&mut self, source: Digest) -> Result<Option<Cursor>, IndexError>;

    /// Erases all that it holds, even if it is damaged.
    fn reset(&mut self, source: Digest) -> Result<(), IndexError>;

    /// Whether the disk can spare the room for more documents.
    fn has_room(&self) -> bool;

    /// Adds new documents, which are in the order of their positions, and notes how far the log is indexed.
    fn add(&mut self, documents: &[Document], through: Cursor) -> Result<(), IndexError>;

    /// Removes each message's document, if it is there.
    fn remove(&mut self, messages: &[Removal]) -> Result<(), IndexError>;

    /// Removes some of the documents that have expired, and tells whether there may be more.
    fn remove_expired(&mut self, now: Timestamp) -> Result<bool, IndexError>;

    /// Gives up to `limit` series whose ids come after `after`, in that order.
    fn series(&mut self, after: u64, limit: usize) -> Result<Vec<Series>, IndexError>;

    /// Removes some of the oldest documents of a series whose versions lie before a cursor. Gives
    /// the oldest version that is left.
    fn trim(&mut self, series: u64, before: Cursor) -> Result<Option<Cursor>, IndexError>;

    /// Erases what its files still hold of removed documents.
    fn erase_removed(&mut self) -> Result<(), IndexError>;

    /// Gives positions between which all documents of a period lie.
    fn positions_in(&mut self, period: Range<Timestamp>) -> Result<Range<Cursor>, IndexError>;

    /// Gives up to `limit` documents that meet a condition, the highest position first.
    fn find(
        &mut self,
        condition: &Condition,
        positions: Range<Cursor>,
        limit: usize,
    ) -> Result<Vec<Candidate>, IndexError>;

    /// Gives a function with which another thread makes a running [`Self::find`] give up.
    fn interrupter(&self) -> Box<dyn Fn() + Send>;
}

#[derive(Debug, thiserror::Error)]
pub enum IndexError {
    #[error("it was interrupted")]
    Interrupted,
    /// The index is of no more use until it is reset.
    #[error(transparent)]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

impl IndexError {
    pub fn failed(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Failed(cause.into())
    }
}

/// A short hash of a word, a channel or a name. Each hit is checked against its message, so a
/// collision finds nothing wrong.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term(pub [u8; Self::BYTES]);

/// Keeps a word from being taken for a channel or a name.
#[derive(Clone, Copy)]
pub(super) enum TermKind {
    Words,
    Channel,
    Sender,
    Reader,
}

impl Term {
    pub const BYTES: usize = 5;

    pub(super) fn of(kind: TermKind, parts: &[&str]) -> Self {
        let mut hasher = SipHasher13::new();
        for part in parts {
            hasher.write(part.as_bytes());
            // No UTF-8 holds this byte.
            hasher.write(&[0xff]);
        }
        hasher.write(&[kind as u8]);
        let hash = hasher.finish().to_be_bytes();
        Self(std::array::from_fn(|index| hash[index]))
    }
}

/// What a document's terms must be. No list in it is empty.
#[derive(Debug, Clone)]
pub enum Condition {
    Has(Term),
    All(Vec<Self>),
    Any(Vec<Self>),
    /// The first holds, and the second does not.
    Unless(Box<[Self; 2]>),
}

/// A message as it stands.
#[derive(Debug, Clone)]
pub struct Document {
    pub message: EventId,
    pub candidate: Candidate,
    /// Retention may keep it for longer than the other events of its channel.
    pub is_queued: bool,
    pub expires: Option<Timestamp>,
    pub terms: Vec<Term>,
}

/// What the index tells of a document that it has found.
#[derive(Debug, Clone)]
pub struct Candidate {
    /// The cursor of the message's first event.
    pub position: Cursor,
    /// The cursor of the event whose words were indexed. It differs for a corrected message.
    pub version: Cursor,
    pub channel: Channel,
    pub time: Timestamp,
    /// The terms of a personal message's sender, if that has proved a name, and then of its recipient. A broadcast has none.
    pub readers: Vec<Term>,
}

/// Names the document at a position, and the corrected one of a message wherever it is. Retention
/// may have taken the message's first event since it was indexed.
#[derive(Debug, Clone, Copy)]
pub struct Removal {
    pub position: Cursor,
    pub message: EventId,
}

/// The documents with one channel and one [`Document::is_queued`]. Retention takes them from the
/// log in the order of their versions.
#[derive(Debug, Clone)]
pub struct Series {
    pub id: u64,
    pub channel: Channel,
    pub oldest: Cursor,
}
