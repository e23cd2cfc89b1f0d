//! Why a destination is not sent an event.

use jiff::Timestamp;

use crate::log::stored::{Cause, PassReason};
use crate::model::{Channel, Entry, Target};
use crate::policy::{PolicyState, leg_selects};
use crate::runtime::DeletionClock;

/// Says why an event is not due at a destination. There is no reason while a lease has ended only
/// by a clock that has jumped.
pub(super) fn reason_to_pass(
    state: &PolicyState,
    target: &Target,
    entry: &Entry,
    clock: &DeletionClock,
) -> Option<PassReason> {
    let event = &entry.event;
    let cause = match target {
        _ if !state.can_carry(target, event) => None,
        Target::Leg(leg) => {
            let is_asked_for = state.legs.get(leg).is_some_and(|route| {
                leg_selects(&route.leg, event).is_ok() && route.was_linked_for(entry)
            });
            is_asked_for.then_some(Cause::Rules)
        }
        Target::Endpoint(address) if state.is_notice_for(address, event) => Some(Cause::Rules),
        Target::Endpoint(address) => {
            let asking = state
                .subscriptions
                .delivered_to(address)
                .find(|held| held.asks_for(entry));
            match asking {
                Some(held) if held.has_ended(clock.earliest()) => Some(Cause::LeaseEnded),
                Some(held) if held.has_ended(Timestamp::now()) => return None,
                Some(_) => Some(Cause::Rules),
                None => None,
            }
        }
    };
    Some(match cause {
        None => PassReason::NotAskedFor,
        Some(_) if state.has_skipped(target, entry) => {
            PassReason::Omitted(Cause::Skipped, Channel::root())
        }
        Some(cause) => PassReason::Omitted(cause, state.rules.nearest_with_rules(&event.channel)),
    })
}
