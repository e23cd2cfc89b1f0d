//! What a hosted service does for the person at an address, who need not be there to ask.

use std::sync::Arc;
use std::time::Duration;

use super::error::ControlResult;
use super::services::Services;
use super::session::run_to_end;
use crate::ingest::Notice;
use crate::model::{Address, Party, Tidings};
use crate::policy::{Fact, Standing, Subscription, Subscriptions};

/// An answer that waits longer for its way out is of no more use.
const ANSWER_LIFE: Duration = Duration::from_secs(24 * 3600);

/// Somebody who is to be sent the gateway's word, once.
pub struct Addressee {
    services: Arc<Services>,
    to: Address,
}

impl Addressee {
    pub(crate) fn new(services: &Arc<Services>, to: &Address) -> ControlResult<Self> {
        let to = services.policy.read().spell_endpoint(to)?;
        Ok(Self { services: Arc::clone(services), to })
    }

    /// Counts the answer against whoever asked for it.
    pub fn count_asker(&self, asker: &str) -> ControlResult<()> {
        self.services.codes.count_for_caller("answers", asker)
    }

    /// Counts it against an address that may have been forged, within the same limit as codes.
    pub fn count_unproved(&self) -> ControlResult<()> {
        self.services.codes.count_to_address("codes", &self.to)
    }

    pub async fn send(self, subject: String, advice: String, tidings: Tidings) -> ControlResult<()> {
        let Self { services, to } = self;
        let _turn = services.locks.shared_turn().await?;
        services.notifier.open_endpoint(&to).await?;
        let (tidings, ttl) = (Some(tidings), Some(ANSWER_LIFE));
        Ok(services
            .notifier
            .tell(Party::Outsider(to), &Notice { tag: "answer", subject, advice, tidings, ttl, ..Notice::default() })
            .await?)
    }
}

/// Pauses all that goes to a person who cannot be reached. Each subscription shows the reason.
pub(crate) async fn suspend(services: &Arc<Services>, person: Address, reason: String) -> ControlResult<()> {
    let services = Arc::clone(services);
    run_to_end(services.locks.turn_alone().await?, async move {
        let paused = {
            let (state, head) = (services.policy.read(), services.log.head());
            let pause = |held: &Arc<Subscription>| Subscription {
                reason: Some(reason.clone()),
                ..held.moved(Standing::Paused, head)
            };
            let active = state.reaching(&person).filter(|held| held.standing == Standing::Active);
            active.map(|held| Fact::Subscription(pause(held).into())).collect()
        };
        tracing::warn!(to = person.as_str(), reason, "subscriber is paused; `windrose subscription resume` undoes it");
        Ok(services.policy.record(paused).await?)
    })
    .await
}

/// Ends the subscriptions that `choose` gives, whoever's they are.
pub(crate) async fn end_subscriptions<F>(services: &Arc<Services>, choose: F) -> ControlResult<()>
where
    F: FnOnce(&Subscriptions) -> Vec<Arc<Subscription>> + Send + 'static,
{
    let services = Arc::clone(services);
    run_to_end(services.locks.turn_alone().await?, async move {
        let held = choose(&services.policy.read().subscriptions).into_iter().map(Fact::Subscription).collect();
        Ok(services.policy.erase(held).await?)
    })
    .await
}
