//! Removing events that are older than their channel's `retain`, or that `store.max_size` leaves no
//! room for.

mod by_size;
mod schedule;
mod shares;
mod sweep;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;

use self::schedule::Schedule;
use self::sweep::Sweep;
use super::audit::AuditLog;
use super::handle::Log;
use super::message::erase_with_id;
use super::policy_store::PolicyStore;
use super::scan::Scan;
use super::store::{Span, StoreError};
use crate::model::{Channel, Cursor, Entry, EventId, Scope};
use crate::monitoring::{TrimLimit, metrics};
use crate::policy::{Deletion, PolicyRecord};
use crate::runtime::sleep_until;

/// A later layer that keeps something for each event.
pub(crate) trait TrimObserver: Send + Sync {
    /// It is called while the events can still be read.
    fn before_trim(&self, entries: &[Entry], limit: TrimLimit);

    /// The entries are in the order of the log.
    fn after_trim<'a>(&'a self, entries: &'a [Entry]) -> BoxFuture<'a, Result<(), StoreError>>;
}

/// In a cluster every gateway keeps the schedule, and only the leader removes anything.
pub(crate) struct Retention {
    pub(crate) log: Arc<Log>,
    pub(crate) policy: Arc<PolicyStore>,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) observer: Arc<dyn TrimObserver>,
    /// It is held while marks are changed, or erasing an old one could take its successor.
    pub(crate) marking: Mutex<()>,
}

impl Retention {
    pub(crate) async fn sweep_by_age(&self, is_leader: impl Fn() -> bool) {
        let mut schedule = Schedule::default();
        loop {
            let next_due = schedule.next_due().map(Instant::into_std);
            tokio::select! {
                tops = self.policy.retain_changes() => {
                    for top in tops {
                        schedule.follow(&self.policy.read().rules, &top, Instant::now());
                    }
                }
                () = sleep_until(next_due) => self.sweep_due(&mut schedule, is_leader()).await,
            }
        }
    }

    async fn sweep_due(&self, schedule: &mut Schedule, is_leader: bool) {
        let now = Instant::now();
        let mut failure = None;
        while let Some(sweeps) = schedule.take_turn(now) {
            for sweep in sweeps {
                if is_leader && failure.is_none() {
                    failure = self.sweep(sweep).await.err();
                }
            }
            tokio::task::coop::consume_budget().await;
        }
        if let Some(error) = failure {
            tracing::error!(%error, "cannot remove old events; trying again later");
        }
    }

    async fn sweep(&self, sweep: &mut Sweep) -> Result<(), StoreError> {
        let now = self.log.clock.earliest();
        while let Some(old) = sweep
            .next(&self.policy, &*self.log.store, now, self.log.clock.latest())
            .await?
        {
            if !old.entries.is_empty() {
                if self.policy.read().rules.has_shortened_retain(&sweep.top) {
                    self.audit.note_early_removal(&old.entries);
                }
                let mark = self
                    .policy
                    .read()
                    .mark_of_trimming(&sweep.top, &old.entries);
                let spans = old.spans.clone();
                self.trim(Vec::from_iter(mark), &old.entries, spans, TrimLimit::Age)
                    .await?;
            }
            sweep.pass(&old);
        }
        Ok(())
    }

    /// Erases the events that a deleted channel's rules protected, since nobody can be given them
    /// any more.
    pub(crate) async fn erase_deleted(&self, deletion: &Deletion) -> Result<(), StoreError> {
        let mut scan = scan_deleted(&self.log, deletion);
        while let Some(deleted) = scan.next_page().await? {
            self.audit.note_early_removal(&deleted);
            let spans = newest_on_each_channel(&deleted);
            self.trim(Vec::new(), &deleted, spans, TrimLimit::Age)
                .await?;
        }
        Ok(())
    }

    pub(crate) async fn erase_redundant_marks(&self) -> Result<(), StoreError> {
        let _marking = self.marking.lock().await;
        let redundant = self.policy.read().redundant_marks().collect();
        self.policy.erase(redundant).await
    }

    /// `marks` tell readers of the gap.
    async fn trim(
        &self,
        marks: Vec<PolicyRecord>,
        old: &[Entry],
        spans: Vec<Span>,
        limit: TrimLimit,
    ) -> Result<(), StoreError> {
        // The marks and the observer come first, so that neither a crash nor a worker that passes
        // the gap can hide it.
        let marking = self.marking.lock().await;
        self.policy.record(marks).await?;
        drop(marking);
        self.observer.before_trim(old, limit);
        self.log.store.trim(spans).await?;
        metrics::trimmed(limit).increment(old.len() as u64);
        self.log.files.remove_those_of(old).await?;
        self.observer.after_trim(old).await
    }
}

/// Erases from a backup all that a gateway would by `now`, whether or not one has got to it.
pub(crate) async fn erase_ended(
    log: &Log,
    policy: &PolicyStore,
    now: Timestamp,
) -> Result<(), StoreError> {
    let sweeps = Sweep::all_under(&policy.read().rules, &Channel::root());
    for mut sweep in sweeps {
        while let Some(old) = sweep.next(policy, &*log.store, now, now).await? {
            let mark = policy.read().mark_of_trimming(&sweep.top, &old.entries);
            policy.record(mark.into_iter().collect()).await?;
            log.store.trim(old.spans.clone()).await?;
            sweep.pass(&old);
        }
    }
    let deleted: Vec<EventId> = policy
        .read()
        .erasures
        .unfinished()
        .map(|erasure| erasure.message)
        .collect();
    for id in deleted {
        erase_with_id(log, id).await?;
    }
    let deletions: Vec<Deletion> = policy.read().rules.deletions.values().cloned().collect();
    for deletion in deletions {
        let mut scan = scan_deleted(log, &deletion);
        while let Some(deleted) = scan.next_page().await? {
            log.store.trim(newest_on_each_channel(&deleted)).await?;
        }
    }
    log.files.tidy().await
}

fn newest_on_each_channel(entries: &[Entry]) -> Vec<Span> {
    let newest: HashMap<Channel, Cursor> = entries
        .iter()
        .map(|entry| (entry.event.channel.clone(), entry.cursor))
        .collect();
    newest
        .into_iter()
        .map(|(channel, through)| Span::through(channel, through))
        .collect()
}

fn scan_deleted<'a>(log: &'a Log, deletion: &Deletion) -> Scan<'a> {
    let scopes = [Scope::tree(deletion.channel.clone())];
    log.scan(scopes, Cursor::START, deletion.private_through)
}
