//! The earlier layers, as this one uses them.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use super::codes::Codes;
use super::hooks::OfferedHooks;
use super::loaded_copy::LoadedCopy;
use crate::cluster::{Cluster, Locks, Presences};
use crate::delivery::Delivery;
use crate::ingest::{Intake, Notifier};
use crate::log::search::Search;
use crate::log::{AuditLog, ItemIndex, Log, PolicyStore, Reader, Retention};
use crate::model::Channel;
use crate::monitoring::TimedError;
use crate::runtime::TaskGroup;

pub(crate) struct Services {
    pub(crate) log: Arc<Log>,
    pub(crate) policy: Arc<PolicyStore>,
    pub(crate) directory: LoadedCopy,
    pub(crate) audit: Arc<AuditLog>,
    pub(crate) items: Arc<ItemIndex>,
    pub(crate) reader: Reader,
    pub(crate) retention: Arc<Retention>,
    pub(crate) search: Search,
    pub(crate) notifier: Arc<Notifier>,
    /// It takes in what is posted at the console, which is no adapter.
    pub(crate) console: Intake,
    pub(crate) delivery: Arc<Delivery>,
    pub(crate) locks: Arc<Locks>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) presences: Arc<Presences>,
    pub(crate) background: TaskGroup,
    pub(crate) codes: Codes,
    pub(crate) hooks: OfferedHooks,
    /// One lock is held while the log is scanned for a stranger's statistics, and the other for a
    /// principal's. Principals thus never wait for strangers.
    pub(crate) counting: [tokio::sync::Mutex<()>; 2],
    /// Likewise, the turns to search.
    pub(crate) searching: [tokio::sync::Semaphore; 2],
    pub(crate) failed_reload: Mutex<Option<TimedError>>,
    pub(crate) open_queues: BTreeSet<Channel>,
}
