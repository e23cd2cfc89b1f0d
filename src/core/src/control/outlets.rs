//! The outlet of a running program, which subscribes to many channels at once and takes them all
//! with it.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use super::subscriptions::{MAX_FOR_ONE_ENDPOINT, SubscribeRequest};
use super::views::SubscriptionView;
use super::{notices, subscriptions};
use crate::model::{Address, Cursor, Scope};
use crate::policy::{Endpoint, PolicyRecord, Subscription, SubscriptionState, Terms};

/// Anybody can claim any name, so such names cannot fill the gateway beyond this.
const MAX_ON_TRUST: usize = 100_000;

/// Subscribes one of the caller's outlets, in one sync. Requests that the rules refuse are left
/// out.
pub async fn subscribe(
    session: &Session,
    outlet: Address,
    requests: Vec<SubscribeRequest>,
) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let person = person_at_own(&session, &outlet)?;
            let mut wanted = Vec::new();
            for request in requests {
                match subscriptions::prepare(
                    &session,
                    SubscribeRequest {
                        endpoint: Some(outlet.clone()),
                        ..request
                    },
                ) {
                    Err(ControlError::Denied(_)) => {}
                    drawn => wanted.push(drawn?),
                }
            }
            let changed = changes_among(&session, &outlet, wanted)?;
            let is_closed =
                |address: &&Address| session.services.policy.read().endpoint(address).is_none();
            // No code was sent to them, so they are forgotten as soon as they are out of use.
            let open = |address| Endpoint {
                asked: Timestamp::UNIX_EPOCH,
                ..session.services.notifier.endpoint_at(address)
            };
            let endpoints = [&person, &outlet]
                .into_iter()
                .filter(is_closed)
                .map(open)
                .map(PolicyRecord::Endpoint);
            session
                .services
                .policy
                .record(
                    endpoints
                        .chain(changed.iter().cloned().map(PolicyRecord::Subscription))
                        .collect(),
                )
                .await?;
            for application in changed
                .iter()
                .filter(|held| held.state == SubscriptionState::Pending)
            {
                notices::notify_owners(&session.services, application).await?;
            }
            Ok(())
        })
        .await
}

/// Makes this the one subscription of an outlet that has agreed to it in its own protocol. A new
/// outlet gets the events after `since`, which is when it was asked.
pub async fn subscribe_agreed(
    session: &Session,
    request: SubscribeRequest,
    since: Cursor,
    ends: Timestamp,
) -> ControlResult<SubscriptionView> {
    session
        .change_own(async move |session| {
            let session = session.keeping_nameless();
            let wanted = Subscription {
                confirmed: true,
                ends: Some(ends),
                ..subscriptions::prepare(&session, request)?
            };
            let (services, view) = (
                &session.services,
                subscriptions::store_and_ask(&session, wanted).await?,
            );
            let Some(outlet) = &view.endpoint else {
                return Ok(view);
            };
            let held: Vec<_> = services
                .policy
                .read()
                .subscriptions
                .delivered_to(outlet)
                .cloned()
                .collect();
            let (this, others): (Vec<_>, Vec<_>) =
                held.into_iter().partition(|held| held.id == view.id);
            services
                .policy
                .erase(others.into_iter().map(PolicyRecord::Subscription).collect())
                .await?;
            if services.policy.read().endpoint(outlet).is_none() {
                let backdated = this.iter().map(|held| {
                    PolicyRecord::Subscription(
                        Subscription {
                            since,
                            ..(**held).clone()
                        }
                        .into(),
                    )
                });
                services
                    .policy
                    .record(
                        backdated
                            .chain([PolicyRecord::Endpoint(Endpoint {
                                start: since,
                                ..services.notifier.endpoint_at(outlet)
                            })])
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

/// Ends those of the requests that the outlet has.
pub async fn unsubscribe(
    session: &Session,
    outlet: Address,
    requests: Vec<SubscribeRequest>,
) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            person_at_own(&session, &outlet)?;
            let held = |SubscribeRequest {
                            channel,
                            depth,
                            audience,
                            filter,
                            ..
                        }: SubscribeRequest| {
                let (holder, scope, endpoint) = (
                    session.caller.party(),
                    Scope { channel, depth },
                    Some(outlet.clone()),
                );
                session
                    .services
                    .policy
                    .read()
                    .subscriptions
                    .get(
                        Terms {
                            holder,
                            scope,
                            audience,
                            filter,
                            endpoint,
                        }
                        .id(),
                    )
                    .cloned()
            };
            Ok(session
                .services
                .policy
                .erase(
                    requests
                        .into_iter()
                        .filter_map(held)
                        .map(PolicyRecord::Subscription)
                        .collect(),
                )
                .await?)
        })
        .await
}

fn person_at_own(session: &Session, outlet: &Address) -> ControlResult<Address> {
    let person = session.services.policy.read().person_at(outlet);
    match session.caller.addresses.contains(&person) {
        true => Ok(person),
        false => Err(ControlError::Denied(
            "this endpoint is somebody else's".into(),
        )),
    }
}

/// Those that are not held already just so, in the state that the rules give them.
fn changes_among(
    session: &Session,
    outlet: &Address,
    wanted: Vec<Subscription>,
) -> ControlResult<Vec<Arc<Subscription>>> {
    let (state, head) = (session.services.policy.read(), session.services.log.head());
    let settled = wanted
        .into_iter()
        .map(|drawn| Arc::new(state.settled(&drawn, head).unwrap_or(drawn)));
    let changed: Vec<_> = settled
        .filter(|new| state.subscriptions.get(new.id) != Some(new))
        .collect();
    let added = changed
        .iter()
        .filter(|new| state.subscriptions.get(new.id).is_none())
        .count();
    let is_full = state.subscriptions.count_delivered_to(outlet) + added > MAX_FOR_ONE_ENDPOINT
        || (session.caller.is_on_trust && state.subscriptions.len() + added > MAX_ON_TRUST);
    if added > 0 && is_full {
        return Err(ControlError::TooMany(format!(
            "a program may have {MAX_FOR_ONE_ENDPOINT} subscriptions, and names on trust {MAX_ON_TRUST}; remove some"
        )));
    }
    Ok(changed)
}
