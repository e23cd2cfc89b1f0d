//! The outlet of a running program, which subscribes to many channels at once and takes them all with it.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::{ControlResult, Objection};
use super::session::Desk;
use super::subscriptions::{MAX_FOR_ONE_ENDPOINT, Wish};
use super::views::SubscriptionView;
use super::{notices, subscriptions};
use crate::model::{Address, Cursor, Scope};
use crate::policy::{Endpoint, Fact, Standing, Subscription, Terms};

/// Anybody can claim any name, so such names cannot fill the gateway beyond this.
const MAX_ON_TRUST: usize = 100_000;

/// Subscribes one of the caller's outlets, in one sync. Wishes that the rules refuse are left out.
pub async fn subscribe(desk: &Desk, outlet: Address, wishes: Vec<Wish>) -> ControlResult<()> {
    desk.change_own(async move |desk| {
        let person = person_at_own(&desk, &outlet)?;
        let mut wanted = Vec::new();
        for wish in wishes {
            match subscriptions::prepare(&desk, Wish { endpoint: Some(outlet.clone()), ..wish }) {
                Err(Objection::Denied(_)) => {}
                drawn => wanted.push(drawn?),
            }
        }
        let changed = changes_among(&desk, &outlet, wanted)?;
        let is_closed = |address: &&Address| desk.services.policy.read().endpoint(address).is_none();
        // No code was sent to them, so they are forgotten as soon as they are out of use.
        let open = |address| Endpoint { asked: Timestamp::UNIX_EPOCH, ..desk.services.notifier.endpoint_at(address) };
        let endpoints = [&person, &outlet].into_iter().filter(is_closed).map(open).map(Fact::Endpoint);
        desk.services.policy.record(endpoints.chain(changed.iter().cloned().map(Fact::Subscription)).collect()).await?;
        for application in changed.iter().filter(|held| held.standing == Standing::Pending) {
            notices::tell_owners(&desk.services, application).await?;
        }
        Ok(())
    })
    .await
}

/// Makes this the one subscription of an outlet that has agreed to it in its own protocol. A new outlet gets the
/// events after `since`, which is when it was asked.
pub async fn subscribe_agreed(
    desk: &Desk,
    wish: Wish,
    since: Cursor,
    ends: Timestamp,
) -> ControlResult<SubscriptionView> {
    desk.change_own(async move |desk| {
        let desk = desk.keeping_nameless();
        let wanted = Subscription { confirmed: true, ends: Some(ends), ..subscriptions::prepare(&desk, wish)? };
        let (services, view) = (&desk.services, subscriptions::store_and_ask(&desk, wanted).await?);
        let Some(outlet) = &view.endpoint else { return Ok(view) };
        let held: Vec<_> = services.policy.read().subscriptions.delivered_to(outlet).cloned().collect();
        let (this, others): (Vec<_>, Vec<_>) = held.into_iter().partition(|held| held.id == view.id);
        services.policy.erase(others.into_iter().map(Fact::Subscription).collect()).await?;
        if services.policy.read().endpoint(outlet).is_none() {
            let backdated =
                this.iter().map(|held| Fact::Subscription(Subscription { since, ..(**held).clone() }.into()));
            services
                .policy
                .record(
                    backdated
                        .chain([Fact::Endpoint(Endpoint { start: since, ..services.notifier.endpoint_at(outlet) })])
                        .collect(),
                )
                .await?;
            if let Some(destination) = services.delivery.destinations.at(outlet) {
                services.delivery.wake(&destination, None);
            }
        }
        Ok(view)
    })
    .await
}

/// Ends those of the wishes that the outlet has.
pub async fn unsubscribe(desk: &Desk, outlet: Address, wishes: Vec<Wish>) -> ControlResult<()> {
    desk.change_alone(async move |desk| {
        person_at_own(&desk, &outlet)?;
        let held = |Wish { channel, depth, audience, filter, .. }: Wish| {
            let (holder, scope, endpoint) = (desk.caller.party(), Scope { channel, depth }, Some(outlet.clone()));
            desk.services
                .policy
                .read()
                .subscriptions
                .get(Terms { holder, scope, audience, filter, endpoint }.id())
                .cloned()
        };
        Ok(desk.services.policy.erase(wishes.into_iter().filter_map(held).map(Fact::Subscription).collect()).await?)
    })
    .await
}

fn person_at_own(desk: &Desk, outlet: &Address) -> ControlResult<Address> {
    let person = desk.services.policy.read().person_at(outlet);
    match desk.caller.addresses.contains(&person) {
        true => Ok(person),
        false => Err(Objection::Denied("this endpoint is somebody else's".into())),
    }
}

/// Those that are not held already just so, in the standing that the rules give them.
fn changes_among(desk: &Desk, outlet: &Address, wanted: Vec<Subscription>) -> ControlResult<Vec<Arc<Subscription>>> {
    let (state, head) = (desk.services.policy.read(), desk.services.log.head());
    let settled = wanted.into_iter().map(|drawn| Arc::new(state.settled(&drawn, head).unwrap_or(drawn)));
    let changed: Vec<_> = settled.filter(|new| state.subscriptions.get(new.id) != Some(new)).collect();
    let added = changed.iter().filter(|new| state.subscriptions.get(new.id).is_none()).count();
    let is_full = state.subscriptions.count_delivered_to(outlet) + added > MAX_FOR_ONE_ENDPOINT
        || (desk.caller.is_on_trust && state.subscriptions.len() + added > MAX_ON_TRUST);
    if added > 0 && is_full {
        return Err(Objection::TooMany(format!(
            "a program may have {MAX_FOR_ONE_ENDPOINT} subscriptions, and names on trust {MAX_ON_TRUST}; remove some"
        )));
    }
    Ok(changed)
}
