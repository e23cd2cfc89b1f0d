//! Revising, confirming, pausing and ending subscriptions.

use std::sync::Arc;

use super::finding::find;
use super::request::{SubscribeRequest, prepare, terms_of};
use crate::control::codes::{Purpose, wrong_code};
use crate::control::error::{ControlError, ControlResult};
use crate::control::session::Session;
use crate::control::views::{SubscriptionView, subscription_view};
use crate::control::{endpoints, notices};
use crate::model::{SubscriptionChange, SubscriptionId};
use crate::policy::{PolicyRecord, Subscription, SubscriptionState};

/// Replaces one of the caller's subscriptions by another to the same channel and endpoint,
/// which goes on where the first had got to.
pub async fn revise(
    session: &Session,
    id: SubscriptionId,
    request: SubscribeRequest,
) -> ControlResult<SubscriptionView> {
    session
        .change_alone(async move |session| {
            let old = find(&session, id)?;
            let new = prepare(&session, request)?;
            if new.terms.holder != old.terms.holder
                || new.terms.scope.channel != old.terms.scope.channel
                || new.terms.endpoint != old.terms.endpoint
            {
                return Err(ControlError::invalid(
                    "its holder, channel and endpoint stay; subscribe anew",
                ));
            }
            let revised = Subscription {
                id: new.id,
                terms: new.terms,
                delivery_options: new.delivery_options,
                ends: new.ends,
                ..old.clone()
            };
            let policy = &session.services.policy;
            policy
                .replace_subscription(old.into(), revised.clone().into())
                .await?;
            save(&session, revised).await
        })
        .await
}

/// A grant outlasts the subscription that applied for it.
pub async fn unsubscribe(session: &Session, id: SubscriptionId) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            let services = &session.services;
            let held = Arc::new(find(&session, id)?);
            let record = PolicyRecord::Subscription(Arc::clone(&held));
            services.policy.erase(vec![record]).await?;
            endpoints::end_idle_pauses(services).await?;
            if held.terms.holder != session.caller.party() {
                notices::notify_outlets(services, &[held], |_| SubscriptionChange::Ended).await?;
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

/// Resumes a subscription from now: what came while it was paused is skipped. One that the gateway
/// paused can also be resumed by an owner or an administrator.
pub async fn resume(session: &Session, id: SubscriptionId) -> ControlResult<SubscriptionView> {
    switch(
        session,
        id,
        SubscriptionState::Paused,
        SubscriptionState::Active,
    )
    .await
}

/// Ends those of the requests that the caller holds, for a protocol that knows no ids.
pub async fn unsubscribe_all(
    session: &Session,
    requests: Vec<SubscribeRequest>,
) -> ControlResult<()> {
    session
        .change_alone(async move |session| {
            session.party()?;
            let policy = &session.services.policy;
            let mut ended = Vec::new();
            for request in &requests {
                let state = policy.read();
                let terms = terms_of(&session, &state, request)?;
                if let Some(held) = state.subscriptions.get(terms.id()) {
                    ended.push(PolicyRecord::Subscription(Arc::clone(held)));
                }
            }
            Ok(policy.erase(ended).await?)
        })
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
            let mut held = stored(&session, id).ok_or_else(wrong_code)?;
            let purpose = Purpose::Subscription(&held);
            if !session.services.codes.is_right(&code, &purpose) {
                return Err(wrong_code());
            }
            held.confirmed = true;
            let view = save(&session, held).await?;
            Ok(view.state)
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
            let held = match stored(&session, id) {
                Some(held) if session.caller.admin && is_suspended(&held) => held,
                _ => find(&session, id)?,
            };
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

/// Whether the gateway paused it, and not its holder.
fn is_suspended(subscription: &Subscription) -> bool {
    subscription.state == SubscriptionState::Paused && subscription.reason.is_some()
}

/// Finds a subscription without asking whether the caller may see it.
fn stored(session: &Session, id: SubscriptionId) -> Option<Subscription> {
    let state = session.services.policy.read();
    state
        .subscriptions
        .get(id)
        .map(|held| Subscription::clone(held))
}

/// Stores a subscription in the state that the rules give it.
async fn save(session: &Session, subscription: Subscription) -> ControlResult<SubscriptionView> {
    let policy = &session.services.policy;
    let settled = policy
        .read()
        .settled(&subscription, session.services.log.head());
    let subscription = Arc::new(settled.unwrap_or(subscription));
    let record = PolicyRecord::Subscription(Arc::clone(&subscription));
    policy.record(vec![record]).await?;
    let state = policy.read();
    let current = state
        .subscriptions
        .get(subscription.id)
        .unwrap_or(&subscription);
    Ok(subscription_view(&state, current))
}
