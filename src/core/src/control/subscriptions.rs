//! A holder's own dealings with subscriptions.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::codes::{Purpose, wrong_code};
use super::error::{ControlError, ControlResult};
use super::paging::{ListPage, PAGE};
use super::session::Session;
use super::validation::end_after;
use super::views::{SubscriptionView, subscription_view, subscription_views};
use super::{confirmation, endpoints, listing, notices};
use crate::model::{
    Address, Audience, AuditAction, Channel, Depth, Filter, Scope, SubscriptionChange,
    SubscriptionId,
};
use crate::policy::{
    Action, Awaited, Caller, DeliveryOptions, PolicyRecord, PolicyState, Ruling, Subscription,
    SubscriptionState, Terms,
};

/// About half a gigabyte.
const MAX_SUBSCRIPTIONS: usize = 500_000;
/// So that one token cannot shut everybody else out.
const MAX_FOR_ONE_HOLDER: usize = 200_000;
/// Its worker compares each event with all of them.
pub(crate) const MAX_FOR_ONE_ENDPOINT: usize = 10_000;

/// A request for a subscription.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SubscribeRequest {
    pub channel: Channel,
    #[serde(default)]
    pub depth: Depth,
    #[serde(default)]
    pub audience: Audience,
    #[serde(default)]
    pub filter: Filter,
    /// Absent, the caller polls.
    pub endpoint: Option<Address>,
    /// Seconds. Asking again renews it.
    pub lease: Option<u64>,
    #[serde(skip)]
    pub delivery_options: DeliveryOptions,
}

impl SubscribeRequest {
    /// For all broadcasts at and below a channel.
    pub fn new(channel: Channel, endpoint: Option<Address>) -> Self {
        let (depth, audience, filter, delivery_options) = Default::default();
        Self {
            channel,
            depth,
            audience,
            filter,
            endpoint,
            lease: None,
            delivery_options,
        }
    }
}

/// Subscribes, or applies. Asking again for the same changes nothing but the lease.
pub async fn subscribe(
    session: &Session,
    request: SubscribeRequest,
) -> ControlResult<SubscriptionView> {
    session
        .change_own(async move |session| store_and_ask(&session, prepare(&session, request)?).await)
        .await
}

/// Replaces one of the caller's subscriptions by another to the same channel and endpoint,
/// which goes on where the first had got to.
pub async fn revise(
    session: &Session,
    id: SubscriptionId,
    request: SubscribeRequest,
) -> ControlResult<SubscriptionView> {
    session
        .change_alone(async move |session| {
            let (old, new) = (find(&session, id)?, prepare(&session, request)?);
            let place = |Subscription { terms, .. }: &Subscription| {
                (
                    terms.holder.clone(),
                    terms.scope.channel.clone(),
                    terms.endpoint.clone(),
                )
            };
            if place(&old) != place(&new) {
                return Err(ControlError::Invalid(
                    "its holder, channel and endpoint stay; subscribe anew".into(),
                ));
            }
            let Subscription {
                id,
                terms,
                delivery_options,
                ends,
                ..
            } = new;
            let revised = Subscription {
                id,
                terms,
                delivery_options,
                ends,
                ..old.clone()
            };
            session
                .services
                .policy
                .replace_subscription(old.into(), revised.clone().into())
                .await?;
            save(&session, revised).await
        })
        .await
}

/// Stores a subscription, and asks for what it awaits.
pub(crate) async fn store_and_ask(
    session: &Session,
    subscription: Subscription,
) -> ControlResult<SubscriptionView> {
    let awaited = session.services.policy.read().awaited_by(&subscription);
    let is_own = |endpoint| {
        session
            .caller
            .addresses
            .contains(&session.services.policy.read().person_at(endpoint))
    };
    match &subscription.terms.endpoint {
        Some(endpoint) if is_own(endpoint) => {
            endpoints::welcome_at(&session.services, endpoint).await?
        }
        Some(endpoint) if awaited.contains(&Awaited::Confirmation) => {
            session.services.notifier.open_endpoint(endpoint).await?;
            let person = session.services.policy.read().person_at(endpoint);
            confirmation::send_code(session, &person, &Purpose::Subscription(&subscription))
                .await?;
        }
        _ => {}
    }
    let view = save(session, subscription.clone()).await?;
    if awaited.contains(&Awaited::Approval) {
        notices::notify_owners(&session.services, &subscription).await?;
    }
    Ok(view)
}

/// The caller's own, to whichever endpoint.
pub fn own_subscriptions(session: &Session) -> ControlResult<Vec<SubscriptionView>> {
    let (party, state) = (session.party()?, session.services.policy.read());
    Ok(subscription_views(
        &state,
        state.subscriptions.held_by(&party),
    ))
}

/// The same a page at a time, and perhaps only those to one channel.
pub fn own_page(
    session: &Session,
    to: Option<&Channel>,
    after: Option<SubscriptionId>,
) -> ControlResult<ListPage<SubscriptionView>> {
    let (party, state, now) = (
        session.party()?,
        session.services.policy.read(),
        Timestamp::now(),
    );
    let own = state.subscriptions.held_by(&party).filter(|held| {
        Some(held.id) > after
            && to.is_none_or(|to| held.terms.scope.channel == *to)
            && !held.has_ended(now)
    });
    Ok(ListPage::page(
        own.map(|held| subscription_view(&state, held)),
        |view| view.id.to_string(),
    ))
}

/// A page of the requests that await the caller's decision. One grant settles all of a holder's for
/// a channel, so only one of them is listed.
pub fn applications(session: &Session) -> Vec<SubscriptionView> {
    let (state, now, mut listed) = (
        session.services.policy.read(),
        Timestamp::now(),
        HashSet::new(),
    );
    let is_ours = |held: &&Arc<Subscription>| {
        state
            .rules
            .decide(&session.caller, Action::Own, &held.terms.scope.channel)
            .allows()
            && state.ruling_on(held) == Ruling::Pending
            && !held.has_ended(now)
    };
    let pending = state.subscriptions.pending().filter(is_ours);
    let mut found: Vec<_> = pending
        .filter(|held| listed.insert((&held.terms.holder, &held.terms.scope.channel)))
        .take(PAGE)
        .collect();
    found.sort_by_key(|held| held.changed);
    subscription_views(&state, found.into_iter())
}

/// Those to exactly this channel, for its owners.
pub fn subscriptions_to(
    session: &Session,
    channel: &Channel,
) -> ControlResult<Vec<SubscriptionView>> {
    session.require(Action::Own, channel)?;
    let state = session.services.policy.read();
    Ok(subscription_views(&state, state.subscriptions.to(channel)))
}

/// The caller's own, and those on channels that they own, in the order of their ids.
pub fn list(
    session: &Session,
    under: &Channel,
    wanted: Option<SubscriptionState>,
    after: Option<SubscriptionId>,
) -> ControlResult<ListPage<SubscriptionView>> {
    let (party, state, now) = (
        session.party()?,
        session.services.policy.read(),
        Timestamp::now(),
    );
    let perhaps_owned = state
        .rules
        .listing_as_owner(&session.caller)
        .flat_map(|top| state.subscriptions.under(top));
    let is_asked_for = |held: &&Arc<Subscription>| {
        Some(held.id) > after
            && under.contains(&held.terms.scope.channel)
            && wanted.is_none_or(|wanted| held.state == wanted)
            && !held.has_ended(now)
    };
    let found = state
        .subscriptions
        .held_by(&party)
        .chain(perhaps_owned)
        .filter(is_asked_for);
    let by_id: BTreeMap<_, _> = found.map(|held| (held.id, held)).collect();
    let seen = by_id.into_values().filter(|held| {
        held.terms.holder.as_ref() == Some(&party)
            || listing::may_list_as_owner(session, &state, under, &held.terms.scope.channel)
    });
    Ok(ListPage::page(
        seen.map(|held| subscription_view(&state, held)),
        |view| view.id.to_string(),
    ))
}

pub fn get(session: &Session, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    let subscription = find(session, id)?;
    Ok(subscription_view(
        &session.services.policy.read(),
        &subscription,
    ))
}

/// A grant outlasts the subscription that applied for it.
pub async fn unsubscribe(session: &Session, id: SubscriptionId) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let held = Arc::new(find(&session, id)?);
            session
                .services
                .policy
                .erase(vec![PolicyRecord::Subscription(Arc::clone(&held))])
                .await?;
            endpoints::end_idle_pauses(&session.services).await?;
            if held.terms.holder != session.caller.party() {
                notices::notify_outlets(&session.services, &[held], |_| SubscriptionChange::Ended)
                    .await?;
            }
            Ok(())
        })
        .await
}

pub async fn pause(session: &Session, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    switch(
        session,
        id,
        SubscriptionState::Active,
        SubscriptionState::Paused,
    )
    .await
}

/// It goes on from now: what came while it was paused is skipped. One that the gateway paused
/// can also be resumed by an owner or an administrator.
pub async fn resume(session: &Session, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    switch(
        session,
        id,
        SubscriptionState::Paused,
        SubscriptionState::Active,
    )
    .await
}

/// Takes the code that was sent to the endpoint. Whoever has it speaks for the endpoint.
pub async fn confirm(
    session: &Session,
    id: SubscriptionId,
    code: String,
) -> ControlResult<SubscriptionState> {
    session
        .change_alone(async move |session| {
            let held = session
                .services
                .policy
                .read()
                .subscriptions
                .get(id)
                .cloned();
            let is_right = |held: &Arc<Subscription>| {
                session
                    .services
                    .codes
                    .is_right(&code, &Purpose::Subscription(held))
            };
            let held = held.filter(is_right).ok_or_else(wrong_code)?;
            Ok(save(
                &session,
                Subscription {
                    confirmed: true,
                    ..(*held).clone()
                },
            )
            .await?
            .state)
        })
        .await
}

async fn switch(
    session: &Session,
    id: SubscriptionId,
    from: SubscriptionState,
    to: SubscriptionState,
) -> ControlResult<SubscriptionView> {
    session
        .change_alone(async move |session| {
            let is_suspended = |held: &Subscription| {
                held.state == SubscriptionState::Paused && held.reason.is_some()
            };
            let suspended = session
                .services
                .policy
                .read()
                .subscriptions
                .get(id)
                .filter(|held| is_suspended(held))
                .cloned();
            let held = suspended
                .filter(|_| session.caller.admin)
                .map_or_else(|| find(&session, id), |held| Ok((*held).clone()))?;
            if held.terms.holder != session.caller.party() && !is_suspended(&held) {
                return Err(ControlError::Denied(
                    "only its holder pauses or resumes a subscription".into(),
                ));
            }
            if held.state != from && held.state != to {
                return Err(ControlError::Conflict(
                    "a subscription that is pending or denied carries nothing anyway".into(),
                ));
            }
            let moved = held.moved(to, session.services.log.head());
            save(&session, moved).await
        })
        .await
}

pub(crate) fn prepare(session: &Session, request: SubscribeRequest) -> ControlResult<Subscription> {
    let SubscribeRequest {
        channel,
        depth,
        audience,
        filter,
        endpoint,
        lease,
        delivery_options,
    } = request;
    filter.check().map_err(ControlError::Invalid)?;
    let (ends, state) = (end_after("lease", lease)?, session.services.policy.read());
    let decision = state
        .rules
        .decide(&session.caller, Action::Subscribe(depth), &channel);
    if decision.ruling == Ruling::Deny {
        session
            .services
            .audit
            .note_refusal(&session.caller, AuditAction::Subscribe, &channel);
        return Err(decision.into());
    }
    if audience == Audience::Personal && session.caller.party().is_none() {
        return Err(ControlError::Denied(
            "only a verified name gets personal events".into(),
        ));
    }
    let holder = if endpoint.is_some() {
        session.caller.party()
    } else {
        Some(session.party()?)
    };
    let endpoint = endpoint
        .map(|written| state.spell_endpoint(&written))
        .transpose()?;
    let terms = Terms {
        holder,
        scope: Scope { channel, depth },
        audience,
        filter,
        endpoint,
    };

    let earlier = state
        .subscriptions
        .get(terms.id())
        .filter(|earlier| !earlier.has_ended(Timestamp::now()));
    let held = terms
        .holder
        .as_ref()
        .map_or(0, |holder| state.subscriptions.count_held_by(holder));
    let at_endpoint = terms.endpoint.as_ref().map_or(0, |endpoint| {
        state.subscriptions.count_delivered_to(endpoint)
    });
    let asked = match earlier {
        // A stranger must not be able to cut short another stranger's lease.
        Some(earlier) if terms.holder.is_none() && !session.keeps_nameless => {
            return Ok((**earlier).clone());
        }
        Some(earlier) if earlier.state == SubscriptionState::Denied => {
            earlier.moved(SubscriptionState::Pending, session.services.log.head())
        }
        Some(earlier) => (**earlier).clone(),
        None if at_endpoint >= MAX_FOR_ONE_ENDPOINT => {
            return Err(ControlError::TooMany(format!(
                "an endpoint may have {MAX_FOR_ONE_ENDPOINT} subscriptions; take a whole subtree in their place"
            )));
        }
        None if state.subscriptions.len() < MAX_SUBSCRIPTIONS && held < MAX_FOR_ONE_HOLDER => {
            Subscription::pending(terms)
        }
        None => {
            return Err(ControlError::TooMany(format!(
                "a gateway holds {MAX_SUBSCRIPTIONS} subscriptions, {MAX_FOR_ONE_HOLDER} for each holder; remove some"
            )));
        }
    };
    let Caller {
        network_address,
        is_on_trust,
        ..
    } = session.caller;
    Ok(Subscription {
        ends,
        delivery_options,
        network_address,
        is_on_trust,
        ..asked
    })
}

/// Stores a subscription in the state that the rules give it.
pub(crate) async fn save(
    session: &Session,
    subscription: Subscription,
) -> ControlResult<SubscriptionView> {
    let settled = session
        .services
        .policy
        .read()
        .settled(&subscription, session.services.log.head());
    let subscription = Arc::new(settled.unwrap_or(subscription));
    session
        .services
        .policy
        .record(vec![PolicyRecord::Subscription(Arc::clone(&subscription))])
        .await?;
    let state = session.services.policy.read();
    Ok(subscription_view(
        &state,
        state
            .subscriptions
            .get(subscription.id)
            .unwrap_or(&subscription),
    ))
}

pub(crate) fn find(session: &Session, id: SubscriptionId) -> ControlResult<Subscription> {
    if !session.keeps_nameless {
        session.party()?;
    }
    let state = session.services.policy.read();
    let held = state
        .subscriptions
        .get(id)
        .filter(|held| !held.has_ended(Timestamp::now()) && may_see(session, &state, held));
    held.map(|held| (**held).clone())
        .ok_or(ControlError::NotFound("subscription"))
}

pub(crate) fn may_see(
    session: &Session,
    state: &PolicyState,
    Subscription { terms, .. }: &Subscription,
) -> bool {
    (terms.holder.is_some() && terms.holder == session.caller.party())
        || (terms.holder.is_none() && session.keeps_nameless)
        || state
            .rules
            .decide(&session.caller, Action::Own, &terms.scope.channel)
            .allows()
}
