//! Holding adapters' leases: taking those that are free, renewing them, and evening out the load.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::{MissedTickBehavior, interval};

use super::Cluster;
use crate::cluster::lease::Lease;
use crate::delivery::AdapterState;
use crate::log::store::StoreError;
use crate::model::{AdapterId, Digest};
use crate::runtime::HeldLease;

/// Longer than the store usually takes to choose a new leader, so that this causes no takeover.
pub(super) const TERM: Duration = Duration::from_secs(10);
const ROUND: Duration = Duration::from_millis(500);
/// A lease that a gateway with less to do has left this long is taken anyway.
const DEFER_FOR: Duration = Duration::from_secs(2);

/// Runs until [`Cluster::leave`].
pub(super) async fn keep(cluster: Arc<Cluster>) {
    let mut manager = LeaseManager {
        cluster,
        started: Timestamp::now(),
        leases: HashMap::new(),
        open_since: HashMap::new(),
        tidied_for: None,
    };
    let mut rounds = interval(ROUND);
    let mut was_failing = false;
    rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while manager
        .cluster
        .renewal
        .stop
        .run_until_cancelled(rounds.tick())
        .await
        .is_some()
    {
        let outcome = manager.round().await;
        match (&outcome, was_failing) {
            (Err(error), false) => {
                tracing::error!(%error, "cannot use the store; requests are refused meanwhile")
            }
            (Ok(()), true) => tracing::info!("the store answers again"),
            _ => {}
        }
        was_failing = outcome.is_err();
    }
    join_all(Vec::from_iter(
        manager
            .leases
            .values()
            .map(|lease| lease.give_up(&manager.cluster.log)),
    ))
    .await;
    drop(manager.cluster.remove_own_report().await);
}

struct LeaseManager {
    cluster: Arc<Cluster>,
    started: Timestamp,
    leases: HashMap<AdapterId, Lease>,
    open_since: HashMap<AdapterId, Instant>,
    /// The links for which all others' records were last removed.
    tidied_for: Option<Digest>,
}

impl LeaseManager {
    async fn round(&mut self) -> Result<(), StoreError> {
        self.renew().await;
        self.cluster.exchange_reports(self.started).await?;
        if !self.cluster.is_stopping() {
            self.take_open().await?;
            self.rebalance();
        }
        self.tidy().await
    }

    async fn renew(&mut self) {
        let cluster = &self.cluster;
        let adapters = self.cluster.delivery.adapters();
        let held_leases = cluster.held_leases.lock().clone();
        let renewals = held_leases
            .iter()
            .filter_map(|(id, held)| Some((id, held, self.leases.get(id)?)));
        let renewals = renewals.map(async |(id, held, lease)| {
            let is_wanted =
                adapters.with_id(id).is_some() && !held.was_ended() && !self.is_left_to_others(id);
            if is_wanted && !held.has_ended() {
                match lease.take(&cluster.log).await {
                    Ok(Some(until)) => return held.extend(until),
                    Err(_) if !held.has_ended() => return,
                    _ => {}
                }
            }
            held.end();
            cluster.held_leases.lock().remove(id);
            cluster.ownership_changed.notify_one();
            let name = adapters.name_of(id);
            match is_wanted {
                true => {
                    tracing::warn!(adapter = %name, "this gateway has lost the adapter's lease")
                }
                false => tracing::info!(adapter = %name, "this gateway has given the adapter up"),
            }
            lease.give_up(&cluster.log).await;
        });
        join_all(Vec::from_iter(renewals)).await;
    }

    async fn take_open(&mut self) -> Result<(), StoreError> {
        let cluster = Arc::clone(&self.cluster);
        let adapters = self.cluster.delivery.adapters();
        for adapter in adapters
            .all()
            .filter(|it| !cluster.held_leases.lock().contains_key(&it.id))
        {
            let id = &adapter.id;
            let is_for_another = self
                .lightest_load_for(id)
                .is_some_and(|theirs| theirs < self.load());
            let is_left_to_others = self.is_left_to_others(id);
            let lease = self
                .leases
                .entry(id.clone())
                .or_insert_with(|| Lease::new(&format!("adapter/{id}"), TERM));
            if is_left_to_others || !lease.is_open(&cluster.log).await? {
                self.open_since.remove(id);
            } else if (!is_for_another
                || self
                    .open_since
                    .entry(id.clone())
                    .or_insert_with(Instant::now)
                    .elapsed()
                    > DEFER_FOR)
                && let Some(until) = lease.take(&cluster.log).await?
            {
                self.open_since.remove(id);
                cluster
                    .held_leases
                    .lock()
                    .insert(id.clone(), HeldLease::new(until));
                cluster.ownership_changed.notify_one();
                tracing::info!(adapter = %adapter.info.name, "this gateway now holds the adapter");
            }
        }
        Ok(())
    }

    /// Hands one adapter at a time to a gateway that holds at least two fewer.
    fn rebalance(&self) {
        let adapters = self.cluster.delivery.adapters();
        let held = Vec::from_iter(adapters.all().filter(|adapter| adapter.ownership.is_ours()));
        let is_settled = held.len() == self.load()
            && held
                .iter()
                .all(|adapter| !adapter.workers.stop.is_cancelled());
        let has_candidate = |adapter: &AdapterState| {
            self.lightest_load_for(&adapter.id)
                .is_some_and(|theirs| theirs + 2 <= self.load())
        };
        let is_all_held = self
            .cluster
            .members
            .lock()
            .iter()
            .map(|member| member.held.len())
            .sum::<usize>()
            >= adapters.0.len();
        if let Some(adapter) = held.into_iter().find(|adapter| {
            is_settled && is_all_held && !adapter.info.stays && has_candidate(adapter)
        }) {
            tracing::info!(adapter = %adapter.info.name, "handing the adapter to a gateway with less to do");
            let adapter = Arc::clone(adapter);
            let cluster = Arc::clone(&self.cluster);
            self.cluster.background.spawn_until_stopped(async move {
                cluster.delivery.halt(&adapter).await;
                cluster
                    .held_leases
                    .lock()
                    .get(&adapter.id)
                    .iter()
                    .for_each(|held| held.end());
            });
        }
    }

    /// A link that only some gateways have is being added or removed, and must keep its place in
    /// the log.
    async fn tidy(&mut self) -> Result<(), StoreError> {
        let mut all = Vec::from_iter(
            self.cluster
                .members
                .lock()
                .iter()
                .map(|member| member.links),
        );
        all.dedup();
        let agreed = (all.len() == 1).then(|| all[0]);
        if agreed.is_some() && agreed != self.tidied_for && self.cluster.is_leader() {
            self.cluster.delivery.forget_removed_legs().await?;
        }
        self.tidied_for = agreed.filter(|_| self.cluster.is_leader());
        Ok(())
    }

    fn is_left_to_others(&self, adapter: &AdapterId) -> bool {
        self.cluster.has_failed(adapter) && self.lightest_load_for(adapter).is_some()
    }

    fn load(&self) -> usize {
        self.cluster.held_leases.lock().len()
    }

    /// Among the other gateways that could hold an adapter.
    fn lightest_load_for(&self, adapter: &AdapterId) -> Option<usize> {
        let members = self.cluster.members.lock();
        let able = members
            .iter()
            .filter(|member| member.id != self.cluster.id && member.adapters.contains(adapter));
        able.map(|member| member.held.len()).min()
    }
}
