//! Several gateways on one store: who does which work, and how each learns what the others have decided.
//!
//! A gateway whose store is its own does all the work, and never waits here.

mod duties;
mod exclusive;
mod following;
mod lease;
mod roster;
mod tenure;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub(crate) use self::duties::{keep, leave};
pub use self::exclusive::Exclusive;
pub(crate) use self::following::{PrefixObserver, follow};
pub use self::roster::MemberStatus;
use self::roster::{Member, MemberId};
pub(crate) use self::tenure::Duty;
use self::tenure::Tenure;
use crate::AdapterId;
use crate::gateway::Core;
use crate::store::StoreError;

pub(crate) struct Cluster {
    id: MemberId,
    /// For people.
    pub(crate) name: String,
    /// The adapters whose leases this gateway holds.
    tenures: Mutex<HashMap<AdapterId, Arc<Tenure>>>,
    /// The adapters that could not start here, and when. They are left to others for a while.
    failures: Mutex<HashMap<AdapterId, Instant>>,
    /// Those that are alive, this one included.
    members: Mutex<Vec<Arc<Member>>>,
    /// Marks each lease that is given up.
    vacated: watch::Sender<()>,
    /// This gateway's changes ask for the cluster's lock one at a time.
    next_change: Arc<tokio::sync::Mutex<()>>,
    pub(crate) duties_changed: Notify,
}

impl Cluster {
    pub(crate) fn new(name: String) -> Self {
        let (tenures, failures, members, vacated, next_change, duties_changed) = Default::default();
        Self { id: MemberId::generate(), name, tenures, failures, members, vacated, next_change, duties_changed }
    }

    pub(crate) fn note_failure(&self, adapter: &AdapterId) {
        self.failures.lock().insert(adapter.clone(), Instant::now());
    }

    fn has_failed(&self, adapter: &AdapterId) -> bool {
        self.failures.lock().get(adapter).is_some_and(|when| when.elapsed() < Duration::from_secs(60))
    }
}

impl Core {
    pub(crate) fn is_alone(&self) -> bool {
        self.store.shared().is_none()
    }

    pub(crate) fn duty_for(&self, adapter: &AdapterId) -> Duty {
        match self.cluster.tenures.lock().get(adapter).filter(|tenure| !tenure.has_ended()) {
            Some(tenure) => Duty::Held(Arc::clone(tenure)),
            None if self.is_alone() => Duty::Sole,
            None => Duty::Standby,
        }
    }

    /// Whether the chores that one gateway does for all are this one's. Two that overlap do no harm.
    pub(crate) fn is_keeper(&self) -> bool {
        self.is_alone() || self.cluster.members.lock().iter().map(|member| member.id).min() == Some(self.cluster.id)
    }

    /// Nothing may be decided by rules that others may have changed.
    pub(crate) fn require_current(&self) -> Result<(), StoreError> {
        self.store.shared().map_or(Ok(()), |shared| shared.require_current())
    }

    pub(crate) async fn await_current(&self) {
        while self.require_current().is_err() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}
