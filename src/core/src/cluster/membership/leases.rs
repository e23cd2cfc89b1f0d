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

/// A lease lasts longer than the store usually takes to choose a new leader, so that this causes no
/// takeover.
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
    let stop = manager.cluster.renewal.stop.clone();
    while stop.run_until_cancelled(rounds.tick()).await.is_some() {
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
    let log = &manager.cluster.log;
    let releases: Vec<_> = manager
        .leases
        .values()
        .map(|lease| lease.give_up(log))
        .collect();
    join_all(releases).await;
    // The others soon remove a report that is left behind.
    let _ = manager.cluster.remove_own_report().await;
}

struct LeaseManager {
    cluster: Arc<Cluster>,
    started: Timestamp,
    leases: HashMap<AdapterId, Lease>,
    /// When each free lease was first left to a gateway with less to do.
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
            if is_wanted {
                tracing::warn!(adapter = %name, "this gateway has lost the adapter's lease");
            } else {
                tracing::info!(adapter = %name, "this gateway has given the adapter up");
            }
            lease.give_up(&cluster.log).await;
        });
        let renewals: Vec<_> = renewals.collect();
        join_all(renewals).await;
    }

    async fn take_open(&mut self) -> Result<(), StoreError> {
        let cluster = Arc::clone(&self.cluster);
        let adapters = self.cluster.delivery.adapters();
        for adapter in adapters.all() {
            let id = &adapter.id;
            if cluster.held_leases.lock().contains_key(id) {
                continue;
            }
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
                continue;
            }
            if is_for_another {
                let since = self
                    .open_since
                    .entry(id.clone())
                    .or_insert_with(Instant::now);
                if since.elapsed() <= DEFER_FOR {
                    continue;
                }
            }
            if let Some(until) = lease.take(&cluster.log).await? {
                self.open_since.remove(id);
                let held = HeldLease::new(until);
                cluster.held_leases.lock().insert(id.clone(), held);
                cluster.ownership_changed.notify_one();
                tracing::info!(adapter = %adapter.info.name, "this gateway now holds the adapter");
            }
        }
        Ok(())
    }

    /// Hands one adapter at a time to a gateway that holds at least two fewer.
    fn rebalance(&self) {
        let adapters = self.cluster.delivery.adapters();
        let held: Vec<_> = adapters
            .all()
            .filter(|adapter| adapter.ownership.is_ours())
            .collect();
        let is_settled = held.len() == self.load()
            && held
                .iter()
                .all(|adapter| !adapter.workers.stop.is_cancelled());
        let has_candidate = |adapter: &AdapterState| {
            self.lightest_load_for(&adapter.id)
                .is_some_and(|theirs| theirs + 2 <= self.load())
        };
        let held_by_all: usize = {
            let members = self.cluster.members.lock();
            members.iter().map(|member| member.held.len()).sum()
        };
        if !is_settled || held_by_all < adapters.0.len() {
            return;
        }
        let movable = held
            .into_iter()
            .find(|adapter| !adapter.info.stays && has_candidate(adapter));
        let Some(adapter) = movable else {
            return;
        };
        tracing::info!(
            adapter = %adapter.info.name,
            "handing the adapter to a gateway with less to do"
        );
        let adapter = Arc::clone(adapter);
        let cluster = Arc::clone(&self.cluster);
        self.cluster.background.spawn_until_stopped(async move {
            cluster.delivery.halt(&adapter).await;
            if let Some(held) = cluster.held_leases.lock().get(&adapter.id) {
                held.end();
            }
        });
    }

    /// Forgets the removed links, once all gateways have the same ones. A link that only some
    /// gateways have is being added or removed, and must keep its place in the log.
    async fn tidy(&mut self) -> Result<(), StoreError> {
        let mut fingerprints: Vec<Digest> = {
            let members = self.cluster.members.lock();
            members.iter().map(|member| member.links).collect()
        };
        fingerprints.dedup();
        let agreed = match fingerprints[..] {
            [only] => Some(only),
            _ => None,
        };
        if agreed.is_some() && agreed != self.tidied_for && self.cluster.is_leader() {
            self.cluster.delivery.forget_removed_legs().await?;
        }
        self.tidied_for = if self.cluster.is_leader() {
            agreed
        } else {
            None
        };
        Ok(())
    }

    fn is_left_to_others(&self, adapter: &AdapterId) -> bool {
        self.cluster.has_failed(adapter) && self.lightest_load_for(adapter).is_some()
    }

    fn load(&self) -> usize {
        self.cluster.held_leases.lock().len()
    }

    /// The lightest load among the other gateways that could hold an adapter.
    fn lightest_load_for(&self, adapter: &AdapterId) -> Option<usize> {
        let members = self.cluster.members.lock();
        let able = members
            .iter()
            .filter(|member| member.id != self.cluster.id && member.adapters.contains(adapter));
        able.map(|member| member.held.len()).min()
    }
}
