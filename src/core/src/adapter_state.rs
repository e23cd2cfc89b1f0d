//! What the core keeps for each adapter.

use std::any::Any;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, mpsc};

use crate::cluster::{Duty, PrefixObserver};
use crate::crew::Crew;
use crate::gateway::Core;
use crate::health::Health;
use crate::meters::Meters;
use crate::traffic::Traffic;
use crate::{AdapterId, AdapterSite, Address, Leg, Name, Outbox, Reach, Signs, Target, Window};

/// For couriers to finish their windows, and again for an adapter to take its leave.
pub(crate) const STOP_WITHIN: Duration = Duration::from_secs(3);
/// Windows waiting for an adapter to take them. Further couriers wait their turn.
const OUTBOX_WINDOWS: usize = 64;
const MAX_LISTED: usize = 100;

type Vet = dyn Fn(&Address) -> Result<(), String> + Send + Sync;

/// Lasts until the adapter is stopped. One that starts again gets another.
pub(crate) struct AdapterState {
    pub(crate) id: AdapterId,
    pub(crate) name: Name,
    pub(crate) kind: &'static str,
    pub(crate) protocol: &'static str,
    pub(crate) signs: Mutex<Signs>,
    pub(crate) reach: Option<Reach>,
    pub(crate) vet: OnceLock<Box<Vet>>,
    pub(crate) amends: bool,
    pub(crate) window: usize,
    pub(crate) stays: bool,
    pub(crate) checks_audience: bool,
    /// It is started anew when this changes.
    pub(crate) duty: Duty,
    /// As the gateway that holds it last said.
    pub(crate) backlog_elsewhere: Mutex<Backlog>,
    pub(crate) observers: Mutex<Vec<PrefixObserver>>,
    pub(crate) health: Health,
    pub(crate) meters: Meters,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) outbox: mpsc::Sender<Window>,
    pub(crate) unclaimed_outbox: Mutex<Option<Outbox>>,
    /// The adapter's own task.
    pub(crate) workers: Crew,
    /// The couriers of its endpoints.
    pub(crate) couriers: Crew,
    /// The same adapter with other links, until its task takes them.
    pub(crate) successor: Mutex<Option<Box<dyn Any + Send>>>,
    pub(crate) relinked: Notify,
}

/// What waits for one adapter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Backlog {
    /// Those that have waited longest.
    pub(crate) waiting: Vec<Target>,
    pub(crate) oldest: Duration,
    pub(crate) endpoints: usize,
    pub(crate) broken: u32,
}

impl AdapterState {
    pub(crate) fn note_link_refusal(&self, leg: &Leg, reason: String) {
        self.health.note_refusal(leg, reason);
        self.meters.link_refusals.increment(1);
    }

    pub(crate) fn new(site: AdapterSite, id: AdapterId, duty: Duty, meters: Meters) -> Arc<Self> {
        let AdapterSite { name, kind, protocol, signs, reach, amends, window, stays, checks_audience, .. } = site;
        let (outbox, receiver) = mpsc::channel(OUTBOX_WINDOWS);
        Arc::new(Self {
            health: Health::new(name.clone(), duty.is_ours()),
            id,
            name,
            kind,
            protocol,
            signs: Mutex::new(signs),
            reach,
            vet: OnceLock::new(),
            amends,
            window,
            meters,
            traffic: Arc::default(),
            outbox,
            unclaimed_outbox: Mutex::new(Some(receiver)),
            workers: Crew::under(duty.clone()),
            couriers: Crew::under(duty.clone()),
            stays,
            checks_audience,
            duty,
            backlog_elsewhere: Mutex::default(),
            observers: Mutex::default(),
            successor: Mutex::default(),
            relinked: Notify::new(),
        })
    }

    /// Stands for the console, which takes events in and delivers none.
    pub(crate) fn of_console() -> Arc<Self> {
        let (name, signs) = (Name::of_console(), Signs::default());
        let meters = Meters::of_intake(&name);
        let site = AdapterSite {
            name,
            kind: "console",
            account: None,
            protocol: "Console",
            signs,
            reach: None,
            amends: false,
            window: 0,
            stays: false,
            has_secret_names: false,
            checks_audience: false,
            credentials: &[],
        };
        Self::new(site, AdapterId::of_console(), Duty::Sole, meters)
    }
}

impl Core {
    /// Lets its deliveries under way finish, and then the adapter take its leave.
    pub(crate) async fn halt(&self, adapter: &Arc<AdapterState>) {
        let setup = self.setup();
        let legs = setup.outward_legs.values().filter(|to| Arc::ptr_eq(&to.adapter, adapter));
        let crews: Vec<&Crew> = legs.map(|to| &to.crew).chain([&adapter.couriers]).collect();
        let were_in_time = join_all(Vec::from_iter(crews.iter().map(|crew| crew.dismiss(STOP_WITHIN)))).await;
        if !adapter.workers.disband(STOP_WITHIN).await || were_in_time.contains(&false) {
            tracing::warn!(adapter = %adapter.name, "a peer did not answer in time; its events will go again");
        }
        // Their parcels have now been given back, so they can save how far they got.
        adapter.unclaimed_outbox.lock().take();
        join_all(Vec::from_iter(crews.iter().map(|crew| crew.disband(STOP_WITHIN / 3)))).await;
    }

    pub(crate) fn backlog_of(&self, adapter: &Arc<AdapterState>) -> Backlog {
        if !adapter.duty.is_ours() {
            return adapter.backlog_elsewhere.lock().clone();
        }
        let (state, mut backlog, mut waiting) = (self.state.read(), Backlog::default(), Vec::new());
        for to in state.all_destinations().filter(|to| Arc::ptr_eq(&to.adapter, adapter)) {
            let progress = to.progress.lock();
            backlog.oldest = backlog.oldest.max(progress.waited());
            backlog.endpoints += usize::from(to.leg.is_none() && progress.waiting_since.is_some());
            backlog.broken += u32::from(progress.is_broken());
            waiting.extend(progress.waiting_since.map(|since| (since, &to.target)));
        }
        waiting.sort_by_key(|(since, _)| *since);
        Backlog { waiting: waiting.into_iter().take(MAX_LISTED).map(|(_, target)| target.clone()).collect(), ..backlog }
    }
}
