//! Keeping other gateways out while something is read and then changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::time::{interval_at, timeout};

use super::lease::Lease;
use crate::log::store::{Extent, StoreError};
use crate::log::{Log, await_everywhere};
use crate::runtime::HeldLease;

/// How long the others wait for a gateway that has died in the middle of a change.
const TERM: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const WAIT_AT_MOST: Duration = Duration::from_secs(12);

/// A lock that keeps other gateways out until it is dropped. All that was stored before it began
/// can be read. If it runs out meanwhile, changes of the policy fail until it is dropped.
pub struct Exclusive {
    _held: Option<(oneshot::Sender<()>, Arc<HeldLease>)>,
}

/// Keeps changes apart, on this gateway and across the cluster.
pub(crate) struct Locks {
    log: Arc<Log>,
    /// It is held while the policy is changed in several steps.
    local: Arc<tokio::sync::RwLock<()>>,
    /// This gateway's changes ask for the cluster's lock one at a time.
    next_change: Arc<tokio::sync::Mutex<()>>,
    /// Marks each lease that is given up.
    pub(super) vacated: watch::Sender<()>,
}

impl Locks {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self {
            log,
            local: Arc::default(),
            next_change: Arc::default(),
            vacated: watch::Sender::default(),
        }
    }

    /// Takes a named lock across the cluster. It does not keep this gateway's own tasks apart,
    /// which need a lock of their own first.
    pub(crate) async fn exclude_others(
        self: &Arc<Self>,
        name: &str,
    ) -> Result<Exclusive, StoreError> {
        if self.log.is_alone() {
            return Ok(Exclusive { _held: None });
        }
        let (answer, answered) = oneshot::channel();
        // A task of its own gives the lease up even if the caller has gone.
        tokio::spawn(hold(Arc::clone(self), Lease::new(name, TERM), answer));
        answered.await.map_err(StoreError::failed)?
    }

    /// Waits until no other change to the state is under way.
    pub(crate) async fn lock_alone(self: &Arc<Self>) -> Result<impl Send + use<>, StoreError> {
        let local = Arc::clone(&self.local).write_owned().await;
        let cluster = self.exclude_changes().await?;
        Ok((local, cluster))
    }

    /// Takes the lock for changes that touch nothing of others', and so can share a sync.
    pub(crate) async fn lock_shared(self: &Arc<Self>) -> Result<impl Send + use<>, StoreError> {
        let local = Arc::clone(&self.local).read_owned().await;
        let cluster = self.exclude_changes().await?;
        Ok((local, cluster))
    }

    async fn exclude_changes(self: &Arc<Self>) -> Result<Option<impl Send + use<>>, StoreError> {
        if self.log.is_alone() {
            return Ok(None);
        }
        let turn = Arc::clone(&self.next_change).lock_owned().await;
        let exclusive = self.exclude_others("state").await?;
        // A change that is tried again may find itself done, and is then answered with no write.
        await_everywhere(&*self.log.store, []).await;
        Ok(Some((turn, exclusive)))
    }
}

async fn hold(
    locks: Arc<Locks>,
    lease: Lease,
    answer: oneshot::Sender<Result<Exclusive, StoreError>>,
) {
    let (held, mut released) = oneshot::channel();
    let acquired = acquire(&locks, &lease).await.map(HeldLease::new);
    let term = acquired.as_ref().map(Arc::downgrade).unwrap_or_default();
    if let Ok(term) = &acquired {
        locks.log.fence.add(term);
    }
    // `held` is dropped if the lease was not had or the caller has gone, which ends the loop below.
    let _ = answer.send(acquired.map(|term| Exclusive {
        _held: Some((held, term)),
    }));
    let mut renewals = interval_at((Instant::now() + RENEW_EVERY).into(), RENEW_EVERY);
    loop {
        tokio::select! {
            _ = &mut released => break,
            _ = renewals.tick() => {
                if let Ok(Some(until)) = lease.take(&locks.log).await
                    && let Some(term) = term.upgrade()
                {
                    term.extend(until);
                }
            }
        }
    }
    lease.give_up(&locks.log).await;
    locks.vacated.send_replace(());
}

/// Gives the time until which the lease holds.
async fn acquire(locks: &Locks, lease: &Lease) -> Result<Instant, StoreError> {
    let began = Instant::now();
    let mut vacated = locks.vacated.subscribe();
    let until = loop {
        if let Some(until) = lease.take(&locks.log).await? {
            break until;
        }
        if began.elapsed() > WAIT_AT_MOST {
            return Err(StoreError::Busy);
        }
        let _ = timeout(RENEW_EVERY / 4, vacated.changed()).await;
    };
    if let Some(shared) = locks.log.store.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    Ok(until)
}
