//! The addresses that we deliver to, and the subscriptions that they start with.

use super::error::ControlResult;
use super::services::Services;
use super::session::Session;
use crate::log::store::StoreError;
use crate::model::{Address, Audience, Channel, Depth, Filter, Party, Scope, Target, chat_channel};
use crate::policy::{
    BacklogControl, DefaultSubscription, Endpoint, PolicyRecord, Ruling, Subscription, Terms,
};

/// Whether the caller is a principal who has not been greeted at the address that they come from.
pub fn is_newcomer(session: &Session) -> bool {
    let state = session.services.policy.read();
    session.caller.principal().is_some()
        && !state
            .endpoint(&session.caller.sender.address)
            .is_some_and(|it| it.greeted)
}

/// For a newcomer to a hosted service. Their address gets the default subscriptions and, unless it
/// has one, one to their personal events.
pub async fn greet(session: &Session) -> ControlResult<()> {
    session
        .change_own(async move |session| {
            let address = session.caller.sender.address.clone();
            // First, since the defaults may hold a narrower one.
            let personal = personal_default_for(&session.services, &address)
                .map(|held| PolicyRecord::Subscription(held.into()));
            welcome(&session.services, &address).await?;
            session
                .services
                .policy
                .record(personal.into_iter().collect())
                .await?;
            let endpoint = Endpoint {
                greeted: true,
                ..session.services.notifier.endpoint_at(&address)
            };
            Ok(session
                .services
                .policy
                .record(vec![PolicyRecord::Endpoint(endpoint)])
                .await?)
        })
        .await
}

/// Like [`welcome`], for an endpoint that may be an outlet.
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
    let given = endpoint.defaults.clone().unwrap_or_default();
    let setup = services.policy.setup();
    let missing: Vec<_> = setup
        .defaults
        .iter()
        .filter(|(name, _)| !given.contains(name))
        .collect();
    if is_new {
        endpoint.defaults = Some(Vec::new());
        services
            .policy
            .record(vec![PolicyRecord::Endpoint(endpoint.clone())])
            .await?;
    }
    if missing.is_empty() {
        return Ok(());
    }
    let subscriptions = missing
        .iter()
        .filter_map(|(_, default)| default_for(services, address, default));
    services
        .policy
        .record(
            subscriptions
                .map(|default| PolicyRecord::Subscription(default.into()))
                .collect(),
        )
        .await?;
    // Last, so that a crash before this gives them again.
    endpoint.defaults = Some(
        given
            .into_iter()
            .chain(missing.iter().map(|(name, _)| name.clone()))
            .collect(),
    );
    services
        .policy
        .record(vec![PolicyRecord::Endpoint(endpoint)])
        .await
}

/// As wide as the rules allow.
fn personal_default_for(services: &Services, address: &Address) -> Option<Subscription> {
    if services
        .policy
        .read()
        .subscriptions
        .delivered_to(address)
        .any(|held| held.terms.audience == Audience::Personal)
    {
        return None;
    }
    [Channel::root(), chat_channel()]
        .into_iter()
        .find_map(|channel| {
            let depth = Depth::Tree;
            let audience = Audience::Personal;
            let filter = Filter::default();
            default_for(
                services,
                address,
                &DefaultSubscription {
                    channel,
                    depth,
                    audience,
                    filter,
                },
            )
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
    state
        .settled(&wanted, services.log.head())
        .filter(|_| is_due)
}

/// Ends an administrator's pause of each endpoint that no subscription goes to any more.
pub(crate) async fn end_idle_pauses(services: &Services) -> Result<(), StoreError> {
    let idle: Vec<PolicyRecord> = {
        let state = services.policy.read();
        let is_idle = |backlog_control: &&BacklogControl| match &backlog_control.target {
            Target::Endpoint(address) => state.subscriptions.count_delivered_to(address) == 0,
            Target::Leg(_) => false,
        };
        state
            .backlog_control
            .values()
            .filter(is_idle)
            .cloned()
            .map(PolicyRecord::BacklogControl)
            .collect()
    };
    services.policy.erase(idle).await
}
