//! What senders give, and what they are answered.

use std::collections::BTreeSet;

use futures::future::BoxFuture;

use super::dedupe::Dedupe;
use super::draft::Draft;
use crate::format::files::size_in_words;
use crate::log::store::StoreError;
use crate::model::{Address, Attachment, ChannelError, EventId, LoopError, Reason, Receipt};
use crate::policy::Decision;

/// Room for the largest message of any protocol twice: as text and as its original.
pub const MAX_EVENT_BYTES: usize = 1024 * 1024;

/// What a caller publishes at once on one channel. If the rules or the limits refuse one draft,
/// none is published.
#[derive(Debug, Clone, Default)]
pub struct Submission {
    pub drafts: Vec<Draft>,
    pub dedupe: Dedupe,
    pub durability: Durability,
    pub reachability: Reachability,
}

impl Submission {
    pub fn of(drafts: Vec<Draft>) -> Self {
        Self {
            drafts,
            ..Self::default()
        }
    }

    /// One draft, with the id that its protocol gave it, if it has one.
    pub fn of_one(draft: Draft, native_id: Option<&[u8]>) -> Self {
        let dedupe = native_id.map_or(Dedupe::None, |id| Dedupe::NativeId(id.to_vec()));
        Self {
            dedupe,
            ..Self::of(vec![draft])
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// The sender is answered after the sync.
    #[default]
    Synced,
    /// The sender is answered at once, and the events are lost if the gateway crashes first.
    Ephemeral,
}

/// What the sender's protocol promises about whether anybody gets the events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Reachability {
    #[default]
    Unchecked,
    /// A personal event is refused unless its recipient has some way to get it, now or later.
    Eventually,
    /// A personal event is refused unless it would be sent somewhere now. A broadcast that would
    /// not is [`Accepted::Unheard`].
    Now,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Accepted {
    Stored(Vec<Receipt>),
    /// An earlier try has stored it.
    Repeated(Vec<Receipt>),
    /// It is stored, and nobody is listening. Only a submission with [`Reachability::Now`] is told
    /// so.
    Unheard(Vec<Receipt>),
    Queued(Vec<EventId>),
}

impl Accepted {
    pub fn first_id(&self) -> Option<EventId> {
        match self {
            Self::Stored(receipts) | Self::Repeated(receipts) | Self::Unheard(receipts) => {
                receipts.first().map(|receipt| receipt.id)
            }
            Self::Queued(ids) => ids.first().copied(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("not allowed: {0}")]
    Denied(String),
    #[error("an event may hold {MAX_EVENT_BYTES} bytes; send less")]
    TooLarge,
    #[error(transparent)]
    FileLimit(#[from] FileLimit),
    #[error("{0}")]
    Invalid(Reason),
    #[error(
        "nobody of that name takes personal messages here; check the name, or ask them to subscribe"
    )]
    Unreachable,
    #[error("that key was used for another request; choose a new key for each")]
    KeyReused,
    /// It reads the same whether or not the message exists.
    #[error(
        "there is no such message, or it has passed its `retain` time, or it is not yours to see"
    )]
    UnknownMessage,
    #[error("this gateway sent it")]
    Echo,
    #[error("it has passed this gateway before, or too many others")]
    Loop,
    #[error("{0}; try again")]
    Unavailable(StoreError),
}

/// A limit that an event's files have passed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum FileLimit {
    #[error("a file may hold {0} bytes ({words}); send a smaller one, or a link to it", words = size_in_words(*.0))]
    Size(u64),
    #[error("the files of one message may hold {0} bytes together; send less")]
    TotalSize(u64),
    #[error(
        "a message may have {} files; send fewer, or an archive of them",
        Attachment::MAX_COUNT
    )]
    Count,
}

impl Refusal {
    pub fn invalid(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Invalid(Reason::new(cause))
    }

    /// Whether the trouble is ours, so that the sender must not be told that it was taken.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if matches!(error, StoreError::TooLarge(_)) {
            Self::invalid(error)
        } else {
            Self::Unavailable(error)
        }
    }
}

impl From<Decision> for Refusal {
    fn from(refusal: Decision) -> Self {
        if refusal.awaits_directory() {
            return StoreError::AwaitsDirectory.into();
        }
        Self::Denied(refusal.for_caller())
    }
}

impl From<ChannelError> for Refusal {
    fn from(error: ChannelError) -> Self {
        Self::invalid(error)
    }
}

/// What became of a submission. Its place in the log is fixed before this is awaited, unless it has a
/// [`Reference`](super::Reference). To keep the order, await that one before the next is submitted.
pub type Verdict = BoxFuture<'static, Result<Accepted, Refusal>>;

/// Who would get an event at this moment.
#[derive(Debug)]
pub struct Listeners {
    /// Whether any subscription or link would, in any protocol.
    pub any: bool,
    pub endpoints: BTreeSet<Address>,
}

impl From<LoopError> for Refusal {
    fn from(error: LoopError) -> Self {
        match error {
            LoopError::Echo => Self::Echo,
            LoopError::Loop => Self::Loop,
        }
    }
}
