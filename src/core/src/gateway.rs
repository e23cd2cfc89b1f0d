//! Putting the parts together, and starting and stopping them in order.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::adapter_state::AdapterState;
use crate::audit::Tally;
use crate::delivery::{self, Destination, Target, forget_removed_legs, open_leg};
use crate::desk::{Codes, upkeep};
use crate::items::Shelves;
use crate::log::Log;
use crate::loops::{Answers, Sightings};
use crate::meters::{self, Meters};
use crate::records::Records;
use crate::retention::Sweeper;
use crate::state::State;
use crate::store::{Cursor, Expect, Store, StoreError};
use crate::{
    Adapter, DefaultSubscription, GatewayId, Leg, LegId, Name, Office, Outbox, Port, Reach, Site, StartError, traffic,
};

/// For couriers to finish their windows, and again for adapters to take their leave.
const STOP_WITHIN: Duration = Duration::from_secs(3);

/// What every task shares.
pub(crate) struct Core {
    pub(crate) id: GatewayId,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) records: Records,
    pub(crate) log: Log,
    /// Never take it twice at once: a waiting writer would come between.
    pub(crate) state: RwLock<State>,
    /// Held while the state is changed in several steps.
    pub(crate) turns: Arc<tokio::sync::RwLock<()>>,
    pub(crate) retain_changed: Notify,
    pub(crate) changes: watch::Sender<()>,
    pub(crate) console: Arc<AdapterState>,
    pub(crate) codes: Codes,
    pub(crate) shelves: Shelves,
    pub(crate) refusals: Tally,
    /// Held while the log is scanned for statistics: one by strangers and one by principals, who never wait for them.
    pub(crate) counting: [tokio::sync::Mutex<()>; 2],
    pub(crate) defaults: Vec<(Name, DefaultSubscription)>,
    pub(crate) adapters: BTreeMap<Name, Arc<AdapterState>>,
    pub(crate) legs: Vec<Arc<Leg>>,
    pub(crate) outward_legs: HashMap<LegId, Arc<Destination>>,
    pub(crate) sightings: Mutex<Sightings>,
    pub(crate) answers: Mutex<Answers>,
    pub(crate) couriers: TaskTracker,
    pub(crate) couriers_stop: CancellationToken,
    pub(crate) adapters_stop: CancellationToken,
}

impl Core {
    /// Runs a chore until the gateway stops.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, chore: impl FnOnce(Arc<Self>) -> F) {
        self.couriers.spawn(self.couriers_stop.clone().run_until_cancelled_owned(chore(Arc::clone(self))));
    }

    pub(crate) fn head(&self) -> Cursor {
        *self.store.head().borrow()
    }

    pub(crate) fn destination(&self, target: &Target) -> Option<Arc<Destination>> {
        match target {
            Target::Leg(leg) => self.outward_legs.get(leg).cloned(),
            Target::Endpoint(address) => self.state.read().destination_at(address).cloned(),
        }
    }
}

/// A running gateway.
pub struct Gateway {
    pub(crate) core: Arc<Core>,
    unclaimed_outboxes: Mutex<HashMap<Name, Outbox>>,
    adapter_tasks: TaskTracker,
}

impl Gateway {
    /// Starts delivery and retention. Nothing comes in or goes out until adapters are started.
    pub async fn open(site: Site, store: Arc<dyn Store>) -> Result<Self, StartError> {
        let Site { mut directory, rules, defaults, adapters: sites, legs } = site;
        meters::describe();
        directory.read_token_files().await?;
        let records = Records(Arc::clone(&store));
        forget_removed_legs(&*store, &legs).await?;

        let mut state = State::new(directory, rules);
        state.links = Leg::links_of(&legs);
        let (mut adapters, mut outboxes, mut outward_legs) = (BTreeMap::new(), HashMap::new(), HashMap::new());
        for site in sites {
            let (name, reach) = (site.name.clone(), site.reach);
            let own: Vec<_> = legs.iter().filter(|leg| leg.adapter == name).cloned().collect();
            let (adapter, receiver) = AdapterState::new(site, &own, Meters::new(&name));
            let outward = own.iter().filter(|leg| leg.direction.sends_out());
            for (leg, destination) in try_join_all(outward.map(|leg| open_leg(&records, leg, &adapter))).await? {
                state.legs.add(&destination);
                outward_legs.insert(leg, destination);
            }
            for scheme in reach.iter().flat_map(Reach::schemes) {
                if reach.is_some_and(|it| it.hosts().is_some()) || !state.carriers.contains_key(scheme) {
                    state.carriers.insert(scheme, Arc::clone(&adapter));
                }
            }
            outboxes.insert(name.clone(), receiver);
            adapters.insert(name, adapter);
        }
        state.load(&records).await?;

        let core = Arc::new(Core {
            id: records.get_or_put("gateway", GatewayId::generate()).await?,
            codes: Codes::open(&records).await?,
            shelves: Shelves::new(),
            refusals: Tally::default(),
            counting: Default::default(),
            log: Log::new(Arc::clone(&store)),
            store,
            records,
            state: RwLock::new(state),
            turns: Arc::default(),
            retain_changed: Notify::new(),
            changes: watch::Sender::new(()),
            console: AdapterState::of_console(),
            defaults,
            adapters,
            legs,
            outward_legs,
            sightings: Mutex::new(Sightings::new()),
            answers: Mutex::new(Answers::new()),
            couriers: TaskTracker::new(),
            couriers_stop: CancellationToken::new(),
            adapters_stop: CancellationToken::new(),
        });
        upkeep::follow_settings(&core).await?;
        delivery::start(&core).await?;
        core.spawn(|core| Sweeper::new(core).run());
        core.spawn(upkeep::run);
        core.spawn(traffic::keep);
        Ok(Self { core, unclaimed_outboxes: Mutex::new(outboxes), adapter_tasks: TaskTracker::new() })
    }

    /// Where callers manage subscriptions, channels and tokens.
    pub fn office(&self) -> Office {
        Office { core: Arc::clone(&self.core) }
    }

    /// The handle of one of the site's adapters.
    pub fn port(&self, name: &Name) -> Result<Port, StartError> {
        let adapter =
            self.core.adapters.get(name).ok_or_else(|| StartError::new(format!("there is no adapter {name}")))?;
        Ok(Port { office: self.office(), adapter: Arc::clone(adapter) })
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
        for adapter in self.core.adapters.values() {
            let backlog = self.core.backlog_of(adapter);
            adapter.meters.up.set(u8::from(adapter.health.is_up()));
            adapter.meters.backlog.set(backlog.oldest);
            adapter.meters.broken.set(backlog.broken);
        }
    }

    /// Lets deliveries under way finish, then stops the adapters. What is left goes after a restart.
    pub async fn stop(&self) {
        let phases = [(&self.core.couriers_stop, &self.core.couriers), (&self.core.adapters_stop, &self.adapter_tasks)];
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
