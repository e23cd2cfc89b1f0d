//! Finding what an event answers, for a protocol that must name it. The log itself is the map of
//! ids.

use std::sync::Arc;

use super::Port;
use crate::log::store::{Lookup, StoreError};
use crate::model::{Channel, Cursor, Event, EventId, Scope};

const LOOK_BACK: usize = 256;

impl Port {
    /// An event that is no more private than its channel is today.
    pub async fn broadcast(&self, id: EventId) -> Result<Option<Arc<Event>>, StoreError> {
        let services = &self.control.services;
        let found = services.log.store.find(Lookup::Id(id)).await?;
        let citable = found.filter(|entry| services.policy.read().can_be_cited(entry));
        Ok(citable.map(|entry| entry.event))
    }

    /// Gives the last events that [`Self::broadcast`] would give, on exactly one channel, before a
    /// cursor or now. The oldest is first.
    pub async fn recent(
        &self,
        channel: &Channel,
        before: Option<Cursor>,
    ) -> Result<Vec<Arc<Event>>, StoreError> {
        let services = &self.control.services;
        let through = before.map_or(Cursor::END, Cursor::just_before);
        let scope = Scope::exact(channel.clone());
        let mut entries = services.log.store.newest(scope, through, LOOK_BACK).await?;
        let state = services.policy.read();
        entries.retain(|entry| state.can_be_cited(entry));
        Ok(entries.into_iter().map(|entry| entry.event).collect())
    }
}
