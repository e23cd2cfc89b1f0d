//! What the core keeps for each adapter.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::mpsc;

use crate::gateway::Core;
use crate::health::Health;
use crate::meters::Meters;
use crate::traffic::Traffic;
use crate::{AdapterSite, Address, Leg, Name, Outbox, Reach, Signs, Window};

/// Windows waiting for an adapter to take them. Further couriers wait their turn.
const OUTBOX_WINDOWS: usize = 64;

type Vet = dyn Fn(&Address) -> Result<(), String> + Send + Sync;

pub(crate) struct AdapterState {
    pub(crate) name: Name,
    pub(crate) kind: &'static str,
    pub(crate) protocol: &'static str,
    pub(crate) signs: Signs,
    pub(crate) reach: Option<Reach>,
    pub(crate) vet: OnceLock<Box<Vet>>,
    pub(crate) amends: bool,
    pub(crate) window: usize,
    pub(crate) health: Health,
    pub(crate) meters: Meters,
    pub(crate) traffic: Arc<Traffic>,
    pub(crate) outbox: mpsc::Sender<Window>,
}

/// What waits for one adapter.
#[derive(Default)]
pub(crate) struct Backlog {
    pub(crate) oldest: Duration,
    pub(crate) endpoints: usize,
    pub(crate) broken: u32,
}

impl AdapterState {
    pub(crate) fn new(site: AdapterSite, legs: &[Arc<Leg>], meters: Meters) -> (Arc<Self>, Outbox) {
        let AdapterSite { name, kind, protocol, signs, reach, amends, window } = site;
        let ((outbox, receiver), health) = (mpsc::channel(OUTBOX_WINDOWS), Health::new(name.clone(), legs));
        let (vet, traffic) = Default::default();
        let state = Self { name, kind, protocol, signs, reach, vet, amends, window, health, meters, traffic, outbox };
        (Arc::new(state), receiver)
    }

    /// Stands for the console, which takes events in and delivers none.
    pub(crate) fn of_console() -> Arc<Self> {
        let (name, signs) = (Name::of_console(), Signs::default());
        let meters = Meters::of_intake(&name);
        let site =
            AdapterSite { name, kind: "console", protocol: "Console", signs, reach: None, amends: false, window: 0 };
        Self::new(site, &[], meters).0
    }
}

impl Core {
    pub(crate) fn backlog_of(&self, adapter: &Arc<AdapterState>) -> Backlog {
        let (state, mut backlog) = (self.state.read(), Backlog::default());
        for to in self.outward_legs.values().chain(state.destinations()).filter(|to| Arc::ptr_eq(&to.adapter, adapter))
        {
            let progress = to.progress.lock();
            backlog.oldest = backlog.oldest.max(progress.waited());
            backlog.endpoints += usize::from(to.leg.is_none() && progress.waiting_since.is_some());
            backlog.broken += u32::from(progress.is_broken());
        }
        backlog
    }
}
