//! Looking up earlier messages, for a protocol whose replies quote their parents and take over their subjects.

use std::sync::Arc;

use super::Port;
use crate::log::Message;
use crate::log::store::{Extent, StoreError};
use crate::model::{Channel, Cursor, Entry, Event, EventId, MessageName, Target};
use crate::policy::{Actor, Caller, PolicyState};

/// A message that a sender names. They may have no right to read it, so nothing of it is for them to be told.
#[derive(Debug, Clone)]
pub struct CitedMessage {
    pub id: EventId,
    pub channel: Channel,
    pub is_personal: bool,
    pub is_deleted: bool,
    /// There are none once it has been deleted or has expired, or if it is more private than its channel is today.
    pub versions: Option<Versions>,
}

/// The two ends of a message, which are the same unless it has been corrected.
#[derive(Debug, Clone)]
pub struct Versions {
    pub first: Entry,
    pub newest: Arc<Event>,
}

impl CitedMessage {
    fn of(message: Message, state: &PolicyState) -> Self {
        let can_be_cited = state.can_be_cited(&message.first);
        Self {
            id: message.id(),
            channel: message.channel().clone(),
            is_personal: !message.first.event.is_broadcast(),
            is_deleted: state.erasures.hide(&message.first.event),
            versions: can_be_cited.then_some(Versions {
                first: message.first,
                newest: message.newest.event,
            }),
        }
    }

    /// The entry that tells of a deletion has its message's channel and recipient.
    fn of_deletion(deletion: &Event) -> Self {
        Self {
            id: deletion.message_id(),
            channel: deletion.channel.clone(),
            is_personal: !deletion.is_broadcast(),
            is_deleted: true,
            versions: None,
        }
    }

    /// The record of a deletion outlasts its entry, and knows no aliases and no recipient.
    fn of_erasure(name: &MessageName, state: &PolicyState) -> Option<Self> {
        let MessageName::Id(id) = name else {
            return None;
        };
        let erasure = state.erasures.get(*id)?;
        Some(Self {
            id: *id,
            channel: erasure.channel.clone(),
            is_personal: false,
            is_deleted: true,
            versions: None,
        })
    }
}

impl Port {
    /// Finds a message, whoever may read it. Of several with one alias it takes a broadcast before a personal one, then
    /// one on or below `near`, then one that has not been erased, and then the newest.
    pub async fn cited(
        &self,
        name: &MessageName,
        near: &Channel,
    ) -> Result<Option<CitedMessage>, StoreError> {
        let services = &self.control.services;
        // Another gateway may have been given it only a moment ago.
        if let Some(shared) = services.log.store.shared() {
            shared.catch_up(Extent::RecordsAndEvents).await?;
        }
        let named = Message::all_named(&services.log, name).await?;
        let deletions = Message::deletions_of(&services.log, name).await?;
        let state = services.policy.read();
        let stored = named
            .into_iter()
            .map(|message| CitedMessage::of(message, &state));
        let deleted = deletions
            .iter()
            .map(|entry| CitedMessage::of_deletion(&entry.event));
        let nearest = stored.chain(deleted).min_by_key(|message| {
            let channel = &message.channel;
            (
                message.is_personal,
                channel != near,
                !near.contains(channel),
            )
        });
        Ok(nearest.or_else(|| CitedMessage::of_erasure(name, &state)))
    }

    /// Whether a caller may read a message and publish beside it, so that their reply moves down to it.
    pub fn may_join(&self, caller: &Caller, parent: &Entry) -> bool {
        let state = self.control.services.policy.read();
        state.may_see(&Actor::direct(caller.clone()), parent)
            && state.authorize(caller, &parent.event.channel).is_ok()
    }

    /// Whether `other` may have readers from whom the rules keep what is said on `channel`.
    pub fn is_kept_from_readers_of(&self, channel: &Channel, other: &Channel) -> bool {
        let state = self.control.services.policy.read();
        state.is_kept_from_readers_of(channel, other)
    }

    /// Gives a message as it stands, if it lies on exactly one channel before a cursor, and a destination may be shown
    /// its words. Of several with one alias it takes the oldest.
    pub async fn quotable_at(
        &self,
        to: &Target,
        name: &MessageName,
        channel: &Channel,
        before: Cursor,
    ) -> Result<Option<Arc<Event>>, StoreError> {
        let services = &self.control.services;
        let named = Message::all_named(&services.log, name).await?;
        let state = services.policy.read();
        let found = named.iter().rfind(|message| {
            message.channel() == channel
                && message.first.cursor < before
                && state.can_be_cited(&message.first)
                && state.may_quote_at(to, &message.first)
        });
        Ok(found.map(Message::as_it_stands))
    }
}
