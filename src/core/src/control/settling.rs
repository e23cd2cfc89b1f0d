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
        let subscriptions = state.subscriptions.under(top);
        let changed = subscriptions.filter_map(|held| state.settled(held, head));
        changed.map(Arc::new).collect()
    };
    record_changes(services, &changed).await?;
    Ok(changed)
}

/// Stores changes of state that the holders did not make themselves, and tells their outlets.
pub(crate) async fn record_changes(
    services: &Services,
    changed: &[Arc<Subscription>],
) -> Result<(), StoreError> {
    let records = changed.iter().cloned().map(PolicyRecord::Subscription);
    services.policy.record(records.collect()).await?;
    let change_of = |held: &Subscription| match held.state {
        _ if services.policy.read().is_shut_out(held) => SubscriptionChange::Ended,
        SubscriptionState::Pending => SubscriptionChange::Pending,
        _ => SubscriptionChange::Active,
    };
    notices::notify_outlets(services, changed, change_of).await
}
