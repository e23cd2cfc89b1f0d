//! Removing events that are older than their channel's `retain`, or that `store.max_size` leaves no room for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, timeout_at};

use crate::delivery::{DeadLetters, Target};
use crate::gateway::Core;
use crate::records::Records;
use crate::rules::Deletion;
use crate::setup::Setup;
use crate::state::{Fact, State};
use crate::store::{Cursor, Entry, Expect, Store, StoreError};
use crate::{Channel, EventId, Scope, Site, meters};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Small enough that a sweep's write does not hold up the senders who share its commit.
const BATCH: usize = 256;

const WEIGH_EVERY: Duration = Duration::from_secs(1);
/// Under `max_size` dedupe keys go with their events, or they could leave no room for any. But senders resend this long.
const LEAST_FOR_KEYS: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Age,
    Size,
}

impl Limit {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Age => "retain",
            Self::Size => "max_size",
        }
    }
}

/// Walks each subtree that sets `retain`, staying that far behind the log's head.
pub(crate) struct Sweeper {
    core: Arc<Core>,
}

struct Walk {
    top: Channel,
    retain: Duration,
    swept: Cursor,
    due: Instant,
}

impl Sweeper {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        Self { core }
    }

    /// A changed time can apply to events that a walk has passed, so then all start over.
    pub(crate) async fn run(self) {
        let mut walks: Vec<Walk> = Vec::new();
        loop {
            let times = self.core.state.read().rules.retain_times();
            // Changes must not keep putting a sweep off.
            let latest = walks.iter().map(|walk| walk.due).min().unwrap_or(Instant::now() + LONGEST_PAUSE);
            // The first pause lets a backlog go out after a long stop, before it is trimmed.
            let walk = |(channel, retain): (&Channel, &Duration)| Walk {
                top: channel.clone(),
                retain: *retain,
                swept: Cursor::START,
                due: latest.min(Instant::now() + *retain),
            };
            walks = times.iter().map(walk).collect();
            while let Some(due) = walks.iter().map(|walk| walk.due).min() {
                if Instant::now() < due && timeout_at(due, self.core.retain_changed.notified()).await.is_ok() {
                    if self.core.state.read().rules.retain_times() != times {
                        break;
                    }
                } else if let Err(error) = self.sweep_all(&mut walks).await {
                    tracing::error!(%error, "cannot remove old events; trying again later");
                }
            }
        }
    }

    async fn sweep_all(&self, walks: &mut [Walk]) -> Result<(), StoreError> {
        let (now, mut trimmed_any) = (Instant::now(), false);
        for walk in walks.iter_mut().filter(|walk| walk.due <= now) {
            walk.due = now + LONGEST_PAUSE.min(walk.retain);
            trimmed_any |= self.core.is_keeper() && self.sweep(walk, Timestamp::now()).await?;
        }
        if trimmed_any { DeadLetters(&self.core.records).drop_trimmed().await } else { Ok(()) }
    }

    async fn sweep(&self, walk: &mut Walk, now: Timestamp) -> Result<bool, StoreError> {
        let mut trimmed_any = false;
        while let Some((old, last)) = walk.next_batch(&self.core.state, &*self.core.store, now).await? {
            if !old.is_empty() {
                if self.core.state.read().rules.has_shortened_retain(&walk.top) {
                    self.core.note_early_removal(&old);
                }
                trim(&self.core, [&walk.top], &old, Limit::Age).await?;
                trimmed_any = true;
            }
            walk.swept = last;
        }
        Ok(trimmed_any)
    }
}

impl Walk {
    /// The next events that are past their time, and how far it has looked. There are none at the first young event.
    async fn next_batch(
        &self,
        state: &RwLock<State>,
        store: &dyn Store,
        now: Timestamp,
    ) -> Result<Option<(Vec<Entry>, Cursor)>, StoreError> {
        let Ok(cutoff) = now.checked_sub(self.retain) else { return Ok(None) };
        let mut old = store.read([Scope::tree(self.top.clone())].into(), self.swept, BATCH).await?.entries;
        old.truncate(old.iter().take_while(|entry| entry.event.time <= cutoff).count());
        let Some(last) = old.last().map(|entry| entry.cursor) else { return Ok(None) };
        old.retain(|entry| state.read().rules.retain(&entry.event.channel) == self.retain);
        Ok(Some((old, last)))
    }
}

/// Erases the events that a deleted channel's rules protected, since nobody can be given them any more.
pub(crate) async fn erase_deleted(core: &Core, deletion: &Deletion) -> Result<(), StoreError> {
    let mut after = Cursor::START;
    while let Some(deleted) = next_deleted(&*core.store, deletion, &mut after).await? {
        core.note_early_removal(&deleted);
        trim(core, [], &deleted, Limit::Age).await?;
    }
    if after == Cursor::START { Ok(()) } else { DeadLetters(&core.records).drop_trimmed().await }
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

/// Erases from a backup all that a gateway with these settings would by `now`, whether or not one has got to it.
pub async fn erase_ended_events(site: Site, store: Arc<dyn Store>, now: Timestamp) -> Result<(), StoreError> {
    let mut state = State::default();
    state.take_settings(site.directory, site.rules, Setup::default());
    let state = RwLock::new(state);
    State::load(&state, &*store).await?;

    let records = Records(Arc::clone(&store));
    let times = state.read().rules.retain_times();
    for (top, retain) in times {
        let mut walk = Walk { top, retain, swept: Cursor::START, due: Instant::now() };
        while let Some((old, last)) = walk.next_batch(&state, &*store, now).await? {
            let mark = state.read().mark_of_trimming(&walk.top, &old);
            if let Some(mark) = mark {
                records.put(&mark.key(), Expect::Anything, &mark).await?;
            }
            store.trim(newest_on_each_channel(&old)).await?;
            walk.swept = last;
        }
    }
    let deletions: Vec<Deletion> = state.read().rules.deletions.values().cloned().collect();
    for deletion in deletions {
        let mut after = Cursor::START;
        while let Some(deleted) = next_deleted(&*store, &deletion, &mut after).await? {
            store.trim(newest_on_each_channel(&deleted)).await?;
        }
    }
    DeadLetters(&records).drop_trimmed().await
}

impl State {
    /// What tells the readers of `top` of the gap that removing `old` leaves, unless they know of it.
    fn mark_of_trimming(&self, top: &Channel, old: &[Entry]) -> Option<Fact> {
        let newest = old.iter().rfind(|entry| top.contains(&entry.event.channel))?.cursor;
        (self.trimmed.get(top) < Some(&newest)).then(|| Fact::Trimmed(top.clone(), newest))
    }
}

fn newest_on_each_channel(entries: &[Entry]) -> Vec<(Channel, Cursor)> {
    let newest: HashMap<Channel, Cursor> =
        entries.iter().map(|entry| (entry.event.channel.clone(), entry.cursor)).collect();
    newest.into_iter().collect()
}

pub(crate) async fn keep_within_size(core: Arc<Core>) {
    loop {
        sleep(WEIGH_EVERY).await;
        if let Some(most) = core.setup().max_size.filter(|_| core.is_keeper())
            && let Err(error) = shrink(&core, most).await
        {
            tracing::error!(%error, "cannot remove the oldest events; trying again");
            sleep(LONGEST_PAUSE).await;
        }
    }
}

/// Goes a little below the limit, so as not to be at it all the time.
async fn shrink(core: &Core, most: u64) -> Result<(), StoreError> {
    if core.store.usage().await?.bytes <= most {
        return Ok(());
    }
    let (tops, mut after) = (core.state.read().rules.retain_times(), Cursor::START);
    while core.store.usage().await?.bytes > most - most / 20 {
        let oldest = core.store.read([Scope::tree(Channel::root())].into(), after, BATCH).await?.entries;
        let Some(last) = oldest.last() else { break };
        after = last.cursor;
        core.store.forget_keys(last.event.time.min(Timestamp::now() - LEAST_FOR_KEYS)).await?;
        trim(core, tops.keys(), &oldest, Limit::Size).await?;
    }
    DeadLetters(&core.records).drop_trimmed().await
}

/// `tops` are the subtrees whose readers are to learn of the gap.
async fn trim(
    core: &Core,
    tops: impl IntoIterator<Item = &Channel>,
    old: &[Entry],
    limit: Limit,
) -> Result<(), StoreError> {
    // Both come first, so that neither a crash nor a courier that passes the gap can hide it.
    let marks = tops.into_iter().filter_map(|top| core.state.read().mark_of_trimming(top, old)).collect();
    core.record(marks).await?;
    report_undelivered(core, old, limit);
    core.store.trim(newest_on_each_channel(old)).await?;
    old.last().iter().for_each(|newest| core.log.forget_through(newest.cursor));
    meters::trimmed(limit).increment(old.len() as u64);
    Ok(())
}

fn report_undelivered(core: &Core, old: &[Entry], limit: Limit) {
    let (state, mut missed) = (core.state.read(), HashMap::<Target, Vec<EventId>>::new());
    for entry in old {
        state.route(&entry.event, |to| {
            if to.progress.lock().cursor < entry.cursor && state.is_wanted(to, entry) {
                missed.entry(to.target.clone()).or_default().push(entry.event.id);
            }
        });
    }
    for (to, mut events) in
        missed.into_iter().filter_map(|(target, events)| Some((state.destination(&target)?, events)))
    {
        events.dedup();
        to.adapter.meters.deliveries.trimmed.increment(events.len() as u64);
        tracing::warn!(
            %to, events = events.len(), first = events.first().map(display), last = events.last().map(display),
            "events were removed under `{}` before they could be delivered", limit.key()
        );
    }
}
