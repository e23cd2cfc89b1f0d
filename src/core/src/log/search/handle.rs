//! The index as the rest of the core holds it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, Notify, OwnedMutexGuard, watch};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::timeout;

use super::index::{Candidate, Condition, IndexError, Removal, SearchIndex};
use crate::log::store::StoreError;
use crate::model::Cursor;

/// One question holds up all others, and the deletions that wait for the index.
const LONGEST_QUESTION: Duration = Duration::from_secs(2);

const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// Why the indexer has broken off a round of its work.
#[derive(Debug, thiserror::Error)]
pub(super) enum RoundError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Index(#[from] IndexError),
}

type Slot = Option<Box<dyn SearchIndex>>;

/// Lends the index to one caller at a time, on a thread that may block.
///
/// Any failure marks the index as damaged. The indexer then resets it, which also erases whatever
/// could not be removed.
#[derive(Default)]
pub(crate) struct Search {
    index: Arc<Mutex<Slot>>,
    /// How far the log is indexed. There is none while the index is of no use.
    pub(super) position: watch::Sender<Option<Cursor>>,
    pub(super) is_damaged: Arc<AtomicBool>,
    /// Somebody waits for the index to catch up.
    pub(super) wanted: Notify,
}

impl Search {
    pub(super) async fn install(&self, index: Box<dyn SearchIndex>) {
        *self.index.lock().await = Some(index);
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.position.borrow().is_some() && !self.is_damaged.load(Ordering::Relaxed)
    }

    /// Waits a while for the index to reach a cursor, and tells whether it has.
    pub(crate) async fn reach(&self, cursor: Cursor, within: Duration) -> bool {
        let mut position = self.position.subscribe();
        if *position.borrow() < Some(cursor) {
            self.wanted.notify_one();
        }
        let reached = position.wait_for(|position| *position >= Some(cursor));
        timeout(within, reached).await.is_ok() && self.is_usable()
    }

    /// Removes a deleted message at once, however far behind the index is.
    pub(crate) async fn remove(&self, removal: Removal) {
        // After a failure the whole index is erased.
        let _ = self.with(move |index| index.remove(&[removal])).await;
    }

    pub(crate) async fn find(
        &self,
        condition: Condition,
        positions: Range<Cursor>,
        limit: usize,
    ) -> Result<Vec<Candidate>, IndexError> {
        let locking = timeout(LONGEST_WAIT, Arc::clone(&self.index).lock_owned());
        let slot = locking.await.map_err(|_| IndexError::Interrupted)?;
        let interrupt = slot.as_ref().ok_or_else(not_open)?.interrupter();
        let mut running = self.run(slot, move |index| index.find(&condition, positions, limit));
        // This goes on if the caller hangs up. It holds the index until the end, so it interrupts nobody else.
        let watching = tokio::spawn(async move {
            let finished = loop {
                match timeout(LONGEST_QUESTION, &mut running).await {
                    Ok(finished) => break finished,
                    Err(_) => interrupt(),
                }
            };
            finished.map_err(IndexError::failed)?.1
        });
        watching.await.map_err(IndexError::failed)?
    }

    pub(crate) async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn SearchIndex) -> Result<T, IndexError> + Send + 'static,
    ) -> Result<T, IndexError> {
        let slot = Arc::clone(&self.index).lock_owned().await;
        self.run(slot, work).await.map_err(IndexError::failed)?.1
    }

    fn run<T: Send + 'static>(
        &self,
        mut slot: OwnedMutexGuard<Slot>,
        work: impl FnOnce(&mut dyn SearchIndex) -> Result<T, IndexError> + Send + 'static,
    ) -> JoinHandle<(OwnedMutexGuard<Slot>, Result<T, IndexError>)> {
        let is_damaged = Arc::clone(&self.is_damaged);
        spawn_blocking(move || {
            let Some(index) = slot.as_deref_mut() else {
                return (slot, Err(not_open()));
            };
            let outcome = work(index);
            if let Err(IndexError::Failed(error)) = &outcome
                && !is_damaged.swap(true, Ordering::Relaxed)
            {
                tracing::warn!(%error, "the search index has failed, and is rebuilt");
            }
            (slot, outcome)
        })
    }
}

fn not_open() -> IndexError {
    IndexError::failed("the search index is not open")
}
