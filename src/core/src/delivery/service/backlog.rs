//! What waits for destinations.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use jiff::Timestamp;
use tokio::time::sleep;

use super::Delivery;
use crate::delivery::adapter::AdapterState;
use crate::delivery::dead_letters::DeadLetters;
use crate::delivery::destination::Destination;
use crate::log::TrimObserver;
use crate::log::store::StoreError;
use crate::log::stored::Backlog;
use crate::model::{Entry, EventId, Target};
use crate::monitoring::TrimLimit;
use crate::policy::PolicyState;

const MAX_LISTED: usize = 100;

/// A backlog is counted by reading it, so the count stops here.
const COUNT_UP_TO: usize = 10_000;

impl Delivery {
    pub(crate) fn backlog_of(&self, adapter: &Arc<AdapterState>) -> Backlog {
        if !adapter.ownership.is_ours() {
            return adapter.backlog_elsewhere.lock().clone();
        }
        let destinations = self
            .destinations
            .select(|to| Arc::ptr_eq(&to.adapter, adapter));
        let mut backlog = Backlog::default();
        let mut waiting = Vec::new();
        for to in &destinations {
            let progress = to.progress.lock();
            backlog.oldest = backlog.oldest.max(progress.waited());
            backlog.endpoints += usize::from(to.leg.is_none() && progress.waiting_since.is_some());
            backlog.broken += u32::from(progress.is_broken());
            if let Some(since) = progress.waiting_since {
                waiting.push((since, &to.target));
            }
        }
        waiting.sort_by_key(|(since, _)| *since);
        waiting.truncate(MAX_LISTED);
        backlog.waiting = waiting
            .into_iter()
            .map(|(_, target)| target.clone())
            .collect();
        backlog
    }

    pub(crate) async fn count_waiting(
        &self,
        destination: &Destination,
    ) -> Result<(usize, Option<Timestamp>), StoreError> {
        self.count_waiting_where(destination, |_, _| true).await
    }

    pub(crate) async fn count_waiting_where(
        &self,
        destination: &Destination,
        counts: impl Fn(&PolicyState, &Entry) -> bool,
    ) -> Result<(usize, Option<Timestamp>), StoreError> {
        let scopes = self.policy.read().scopes_of(&destination.target);
        let after = destination.progress.lock().cursor;
        let mut scan = self.log.scan(scopes, after, self.log.head());
        let mut count = 0;
        let mut oldest = None;
        while count < COUNT_UP_TO
            && let Some(page) = scan.next_page().await?
        {
            let state = self.policy.read();
            let is_waiting = |entry: &&Entry| {
                counts(&state, entry) && state.is_wanted(&destination.target, entry)
            };
            for entry in page.iter().filter(is_waiting) {
                oldest.get_or_insert(entry.event.time);
                count += 1;
            }
        }
        Ok((count.min(COUNT_UP_TO), oldest))
    }

    /// Ends a minute of each adapter's and link's traffic, once a minute.
    pub(crate) async fn measure_traffic(&self) {
        loop {
            sleep(Duration::from_secs(60)).await;
            let adapters = self.adapters();
            for adapter in adapters.all() {
                let oldest = self.backlog_of(adapter).oldest;
                adapter.monitor.traffic.end_minute(oldest.as_secs());
            }
            for leg in &self.policy.setup().legs {
                let destination = self.destination(&Target::Leg(leg.id.clone()));
                let waited = destination
                    .map(|destination| destination.progress.lock().waited())
                    .unwrap_or_default();
                if let Some(adapter) = adapters.named(&leg.adapter)
                    && let Some(traffic) = adapter.monitor.health.traffic_of(&leg.id)
                {
                    traffic.end_minute(waited.as_secs());
                }
            }
        }
    }
}

impl TrimObserver for Delivery {
    fn before_trim(&self, old: &[Entry], limit: TrimLimit) {
        let state = self.policy.read();
        let mut missed: HashMap<Target, Vec<EventId>> = HashMap::new();
        for entry in old {
            self.destinations.route(&state, &entry.event, |to| {
                if to.progress.lock().cursor < entry.cursor && state.is_wanted(&to.target, entry) {
                    missed
                        .entry(to.target.clone())
                        .or_default()
                        .push(entry.event.id);
                }
            });
        }
        for (target, mut events) in missed {
            let Some(to) = self.destination(&target) else {
                continue;
            };
            events.dedup();
            let counts = &to.adapter.monitor.metrics.deliveries;
            counts.trimmed.increment(events.len() as u64);
            tracing::warn!(
                %to,
                events = events.len(),
                first = events.first().map(display),
                last = events.last().map(display),
                "events were removed under `{}` before they could be delivered",
                limit.key()
            );
        }
    }

    fn after_trim<'a>(&'a self, old: &'a [Entry]) -> BoxFuture<'a, Result<(), StoreError>> {
        Box::pin(async { DeadLetters(&self.log.records).drop_those_of(old).await })
    }
}
