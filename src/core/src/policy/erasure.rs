//! The messages that have been deleted.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;

use crate::model::{Channel, Cursor, Event, EventId, EventKind, MessageChange};

/// Hides a message from the moment of its deletion, while its entries are still being erased. It is
/// kept afterwards, so that a restore does not bring the message back.
#[derive(Debug, Clone)]
pub(crate) struct Erasure {
    pub(crate) message: EventId,
    pub(crate) channel: Channel,
    pub(crate) cursor: Cursor,
    pub(crate) time: Timestamp,
    /// The entry that tells of the deletion, until the log has it.
    pub(crate) announcement: Option<Arc<Event>>,
    /// The store holds none of the message's words any more.
    pub(crate) is_erased: bool,
}

impl Erasure {
    pub(crate) fn is_finished(&self) -> bool {
        self.is_erased && self.announcement.is_none()
    }
}

#[derive(Default)]
pub(crate) struct Erasures {
    by_message: HashMap<EventId, Erasure>,
    by_cursor: BTreeMap<Cursor, EventId>,
    unfinished: BTreeSet<EventId>,
}

impl Erasures {
    pub(crate) fn get(&self, message: EventId) -> Option<&Erasure> {
        self.by_message.get(&message)
    }

    pub(crate) fn all(&self) -> impl ExactSizeIterator<Item = &Erasure> {
        self.by_message.values()
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &Erasure> {
        self.unfinished.iter().filter_map(|id| self.get(*id))
    }

    /// The erasures of the messages that lay after one cursor, up to and including another.
    pub(crate) fn between(
        &self,
        after: Cursor,
        through: Cursor,
    ) -> impl DoubleEndedIterator<Item = &Erasure> {
        let range = (Bound::Excluded(after), Bound::Included(through.max(after)));
        self.by_cursor
            .range(range)
            .filter_map(|(_, id)| self.get(*id))
    }

    /// Whether an entry is a deleted message, a change to one, or a reaction that is erased by itself.
    pub(crate) fn hide(&self, event: &Event) -> bool {
        let is_deletion = matches!(event.kind, EventKind::Change(MessageChange::Deletion(_)));
        let is_erased = |id: EventId| self.by_message.contains_key(&id);
        !is_deletion
            && (is_erased(event.message_id()) || (event.change().is_some() && is_erased(event.id)))
    }

    pub(crate) fn add(&mut self, erasure: Erasure) {
        self.remove(erasure.message);
        if !erasure.is_finished() {
            self.unfinished.insert(erasure.message);
        }
        self.by_cursor.insert(erasure.cursor, erasure.message);
        self.by_message.insert(erasure.message, erasure);
    }

    pub(crate) fn remove(&mut self, message: EventId) {
        if let Some(erasure) = self.by_message.remove(&message) {
            self.by_cursor.remove(&erasure.cursor);
            self.unfinished.remove(&message);
        }
    }
}
