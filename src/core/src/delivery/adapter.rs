//! What the core keeps for each adapter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::parcel::{Outbox, Window};

use crate::log::stored::Backlog;
use crate::model::{AdapterId, Cursor, Name};
use crate::monitoring::{AdapterMetrics, AdapterMonitor};
use crate::policy::AdapterInfo;
use crate::runtime::{Ownership, TaskGroup};

/// How long workers get to finish their windows. An adapter then gets as long again to stop.
pub(crate) const STOP_WITHIN: Duration = Duration::from_secs(3);
/// The most windows that may wait for an adapter to take them. Further workers wait their turn.
const OUTBOX_WINDOWS: usize = 64;

/// The state of one running adapter. It lasts until the adapter is stopped. One that starts again
/// gets another.
pub(crate) struct AdapterState {
    pub(crate) id: AdapterId,
    /// The adapter as the settings described it at its start.
    pub(crate) info: Arc<AdapterInfo>,
    /// The adapter is started anew when this changes.
    pub(crate) ownership: Ownership,
    /// The head of the log at its start. An earlier run may have sent events up to here, and not saved that.
    pub(crate) head_at_start: Cursor,
    /// The backlog that the gateway which holds the adapter last reported.
    pub(crate) backlog_elsewhere: Mutex<Backlog>,
    pub(crate) monitor: Arc<AdapterMonitor>,
    pub(crate) outbox: mpsc::Sender<Window>,
    pub(crate) unclaimed_outbox: Mutex<Option<Outbox>>,
    /// The adapter's own task.
    pub(crate) own_tasks: TaskGroup,
    /// The workers of its endpoints.
    pub(crate) workers: TaskGroup,
}

impl AdapterState {
    pub(crate) fn new(
        info: Arc<AdapterInfo>,
        id: AdapterId,
        ownership: Ownership,
        head_at_start: Cursor,
    ) -> Arc<Self> {
        let (outbox, receiver) = mpsc::channel(OUTBOX_WINDOWS);
        let metrics = AdapterMetrics::new(&info.name);
        let monitor = AdapterMonitor::new(&info.name, ownership.is_ours(), metrics);
        Arc::new(Self {
            id,
            monitor: Arc::new(monitor),
            info,
            outbox,
            unclaimed_outbox: Mutex::new(Some(receiver)),
            own_tasks: TaskGroup::under(ownership.clone()),
            workers: TaskGroup::under(ownership.clone()),
            ownership,
            head_at_start,
            backlog_elsewhere: Mutex::default(),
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

    /// An adapter that the settings no longer have goes by its id.
    pub(crate) fn name_of(&self, id: &AdapterId) -> Name {
        match self.with_id(id) {
            Some(adapter) => adapter.info.name.clone(),
            None => id.as_name().clone(),
        }
    }
}
