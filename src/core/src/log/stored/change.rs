//! The stored form of a change to a message.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::sender::StoredSender;
use crate::model::{Alias, Cursor, DeletedMessage, Digest, Envelope, EventId, MessageChange, Name};

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum StoredChange<'a> {
    Correction {
        target: EventId,
    },
    Reaction {
        target: EventId,
        reactions: Cow<'a, [String]>,
    },
    Deletion(Box<StoredDeletion<'a>>),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct StoredDeletion<'a> {
    target: EventId,
    cursor: Cursor,
    time: Timestamp,
    sender: StoredSender<'a>,
    link: Option<Name>,
    aliases: Cow<'a, [Alias]>,
    corrections: Cow<'a, [(EventId, Cursor)]>,
    max_body_bytes: usize,
    #[serde(default, skip_serializing_if = "is_zero")]
    max_files: usize,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    file_changes: Cow<'a, [EventId]>,
    is_by_author: bool,
    filters_passed: Cow<'a, [Digest]>,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl<'a> StoredChange<'a> {
    pub(super) fn of(change: &'a MessageChange) -> Self {
        match change {
            MessageChange::Correction { target } => Self::Correction { target: *target },
            MessageChange::Reaction { target, reactions } => Self::Reaction {
                target: *target,
                reactions: Cow::Borrowed(reactions),
            },
            MessageChange::Deletion(deleted) => {
                Self::Deletion(Box::new(StoredDeletion::of(deleted)))
            }
        }
    }

    pub(super) fn into_change(self) -> MessageChange {
        match self {
            Self::Correction { target } => MessageChange::Correction { target },
            Self::Reaction { target, reactions } => MessageChange::Reaction {
                target,
                reactions: reactions.into_owned(),
            },
            Self::Deletion(stored) => MessageChange::Deletion(Box::new(stored.into_deleted())),
        }
    }
}

impl<'a> StoredDeletion<'a> {
    fn of(deleted: &'a DeletedMessage) -> Self {
        let envelope = &deleted.envelope;
        Self {
            target: envelope.id,
            cursor: envelope.cursor,
            time: envelope.time,
            sender: StoredSender::of(&envelope.sender),
            link: envelope.link.clone(),
            aliases: Cow::Borrowed(&envelope.aliases),
            corrections: Cow::Borrowed(&envelope.corrections),
            max_body_bytes: envelope.max_body_bytes,
            max_files: envelope.max_files,
            file_changes: Cow::Borrowed(&envelope.file_changes),
            is_by_author: deleted.is_by_author,
            filters_passed: Cow::Borrowed(&deleted.filters_passed),
        }
    }

    fn into_deleted(self) -> DeletedMessage {
        let envelope = Envelope {
            id: self.target,
            cursor: self.cursor,
            time: self.time,
            sender: self.sender.into_sender(),
            link: self.link,
            aliases: self.aliases.into_owned(),
            corrections: self.corrections.into_owned(),
            max_body_bytes: self.max_body_bytes,
            max_files: self.max_files,
            file_changes: self.file_changes.into_owned(),
        };
        DeletedMessage {
            envelope,
            is_by_author: self.is_by_author,
            filters_passed: self.filters_passed.into_owned(),
        }
    }
}
