//! Entries that change a message. A message is its first event together with these.

use jiff::Timestamp;

use super::{Alias, Cursor, Digest, EventId, IdSource, Name, Sender};

/// A change lies on its message's channel, and goes only where that went.
#[derive(Debug, Clone, PartialEq)]
pub enum MessageChange {
    /// The entry's content is the whole new text, so a reader that knows nothing of corrections can
    /// take it for a message.
    Correction {
        target: EventId,
    },
    /// The sender's whole set, which replaces their earlier one.
    Reaction {
        target: EventId,
        reactions: Vec<String>,
    },
    Deletion(Box<DeletedMessage>),
}

impl MessageChange {
    /// The id of the message's first event.
    pub fn target(&self) -> EventId {
        match self {
            Self::Correction { target } | Self::Reaction { target, .. } => *target,
            Self::Deletion(deleted) => deleted.envelope.id,
        }
    }
}

/// What is left of a message that has been erased.
#[derive(Debug, Clone, PartialEq)]
pub struct DeletedMessage {
    pub envelope: Envelope,
    /// Otherwise an owner, an administrator or a room's moderator has deleted it.
    pub is_by_author: bool,
    /// The digests of the destinations' filters that it passed, which cannot be asked again.
    pub(crate) filters_passed: Vec<Digest>,
}

/// All that is needed to name a message elsewhere, and none of its words.
#[derive(Debug, Clone, PartialEq)]
pub struct Envelope {
    pub id: EventId,
    pub cursor: Cursor,
    pub time: Timestamp,
    pub sender: Sender,
    /// The link that it came in by.
    pub link: Option<Name>,
    /// Those of the first version come before those of its corrections.
    pub aliases: Vec<Alias>,
    pub corrections: Vec<(EventId, Cursor)>,
    /// No version's body is longer, even with a line that names each file. It is rounded up, so as not to tell a
    /// password's length.
    pub max_body_bytes: usize,
    /// No version has more files.
    pub max_files: usize,
    /// The corrections that have other files than the version before them.
    pub file_changes: Vec<EventId>,
}

impl Envelope {
    /// Whether a reader who has the versions before this one lacks its files.
    pub fn has_new_files_in(&self, version: EventId) -> bool {
        version == self.id || self.file_changes.contains(&version)
    }

    /// The id by which one place knows the message.
    pub fn id_from(&self, source: IdSource) -> Option<&str> {
        source.ids_among(&self.aliases).next()
    }
}
