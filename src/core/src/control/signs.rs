//! Where a channel is found in each protocol.

use super::session::Desk;
use crate::model::{Channel, Depth};
use crate::policy::{Action, Sign, Spot};

/// None for a caller who may not read the channel.
pub fn list(desk: &Desk, channel: &Channel, base_url: &str) -> Vec<Sign> {
    let (setup, mut signs) = (desk.services.policy.setup(), Vec::new());
    for adapter in setup.adapters.values().filter(|_| desk.may(Action::Subscribe(Depth::Exact), channel)) {
        let rises = |linked: &Channel| desk.services.policy.read().rules.rises_to_link(channel, linked).is_ok();
        let legs = setup
            .legs
            .iter()
            .filter(|leg| leg.adapter == adapter.name && leg.nearest_above(channel).is_some_and(rises));
        for linked in [None].into_iter().chain(legs.map(|leg| channel.below(&leg.base).map(|path| (&**leg, path)))) {
            signs.extend(adapter.signs.at(&Spot { channel, base_url, linked }));
        }
    }
    signs.sort_by_key(|sign| sign.label);
    signs.dedup();
    signs
}
