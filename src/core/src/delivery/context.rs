//! What every worker works with.

use std::sync::Arc;

use super::dead_letters::{DeadLetterState, DeadLetters};
use super::destination::Destination;
use crate::ingest::Notifier;
use crate::log::store::StoreError;
use crate::log::{Log, PolicyStore};
use crate::model::{Entry, Party, Target};

pub(super) struct WorkerContext {
    pub(super) log: Arc<Log>,
    pub(super) policy: Arc<PolicyStore>,
    pub(super) notifier: Arc<Notifier>,
}

impl WorkerContext {
    /// For an event that a peer has refused for good.
    pub(crate) async fn give_up(&self, to: &Destination, entry: &Entry, reason: String) -> Result<(), StoreError> {
        if self.was_a_guess(to, entry) {
            return DeadLetters(&self.log.records).add(to, entry, DeadLetterState::Purged, reason).await;
        }
        self.notifier.notify_of_failure(&entry.event, &reason).await?;
        self.add_dead_letter(to, entry, reason).await
    }

    pub(crate) async fn add_dead_letter(
        &self,
        to: &Destination,
        entry: &Entry,
        reason: String,
    ) -> Result<(), StoreError> {
        tracing::warn!(%to, event = %entry.event.id, reason, "event cannot be delivered; kept as a dead letter");
        to.adapter.monitor.health.note_error(to.target.leg(), reason.clone());
        DeadLetters(&self.log.records).add(to, entry, DeadLetterState::Dead, reason).await?;
        to.adapter.monitor.metrics.deliveries.dead.increment(1);
        Ok(())
    }

    /// Whether this is a notice to a principal, at an address that they have never used.
    fn was_a_guess(&self, to: &Destination, entry: &Entry) -> bool {
        let Target::Endpoint(address) = &to.target else { return false };
        matches!(entry.event.metadata.notice_to, Some(Party::Member(_)))
            && self.policy.read().endpoint(address).is_some_and(|endpoint| endpoint.defaults.is_none())
    }
}
