//! Where a channel is found in each protocol.

use super::session::Session;
use crate::model::{Channel, Depth};
use crate::policy::{Action, Location, LocationQuery};

/// None for a caller who may not read the channel.
pub fn list(session: &Session, channel: &Channel, base_url: &str) -> Vec<Location> {
    let setup = session.services.policy.setup();
    let mut locations = Vec::new();
    for adapter in setup
        .adapters
        .values()
        .filter(|_| session.may(Action::Subscribe(Depth::Exact), channel))
    {
        let rises = |linked: &Channel| {
            session
                .services
                .policy
                .read()
                .rules
                .rises_to_link(channel, linked)
                .is_ok()
        };
        let legs = setup.legs.iter().filter(|leg| {
            leg.adapter == adapter.name && leg.nearest_above(channel).is_some_and(rises)
        });
        for linked in [None]
            .into_iter()
            .chain(legs.map(|leg| channel.below(&leg.base).map(|path| (&**leg, path))))
        {
            locations.extend(adapter.locations.at(&LocationQuery {
                channel,
                base_url,
                linked,
            }));
        }
    }
    locations.sort_by_key(|sign| sign.label);
    locations.dedup();
    locations
}
