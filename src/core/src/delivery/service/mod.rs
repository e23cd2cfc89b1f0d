//! Starting and stopping workers.

mod backlog;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::adapter::{AdapterState, Adapters, STOP_WITHIN};
use super::budget::Budget;
use super::context::WorkerContext;
use super::conversation_cache::ConversationCache;
use super::cursors::{Checkpointer, saved_cursor_of, saved_cursor_of_endpoint};
use super::destination::Destination;
use super::fanout::Fanout;
use super::history::history_start;
use super::registry::Destinations;
use super::worker;
use crate::ingest::Notifier;
use crate::log::store::{Lookup, StoreError};
use crate::log::{Log, PolicyStore};
use crate::model::{Cursor, Entry, EventId, Target};
use crate::runtime::TaskGroup;

/// Starts, wakes and stops the destinations' workers.
pub(crate) struct Delivery {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    context: Arc<WorkerContext>,
    pub(crate) destinations: Arc<Destinations>,
    /// Traces of the events after this rest on what was noted at the time.
    pub(crate) history_start: Cursor,
}

impl Delivery {
    pub(crate) async fn open(
        log: Arc<Log>,
        policy: Arc<PolicyStore>,
        notifier: Arc<Notifier>,
        destinations: Arc<Destinations>,
    ) -> Result<Self, StoreError> {
        let history_start = history_start(&log.records).await?;
        let context = Arc::new(WorkerContext {
            log: Arc::clone(&log),
            policy: Arc::clone(&policy),
            notifier,
            conversations: ConversationCache::new(),
            checkpointer: Checkpointer::new(Arc::clone(&log), Arc::clone(&policy)),
            budget: Budget::new(),
        });
        Ok(Self {
            log,
            policy,
            context,
            destinations,
            history_start,
        })
    }

    pub(crate) fn adapters(&self) -> Arc<Adapters> {
        self.destinations.adapters()
    }

    pub(crate) fn destination(&self, target: &Target) -> Option<Arc<Destination>> {
        self.destinations.get(target)
    }

    /// An endpoint whose adapter has gone stands where that left it.
    pub(crate) async fn cursor_of(&self, target: &Target) -> Result<Cursor, StoreError> {
        if let Some(destination) = self.destination(target) {
            return Ok(destination.progress.lock().cursor);
        }
        let endpoint = match target {
            Target::Endpoint(address) => self.policy.read().endpoint(address).cloned(),
            Target::Leg(_) => None,
        };
        let records = &self.log.records;
        match endpoint {
            Some(endpoint) => saved_cursor_of_endpoint(records, &endpoint).await,
            None => Ok(saved_cursor_of(records, target).await?.unwrap_or_default()),
        }
    }

    /// Gives each new event to the destinations that it concerns. It never returns while the store is open.
    pub(crate) async fn route_new_events(&self) {
        let mut fanout = Fanout::new(Arc::clone(&self.context), Arc::clone(&self.destinations));
        self.log.follow(|entry| fanout.announce(entry)).await;
    }

    /// Never returns.
    pub(crate) async fn keep_saving_cursors(&self) {
        self.context.checkpointer.run().await;
    }

    /// Has a worker look at the log.
    pub(crate) fn wake(&self, destination: &Arc<Destination>) {
        worker::wake(&self.context, destination, None);
    }

    /// Has a dead letter's event sent again.
    pub(crate) fn replay(&self, destination: &Arc<Destination>, event: EventId) {
        destination.add_replay(event);
        self.wake(destination);
    }

    /// Waits for the destinations that are merely behind, and not held up.
    pub(crate) async fn drain(&self, mut behind: Vec<Arc<Destination>>) {
        let head = self.log.head();
        while !behind.is_empty() {
            sleep(Duration::from_millis(10)).await;
            if self.log.end() >= head {
                behind.retain(|to| {
                    to.is_busy() && to.obstacle().is_none() && to.progress.lock().cursor < head
                });
            }
        }
    }

    /// Stops an adapter, once its deliveries under way have finished.
    pub(crate) async fn halt(&self, adapter: &Arc<AdapterState>) {
        let legs = self
            .destinations
            .select(|to| to.leg.is_some() && Arc::ptr_eq(&to.adapter, adapter));
        let groups: Vec<&TaskGroup> = legs
            .iter()
            .map(|to| &to.tasks)
            .chain([&adapter.workers])
            .collect();
        let stops: Vec<_> = groups
            .iter()
            .map(|tasks| tasks.stop_and_wait(STOP_WITHIN))
            .collect();
        let workers_in_time = join_all(stops).await;
        let adapter_in_time = adapter.own_tasks.shut_down(STOP_WITHIN).await;
        if !adapter_in_time || workers_in_time.contains(&false) {
            tracing::warn!(
                adapter = %adapter.info.name,
                "a peer did not answer in time; its events will go again"
            );
        }
        // The workers' parcels have now been given back, so they can tell how far they got.
        adapter.unclaimed_outbox.lock().take();
        let shutdowns: Vec<_> = groups
            .iter()
            .map(|tasks| tasks.shut_down(STOP_WITHIN / 3))
            .collect();
        join_all(shutdowns).await;
        if !matches!(
            timeout(STOP_WITHIN, self.context.checkpointer.save()).await,
            Ok(Ok(()))
        ) {
            tracing::warn!(
                adapter = %adapter.info.name,
                "cannot store how far deliveries have got, so the last ones may go again"
            );
        }
    }

    /// Makes a dead letter of an event that an adapter reported as done, if it was to deliver that
    /// there. A person's address stands for their outlets too.
    pub(crate) async fn note_late_bounce(
        &self,
        adapter: &Arc<AdapterState>,
        from: &Target,
        event: EventId,
        reason: String,
    ) -> Result<(), StoreError> {
        if self.destination(from).is_none() {
            return Ok(());
        }
        let Some(entry) = self.log.store.find(Lookup::Id(event)).await? else {
            return Ok(());
        };
        for destination in self.destinations_behind(from, &entry) {
            if Arc::ptr_eq(&destination.adapter, adapter) {
                self.context
                    .give_up(&destination, &entry, reason.clone())
                    .await?;
            }
        }
        Ok(())
    }

    fn destinations_behind(&self, from: &Target, entry: &Entry) -> Vec<Arc<Destination>> {
        let state = self.policy.read();
        let is_behind = |target: &Target| match target {
            Target::Endpoint(address) => {
                target == from || Target::Endpoint(state.person_at(address)) == *from
            }
            Target::Leg(_) => target == from,
        };
        let mut found: HashMap<Target, Arc<Destination>> = HashMap::new();
        self.destinations.route(&state, &entry.event, |to| {
            if is_behind(&to.target) && state.is_wanted(&to.target, entry) {
                found.insert(to.target.clone(), Arc::clone(to));
            }
        });
        found.into_values().collect()
    }
}
