//! Removing events that are older than their channel's `retain`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use crate::delivery::DeadLetters;
use crate::gateway::Core;
use crate::state::Fact;
use crate::store::{Cursor, Entry, StoreError};
use crate::{Channel, Scope};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Small enough that a sweep's write does not hold up the senders who share its commit.
const BATCH: usize = 256;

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
            trimmed_any |= self.sweep(walk, Timestamp::now()).await?;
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
            if let Some(newest) = old.last() {
                // First, so that a crash cannot hide a gap.
                self.core.record(vec![Fact::Trimmed(walk.top.clone(), newest.cursor)]).await?;
                self.trim(&old).await?;
                self.core.log.forget_through(last);
                trimmed_any = true;
            }
            walk.swept = last;
        }
    }

    async fn trim(&self, old: &[Entry]) -> Result<(), StoreError> {
        let through: HashMap<Channel, Cursor> =
            old.iter().map(|entry| (entry.event.channel.clone(), entry.cursor)).collect();
        self.core.store.trim(through.into_iter().collect()).await?;
        old.iter().for_each(|entry| self.report_undelivered(entry));
        Ok(())
    }

    fn report_undelivered(&self, entry: &Entry) {
        let (state, mut reported) = (self.core.state.read(), HashSet::new());
        state.route(&entry.event, |destination| {
            let passed = destination.progress.lock().cursor >= entry.cursor;
            if !passed && state.is_wanted(destination, entry) && reported.insert(Arc::as_ptr(destination)) {
                destination.adapter.meters.deliveries.trimmed.increment(1);
                tracing::warn!(
                    to = %destination, event = %entry.event.id,
                    "event reached the end of its `retain` time before it could be delivered"
                );
            }
        });
    }
}
