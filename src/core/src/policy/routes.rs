//! Finding the links that may want an event, at a cost that does not grow with those that do not.

use std::collections::HashMap;
use std::sync::Arc;

use crate::model::{Channel, Cursor, Entry, Leg, LegId, Target};

/// When each of a leg's channels was linked. The serde form is the stored format.
pub(crate) type Starts = Vec<(Channel, Cursor)>;

/// A leg that sends out.
pub(crate) struct LinkRoute {
    pub(crate) target: Target,
    pub(crate) leg: Arc<Leg>,
    pub(crate) starts: Starts,
}

impl LinkRoute {
    pub(crate) fn new(leg: Arc<Leg>, starts: Starts) -> Arc<Self> {
        Arc::new(Self {
            target: Target::Leg(leg.id.clone()),
            leg,
            starts,
        })
    }

    /// Whether the leg carried an event's channel when the event came.
    pub(crate) fn was_linked_for(&self, Entry { cursor, event }: &Entry) -> bool {
        self.starts
            .iter()
            .any(|(channel, start)| cursor > start && channel.contains(&event.channel))
    }
}

#[derive(Default)]
pub(crate) struct LinkRoutes {
    by_leg: HashMap<LegId, Arc<LinkRoute>>,
    by_channel: HashMap<Channel, Vec<Arc<LinkRoute>>>,
}

impl LinkRoutes {
    pub(crate) fn add(&mut self, route: &Arc<LinkRoute>) {
        self.by_leg.insert(route.leg.id.clone(), Arc::clone(route));
        for channel in &route.leg.channels {
            let routes = self.by_channel.entry(channel.clone()).or_default();
            routes.push(Arc::clone(route));
        }
    }

    pub(crate) fn get(&self, leg: &LegId) -> Option<&Arc<LinkRoute>> {
        self.by_leg.get(leg)
    }

    /// The routes on `channel` or above it.
    pub(crate) fn above<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Arc<LinkRoute>> {
        channel
            .lineage()
            .filter_map(|key| self.by_channel.get(key))
            .flatten()
    }
}
