//! How subscriptions are shown.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Address, Audience, Cursor, Filter, Party, Scope, SubscriptionId, Version};
use crate::policy::{Awaited, Manner, Standing, State, Subscription};

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct SubscriptionView {
    pub id: SubscriptionId,
    pub state: Standing,
    /// Changes with its state.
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
    #[serde(skip)]
    pub manner: Manner,
    /// It is denied, or the rules leave no way to let it in.
    #[serde(skip)]
    pub is_shut_out: bool,
    /// Where to poll from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<Cursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

pub(crate) fn subscription_views<'a>(
    state: &State,
    held: impl Iterator<Item = &'a Arc<Subscription>>,
) -> Vec<SubscriptionView> {
    let now = Timestamp::now();
    held.filter(|held| !held.has_ended(now)).map(|held| subscription_view(state, held)).collect()
}

pub(crate) fn subscription_view(state: &State, subscription: &Subscription) -> SubscriptionView {
    let Subscription { id, terms, manner, standing, since, ends, reason, .. } = subscription.clone();
    SubscriptionView {
        id,
        state: standing,
        version: subscription.version(),
        awaiting: if standing == Standing::Pending { state.awaited_by(subscription) } else { Vec::new() },
        principal: terms.holder,
        scope: terms.scope,
        audience: terms.audience,
        filter: terms.filter,
        endpoint: terms.endpoint,
        manner,
        is_shut_out: state.is_shut_out(subscription),
        cursor: (standing == Standing::Active).then_some(since),
        expires: ends,
        reason,
    }
}
