//! What the core keeps for each adapter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::parcel::{Outbox, Window};
use crate::log::store::Observer;
use crate::log::stored::Backlog;
use crate::model::{AdapterId, Name};
use crate::monitoring::{AdapterMetrics, AdapterMonitor};
use crate::policy::AdapterInfo;
use crate::runtime::{Ownership, TaskGroup};

/// For workers to finish their windows, and again for an adapter to take its leave.
pub(crate) const STOP_WITHIN: Duration = Duration::from_secs(3);
/// Windows waiting for an adapter to take them. Further workers wait their turn.
const OUTBOX_WINDOWS: usize = 64;

/// An adapter's interest in the records whose keys have some prefix.
pub(crate) type PrefixObserver = (String, Observer);

/// It lasts until the adapter is stopped. One that starts again gets another.
pub(crate) struct AdapterState {
    pub(crate) id: AdapterId,
    /// As the settings had it at its start.
    pub(crate) info: Arc<AdapterInfo>,
    /// It is started anew when this changes.
    pub(crate) ownership: Ownership,
    /// As the gateway that holds it last said.
    pub(crate) backlog_elsewhere: Mutex<Backlog>,
    pub(crate) observers: Mutex<Vec<PrefixObserver>>,
    pub(crate) monitor: Arc<AdapterMonitor>,
    pub(crate) outbox: mpsc::Sender<Window>,
    pub(crate) unclaimed_outbox: Mutex<Option<Outbox>>,
    /// The adapter's own task.
    pub(crate) own_tasks: TaskGroup,
    /// The workers of its endpoints.
    pub(crate) workers: TaskGroup,
}

impl AdapterState {
    pub(crate) fn new(info: Arc<AdapterInfo>, id: AdapterId, ownership: Ownership) -> Arc<Self> {
        let (outbox, receiver) = mpsc::channel(OUTBOX_WINDOWS);
        Arc::new(Self {
            id,
            monitor: Arc::new(AdapterMonitor::new(
                &info.name,
                ownership.is_ours(),
                AdapterMetrics::new(&info.name),
            )),
            info,
            outbox,
            unclaimed_outbox: Mutex::new(Some(receiver)),
            own_tasks: TaskGroup::under(ownership.clone()),
            workers: TaskGroup::under(ownership.clone()),
            ownership,
            backlog_elsewhere: Mutex::default(),
            observers: Mutex::default(),
        })
    }
}

/// The adapters of the settings that are in effect.
#[derive(Default)]
pub(crate) struct Adapters(pub(crate) BTreeMap<Name, Arc<AdapterState>>);

impl Adapters {
    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<AdapterState>> {
        self.0.values()
    }

    pub(crate) fn named(&self, name: &Name) -> Option<&Arc<AdapterState>> {
        self.0.get(name)
    }

    pub(crate) fn with_id(&self, id: &AdapterId) -> Option<&Arc<AdapterState>> {
        self.all().find(|adapter| adapter.id == *id)
    }

    /// One that the settings no longer have goes by its id.
    pub(crate) fn name_of(&self, id: &AdapterId) -> Name {
        self.with_id(id)
            .map_or(id.as_name(), |adapter| &adapter.info.name)
            .clone()
    }
}
