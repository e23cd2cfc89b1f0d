//! The keys under which a store finds the entries that concern a message.

use std::fmt;

use super::attachment::FileHash;
use super::{Alias, Digest, Event, EventId, EventKind, MessageChange};

/// What goes into a key is part of the store's format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct IndexKey(Digest);

impl IndexKey {
    /// Finds a message's corrections, its deletion, and the aliases that it got after its delivery.
    pub fn changes_to(message: EventId) -> Self {
        Self(Digest::of(&[b"changes", message.as_bytes()]))
    }

    pub fn reactions_to(message: EventId) -> Self {
        Self(Digest::of(&[b"reactions", message.as_bytes()]))
    }

    /// Finds the messages that answer or cite one.
    pub fn replies_to(message: EventId) -> Self {
        Self(Digest::of(&[b"replies", message.as_bytes()]))
    }

    /// Finds the events that have a stored file.
    pub fn of_file(hash: FileHash) -> Self {
        Self(Digest::of(&[b"file", &hash.0]))
    }

    pub fn of_alias(alias: &Alias) -> Self {
        Self(alias.digest())
    }

    /// The keys of an entry, each once. A plain post has none, and so costs the index nothing.
    pub fn all_of(event: &Event) -> Vec<Self> {
        let mut keys: Vec<Self> = event.origin.aliases.iter().map(Self::of_alias).collect();
        keys.extend(event.content.stored_files().map(Self::of_file));
        match &event.kind {
            EventKind::Message => {
                let parent = event.reply_to.or(event.metadata.cites);
                keys.extend(parent.map(Self::replies_to));
            }
            EventKind::Change(MessageChange::Correction { target })
            | EventKind::Aliases { target } => keys.push(Self::changes_to(*target)),
            EventKind::Change(MessageChange::Reaction { target, .. }) => {
                keys.push(Self::reactions_to(*target));
            }
            // The id of an erased correction must still lead to its place in the log.
            EventKind::Change(MessageChange::Deletion(deleted)) => {
                keys.push(Self::changes_to(deleted.envelope.id));
                // A late answer may name the message by the id that it came with.
                keys.extend(deleted.envelope.aliases.first().map(Self::of_alias));
                for (correction, _) in &deleted.envelope.corrections {
                    keys.push(Self::changes_to(*correction));
                }
            }
            EventKind::Amendment(_)
            | EventKind::Notice { .. }
            | EventKind::Audit(_)
            | EventKind::Relayed => {}
        }
        keys.sort_unstable_by_key(|key| key.0);
        keys.dedup();
        keys
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl fmt::Display for IndexKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
