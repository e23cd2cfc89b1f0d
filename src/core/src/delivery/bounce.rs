//! Failures that a peer reports after it has taken an event.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Destination, Target};
use crate::state::State;
use crate::store::{Entry, Lookup, StoreError};
use crate::{Address, EventId, Port};

impl Port {
    /// Makes a dead letter of an event that was reported as done, since a server further on has sent it back.
    /// It does nothing unless this adapter was to deliver that event to that person.
    pub async fn report_late_bounce(&self, person: &Address, event: EventId, reason: String) -> Result<(), StoreError> {
        let core = &self.office.core;
        if core.state.read().endpoint(person).is_none() {
            return Ok(());
        }
        let Some(entry) = core.store.find(Lookup::Id(event)).await? else { return Ok(()) };
        let destinations = core.state.read().destinations_of_person(person, &entry);
        for destination in destinations.iter().filter(|to| Arc::ptr_eq(&to.adapter, &self.adapter)) {
            core.give_up(destination, &entry, reason.clone()).await?;
        }
        Ok(())
    }
}

impl State {
    fn destinations_of_person(&self, person: &Address, entry: &Entry) -> Vec<Arc<Destination>> {
        let mut found: HashMap<Target, Arc<Destination>> = HashMap::new();
        self.route(&entry.event, |to| {
            let is_theirs = matches!(&to.target, Target::Endpoint(address) if self.person_at(address) == *person);
            if is_theirs && self.is_wanted(to, entry) {
                found.insert(to.target.clone(), Arc::clone(to));
            }
        });
        found.into_values().collect()
    }
}
