//! Finding who may want an event, at a cost that does not grow with those who do not.

use std::collections::HashMap;
use std::sync::Arc;

use crate::delivery::Destination;
use crate::state::State;
use crate::{Channel, Event};

/// The legs that send out, by their channels.
#[derive(Default)]
pub(crate) struct LegRoutes(HashMap<Channel, Vec<Arc<Destination>>>);

impl LegRoutes {
    pub(crate) fn add(&mut self, destination: &Arc<Destination>) {
        for channel in destination.leg.iter().flat_map(|leg| &leg.channels) {
            self.0.entry(channel.clone()).or_default().push(Arc::clone(destination));
        }
    }

    /// Those on `channel` or above it.
    pub(crate) fn above<'a>(&'a self, channel: &'a Channel) -> impl Iterator<Item = &'a Arc<Destination>> {
        channel.lineage().filter_map(|key| self.0.get(key)).flatten()
    }
}

impl State {
    /// Gives each destination that may want an event, perhaps more than once.
    pub(crate) fn route(&self, event: &Event, mut each: impl FnMut(&Arc<Destination>)) {
        if event.is_broadcast() || event.handling.is_relayed {
            self.legs.above(&event.channel).for_each(&mut each);
            let endpoints = self.subscriptions.routes(&event.channel).filter_map(|held| held.terms.endpoint.as_ref());
            return endpoints.filter_map(|address| self.destination_at(address)).for_each(each);
        }
        let held = event.recipient.iter().flat_map(|party| self.subscriptions.held_by(party));
        let subscribed = held.filter(|held| held.is_for(event)).filter_map(|held| held.terms.endpoint.clone());
        let notified = event.handling.notice_to.iter().flat_map(|party| self.directory.caller_for(party).addresses);
        subscribed.chain(notified).filter_map(|address| self.destination_at(&address)).for_each(each);
    }
}
