//! Putting the parts together, and starting and stopping them in order.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::delivery::{Courier, DeadLetters, Destination};
use crate::health::Health;
use crate::log::Log;
use crate::loops::Sightings;
use crate::meters::{self, Meters};
use crate::port::bookmark_key;
use crate::records::Records;
use crate::retention::Sweeper;
use crate::routing::Routes;
use crate::store::{Expect, Store, StoreError};
use crate::{Adapter, Directory, GatewayId, Leg, Name, Outbox, Port, Rules, Site, StartError, Window};

/// Windows waiting for an adapter to take them. Further couriers wait their turn.
const OUTBOX_WINDOWS: usize = 16;
/// For couriers to finish their windows, and again for adapters to take their leave.
const STOP_WITHIN: Duration = Duration::from_secs(3);

/// What every task shares.
pub(crate) struct Core {
    pub(crate) id: GatewayId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) records: Records,
    pub(crate) log: Log,
    pub(crate) directory: Directory,
    pub(crate) rules: Rules,
    pub(crate) routes: Routes<Arc<Destination>>,
    pub(crate) sightings: Mutex<Sightings>,
    pub(crate) couriers_stop: CancellationToken,
    pub(crate) adapters_stop: CancellationToken,
}

pub(crate) struct AdapterState {
    pub(crate) name: Name,
    pub(crate) health: Health,
    pub(crate) meters: Meters,
    pub(crate) outbox: mpsc::Sender<Window>,
}

/// A running gateway.
pub struct Gateway {
    core: Arc<Core>,
    adapters: HashMap<Name, Arc<AdapterState>>,
    unclaimed_outboxes: Mutex<HashMap<Name, Outbox>>,
    destinations: Vec<Arc<Destination>>,
    couriers: TaskTracker,
    adapter_tasks: TaskTracker,
}

impl Gateway {
    /// Starts delivery and retention. Nothing comes in or goes out until adapters are started.
    pub async fn open(site: Site, store: Arc<dyn Store>) -> Result<Self, StartError> {
        let Site { mut directory, rules, adapters: names, legs } = site;
        meters::describe();
        directory.read_token_files().await?;
        let records = Records(Arc::clone(&store));
        DeadLetters(&records).count().await?;
        forget_removed_legs(&*store, &legs).await?;

        let (mut adapters, mut outboxes, mut destinations) = (HashMap::new(), HashMap::new(), Vec::new());
        for name in names {
            let own: Vec<_> = legs.iter().filter(|leg| leg.adapter == name).cloned().collect();
            let (outbox, receiver) = mpsc::channel(OUTBOX_WINDOWS);
            let (health, meters) = (Health::new(name.clone(), &own), Meters::new(&name));
            let adapter = Arc::new(AdapterState { name: name.clone(), health, meters, outbox });
            let outward = own.into_iter().filter(|leg| leg.direction.sends_out());
            destinations.extend(try_join_all(outward.map(|leg| open_destination(&records, leg, &adapter))).await?);
            outboxes.insert(name.clone(), receiver);
            adapters.insert(name, adapter);
        }
        let mut routes = Routes::new();
        for destination in &destinations {
            for channel in &destination.leg.channels {
                routes.add(channel, Arc::clone(destination));
            }
        }
        let core = Arc::new(Core {
            id: records.get_or_put("gateway", GatewayId::generate()).await?,
            log: Log::new(Arc::clone(&store)),
            store,
            records,
            directory,
            rules,
            routes,
            sightings: Mutex::new(Sightings::new()),
            couriers_stop: CancellationToken::new(),
            adapters_stop: CancellationToken::new(),
        });
        let gateway = Self {
            core,
            adapters,
            unclaimed_outboxes: Mutex::new(outboxes),
            destinations,
            couriers: TaskTracker::new(),
            adapter_tasks: TaskTracker::new(),
        };
        gateway.spawn_delivery();
        Ok(gateway)
    }

    fn spawn_delivery(&self) {
        let (core, stop) = (Arc::clone(&self.core), &self.core.couriers_stop);
        self.couriers.spawn(stop.clone().run_until_cancelled_owned(async move {
            let follow = core.log.follow(|entry| {
                core.routes.above(&entry.event.channel).for_each(|destination| destination.wake.notify_one());
            });
            tokio::join!(follow, Sweeper::new(Arc::clone(&core)).run());
        }));
        for destination in &self.destinations {
            if let Some(health) = destination.adapter.health.watch(&destination.leg.id) {
                self.couriers.spawn(Courier::new(Arc::clone(&self.core), Arc::clone(destination), health).run());
            }
        }
    }

    /// The handle of one of the site's adapters.
    pub fn port(&self, name: &Name) -> Result<Port, StartError> {
        let adapter = self.adapters.get(name).ok_or_else(|| StartError::new(format!("there is no adapter {name}")))?;
        Ok(Port { core: Arc::clone(&self.core), adapter: Arc::clone(adapter) })
    }

    /// Starts one of the site's adapters.
    pub async fn start<A: Adapter>(&self, name: &Name, adapter: A) -> Result<(), StartError> {
        let port = self.port(name)?;
        let outbox = self.unclaimed_outboxes.lock().remove(name);
        let outbox = outbox.ok_or_else(|| StartError::new(format!("the adapter {name} is already running")))?;
        self.adapter_tasks.spawn(adapter.start(port, outbox).await?);
        Ok(())
    }

    /// Proves, by writing, that the store takes writes.
    pub async fn probe_store(&self) -> Result<(), StoreError> {
        self.core.records.put("probe", Expect::Anything, &Timestamp::now()).await.map(drop)
    }

    /// Brings up to date the metrics that are derived from state.
    pub fn refresh_metrics(&self) {
        let now = Timestamp::now();
        for adapter in self.adapters.values() {
            let own = self.destinations.iter().filter(|destination| destination.adapter.name == adapter.name);
            let progress: Vec<_> = own.map(|destination| *destination.progress.lock()).collect();
            let oldest = progress.iter().filter_map(|progress| progress.waiting_since).min();
            adapter.meters.up.set(u8::from(adapter.health.is_up()));
            adapter.meters.backlog.set(oldest.map_or(0.0, |since| now.duration_since(since).as_secs_f64()));
            adapter.meters.broken.set(progress.iter().filter(|progress| progress.broken).count() as f64);
        }
    }

    /// Lets deliveries under way finish, then stops the adapters. What is left goes after a restart.
    pub async fn stop(&self) {
        let phases = [(&self.core.couriers_stop, &self.couriers), (&self.core.adapters_stop, &self.adapter_tasks)];
        for (stop, tasks) in phases {
            stop.cancel();
            tasks.close();
            if timeout(STOP_WITHIN, tasks.wait()).await.is_err() {
                tracing::warn!("a peer did not answer in time; its events go again after the restart");
            }
        }
        // Writes are in order, so this one sees the last ephemeral events to disk.
        if let Err(error) = self.probe_store().await {
            tracing::warn!(%error, "ephemeral events may be lost");
        }
    }
}

/// A leg starts at the point where it first appears in the settings.
async fn open_destination(
    records: &Records,
    leg: Arc<Leg>,
    adapter: &Arc<AdapterState>,
) -> Result<Arc<Destination>, StoreError> {
    let head = *records.0.head().borrow();
    let cursor = records.get_or_put(&Destination::cursor_key(&leg), head).await?;
    Ok(Arc::new(Destination::new(leg, Arc::clone(adapter), cursor)))
}

/// A link that is removed and later put back must not relay what was said in between.
async fn forget_removed_legs(store: &dyn Store, legs: &[Arc<Leg>]) -> Result<(), StoreError> {
    let cursors = legs.iter().filter(|leg| leg.direction.sends_out()).map(|leg| Destination::cursor_key(leg));
    let in_use: HashSet<String> = cursors.chain(legs.iter().map(|leg| bookmark_key(leg))).collect();
    let mut stale = store.records("leg/".into()).await?;
    stale.retain(|record| !in_use.contains(&record.key));
    try_join_all(stale.into_iter().map(|record| store.swap(record.key, Expect::Anything, None))).await?;
    Ok(())
}
