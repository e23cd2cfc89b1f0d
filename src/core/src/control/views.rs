//! How subscriptions are shown.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{
    Address, Audience, Cursor, Filter, FloodControl, Party, Scope, SubscriptionId, Target, Version,
};
use crate::policy::{Awaited, DeliveryOptions, PolicyState, Subscription, SubscriptionState};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct SubscriptionView {
    pub id: SubscriptionId,
    pub state: SubscriptionState,
    /// It changes with the subscription's state.
    pub version: Version,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub awaiting: Vec<Awaited>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub principal: Option<Party>,
    #[serde(flatten)]
    pub scope: Scope,
    pub audience: Audience,
    pub filter: Filter,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<Address>,
    #[serde(flatten)]
    pub flood_control: FloodControl,
    #[serde(skip)]
    pub delivery_options: DeliveryOptions,
    /// It is denied, or the rules leave no way to let it in.
    #[serde(skip)]
    pub is_shut_out: bool,
    /// An administrator has paused its endpoint.
    #[serde(skip)]
    pub is_held: bool,
    /// Where to poll from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// What it will not get, although its holder might expect that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

pub(crate) fn subscription_views<'a>(
    state: &PolicyState,
    held: impl Iterator<Item = &'a Arc<Subscription>>,
) -> Vec<SubscriptionView> {
    let now = Timestamp::now();
    held.filter(|held| !held.has_ended(now))
        .map(|held| subscription_view(state, held))
        .collect()
}

pub(crate) fn subscription_view(
    policy: &PolicyState,
    subscription: &Subscription,
) -> SubscriptionView {
    let Subscription {
        id,
        terms,
        delivery_options,
        state,
        since,
        ends,
        reason,
        ..
    } = subscription.clone();
    let awaiting = if state == SubscriptionState::Pending {
        policy.awaited_by(subscription)
    } else {
        Vec::new()
    };
    let target = terms.endpoint.clone().map(Target::Endpoint);
    SubscriptionView {
        id,
        state,
        version: subscription.version(),
        awaiting,
        note: policy.note_on(&terms),
        principal: terms.holder,
        scope: terms.scope,
        audience: terms.audience,
        filter: terms.filter,
        endpoint: terms.endpoint,
        flood_control: delivery_options
            .flood_control
            .as_deref()
            .cloned()
            .unwrap_or_default(),
        delivery_options,
        is_held: target.is_some_and(|target| policy.is_paused(&target)),
        is_shut_out: policy.is_shut_out(subscription),
        cursor: (state == SubscriptionState::Active).then_some(since),
        expires: ends,
        reason,
    }
}
