//! Removing events that are older than their channel's `retain`, or that `store.max_size` leaves no room for.

mod walk;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use tokio::time::{Instant, sleep, timeout_at};

use self::walk::Walk;
use crate::delivery::{DeadLetters, Target};
use crate::gateway::Core;
use crate::records::Records;
use crate::rules::Deletion;
use crate::setup::Setup;
use crate::state::{Fact, State};
use crate::store::{Cursor, Entry, Expect, Span, Store, StoreError};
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

impl Sweeper {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        Self { core }
    }

    /// A changed time can apply to events that a walk has passed, so then all start over.
    pub(crate) async fn run(self) {
        let mut walks: Vec<(Instant, Walk)> = Vec::new();
        loop {
            let (times, fresh) = {
                let rules = &self.core.state.read().rules;
                (rules.retain_times(), Walk::all(rules))
            };
            // Changes must not keep putting a sweep off.
            let latest = walks.iter().map(|(due, _)| *due).min().unwrap_or(Instant::now() + LONGEST_PAUSE);
            // The first pause lets a backlog go out after a long stop, before it is trimmed.
            walks = fresh.into_iter().map(|walk| (latest.min(Instant::now() + walk.retain), walk)).collect();
            while let Some(due) = walks.iter().map(|(due, _)| *due).min() {
                if Instant::now() < due && timeout_at(due, self.core.retain_changed.notified()).await.is_ok() {
                    let rules = &self.core.state.read().rules;
                    if rules.retain_times() != times || Walk::all(rules).len() != walks.len() {
                        break;
                    }
                } else if let Err(error) = self.sweep_all(&mut walks).await {
                    tracing::error!(%error, "cannot remove old events; trying again later");
                }
            }
        }
    }

    async fn sweep_all(&self, walks: &mut [(Instant, Walk)]) -> Result<(), StoreError> {
        let (now, mut trimmed_any) = (Instant::now(), false);
        for (due, walk) in walks.iter_mut().filter(|(due, _)| *due <= now) {
            *due = now + LONGEST_PAUSE.min(walk.retain);
            trimmed_any |= self.core.is_keeper() && self.sweep(walk).await?;
        }
        if trimmed_any { DeadLetters(&self.core.records).drop_trimmed().await } else { Ok(()) }
    }

    async fn sweep(&self, walk: &mut Walk) -> Result<bool, StoreError> {
        let core = &self.core;
        let now = core.steady_now();
        let mut trimmed_any = false;
        while let Some(old) = walk.next(&core.state, &*core.store, now, Timestamp::now()).await? {
            if !old.entries.is_empty() {
                if core.state.read().rules.has_shortened_retain(&walk.top) {
                    core.note_early_removal(&old.entries);
                }
                trim(core, [&walk.top], &old.entries, old.spans.clone(), Limit::Age).await?;
                trimmed_any = true;
            }
            walk.pass(&old);
        }
        Ok(trimmed_any)
    }
}

/// Erases the events that a deleted channel's rules protected, since nobody can be given them any more.
pub(crate) async fn erase_deleted(core: &Core, deletion: &Deletion) -> Result<(), StoreError> {
    let mut after = Cursor::START;
    while let Some(deleted) = next_deleted(&*core.store, deletion, &mut after).await? {
        core.note_early_removal(&deleted);
        trim(core, [], &deleted, newest_on_each_channel(&deleted), Limit::Age).await?;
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
    let walks = Walk::all(&state.read().rules);
    for mut walk in walks {
        while let Some(old) = walk.next(&state, &*store, now, now).await? {
            let mark = state.read().mark_of_trimming(&walk.top, &old.entries);
            if let Some(mark) = mark {
                records.put(&mark.key(), Expect::Anything, &mark).await?;
            }
            store.trim(old.spans.clone()).await?;
            walk.pass(&old);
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

fn newest_on_each_channel(entries: &[Entry]) -> Vec<Span> {
    let newest: HashMap<Channel, Cursor> =
        entries.iter().map(|entry| (entry.event.channel.clone(), entry.cursor)).collect();
    newest.into_iter().map(|(channel, through)| Span::through(channel, through)).collect()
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
        trim(core, tops.keys(), &oldest, newest_on_each_channel(&oldest), Limit::Size).await?;
    }
    DeadLetters(&core.records).drop_trimmed().await
}

/// `tops` are the subtrees whose readers are to learn of the gap.
async fn trim(
    core: &Core,
    tops: impl IntoIterator<Item = &Channel>,
    old: &[Entry],
    spans: Vec<Span>,
    limit: Limit,
) -> Result<(), StoreError> {
    // Both come first, so that neither a crash nor a courier that passes the gap can hide it.
    let marks = tops.into_iter().filter_map(|top| core.state.read().mark_of_trimming(top, old)).collect();
    core.record(marks).await?;
    report_undelivered(core, old, limit);
    core.store.trim(spans).await?;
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
