//! Keeping other gateways out while something is read and then changed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use tokio::sync::oneshot;
use tokio::time::{interval_at, timeout};

use super::lease::Lease;
use crate::gateway::Core;
use crate::store::{Extent, StoreError};

/// How long the others wait for a gateway that has died in the middle of a change.
const TERM: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const WAIT_AT_MOST: Duration = Duration::from_secs(12);

/// Lasts until it is dropped. All that was stored before it began can be read.
pub struct Exclusive {
    _held: Option<oneshot::Sender<()>>,
}

impl Core {
    /// It does not keep this gateway's own tasks apart, which need a lock of their own first.
    pub(crate) async fn exclude_others(self: &Arc<Self>, name: &str) -> Result<Exclusive, StoreError> {
        if self.is_alone() {
            return Ok(Exclusive { _held: None });
        }
        let (answer, answered) = oneshot::channel();
        // A task of its own gives the lease up even if the caller has gone.
        tokio::spawn(hold(Arc::clone(self), Lease::new(name, TERM), answer));
        answered.await.map_err(StoreError::failed)?
    }

    /// Waits until no other change to the state is under way.
    pub(crate) async fn turn_alone(self: &Arc<Self>) -> Result<impl Send + use<>, StoreError> {
        Ok((Arc::clone(&self.turns).write_owned().await, self.exclude_changes().await?))
    }

    /// For changes that touch nothing of others', and so can share a sync.
    pub(crate) async fn shared_turn(self: &Arc<Self>) -> Result<impl Send + use<>, StoreError> {
        Ok((Arc::clone(&self.turns).read_owned().await, self.exclude_changes().await?))
    }

    async fn exclude_changes(self: &Arc<Self>) -> Result<Option<impl Send + use<>>, StoreError> {
        if self.is_alone() {
            return Ok(None);
        }
        Ok(Some((Arc::clone(&self.cluster.next_change).lock_owned().await, self.exclude_others("state").await?)))
    }
}

async fn hold(core: Arc<Core>, lease: Lease, answer: oneshot::Sender<Result<Exclusive, StoreError>>) {
    let (held, mut released) = oneshot::channel();
    drop(answer.send(acquire(&core, &lease).await.map(|()| Exclusive { _held: Some(held) })));
    let mut renewals = interval_at((Instant::now() + RENEW_EVERY).into(), RENEW_EVERY);
    loop {
        tokio::select! {
            _ = &mut released => break,
            _ = renewals.tick() => drop(lease.take(&core).await),
        }
    }
    lease.give_up(&core).await;
    core.cluster.vacated.send_replace(());
}

async fn acquire(core: &Core, lease: &Lease) -> Result<(), StoreError> {
    let (began, mut vacated) = (Instant::now(), core.cluster.vacated.subscribe());
    while lease.take(core).await?.is_none() {
        if began.elapsed() > WAIT_AT_MOST {
            return Err(StoreError::Busy);
        }
        drop(timeout(RENEW_EVERY / 4, vacated.changed()).await);
    }
    OptionFuture::from(core.store.shared().map(|shared| shared.catch_up(Extent::RecordsAndEvents)))
        .await
        .unwrap_or(Ok(()))
}
