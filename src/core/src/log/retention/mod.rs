//! Removing events that are older than their channel's `retain`, or that `store.max_size` leaves no room for.

mod walk;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use self::walk::{BATCH, Walk};
use super::audit::AuditLog;
use super::policy_store::PolicyStore;
use super::store::{Span, Store, StoreError};
use super::tail::Log;
use crate::model::{Channel, Cursor, Entry, Scope};
use crate::monitoring::{TrimLimit, metrics};
use crate::policy::Deletion;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

const WEIGH_EVERY: Duration = Duration::from_secs(1);
/// Under `max_size` dedupe keys go with their events, or they could leave no room for any. But senders resend this long.
const LEAST_FOR_KEYS: Duration = Duration::from_secs(3600);

/// A later layer that keeps something for each event.
pub(crate) trait TrimObserver: Send + Sync {
    /// The events can still be read.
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
    /// A changed time can apply to events that a walk has passed, so then all start over.
    pub(crate) async fn sweep_by_age(&self, is_leader: impl Fn() -> bool) {
        let mut walks: Vec<(Instant, Walk)> = Vec::new();
        loop {
            let (times, fresh) = {
                let rules = &self.policy.read().rules;
                (rules.retain_times(), Walk::all(rules))
            };
            // Changes must not keep putting a sweep off.
            let latest = walks.iter().map(|(due, _)| *due).min().unwrap_or(Instant::now() + LONGEST_PAUSE);
            // The first pause lets a backlog go out after a long stop, before it is trimmed.
            walks = fresh.into_iter().map(|walk| (latest.min(Instant::now() + walk.retain), walk)).collect();
            while let Some(due) = walks.iter().map(|(due, _)| *due).min() {
                if Instant::now() < due && timeout_at(due, self.policy.retain_changed.notified()).await.is_ok() {
                    let rules = &self.policy.read().rules;
                    if rules.retain_times() != times || Walk::all(rules).len() != walks.len() {
                        break;
                    }
                } else if let Err(error) = self.sweep_all(&mut walks, is_leader()).await {
                    tracing::error!(%error, "cannot remove old events; trying again later");
                }
            }
        }
    }

    async fn sweep_all(&self, walks: &mut [(Instant, Walk)], is_leader: bool) -> Result<(), StoreError> {
        let (now, mut trimmed_any) = (Instant::now(), false);
        for (due, walk) in walks.iter_mut().filter(|(due, _)| *due <= now) {
            *due = now + LONGEST_PAUSE.min(walk.retain);
            trimmed_any |= is_leader && self.sweep(walk).await?;
        }
        if trimmed_any { self.observer.after_trim().await } else { Ok(()) }
    }

    async fn sweep(&self, walk: &mut Walk) -> Result<bool, StoreError> {
        let now = self.log.clock.earliest();
        let mut trimmed_any = false;
        while let Some(old) = walk.next(&self.policy, &*self.log.store, now, self.log.clock.latest()).await? {
            if !old.entries.is_empty() {
                if self.policy.read().rules.has_shortened_retain(&walk.top) {
                    self.audit.note_early_removal(&old.entries);
                }
                self.trim([&walk.top], &old.entries, old.spans.clone(), TrimLimit::Age).await?;
                trimmed_any = true;
            }
            walk.pass(&old);
        }
        Ok(trimmed_any)
    }

    /// Erases the events that a deleted channel's rules protected, since nobody can be given them any more.
    pub(crate) async fn erase_deleted(&self, deletion: &Deletion) -> Result<(), StoreError> {
        let mut after = Cursor::START;
        while let Some(deleted) = next_deleted(&*self.log.store, deletion, &mut after).await? {
            self.audit.note_early_removal(&deleted);
            self.trim([], &deleted, newest_on_each_channel(&deleted), TrimLimit::Age).await?;
        }
        if after == Cursor::START { Ok(()) } else { self.observer.after_trim().await }
    }

    pub(crate) async fn keep_within_size(&self, is_leader: impl Fn() -> bool) {
        loop {
            sleep(WEIGH_EVERY).await;
            if let Some(most) = self.policy.setup().max_size.filter(|_| is_leader())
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
        let (tops, mut after) = (self.policy.read().rules.retain_times(), Cursor::START);
        while self.log.store.usage().await?.bytes > most - most / 20 {
            let oldest = self.log.store.read([Scope::tree(Channel::root())].into(), after, BATCH).await?.entries;
            let Some(last) = oldest.last() else { break };
            after = last.cursor;
            self.log.store.forget_keys(last.event.time.min(Timestamp::now() - LEAST_FOR_KEYS)).await?;
            self.trim(tops.keys(), &oldest, newest_on_each_channel(&oldest), TrimLimit::Size).await?;
        }
        self.observer.after_trim().await
    }

    /// `tops` are the subtrees whose readers are to learn of the gap.
    async fn trim(
        &self,
        tops: impl IntoIterator<Item = &Channel>,
        old: &[Entry],
        spans: Vec<Span>,
        limit: TrimLimit,
    ) -> Result<(), StoreError> {
        // Both come first, so that neither a crash nor a worker that passes the gap can hide it.
        let marks = tops.into_iter().filter_map(|top| self.policy.read().mark_of_trimming(top, old)).collect();
        self.policy.record(marks).await?;
        self.observer.before_trim(old, limit);
        self.log.store.trim(spans).await?;
        old.last().iter().for_each(|newest| self.log.forget_through(newest.cursor));
        metrics::trimmed(limit).increment(old.len() as u64);
        Ok(())
    }
}

/// Erases from a backup all that a gateway would by `now`, whether or not one has got to it.
pub(crate) async fn erase_ended(log: &Log, policy: &PolicyStore, now: Timestamp) -> Result<(), StoreError> {
    let walks = Walk::all(&policy.read().rules);
    for mut walk in walks {
        while let Some(old) = walk.next(policy, &*log.store, now, now).await? {
            let mark = policy.read().mark_of_trimming(&walk.top, &old.entries);
            policy.record(mark.into_iter().collect()).await?;
            log.store.trim(old.spans.clone()).await?;
            walk.pass(&old);
        }
    }
    let deletions: Vec<Deletion> = policy.read().rules.deletions.values().cloned().collect();
    for deletion in deletions {
        let mut after = Cursor::START;
        while let Some(deleted) = next_deleted(&*log.store, &deletion, &mut after).await? {
            log.store.trim(newest_on_each_channel(&deleted)).await?;
        }
    }
    Ok(())
}

async fn next_deleted(
    store: &dyn Store,
    deletion: &Deletion,
    after: &mut Cursor,
) -> Result<Option<Vec<Entry>>, StoreError> {
    let mut entries = store.read([Scope::tree(deletion.channel.clone())].into(), *after, BATCH).await?.entries;
    entries.retain(|entry| entry.cursor <= deletion.private_through);
    let Some(last) = entries.last() else { return Ok(None) };
    *after = last.cursor;
    Ok(Some(entries))
}

fn newest_on_each_channel(entries: &[Entry]) -> Vec<Span> {
    let newest: HashMap<Channel, Cursor> =
        entries.iter().map(|entry| (entry.event.channel.clone(), entry.cursor)).collect();
    newest.into_iter().map(|(channel, through)| Span::through(channel, through)).collect()
}
