//! Finding what an event answers, for a protocol that must name it. The log itself is the map of ids.

use std::sync::Arc;

use crate::state::State;
use crate::store::{Cursor, Entry, Lookup, StoreError};
use crate::{Channel, Event, EventId, Port, Scope};

const LOOK_BACK: usize = 256;

impl Port {
    /// An event that is no more private than its channel is today.
    pub async fn broadcast(&self, id: EventId) -> Result<Option<Arc<Event>>, StoreError> {
        let core = &self.office.core;
        let found = core.store.find(Lookup::Id(id)).await?;
        Ok(found.filter(|entry| core.state.read().can_be_cited(entry)).map(|entry| entry.event))
    }

    /// The last such events on exactly one channel, before a cursor or now. The oldest is first.
    pub async fn recent(&self, channel: &Channel, before: Option<Cursor>) -> Result<Vec<Arc<Event>>, StoreError> {
        let (core, through) = (&self.office.core, before.map_or(Cursor::END, Cursor::just_before));
        let entries = core.store.newest(Scope::exact(channel.clone()), through, LOOK_BACK).await?;
        let state = core.state.read();
        Ok(entries.into_iter().filter(|entry| state.can_be_cited(entry)).map(|entry| entry.event).collect())
    }
}

impl State {
    fn can_be_cited(&self, entry: &Entry) -> bool {
        let Entry { cursor, event } = entry;
        event.is_broadcast()
            && self.stands(entry)
            && *cursor > self.rules.hidden_through(&event.channel)
            && event.handling.sealed_at.iter().all(|depth| self.rules.is_secure(&event.channel.truncated(*depth)))
    }
}
