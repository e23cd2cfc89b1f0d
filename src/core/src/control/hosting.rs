//! What a hosted service does for the person at an address, who need not be there to ask.

use std::sync::Arc;
use std::time::Duration;

use super::error::ControlResult;
use super::services::Services;
use super::session::run_to_end;
use crate::ingest::Notice;
use crate::model::{Address, NoticeKind, Party};
use crate::policy::{PolicyRecord, Subscription, SubscriptionState, Subscriptions};

/// An answer that waits longer for its way out is of no more use.
const ANSWER_LIFE: Duration = Duration::from_secs(24 * 3600);

/// Somebody who is to be sent the gateway's word, once.
pub struct ReplyRecipient {
    services: Arc<Services>,
    to: Address,
}

impl ReplyRecipient {
    pub(crate) fn new(services: &Arc<Services>, to: &Address) -> ControlResult<Self> {
        let to = services.policy.read().spell_endpoint(to)?;
        Ok(Self {
            services: Arc::clone(services),
            to,
        })
    }

    /// Counts the answer against whoever asked for it.
    pub fn count_asker(&self, asker: &str) -> ControlResult<()> {
        self.services.codes.count_for_caller("answers", asker)
    }

    /// Counts it against an address that may have been forged, within the same limit as codes.
    pub fn count_unproved(&self) -> ControlResult<()> {
        self.services.codes.count_to_address("codes", &self.to)
    }

    pub async fn send(
        self,
        subject: String,
        advice: String,
        notice_kind: NoticeKind,
    ) -> ControlResult<()> {
        let Self { services, to } = self;
        let _lock = services.locks.lock_shared().await?;
        services.notifier.open_endpoint(&to).await?;
        let notice = Notice {
            tag: "answer",
            subject,
            advice,
            notice_kind: Some(notice_kind),
            ttl: Some(ANSWER_LIFE),
            ..Notice::default()
        };
        services
            .notifier
            .notify(Party::Outsider(to), &notice)
            .await?;
        Ok(())
    }
}

/// Pauses all that goes to a person who cannot be reached. Each subscription shows the reason.
pub(crate) async fn suspend(
    services: &Arc<Services>,
    person: Address,
    reason: String,
) -> ControlResult<()> {
    let services = Arc::clone(services);
    let lock = services.locks.lock_alone().await?;
    run_to_end(lock, async move {
        let paused = {
            let state = services.policy.read();
            let head = services.log.head();
            let pause = |held: &Arc<Subscription>| Subscription {
                reason: Some(reason.clone()),
                ..held.moved(SubscriptionState::Paused, head)
            };
            let active = state
                .reaching(&person)
                .filter(|held| held.state == SubscriptionState::Active);
            active
                .map(|held| PolicyRecord::Subscription(pause(held).into()))
                .collect()
        };
        tracing::warn!(
            to = person.as_str(),
            reason,
            "subscriber is paused; `windrose subscription resume` undoes it"
        );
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
    let lock = services.locks.lock_alone().await?;
    run_to_end(lock, async move {
        let chosen = choose(&services.policy.read().subscriptions);
        let records = chosen.into_iter().map(PolicyRecord::Subscription).collect();
        Ok(services.policy.erase(records).await?)
    })
    .await
}
