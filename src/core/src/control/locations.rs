//! Where a channel is found in each protocol.

use super::session::Session;
use crate::model::{Channel, Depth, Leg};
use crate::policy::{Action, Location, LocationQuery};

/// Lists a channel's locations. The list is empty for a caller who may not read the channel.
pub fn list(session: &Session, channel: &Channel, base_url: &str) -> Vec<Location> {
    let setup = session.services.policy.setup();
    let mut locations = Vec::new();
    if !session.may(Action::Subscribe(Depth::Exact), channel) {
        return locations;
    }
    let rises = |linked: &Channel| {
        let state = session.services.policy.read();
        state.rules.rises_to_link(channel, linked).is_ok()
    };
    let demanding = session.services.policy.read().links_demanding(channel);
    let carries = |leg: &Leg| {
        if leg.is_on_demand {
            demanding.contains(&leg.link)
        } else {
            leg.nearest_above(channel).is_some_and(rises)
        }
    };
    for adapter in setup.adapters.values() {
        let at = |linked| {
            adapter.locations.at(&LocationQuery {
                channel,
                base_url,
                linked,
            })
        };
        locations.extend(at(None));
        for leg in &setup.legs {
            if leg.adapter == adapter.name && carries(leg) {
                let linked = channel.below(&leg.base).map(|path| (&**leg, path));
                locations.extend(at(linked));
            }
        }
    }
    locations.sort_by_key(|location| location.label);
    locations.dedup();
    locations
}
