//! Removing events that are older than their channel's `retain`, or that `store.max_size` leaves no
//! room for.

mod sweep;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use self::sweep::Sweep;
use super::audit::AuditLog;
use super::handle::Log;
use super::message::erase_with_id;
use super::policy_store::PolicyStore;
use super::scan::Scan;
use super::store::{Span, StoreError};
use crate::model::{Channel, Cursor, Entry, EventId, Scope};
use crate::monitoring::{TrimLimit, metrics};
use crate::policy::Deletion;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

const WEIGH_EVERY: Duration = Duration::from_secs(1);
/// Under `max_size` dedupe keys go with their events, or they could leave no room for any. But
/// senders resend this long.
const LEAST_FOR_KEYS: Duration = Duration::from_secs(3600);

/// A later layer that keeps something for each event.
pub(crate) trait TrimObserver: Send + Sync {
    /// It is called while the events can still be read.
    fn before_trim(&self, entries: &[Entry], limit: TrimLimit);

    fn after_trim(&self) -> BoxFuture<'_, Result<(), StoreError>>;
}

/// In a cluster every gateway keeps the schedule, and only the leader removes anything.
pub(crate) struct Retention {
    pub(crate) log: Arc<Log>,
    pub(crate) policy: Arc<PolicyStore>,
    pub(crate) audit: Arc<AuditLog>,

    pub(crate) observer: Arc<dyn TrimObserver>,
}

impl Retention {
    /// A changed time can apply to events that a sweep has passed, so then all start over.
    pub(crate) async fn sweep_by_age(&self, is_leader: impl Fn() -> bool) {
        let mut sweeps: Vec<(Instant, Sweep)> = Vec::new();
        loop {
            let (times, fresh) = {
                let rules = &self.policy.read().rules;
                (rules.retain_times(), Sweep::all(rules))
            };
            // Changes must not keep putting a sweep off.
            let next_due = sweeps.iter().map(|(due, _)| *due).min();
            let latest = next_due.unwrap_or(Instant::now() + LONGEST_PAUSE);
            // The first pause lets a backlog go out after a long stop, before it is trimmed.
            sweeps = fresh
                .into_iter()
                .map(|sweep| (latest.min(Instant::now() + sweep.retain), sweep))
                .collect();
            while let Some(due) = sweeps.iter().map(|(due, _)| *due).min() {
                let has_changed = Instant::now() < due
                    && timeout_at(due, self.policy.retain_changed.notified())
                        .await
                        .is_ok();
                if has_changed {
                    let rules = &self.policy.read().rules;
                    if rules.retain_times() != times || Sweep::all(rules).len() != sweeps.len() {
                        break;
                    }
                } else if let Err(error) = self.sweep_all(&mut sweeps, is_leader()).await {
                    tracing::error!(%error, "cannot remove old events; trying again later");
                }
            }
        }
    }

    async fn sweep_all(
        &self,
        sweeps: &mut [(Instant, Sweep)],
        is_leader: bool,
    ) -> Result<(), StoreError> {
        let now = Instant::now();
        let mut trimmed_any = false;
        for (due, sweep) in sweeps.iter_mut().filter(|(due, _)| *due <= now) {
            *due = now + LONGEST_PAUSE.min(sweep.retain);
            if is_leader {
                trimmed_any |= self.sweep(sweep).await?;
            }
        }
        if trimmed_any {
            self.observer.after_trim().await
        } else {
            Ok(())
        }
    }

    async fn sweep(&self, sweep: &mut Sweep) -> Result<bool, StoreError> {
        let now = self.log.clock.earliest();
        let mut trimmed_any = false;
        while let Some(old) = sweep
            .next(&self.policy, &*self.log.store, now, self.log.clock.latest())
            .await?
        {
            if !old.entries.is_empty() {
                if self.policy.read().rules.has_shortened_retain(&sweep.top) {
                    self.audit.note_early_removal(&old.entries);
                }
                let spans = old.spans.clone();
                self.trim([&sweep.top], &old.entries, spans, TrimLimit::Age)
                    .await?;
                trimmed_any = true;
            }
            sweep.pass(&old);
        }
        Ok(trimmed_any)
    }

    /// Erases the events that a deleted channel's rules protected, since nobody can be given them
    /// any more.
    pub(crate) async fn erase_deleted(&self, deletion: &Deletion) -> Result<(), StoreError> {
        let mut scan = scan_deleted(&self.log, deletion);
        let mut trimmed_any = false;
        while let Some(deleted) = scan.next_page().await? {
            self.audit.note_early_removal(&deleted);
            let spans = newest_on_each_channel(&deleted);
            self.trim([], &deleted, spans, TrimLimit::Age).await?;
            trimmed_any = true;
        }
        if trimmed_any {
            self.observer.after_trim().await
        } else {
            Ok(())
        }
    }

    pub(crate) async fn keep_within_size(&self, is_leader: impl Fn() -> bool) {
        loop {
            sleep(WEIGH_EVERY).await;
            if let Some(most) = self.policy.setup().max_size
                && is_leader()
                && let Err(error) = self.shrink(most).await
            {
                tracing::error!(%error, "cannot remove the oldest events; trying again");
                sleep(LONGEST_PAUSE).await;
            }
        }
    }

    /// Goes a little below the limit, so as not to be at it all the time.
    async fn shrink(&self, most: u64) -> Result<(), StoreError> {
        if self.log.store.usage().await?.bytes <= most {
            return Ok(());
        }
        // An upload that may yet break off or be refused must not push events out.
        let mut file_bytes = self.log.files.kept_bytes().await?;
        if file_bytes + self.other_bytes().await? <= most {
            return Ok(());
        }
        let tops = self.policy.read().rules.retain_times();
        let mut scan = self
            .log
            .scan([Scope::tree(Channel::root())], Cursor::START, Cursor::END);
        'pages: while let Some(page) = scan.next_page().await? {
            // One file may free more than is needed, so the store is weighed again after each.
            let has_files = |entry: &Entry| entry.event.content.stored_files().next().is_some();
            for oldest in page.split_inclusive(has_files) {
                if file_bytes + self.other_bytes().await? <= most - most / 20 {
                    break 'pages;
                }
                if let Some(last) = oldest.last() {
                    let keys_before = last.event.time.min(Timestamp::now() - LEAST_FOR_KEYS);
                    self.log.store.forget_keys(keys_before).await?;
                }
                let spans = newest_on_each_channel(oldest);
                let freed = self
                    .trim(tops.keys(), oldest, spans, TrimLimit::Size)
                    .await?;
                file_bytes = file_bytes.saturating_sub(freed);
            }
        }
        self.observer.after_trim().await
    }

    /// What the store takes beside its files.
    async fn other_bytes(&self) -> Result<u64, StoreError> {
        let usage = self.log.store.usage().await?;
        Ok(usage.bytes - usage.blob_bytes)
    }

    /// `tops` are the subtrees whose readers are to learn of the gap. Gives the bytes of the files that have gone too.
    async fn trim(
        &self,
        tops: impl IntoIterator<Item = &Channel>,
        old: &[Entry],
        spans: Vec<Span>,
        limit: TrimLimit,
    ) -> Result<u64, StoreError> {
        // The marks and the observer come first, so that neither a crash nor a worker that passes
        // the gap can hide it.
        let marks = tops
            .into_iter()
            .filter_map(|top| self.policy.read().mark_of_trimming(top, old))
            .collect();
        self.policy.record(marks).await?;
        self.observer.before_trim(old, limit);
        self.log.store.trim(spans).await?;

        metrics::trimmed(limit).increment(old.len() as u64);
        self.log.files.remove_those_of(old).await
    }
}

/// Erases from a backup all that a gateway would by `now`, whether or not one has got to it.
pub(crate) async fn erase_ended(
    log: &Log,
    policy: &PolicyStore,
    now: Timestamp,
) -> Result<(), StoreError> {
    let sweeps = Sweep::all(&policy.read().rules);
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
