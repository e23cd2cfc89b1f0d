//! Putting the parts together, and starting and stopping them in order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use std::time::Instant;

use futures::FutureExt;
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use crate::adapter_state::{AdapterState, STOP_WITHIN};
use crate::audit::Tally;
use crate::cluster::{self, Cluster};
use crate::crew::Crew;
use crate::delivery::{self, Destination, Target, forget_removed_legs};
use crate::desk::{Codes, upkeep};
use crate::health::Noted;
use crate::items::Shelves;
use crate::log::Log;
use crate::loops::{Answers, Sightings};
use crate::records::Records;
use crate::retention::{self, Sweeper};
use crate::state::State;
use crate::steady_clock::SteadyClock;
use crate::store::{Batch, Cursor, Expect, Store, StoreError};
use crate::{
    Adapter, Channel, GatewayId, Name, Office, Port, Site, StartError, TokenFiles, adapter_ids, meters, open_queues,
    traffic,
};

/// The record that holds the id of the site, which all of its gateways share.
pub const GATEWAY_ID: &str = "gateway";
/// How long a stop waits for destinations that are merely behind.
const DRAIN_WITHIN: Duration = Duration::from_secs(2);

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
    steady_clock: Mutex<SteadyClock>,
    pub(crate) changes: watch::Sender<()>,
    pub(crate) console: Arc<AdapterState>,
    pub(crate) failed_reload: Mutex<Option<Noted>>,
    pub(crate) codes: Codes,
    pub(crate) shelves: Shelves,
    pub(crate) refusals: Tally,
    /// Held while the log is scanned for statistics: one by strangers and one by principals, who never wait for them.
    pub(crate) counting: [tokio::sync::Mutex<()>; 2],
    pub(crate) sightings: Mutex<Sightings>,
    pub(crate) answers: Mutex<Answers>,
    chores: Crew,
    pub(crate) cluster: Cluster,
    /// Outlasts the adapters, whose leases it renews.
    pub(crate) membership: Crew,
    /// Traces of the events after this rest on what was noted at the time.
    pub(crate) history_start: Cursor,
    pub(crate) open_queues: BTreeSet<Channel>,
}

impl Core {
    /// The time to delete by.
    pub(crate) fn steady_now(&self) -> Timestamp {
        self.steady_clock.lock().read(Timestamp::now(), Instant::now())
    }

    /// Runs a chore until the gateway stops.
    pub(crate) fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, chore: impl FnOnce(Arc<Self>) -> F) {
        self.chores.spawn(self.chores.stop.clone().run_until_cancelled_owned(chore(Arc::clone(self))).map(drop));
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.chores.stop.is_cancelled()
    }

    pub(crate) fn head(&self) -> Cursor {
        *self.store.head().borrow()
    }

    /// Waits until all that has been appended so far is stored.
    pub(crate) async fn flush(&self) -> Result<(), StoreError> {
        self.store.append(Batch::default())?.await.map(drop)
    }

    /// Waits for the destinations that are merely behind, and not held up.
    pub(crate) async fn drain(&self, mut behind: Vec<Arc<Destination>>) {
        let head = self.head();
        while !behind.is_empty() {
            sleep(Duration::from_millis(10)).await;
            if self.log.end() >= head {
                behind.retain(|to| to.has_courier() && to.obstacle().is_none() && to.progress.lock().cursor < head);
            }
        }
    }

    pub(crate) fn destination(&self, target: &Target) -> Option<Arc<Destination>> {
        self.state.read().destination(target).cloned()
    }
}

/// A running gateway.
pub struct Gateway {
    pub(crate) core: Arc<Core>,
}

impl Gateway {
    /// Starts delivery and retention. Nothing comes in or goes out until adapters are started.
    pub async fn open(mut site: Site, store: Arc<dyn Store>) -> Result<Self, StartError> {
        meters::describe();
        let tokens = site.directory.read_token_files().await?;
        site.directory.add_token_files(&tokens)?;
        let records = Records(Arc::clone(&store));
        let ids = adapter_ids::assign(&records, &site.adapters).await?;
        let core = Arc::new(Core {
            id: records.get_or_put(GATEWAY_ID, GatewayId::generate()).await?,
            codes: Codes::open(&records).await?,
            open_queues: open_queues::load(&records, &site).await?,
            history_start: delivery::history::start(&records).await?,
            failed_reload: Mutex::default(),
            shelves: Shelves::new(),
            refusals: Tally::new(),
            counting: Default::default(),
            log: Log::new(Arc::clone(&store)),
            store,
            records,
            state: RwLock::default(),
            turns: Arc::default(),
            retain_changed: Notify::new(),
            steady_clock: Mutex::new(SteadyClock::new(Timestamp::now(), Instant::now())),
            changes: watch::Sender::new(()),
            console: AdapterState::of_console(),
            sightings: Mutex::new(Sightings::new()),
            answers: Mutex::new(Answers::new()),
            chores: Crew::default(),
            cluster: Cluster::new(site.member.clone()),
            membership: Crew::default(),
        });
        core.install(site, &ids).await?;
        let turn = core.turn_alone().await?;
        cluster::follow(&core);
        core.load_state().await?;
        drop(turn);
        let destinations = core.state.read().all_destinations().cloned().collect();
        follow_settings(&core, destinations).await?;
        core.spawn(delivery::route_new_events);
        core.spawn(|core| Sweeper::new(core).run());
        core.spawn(retention::keep_within_size);
        core.spawn(upkeep::run);
        core.spawn(traffic::keep);
        if !core.is_alone() {
            core.membership.spawn(cluster::keep(Arc::clone(&core)));
        }
        Ok(Self { core })
    }

    /// Puts other settings into effect. The adapters in `restarting` are stopped, and must be started again.
    pub async fn reconfigure(
        &self,
        mut site: Site,
        tokens: &TokenFiles,
        restarting: &[Name],
    ) -> Result<(), StartError> {
        site.directory.add_token_files(tokens)?;
        let (core, setup) = (&self.core, self.core.setup());
        let ids = adapter_ids::assign(&core.records, &site.adapters).await?;
        let stays = |name: &Name| !restarting.contains(name) && site.adapters.iter().any(|it| it.name == *name);
        let leaving = setup.adapters.values().filter(|adapter| !stays(&adapter.name));
        join_all(Vec::from_iter(leaving.map(|adapter| core.halt(adapter)))).await;
        let fresh = core.install(site, &ids).await?;
        core.retain_changed.notify_one();
        core.changes.send_replace(());
        Ok(follow_settings(core, fresh).await?)
    }

    /// For `status`. `failure` is why the settings were refused, if they were.
    pub fn note_reload(&self, failure: Option<String>) {
        *self.core.failed_reload.lock() = failure.map(|reason| Noted { time: Timestamp::now(), reason });
    }

    /// Where callers manage subscriptions, channels and tokens.
    pub fn office(&self) -> Office {
        Office { core: Arc::clone(&self.core) }
    }

    /// The handle of one of the site's adapters.
    pub fn port(&self, name: &Name) -> Result<Port, StartError> {
        let adapter = self.core.setup().adapters.get(name).cloned();
        let adapter = adapter.ok_or_else(|| StartError::new(format!("there is no adapter {name}")))?;
        Ok(Port { office: self.office(), adapter })
    }

    /// Starts one of the site's adapters.
    pub async fn start<A: Adapter>(&self, name: &Name, adapter: A) -> Result<(), StartError> {
        let port = self.port(name)?;
        let outbox = port.adapter.unclaimed_outbox.lock().take();
        let outbox = outbox.ok_or_else(|| StartError::new(format!("the adapter {name} is already running")))?;
        let task = adapter.start(port.clone(), outbox).await.inspect_err(|error| port.disconnected(error))?;
        port.adapter.workers.spawn(task);
        Ok(())
    }

    /// Lets the other gateways have each adapter that should run here and does not.
    pub fn leave_to_others(&self, is_running: impl Fn(&Name) -> bool) {
        let setup = self.core.setup();
        for adapter in setup.adapters.values().filter(|adapter| !is_running(&adapter.name)) {
            self.core.cluster.note_failure(&adapter.id);
        }
    }

    /// Waits until this gateway may have gained or lost an adapter's work. See [`Self::misplaced_adapters`].
    pub async fn duties_changed(&self) {
        self.core.cluster.duties_changed.notified().await;
    }

    /// Those that must be restarted, since their work has come to this gateway or left it.
    pub fn misplaced_adapters(&self) -> Vec<Name> {
        let setup = self.core.setup();
        let misplaced =
            setup.adapters.values().filter(|adapter| !adapter.duty.is_same(&self.core.duty_for(&adapter.id)));
        misplaced.map(|adapter| adapter.name.clone()).collect()
    }

    /// Gives a running adapter the links of `successor`. See [`Port::relinked`].
    pub fn relink<A: Adapter>(&self, name: &Name, successor: A) -> Result<(), StartError> {
        let Port { adapter, .. } = self.port(name)?;
        *adapter.successor.lock() = Some(Box::new(successor));
        adapter.relinked.notify_one();
        Ok(())
    }

    /// Proves, by writing, that the store takes events.
    pub async fn probe_store(&self) -> Result<(), StoreError> {
        self.core.records.put("probe", Expect::Anything, &Timestamp::now()).await?;
        if self.core.store.usage().await?.is_full { Err(StoreError::Full) } else { Ok(()) }
    }

    /// The adapters that are not up.
    pub fn ailing_adapters(&self) -> Vec<Name> {
        let setup = self.core.setup();
        setup.adapters.values().filter(|adapter| !adapter.health.is_up()).map(|adapter| adapter.name.clone()).collect()
    }

    /// Brings up to date the metrics that are derived from state.
    pub async fn refresh_metrics(&self) {
        for adapter in self.core.setup().adapters.values() {
            let backlog = self.core.backlog_of(adapter);
            adapter.meters.up.set(u8::from(adapter.health.is_up()));
            adapter.meters.held.set(u8::from(self.core.duty_for(&adapter.id).is_ours()));
            adapter.meters.backlog.set(backlog.oldest);
            adapter.meters.broken.set(backlog.broken);
        }
        meters::members().set(self.core.members().len().max(1) as f64);
        meters::subscriptions().set(self.core.state.read().subscriptions.len() as f64);
        meters::note_usage(self.core.store.usage().await.ok());
    }

    /// Lets deliveries catch up for a moment, then stops the adapters. What is left goes after a restart.
    pub async fn stop(&self) {
        let (core, setup) = (&self.core, self.core.setup());
        let destinations = core.state.read().all_destinations().cloned().collect();
        drop(timeout(DRAIN_WITHIN, core.drain(destinations)).await);
        core.chores.disband(STOP_WITHIN).await;
        join_all(Vec::from_iter(setup.adapters.values().map(|adapter| core.halt(adapter)))).await;
        if !matches!(timeout(STOP_WITHIN, core.flush()).await, Ok(Ok(()))) {
            tracing::warn!("the store does not answer, so ephemeral events may be lost");
        }
        cluster::leave(core).await;
    }
}

async fn follow_settings(core: &Arc<Core>, fresh: Vec<Arc<Destination>>) -> Result<(), StoreError> {
    // First, so that a store that fails just now leaves no destination without a courier.
    delivery::resume(core, fresh).await?;
    if core.is_alone() {
        forget_removed_legs(core).await?;
    }
    upkeep::follow_settings(core).await
}
