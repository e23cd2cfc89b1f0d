//! A running gateway.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::adapter_ids::assign_adapter_ids;
use super::offline::read_token_files;
use super::open_queues::load_open_queues;
use crate::adapter::{Adapter, Port};
use crate::cluster::{Cluster, Locks, Presences};
use crate::control::directory::DirectoryState;
use crate::control::messages::erasure;
use crate::control::{Codes, Control, LoadedCopy, Services, directory, upkeep};
use crate::delivery::{AdapterState, Delivery, Destination, Destinations, STOP_WITHIN};
use crate::ingest::{Ingest, Intake, IntakeSource, Notifier};
use crate::log::search::{Search, SearchIndex, keep_indexed};
use crate::log::store::{Store, StoreError};
use crate::log::stored::tables::PROBE;
use crate::log::{AuditLog, ItemIndex, Log, PolicyStore, Reader, Records, Retention};
use crate::model::{AdapterId, Name};
use crate::monitoring::{AdapterMetrics, AdapterMonitor, TimedError, metrics};
use crate::policy::{Site, TokenFiles};
use crate::runtime::{StartError, TaskGroup};

/// How long a stop waits for destinations that are merely behind.
const DRAIN_WITHIN: Duration = Duration::from_secs(2);

/// All layers of the core, wired together.
///
/// Call [`Self::open`], then [`Self::start`] for each adapter, and [`Self::stop`] at the end.
pub struct Gateway {
    pub(crate) services: Arc<Services>,
    ingest: Ingest,
}

impl Gateway {
    /// Starts delivery and retention. Nothing comes in or goes out until adapters are started.
    pub async fn open(mut site: Site, store: Arc<dyn Store>) -> Result<Self, StartError> {
        metrics::describe();
        read_token_files(&mut site).await?;
        let ids = assign_adapter_ids(&Records::new(Arc::clone(&store)), &site.adapters).await?;
        let gateway = Self::assemble(&site, store).await?;
        let services = &gateway.services;
        services
            .delivery
            .install(site, &ids, |id| services.cluster.ownership_of(id))
            .await?;

        // No other gateway may change the policy between its being loaded and its being followed.
        let lock = services.locks.lock_alone().await?;
        services.cluster.follow();
        services.policy.load().await?;
        services.directory.load().await?;
        let destinations = services.delivery.load_cursors().await?;
        drop(lock);

        gateway.follow_settings(destinations).await?;
        gateway.start_background_work();
        services.cluster.join();
        Ok(gateway)
    }

    /// Makes each layer of those before it.
    async fn assemble(site: &Site, store: Arc<dyn Store>) -> Result<Self, StoreError> {
        let log = Arc::new(Log::open(store).await?);
        let destinations = Arc::new(Destinations::new(log.clone()));
        let policy = Arc::new(PolicyStore::new(log.clone(), destinations.clone()));
        let audit = Arc::new(AuditLog::new(log.clone()));
        let items = Arc::new(ItemIndex::new(log.clone(), policy.clone()));
        let reader = Reader {
            log: log.clone(),
            policy: policy.clone(),
            items: items.clone(),
            audit: audit.clone(),
        };

        let ingest = Ingest::new(log.clone(), policy.clone(), audit.clone());
        let notifier = Arc::new(Notifier {
            log: log.clone(),
            policy: policy.clone(),
        });
        let delivery =
            Delivery::open(log.clone(), policy.clone(), notifier.clone(), destinations).await?;
        let delivery = Arc::new(delivery);
        let retention = Arc::new(Retention {
            marking: tokio::sync::Mutex::default(),
            log: log.clone(),
            policy: policy.clone(),
            audit: audit.clone(),

            observer: delivery.clone(),
        });

        let background = TaskGroup::default();
        let locks = Arc::new(Locks::new(log.clone()));
        let cluster = Cluster::new(
            site.member.clone(),
            log.clone(),
            policy.clone(),
            delivery.clone(),
            locks.clone(),
            background.clone(),
        );

        let services = Arc::new(Services {
            directory: LoadedCopy::new(log.clone(), policy.clone()),
            codes: Codes::open(&log.records).await?,
            open_queues: load_open_queues(&log.records, site).await?,
            console: console_intake(&ingest),
            presences: Arc::new(Presences::new(cluster.own_id())),
            cluster: Arc::new(cluster),
            hooks: Default::default(),
            counting: Default::default(),
            search: Search::default(),
            searching: [Semaphore::new(1), Semaphore::new(4)],
            failed_reload: Mutex::default(),
            log,
            policy,
            audit,
            items,
            reader,
            retention,
            notifier,
            delivery,
            locks,
            background,
        });
        Ok(Self { services, ingest })
    }

    fn start_background_work(&self) {
        self.spawn(async |services| services.delivery.route_new_events().await);
        self.spawn(async |services| services.delivery.keep_saving_cursors().await);
        self.spawn(async |services| services.delivery.measure_traffic().await);
        self.spawn(async |services| {
            let is_leader = || services.cluster.is_leader();
            services.retention.sweep_by_age(is_leader).await;
        });
        self.spawn(async |services| {
            let is_leader = || services.cluster.is_leader();
            services.retention.keep_within_size(is_leader).await;
        });
        self.spawn(async |services| {
            let is_leader = || services.cluster.is_leader();
            services.log.files.keep_tidy(is_leader).await;
        });
        self.spawn(directory::refresh::keep_fresh);
        self.spawn(directory::refresh::follow_others);
        self.spawn(async |services| {
            services
                .presences
                .share(&services.log, &services.cluster)
                .await;
        });
        self.spawn(async |services| services.audit.keep_noting_reads().await);
        self.spawn(upkeep::run);
        self.spawn(erasure::run);
    }

    /// Starts to keep a search index in step with the log. Without one, a search finds nothing.
    pub fn start_indexing(&self, index: Box<dyn SearchIndex>) {
        self.spawn(async |services| {
            keep_indexed(&services.search, index, &services.log, &services.policy).await;
        });
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(
        &self,
        task: impl FnOnce(Arc<Services>) -> F,
    ) {
        let task = task(Arc::clone(&self.services));
        self.services.background.spawn_until_stopped(task);
    }

    /// Puts other settings into effect. The adapters in `restarting` are stopped, and must be
    /// started again.
    pub async fn reconfigure(
        &self,
        mut site: Site,
        tokens: &TokenFiles,
        restarting: &[Name],
    ) -> Result<(), StartError> {
        site.directory.add_token_files(tokens)?;
        let services = &self.services;
        let ids = assign_adapter_ids(&services.log.records, &site.adapters).await?;
        let stays = |name: &Name| {
            !restarting.contains(name) && site.adapters.iter().any(|info| info.name == *name)
        };
        self.halt_adapters(|adapter| !stays(&adapter.info.name))
            .await;
        let fresh = services
            .delivery
            .install(site, &ids, |id| services.cluster.ownership_of(id))
            .await?;
        services.directory.refresh_wanted.notify_one();
        Ok(self.follow_settings(fresh).await?)
    }

    async fn follow_settings(&self, fresh: Vec<Arc<Destination>>) -> Result<(), StoreError> {
        let services = &self.services;
        // This comes first, so that a store that fails just now leaves no destination without a
        // worker.
        services
            .delivery
            .resume(fresh, &services.background)
            .await?;
        if services.log.is_alone() {
            services.delivery.forget_removed_legs().await?;
        }
        upkeep::follow_settings(services).await
    }

    async fn halt_adapters(&self, is_chosen: impl Fn(&AdapterState) -> bool) {
        let adapters = self.services.delivery.adapters();
        let halts: Vec<_> = adapters
            .all()
            .filter(|adapter| is_chosen(adapter))
            .map(|adapter| self.services.delivery.halt(adapter))
            .collect();
        join_all(halts).await;
    }

    /// The handle of one of the site's adapters.
    pub fn port(&self, name: &Name) -> Result<Port, StartError> {
        let adapter = self.services.delivery.adapters().named(name).cloned();
        let adapter =
            adapter.ok_or_else(|| StartError::new(format!("there is no adapter {name}")))?;
        let scheme = adapter.info.reach.map(|reach| reach.scheme);
        let source = IntakeSource {
            id: adapter.id.clone(),
            protocol: adapter.info.protocol,
            scheme,
            hard_wraps: adapter.info.hard_wraps,
        };
        let intake = Arc::new(self.ingest.intake(source, Arc::clone(&adapter.monitor)));
        Ok(Port {
            control: self.control(),
            adapter,
            intake,
        })
    }

    /// Notes a reload for `status`. `failure` is why the settings were refused, if they were.
    pub fn note_reload(&self, failure: Option<String>) {
        *self.services.failed_reload.lock() = failure.map(|reason| TimedError {
            time: Timestamp::now(),
            reason,
        });
    }

    /// Where callers manage subscriptions, channels and tokens.
    pub fn control(&self) -> Control {
        Control {
            services: Arc::clone(&self.services),
        }
    }

    /// Starts one of the site's adapters.
    pub async fn start<A: Adapter>(&self, name: &Name, adapter: A) -> Result<(), StartError> {
        let port = self.port(name)?;
        let outbox = port.adapter.unclaimed_outbox.lock().take();
        let outbox = outbox
            .ok_or_else(|| StartError::new(format!("the adapter {name} is already running")))?;
        let task = adapter
            .start(port.clone(), outbox)
            .await
            .inspect_err(|error| port.disconnected(error))?;
        port.adapter.own_tasks.spawn(task);
        Ok(())
    }

    /// Lets the other gateways have each adapter that should run here and does not.
    pub fn leave_to_others(&self, is_running: impl Fn(&Name) -> bool) {
        let adapters = self.services.delivery.adapters();
        for adapter in adapters.all() {
            if !is_running(&adapter.info.name) {
                self.services.cluster.note_failure(&adapter.id);
            }
        }
    }

    /// Waits until this gateway may have gained or lost an adapter's work. See
    /// [`Self::misplaced_adapters`].
    pub async fn ownership_changed(&self) {
        self.services.cluster.ownership_changed.notified().await;
    }

    /// The adapters that must be restarted, since their work has come to this gateway or left it.
    pub fn misplaced_adapters(&self) -> Vec<Name> {
        let adapters = self.services.delivery.adapters();
        let misplaced = adapters.all().filter(|adapter| {
            let current = self.services.cluster.ownership_of(&adapter.id);
            !adapter.ownership.is_same(&current)
        });
        misplaced.map(|adapter| adapter.info.name.clone()).collect()
    }

    /// Proves, by writing, that the store takes events.
    pub async fn probe_store(&self) -> Result<(), StoreError> {
        let log = &self.services.log;
        log.records.put(&PROBE.only(), &Timestamp::now()).await?;
        if log.store.usage().await?.is_full {
            Err(StoreError::Full)
        } else {
            Ok(())
        }
    }

    /// The adapters that are not up.
    pub fn ailing_adapters(&self) -> Vec<Name> {
        let adapters = self.services.delivery.adapters();
        adapters
            .all()
            .filter(|adapter| !adapter.monitor.health.is_up())
            .map(|adapter| adapter.info.name.clone())
            .collect()
    }

    /// Brings up to date the metrics that are derived from state.
    pub async fn refresh_metrics(&self) {
        for adapter in self.services.delivery.adapters().all() {
            let backlog = self.services.delivery.backlog_of(adapter);
            let is_up = adapter.monitor.health.is_up();
            let is_held = self.services.cluster.ownership_of(&adapter.id).is_ours();
            let gauges = &adapter.monitor.metrics;
            gauges.up.set(u8::from(is_up));
            gauges.held.set(u8::from(is_held));
            gauges.backlog.set(backlog.oldest);
            gauges.broken.set(backlog.broken);
        }
        metrics::members().set(self.services.cluster.members().len().max(1) as f64);
        metrics::subscriptions().set(self.services.policy.read().subscriptions.len() as f64);
        if let Ok(status) = directory::status(&self.services).await {
            let is_in = |state| status.as_ref().is_some_and(|status| status.state == state);
            let is_up = status.is_none() || is_in(DirectoryState::Up);
            let people = status.as_ref().map_or(0, |status| status.people);
            metrics::note_directory(is_up, is_in(DirectoryState::Held), people);
        }
        let usage = self.services.log.store.usage().await.ok();
        metrics::note_store_up(usage.is_some_and(|usage| !usage.is_full));
        if let Some(usage) = usage {
            metrics::note_store_size(usage.bytes, usage.room, usage.damaged_events);
        }
    }

    /// Lets deliveries catch up for a moment, then stops the adapters. What is left goes after a
    /// restart.
    pub async fn stop(&self) {
        let services = &self.services;
        let destinations = services.delivery.destinations.select(|_| true);
        let _ = timeout(DRAIN_WITHIN, services.delivery.drain(destinations)).await;
        services.background.shut_down(STOP_WITHIN).await;
        self.halt_adapters(|_| true).await;
        let flushing = async {
            services.audit.note_counted_reads().await;
            services.log.flush().await
        };
        let flushed = timeout(STOP_WITHIN, flushing).await;
        if !matches!(flushed, Ok(Ok(()))) {
            tracing::warn!("the store does not answer, so ephemeral events may be lost");
        }
        services.cluster.leave().await;
    }
}

fn console_intake(ingest: &Ingest) -> Intake {
    let name = Name::of_console();
    let monitor = AdapterMonitor::new(&name, true, AdapterMetrics::of_intake(&name));
    let source = IntakeSource {
        id: AdapterId::of_console(),
        protocol: "Console",
        scheme: None,
        hard_wraps: false,
    };
    ingest.intake(source, Arc::new(monitor))
}
