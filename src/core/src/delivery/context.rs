//! What every worker works with.

use std::sync::Arc;

use super::budget::Budget;
use super::conversation_cache::ConversationCache;
use super::cursors::Checkpointer;
use super::dead_letters::DeadLetters;
use super::destination::Destination;
use super::history::open_link_terms;
use crate::ingest::Notifier;
use crate::log::store::StoreError;
use crate::log::stored::tables::OMISSIONS;
use crate::log::stored::{DeadLetterState, LinkTerms, Omissions, PassReason};
use crate::log::{Log, PolicyStore, may_have_files};
use crate::model::{Cursor, Entry, EventId, EventKind, Party, Target};
use crate::policy::SiteSettings;

pub(super) struct WorkerContext {
    pub(super) log: Arc<Log>,
    pub(super) policy: Arc<PolicyStore>,
    pub(super) notifier: Arc<Notifier>,
    pub(super) conversations: ConversationCache,
    pub(super) checkpointer: Checkpointer,
    pub(super) budget: Budget,
}

impl WorkerContext {
    /// Most events go as they were accepted, and cost no look at the store.
    pub(super) fn is_plain(&self, setup: &SiteSettings, entry: &Entry) -> bool {
        let event = &entry.event;
        match event.kind {
            _ if may_have_files(event, &setup.files) => false,
            EventKind::Change(_) => false,
            EventKind::Message => {
                event.reply_to.is_none()
                    && !event.content.action
                    && !self.log.recent_changes.lock().may_have_changed(entry)
            }
            _ => true,
        }
    }

    /// Gives up an event that a peer has refused for good.
    pub(crate) async fn give_up(
        &self,
        to: &Destination,
        entry: &Entry,
        reason: String,
    ) -> Result<(), StoreError> {
        if self.is_notice_to_unused_address(to, entry) {
            return DeadLetters(&self.log.records)
                .add(to, entry, DeadLetterState::Purged, reason)
                .await;
        }
        self.notifier
            .notify_of_failure(&entry.event, &reason)
            .await?;
        if to.leg.as_ref().is_some_and(|leg| leg.is_on_demand) {
            let protocol = to.adapter.info.protocol;
            self.notifier
                .notify_of_refusing_class(&entry.event, protocol, &reason)
                .await?;
        }
        self.add_dead_letter(to, entry, reason).await
    }

    pub(crate) async fn add_dead_letter(
        &self,
        to: &Destination,
        entry: &Entry,
        reason: String,
    ) -> Result<(), StoreError> {
        tracing::warn!(
            %to,
            event = %entry.event.id,
            reason,
            "event cannot be delivered; kept as a dead letter"
        );
        to.adapter
            .monitor
            .health
            .note_error(to.target.leg(), reason.clone());
        DeadLetters(&self.log.records)
            .add(to, entry, DeadLetterState::Dead, reason)
            .await?;
        to.adapter.monitor.metrics.deliveries.dead.increment(1);
        Ok(())
    }

    /// Whether this is a notice to a principal, at an address that they have never used.
    fn is_notice_to_unused_address(&self, to: &Destination, entry: &Entry) -> bool {
        let Target::Endpoint(address) = &to.target else {
            return false;
        };
        let EventKind::Notice {
            to: Party::Member(_),
            ..
        } = entry.event.kind
        else {
            return false;
        };
        let state = self.policy.read();
        let endpoint = state.endpoint(address);
        endpoint.is_some_and(|endpoint| endpoint.defaults.is_none())
    }

    /// Reads a destination's omissions and notes its link's terms, unless that has been done.
    pub(super) async fn load_history(&self, to: &Destination) -> Result<(), StoreError> {
        if to.omissions.lock().is_some() {
            return Ok(());
        }
        let route = to
            .target
            .leg()
            .and_then(|leg| self.policy.read().legs.get(leg).cloned());
        if let Some(route) = route {
            open_link_terms(&self.log.records, LinkTerms::of(&route, &to.adapter.id)).await?;
        }
        let stored: Option<Omissions> = self.log.records.get(&OMISSIONS.key(&to.target)).await?;
        let omissions = stored.unwrap_or_default();
        let sent_through = omissions.held_after.unwrap_or(to.adapter.head_at_start);
        to.progress
            .lock()
            .may_have_sent_through
            .get_or_insert(sent_through);
        *to.omissions.lock() = Some(omissions);
        Ok(())
    }

    /// Stores that a destination is held up, or no longer is, if that is news. A later run then knows which events cannot
    /// have arrived.
    pub(super) async fn save_held_after(
        &self,
        to: &Destination,
        held_after: Option<Cursor>,
    ) -> Result<(), StoreError> {
        let differs = |known: &mut Omissions| known.held_after.is_some() != held_after.is_some();
        let Some(mut omissions) = to.omissions.lock().take_if(differs) else {
            return Ok(());
        };
        omissions.held_after = held_after;
        self.log
            .records
            .put(&OMISSIONS.key(&to.target), &omissions)
            .await?;
        *to.omissions.lock() = Some(omissions);
        Ok(())
    }

    /// Omissions are stored before the cursor passes their events, or a trace would call those
    /// delivered.
    pub(super) async fn save_omissions(
        &self,
        to: &Destination,
        passed: &[(&Entry, &PassReason)],
        spared: &[(EventId, Cursor)],
    ) -> Result<(), StoreError> {
        // If the write fails they stay taken, so that the next round reads them again.
        let mut omissions = to.omissions.lock().take().unwrap_or_default();
        let mut has_changed = !spared.is_empty();
        for (message, through) in spared {
            omissions.spare_changes(*message, *through);
        }
        for (entry, reason) in passed {
            has_changed |= omissions.note(&entry.event.channel, entry.cursor, reason);
            has_changed |= omissions.note_passed(entry);
        }
        if has_changed {
            let key = OMISSIONS.key(&to.target);
            self.log.records.put(&key, &omissions).await?;
        }
        *to.omissions.lock() = Some(omissions);
        Ok(())
    }
}
