//! Keeping subscriptions in step with the rules.

use std::sync::Arc;

use super::notices;
use super::services::Services;
use crate::log::store::StoreError;
use crate::model::{Channel, Turn};
use crate::policy::{Fact, Standing, Subscription};

/// Brings the subscriptions in a subtree into line with the rules, and returns those that changed.
pub(crate) async fn settle_under(services: &Services, top: &Channel) -> Result<Vec<Arc<Subscription>>, StoreError> {
    let changed: Vec<Arc<Subscription>> = {
        let (state, head) = (services.policy.read(), services.log.head());
        state.subscriptions.under(top).filter_map(|held| state.settled(held, head)).map(Arc::new).collect()
    };
    record_turns(services, &changed).await.map(|()| changed)
}

/// For changes of standing that their holders did not make themselves.
pub(crate) async fn record_turns(services: &Services, changed: &[Arc<Subscription>]) -> Result<(), StoreError> {
    services.policy.record(changed.iter().cloned().map(Fact::Subscription).collect()).await?;
    let turn = |held: &Subscription| match held.standing {
        _ if services.policy.read().is_shut_out(held) => Turn::Ended,
        Standing::Pending => Turn::Pending,
        _ => Turn::Active,
    };
    notices::tell_outlets(services, changed, turn).await
}
