//! The addresses that we deliver to, and the subscriptions that they start with.

use super::error::ControlResult;
use super::services::Services;
use super::session::Session;
use crate::log::store::StoreError;
use crate::model::{Address, Audience, Channel, Depth, Filter, Party, Scope, Target, chat_channel};
use crate::policy::{
    BacklogControl, DefaultSubscription, Endpoint, PolicyRecord, Ruling, Subscription, Terms,
};
use jiff::Timestamp;

/// Whether the caller is a principal who has not been greeted at the address that they come from.
pub fn is_newcomer(session: &Session) -> bool {
    let state = session.services.policy.read();
    let endpoint = state.endpoint(&session.caller.sender.address);
    let is_greeted = endpoint.is_some_and(|endpoint| endpoint.greeted);
    session.principal().is_ok() && !session.caller.awaits_directory() && !is_greeted
}

/// Greets a newcomer to a hosted service. Their address gets the default subscriptions and, unless
/// it has one, one to their personal events.
pub async fn greet(session: &Session) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let services = &session.services;
            let address = session.caller.sender.address.clone();
            // This is worked out first, since the defaults may hold a narrower subscription.
            let personal = personal_default_for(services, &address);
            welcome(services, &address).await?;
            if let Some(personal) = personal {
                let record = PolicyRecord::Subscription(personal.into());
                services.policy.record(vec![record]).await?;
            }
            let endpoint = Endpoint {
                greeted: true,
                ..services.notifier.endpoint_at(&address)
            };
            let record = PolicyRecord::Endpoint(endpoint);
            services.policy.record(vec![record]).await?;
            Ok(())
        })
        .await
}

/// Does what [`welcome`] does, for an endpoint that may be an outlet.
pub(crate) async fn welcome_at(services: &Services, endpoint: &Address) -> Result<(), StoreError> {
    let person = services.policy.read().person_at(endpoint);
    if person != *endpoint && services.policy.read().endpoint(endpoint).is_none() {
        services.notifier.open_endpoint(endpoint).await?;
    }
    welcome(services, &person).await
}

/// Notes that an address is used by its own holder, and gives it each default subscription once.
pub(crate) async fn welcome(services: &Services, address: &Address) -> Result<(), StoreError> {
    let mut endpoint = services.notifier.endpoint_at(address);
    let is_new = endpoint.defaults.is_none();
    let mut given = endpoint.defaults.clone().unwrap_or_default();
    let setup = services.policy.setup();
    let missing: Vec<_> = setup
        .defaults
        .iter()
        .filter(|(name, _)| !given.contains(name))
        .collect();
    if is_new {
        endpoint.defaults = Some(Vec::new());
        let record = PolicyRecord::Endpoint(endpoint.clone());
        services.policy.record(vec![record]).await?;
    }
    // With the first copy of the directory, all endpoints are given what they lack.
    if missing.is_empty() || services.policy.read().directory.awaits_copy() {
        return Ok(());
    }
    let mut records = Vec::new();
    for (_, default) in &missing {
        if let Some(subscription) = default_for(services, address, default) {
            records.push(PolicyRecord::Subscription(subscription.into()));
        }
    }
    services.policy.record(records).await?;
    // The endpoint is written last, so that the defaults are given again after a crash.
    given.extend(missing.iter().map(|(name, _)| name.clone()));
    endpoint.defaults = Some(given);
    let record = PolicyRecord::Endpoint(endpoint);
    services.policy.record(vec![record]).await
}

/// Makes the widest personal subscription that the rules allow, unless the address has one.
fn personal_default_for(services: &Services, address: &Address) -> Option<Subscription> {
    let has_personal = {
        let state = services.policy.read();
        let mut held = state.subscriptions.delivered_to(address);
        held.any(|held| held.terms.audience == Audience::Personal)
    };
    if has_personal {
        return None;
    }
    [Channel::root(), chat_channel()]
        .into_iter()
        .find_map(|channel| {
            let default = DefaultSubscription {
                channel,
                depth: Depth::Tree,
                audience: Audience::Personal,
                filter: Filter::default(),
            };
            default_for(services, address, &default)
        })
}

fn default_for(
    services: &Services,
    address: &Address,
    default: &DefaultSubscription,
) -> Option<Subscription> {
    let DefaultSubscription {
        channel,
        depth,
        audience,
        filter,
    } = default.clone();
    let state = services.policy.read();
    let holder = Some(Party::Member(state.directory.principal_at(address)?));
    let scope = Scope { channel, depth };
    let wanted = Subscription::pending(Terms {
        holder,
        scope,
        audience,
        filter,
        endpoint: Some(address.clone()),
    });
    let is_due =
        state.subscriptions.get(wanted.id).is_none() && state.ruling_on(&wanted) == Ruling::Allow;
    if !is_due {
        return None;
    }
    state.settled(&wanted, services.log.head())
}

/// Ends an administrator's pause of each endpoint that no subscription goes to any more.
pub(crate) async fn end_idle_pauses(services: &Services) -> Result<(), StoreError> {
    let idle: Vec<PolicyRecord> = {
        let state = services.policy.read();
        let is_idle = |backlog_control: &&BacklogControl| match &backlog_control.target {
            Target::Endpoint(address) => state.subscriptions.count_delivered_to(address) == 0,
            Target::Leg(_) => false,
        };
        let idle = state.backlog_control.values().filter(is_idle);
        idle.cloned().map(PolicyRecord::BacklogControl).collect()
    };
    services.policy.erase(idle).await
}

/// Has upkeep remove those of some endpoints that nothing goes to any more. They stay until then, since a place that
/// somebody sat in has yet to be told.
pub(crate) async fn forget(services: &Services, addresses: Vec<Address>) -> Result<(), StoreError> {
    let unused: Vec<PolicyRecord> = {
        let state = services.policy.read();
        let endpoints = addresses
            .iter()
            .filter_map(|address| state.endpoint(address));
        let as_unused = |endpoint: &Endpoint| Endpoint {
            asked: Timestamp::UNIX_EPOCH,
            defaults: None,
            greeted: false,
            news_while: None,
            ..endpoint.clone()
        };
        endpoints
            .filter(|endpoint| state.subscriptions.count_delivered_to(&endpoint.address) == 0)
            .map(|endpoint| PolicyRecord::Endpoint(as_unused(endpoint)))
            .collect()
    };
    services.policy.record(unused).await
}
