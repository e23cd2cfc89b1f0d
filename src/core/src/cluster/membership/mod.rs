//! Which gateways there are, and which of them holds each adapter.

mod following;
mod leases;
mod roster;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

pub use self::roster::MemberStatus;
use super::locks::Locks;
use crate::delivery::Delivery;
use crate::log::stored::{Member, MemberId};
use crate::log::{Log, PolicyStore};
use crate::model::AdapterId;
use crate::runtime::{HeldLease, Ownership, TaskGroup};

/// This gateway's part in a cluster.
///
/// - It does an adapter's work only while it holds that adapter's lease, or has the store to
///   itself.
/// - Its list of members is as old as the last exchange of reports.
pub(crate) struct Cluster {
    id: MemberId,
    /// What people call this gateway.
    pub(crate) name: String,
    /// The adapters whose leases this gateway holds.
    held_leases: Mutex<HashMap<AdapterId, Arc<HeldLease>>>,
    /// The adapters that could not start here, and when. They are left to others for a while.
    failures: Mutex<HashMap<AdapterId, Instant>>,
    /// The gateways that are alive, this one included.
    members: Mutex<Vec<Arc<Member>>>,
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    delivery: Arc<Delivery>,
    locks: Arc<Locks>,
    /// The gateway's background tasks. When they are stopped, the gateway is stopping.
    background: TaskGroup,
    /// The task that renews the adapters' leases, and so must outlast the adapters.
    renewal: TaskGroup,
    pub(crate) ownership_changed: Notify,
}

impl Cluster {
    pub(crate) fn new(
        name: String,
        log: Arc<Log>,
        policy: Arc<PolicyStore>,
        delivery: Arc<Delivery>,
        locks: Arc<Locks>,
        background: TaskGroup,
    ) -> Self {
        Self {
            id: MemberId::generate(),
            name,
            held_leases: Mutex::default(),
            failures: Mutex::default(),
            members: Mutex::default(),
            log,
            policy,
            delivery,
            locks,
            background,
            renewal: TaskGroup::default(),
            ownership_changed: Notify::new(),
        }
    }

    /// Takes part in sharing out the adapters, until [`Self::leave`].
    pub(crate) fn join(self: &Arc<Self>) {
        if !self.log.is_alone() {
            self.renewal.spawn(leases::keep(Arc::clone(self)));
        }
    }

    /// Call it once the adapters have stopped. The others then take over at once.
    pub(crate) async fn leave(&self) {
        self.renewal.shut_down(leases::TERM / 3).await;
        if let Some(shared) = self.log.store.shared() {
            let _ = tokio::time::timeout(leases::TERM / 10, shared.leave()).await;
        }
    }

    /// Takes in what other gateways write from now on.
    pub(crate) fn follow(self: &Arc<Self>) {
        let Some(shared) = self.log.store.shared() else {
            return;
        };
        let weak = Arc::downgrade(self);
        shared.watch(Box::new(move |change| match weak.upgrade() {
            Some(cluster) => following::take_change(&cluster, change),
            None => Ok(()),
        }));
    }

    fn is_stopping(&self) -> bool {
        self.background.stop.is_cancelled()
    }

    pub(crate) fn note_failure(&self, adapter: &AdapterId) {
        self.failures.lock().insert(adapter.clone(), Instant::now());
    }

    fn has_failed(&self, adapter: &AdapterId) -> bool {
        self.failures
            .lock()
            .get(adapter)
            .is_some_and(|when| when.elapsed() < Duration::from_secs(60))
    }

    pub(crate) fn ownership_of(&self, adapter: &AdapterId) -> Ownership {
        let held_leases = self.held_leases.lock();
        match held_leases.get(adapter) {
            Some(held) if !held.has_ended() => Ownership::Held(Arc::clone(held)),
            _ if self.log.is_alone() => Ownership::Sole,
            _ => Ownership::Standby,
        }
    }

    /// Whether the chores that one gateway does for all are this one's. Two that overlap do no
    /// harm.
    pub(crate) fn is_leader(&self) -> bool {
        self.log.is_alone()
            || self.members.lock().iter().map(|member| member.id).min() == Some(self.id)
    }
}
