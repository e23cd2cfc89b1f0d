//! Keeping subscriptions in step with the rules.

use std::sync::Arc;

use super::notices;
use super::services::Services;
use crate::log::store::StoreError;
use crate::model::{Channel, SubscriptionChange};
use crate::policy::{PolicyRecord, Subscription, SubscriptionState};

/// Brings the subscriptions in a subtree into line with the rules, and returns those that changed.
pub(crate) async fn settle_under(
    services: &Services,
    top: &Channel,
) -> Result<Vec<Arc<Subscription>>, StoreError> {
    let changed: Vec<Arc<Subscription>> = {
        let state = services.policy.read();
        let head = services.log.head();
        state
            .subscriptions
            .under(top)
            .filter_map(|held| state.settled(held, head))
            .map(Arc::new)
            .collect()
    };
    record_changes(services, &changed).await.map(|()| changed)
}

/// For changes of state that their holders did not make themselves.
pub(crate) async fn record_changes(
    services: &Services,
    changed: &[Arc<Subscription>],
) -> Result<(), StoreError> {
    services
        .policy
        .record(
            changed
                .iter()
                .cloned()
                .map(PolicyRecord::Subscription)
                .collect(),
        )
        .await?;
    let turn = |held: &Subscription| match held.state {
        _ if services.policy.read().is_shut_out(held) => SubscriptionChange::Ended,
        SubscriptionState::Pending => SubscriptionChange::Pending,
        _ => SubscriptionChange::Active,
    };
    notices::notify_outlets(services, changed, turn).await
}
