//! Removing events that are older than their channel's `retain`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::delivery::DeadLetters;
use crate::gateway::Core;
use crate::store::{Cursor, Entry, StoreError};
use crate::{Channel, Scope};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Small enough that a sweep's write does not hold up the senders who share its commit.
const BATCH: usize = 256;

/// Walks the log once for each `retain` time in use, staying that far behind its head.
pub(crate) struct Sweeper {
    core: Arc<Core>,
    swept: BTreeMap<Duration, Cursor>,
}

impl Sweeper {
    pub(crate) fn new(core: Arc<Core>) -> Self {
        Self { core, swept: BTreeMap::new() }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let times: BTreeSet<Duration> = self.core.rules.retain_times().collect();
            // The first pause lets a backlog go out after a long stop, before it is trimmed.
            let shortest = times.first().copied().unwrap_or(LONGEST_PAUSE);
            tokio::time::sleep(shortest.min(LONGEST_PAUSE)).await;
            for retain in times {
                if let Err(error) = self.sweep(retain, Timestamp::now()).await {
                    tracing::error!(%error, "cannot remove old events; trying again later");
                }
            }
        }
    }

    async fn sweep(&mut self, retain: Duration, now: Timestamp) -> Result<(), StoreError> {
        let Ok(cutoff) = now.checked_sub(retain) else { return Ok(()) };
        let everything: Arc<[Scope]> = [Scope::tree(Channel::root())].into();
        let mut trimmed_any = false;
        loop {
            let after = self.swept.get(&retain).copied().unwrap_or_default();
            let mut old = self.core.store.read(Arc::clone(&everything), after, BATCH).await?.entries;
            old.truncate(old.iter().take_while(|entry| entry.event.time <= cutoff).count());
            let Some(last) = old.last().map(|entry| entry.cursor) else { break };
            old.retain(|entry| self.core.rules.retain(&entry.event.channel) == retain);
            if !old.is_empty() {
                self.trim(&old).await?;
                self.core.log.forget_through(last);
                trimmed_any = true;
            }
            self.swept.insert(retain, last);
        }
        if trimmed_any {
            DeadLetters(&self.core.records).drop_trimmed().await?;
        }
        Ok(())
    }

    async fn trim(&self, old: &[Entry]) -> Result<(), StoreError> {
        let through: HashMap<Channel, Cursor> =
            old.iter().map(|entry| (entry.event.channel.clone(), entry.cursor)).collect();
        self.core.store.trim(through.into_iter().collect()).await?;
        old.iter().for_each(|entry| self.report_undelivered(entry));
        Ok(())
    }

    fn report_undelivered(&self, Entry { cursor, event }: &Entry) {
        for destination in self.core.routes.above(&event.channel) {
            let passed = destination.progress.lock().cursor >= *cursor;
            if !passed && destination.wants(event, &self.core.rules) {
                destination.adapter.meters.deliveries.trimmed.increment(1);
                tracing::warn!(
                    link = %destination.leg, event = %event.id,
                    "event reached the end of its `retain` time before it could be delivered"
                );
            }
        }
    }
}
