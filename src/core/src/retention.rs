//! Removing events that are older than their channel's `retain`, or that `store.max_size` leaves no room for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout_at};

use crate::delivery::{DeadLetters, Target};
use crate::gateway::Core;
use crate::state::Fact;
use crate::store::{Cursor, Entry, StoreError};
use crate::{Channel, EventId, Scope, meters};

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
        let Ok(cutoff) = now.checked_sub(walk.retain) else { return Ok(false) };
        let mut trimmed_any = false;
        loop {
            let mut old =
                self.core.store.read([Scope::tree(walk.top.clone())].into(), walk.swept, BATCH).await?.entries;
            old.truncate(old.iter().take_while(|entry| entry.event.time <= cutoff).count());
            let Some(last) = old.last().map(|entry| entry.cursor) else { return Ok(trimmed_any) };
            old.retain(|entry| self.core.state.read().rules.retain(&entry.event.channel) == walk.retain);
            if !old.is_empty() {
                trim(&self.core, [&walk.top], &old, Limit::Age).await?;
                trimmed_any = true;
            }
            walk.swept = last;
        }
    }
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
    let mark = |top: &Channel| {
        let newest = old.iter().rfind(|entry| top.contains(&entry.event.channel))?.cursor;
        (core.state.read().trimmed.get(top) < Some(&newest)).then(|| Fact::Trimmed(top.clone(), newest))
    };
    // Both come first, so that neither a crash nor a courier that passes the gap can hide it.
    let marks = tops.into_iter().filter_map(mark).collect();
    core.record(marks).await?;
    report_undelivered(core, old, limit);
    let through: HashMap<Channel, Cursor> =
        old.iter().map(|entry| (entry.event.channel.clone(), entry.cursor)).collect();
    core.store.trim(through.into_iter().collect()).await?;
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
