//! Who has reacted to a message, and how.

use std::collections::BTreeMap;

use super::Log;
use super::store::StoreError;
use crate::model::{
    Cursor, Digest, Entry, Event, EventId, IndexKey, MessageChange, Name, Party, Sender,
};

/// The most entries that reactions to one message may take.
pub(crate) const MAX_REACTION_ENTRIES: usize = 1000;

/// Tells apart those who react.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reactor {
    Named(Party),
    Occupant(Name, Digest),
}

impl Reactor {
    /// Gives nothing for a sender who could be anybody.
    pub(crate) fn of(
        sender: &Sender,
        link: Option<&Name>,
        occupant: Option<Digest>,
    ) -> Option<Self> {
        match sender.party() {
            Some(party) => Some(Self::Named(party)),
            None => Some(Self::Occupant(link?.clone(), occupant?)),
        }
    }

    pub(crate) fn of_event(event: &Event) -> Option<Self> {
        Self::of(
            &event.sender,
            event.origin.link.as_ref(),
            event.origin.occupant,
        )
    }
}

/// All entries of reactions to one message, the oldest first.
#[derive(Debug, Default)]
pub(crate) struct Reactions(pub(crate) Vec<Entry>);

impl Reactions {
    pub(crate) async fn load(log: &Log, message: EventId) -> Result<Self, StoreError> {
        let key = IndexKey::reactions_to(message);
        let mut entries = Vec::new();
        for cursor in log.store.indexed(key, MAX_REACTION_ENTRIES).await? {
            entries.extend(log.records.event_at(cursor).await?);
        }
        Ok(Self(entries))
    }

    /// Each reactor's newest entry up to a cursor, with the set that it holds.
    pub(crate) fn sets_through(&self, through: Cursor) -> BTreeMap<Reactor, (&Entry, &[String])> {
        let mut sets = BTreeMap::new();
        for entry in self.0.iter().take_while(|entry| entry.cursor <= through) {
            if let Some(reactor) = Reactor::of_event(&entry.event)
                && let Some(MessageChange::Reaction { reactions, .. }) = entry.event.change()
            {
                sets.insert(reactor, (entry, &reactions[..]));
            }
        }
        sets
    }
}
