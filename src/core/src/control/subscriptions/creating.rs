//! The one way to subscribe.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::request::{Consent, MAX_FOR_ONE_ENDPOINT, SubscribeRequest, prepare};
use crate::control::codes::Purpose;
use crate::control::error::{ControlError, ControlResult};
use crate::control::services::Services;
use crate::control::session::Session;
use crate::control::views::{SubscriptionView, subscription_view};
use crate::control::{confirmation, endpoints, notices};
use crate::model::{Address, Cursor, SubscriptionId};
use crate::policy::{Awaited, Endpoint, PolicyRecord, Subscription};

/// Anybody can claim any name, so such names cannot fill the gateway beyond this.
const MAX_ON_TRUST: usize = 100_000;

/// Subscribes, or applies. Asking again for the same changes nothing but the lease.
pub async fn subscribe(
    session: &Session,
    request: SubscribeRequest,
) -> ControlResult<SubscriptionView> {
    session
        .change_own(async move |session| {
            let wanted = Wanted::of(&session, request)?;
            let stored = store(&session, vec![wanted]).await?;
            let subscription = stored
                .first()
                .ok_or(ControlError::NotFound("subscription"))?;
            let state = session.services.policy.read();
            let current = state
                .subscriptions
                .get(subscription.id)
                .unwrap_or(subscription);
            Ok(subscription_view(&state, current))
        })
        .await
}

/// Does what [`subscribe`] does for several requests in one sync. Those that the rules refuse are
/// left out.
pub async fn subscribe_all(
    session: &Session,
    requests: Vec<SubscribeRequest>,
) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let mut allowed = Vec::new();
            for request in requests {
                match Wanted::of(&session, request) {
                    Err(ControlError::Denied(_)) => {}
                    wanted => allowed.push(wanted?),
                }
            }
            store(&session, allowed).await?;
            Ok(())
        })
        .await
}

/// A request that the rules do not refuse.
struct Wanted {
    subscription: Subscription,
    consent: Consent,
    awaited: Vec<Awaited>,
}

impl Wanted {
    fn of(session: &Session, request: SubscribeRequest) -> ControlResult<Self> {
        let consent = request.consent;
        let subscription = prepare(session, request)?;
        let awaited = session.services.policy.read().awaited_by(&subscription);
        Ok(Self {
            subscription,
            consent,
            awaited,
        })
    }
}

/// Stores subscriptions in the state that the rules give them, and asks for what they await.
async fn store(session: &Session, all: Vec<Wanted>) -> ControlResult<Vec<Arc<Subscription>>> {
    let services = &session.services;
    require_room(session, &all)?;
    let mut programs: BTreeMap<Address, Endpoint> = BTreeMap::new();
    for wanted in &all {
        match (&wanted.subscription.terms.endpoint, wanted.consent) {
            (Some(endpoint), Consent::Ask) => welcome_or_ask(session, endpoint, wanted).await?,
            (Some(outlet), Consent::OwnProgram) => open_program(services, outlet, &mut programs),
            (None, _) | (_, Consent::Given { .. }) => {}
        }
    }

    let mut records: Vec<PolicyRecord> =
        programs.into_values().map(PolicyRecord::Endpoint).collect();
    let mut stored = Vec::new();
    let mut applications = Vec::new();
    for wanted in &all {
        let subscription = &wanted.subscription;
        let state = services.policy.read();
        let settled = state.settled(subscription, services.log.head());
        let subscription = Arc::new(settled.unwrap_or_else(|| subscription.clone()));
        let is_changed = state.subscriptions.get(subscription.id) != Some(&subscription);
        if is_changed {
            records.push(PolicyRecord::Subscription(Arc::clone(&subscription)));
        }
        // A program repeats its requests by itself, which is no reason to remind the owners.
        let is_repeat = !is_changed && wanted.consent == Consent::OwnProgram;
        if wanted.awaited.contains(&Awaited::Approval) && !is_repeat {
            applications.push(Arc::clone(&subscription));
        }
        stored.push(subscription);
    }
    services.policy.record(records).await?;

    for application in &applications {
        notices::notify_owners(services, application).await?;
    }
    for Wanted {
        subscription,
        consent,
        ..
    } in &all
    {
        if let Consent::Given { since, .. } = *consent
            && let Some(endpoint) = &subscription.terms.endpoint
        {
            end_others_at(services, endpoint, subscription.id).await?;
            open_backdated(services, endpoint, since).await?;
        }
    }
    Ok(stored)
}

/// Each request has room by itself, which does not yet mean that all have together.
fn require_room(session: &Session, all: &[Wanted]) -> ControlResult<()> {
    let state = session.services.policy.read();
    let mut added: BTreeMap<&Address, usize> = BTreeMap::new();
    for Wanted { subscription, .. } in all {
        if let Some(endpoint) = &subscription.terms.endpoint
            && state.subscriptions.get(subscription.id).is_none()
        {
            *added.entry(endpoint).or_default() += 1;
        }
    }
    for (endpoint, count) in added {
        let is_endpoint_full =
            state.subscriptions.count_delivered_to(endpoint) + count > MAX_FOR_ONE_ENDPOINT;
        let is_trust_used_up =
            session.caller.is_on_trust && state.subscriptions.len() + count > MAX_ON_TRUST;
        if is_endpoint_full || is_trust_used_up {
            return Err(ControlError::TooMany(format!(
                "a program may have {MAX_FOR_ONE_ENDPOINT} subscriptions, and names on trust {MAX_ON_TRUST}; remove some"
            )));
        }
    }
    Ok(())
}

async fn welcome_or_ask(
    session: &Session,
    endpoint: &Address,
    wanted: &Wanted,
) -> ControlResult<()> {
    let services = &session.services;
    let person = services.policy.read().person_at(endpoint);
    if session.caller.addresses.contains(&person) {
        endpoints::welcome_at(services, endpoint).await?;
    } else if wanted.awaited.contains(&Awaited::Confirmation) {
        services.notifier.open_endpoint(endpoint).await?;
        let purpose = Purpose::Subscription(&wanted.subscription);
        confirmation::send_code(session, &person, &purpose).await?;
    }
    Ok(())
}

fn is_open(services: &Services, endpoint: &Address) -> bool {
    services.policy.read().endpoint(endpoint).is_some()
}

/// Adds a program's outlet and its owner's own address to `opened`, unless they are open.
fn open_program(services: &Services, outlet: &Address, opened: &mut BTreeMap<Address, Endpoint>) {
    let person = services.policy.read().person_at(outlet);
    for address in [&person, outlet] {
        if !is_open(services, address) {
            // No code was sent there, so it is forgotten as soon as it is out of use.
            let endpoint = Endpoint {
                asked: Timestamp::UNIX_EPOCH,
                ..services.notifier.endpoint_at(address)
            };
            opened.entry(address.clone()).or_insert(endpoint);
        }
    }
}

async fn end_others_at(
    services: &Services,
    endpoint: &Address,
    kept: SubscriptionId,
) -> ControlResult<()> {
    let mut others = Vec::new();
    for held in services.policy.read().subscriptions.delivered_to(endpoint) {
        if held.id != kept {
            others.push(PolicyRecord::Subscription(Arc::clone(held)));
        }
    }
    Ok(services.policy.erase(others).await?)
}

/// Lets a new endpoint and its subscription start in the past. This takes a sync of its own, since
/// a subscription always starts at the log's head when it becomes active.
async fn open_backdated(
    services: &Services,
    address: &Address,
    since: Cursor,
) -> ControlResult<()> {
    if is_open(services, address) {
        return Ok(());
    }
    let mut records = Vec::new();
    for held in services.policy.read().subscriptions.delivered_to(address) {
        let backdated = Subscription {
            since,
            ..Subscription::clone(held)
        };
        records.push(PolicyRecord::Subscription(backdated.into()));
    }
    // The endpoint comes last, or its worker could pass the events before they are asked for.
    records.push(PolicyRecord::Endpoint(Endpoint {
        start: since,
        ..services.notifier.endpoint_at(address)
    }));
    services.policy.record(records).await?;
    if let Some(destination) = services.delivery.destinations.at(address) {
        services.delivery.wake(&destination);
    }
    Ok(())
}
