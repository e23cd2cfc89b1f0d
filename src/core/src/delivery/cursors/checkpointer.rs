//! The task that stores all cursors that have moved, ten times a second.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::{try_join, try_join_all};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::folding::fold_checkpoints;
use super::saved::raise_cursor;
use crate::delivery::destination::Destination;
use crate::log::store::StoreError;
use crate::log::stored::tables::CHECKPOINTS;
use crate::log::stored::{Checkpoint, CheckpointId, EndpointKey};
use crate::log::{Log, PolicyStore};
use crate::model::{Cursor, Target};

/// A crash repeats what was delivered in this time.
const SAVE_EVERY: Duration = Duration::from_millis(100);
/// After a quiet time, those who get the same event are waited for this long.
const GATHER_FOR: Duration = Duration::from_millis(5);
/// Fewer endpoints than this each get their own record.
const LEAST_TOGETHER: usize = 8;
/// Such a checkpoint takes 150 kB, which any store takes.
const MOST_TOGETHER: usize = 4096;
const MAX_CHECKPOINTS: usize = 128;

/// Stores cursors, so that no delivery waits for that.
pub(crate) struct Checkpointer {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    /// Each destination is here at most once.
    moved: Mutex<Vec<Arc<Destination>>>,
    has_moved: Notify,
    /// It is locked while a save is under way.
    written: tokio::sync::Mutex<Written>,
    is_failing: watch::Sender<bool>,
}

/// The checkpoints of this run that hold some endpoint's newest cursor.
#[derive(Default)]
struct Written {
    newest_in: HashMap<EndpointKey, CheckpointId>,
    /// For how many endpoints each is the newest. One with none is yet to be deleted.
    uses: HashMap<CheckpointId, usize>,
}

impl Written {
    fn note_saved(&mut self, endpoint: EndpointKey, checkpoint: Option<CheckpointId>) {
        let earlier = match checkpoint {
            Some(checkpoint) => {
                *self.uses.entry(checkpoint).or_default() += 1;
                self.newest_in.insert(endpoint, checkpoint)
            }
            None => self.newest_in.remove(&endpoint),
        };
        if let Some(uses) = earlier.and_then(|earlier| self.uses.get_mut(&earlier)) {
            *uses -= 1;
        }
    }

    fn take_unused(&mut self) -> Vec<CheckpointId> {
        let unused = self.uses.extract_if(|_, uses| *uses == 0);
        unused.map(|(checkpoint, _)| checkpoint).collect()
    }
}

/// The writes of one save.
#[derive(Default)]
struct Save {
    own: Vec<(Target, Option<EndpointKey>, Cursor)>,
    checkpoints: Vec<Checkpoint>,
}

impl Checkpointer {
    pub(crate) fn new(log: Arc<Log>, policy: Arc<PolicyStore>) -> Self {
        Self {
            log,
            policy,
            moved: Mutex::default(),
            has_moved: Notify::new(),
            written: tokio::sync::Mutex::default(),
            is_failing: watch::Sender::default(),
        }
    }

    /// Call this only once all that explains the events behind the cursor is stored.
    pub(crate) fn note_moved(&self, destination: &Arc<Destination>) {
        if !std::mem::replace(&mut destination.progress.lock().is_unsaved, true) {
            let mut moved = self.moved.lock();
            moved.push(Arc::clone(destination));
            if moved.len() == 1 {
                self.has_moved.notify_one();
            }
        }
    }

    /// A backlog must not go out while no cursor can be stored, or a crash would repeat all of it.
    pub(crate) fn is_working(&self) -> bool {
        !*self.is_failing.borrow()
    }

    pub(crate) async fn await_working(&self) {
        if !self.is_working() {
            let _ = self
                .is_failing
                .subscribe()
                .wait_for(|is_failing| !is_failing)
                .await;
        }
    }

    /// Never returns.
    pub(crate) async fn run(&self) {
        loop {
            self.has_moved.notified().await;
            sleep(GATHER_FOR).await;
            let began = Instant::now();
            let outcome = self.save().await;
            let was_failing = self.is_failing.send_replace(outcome.is_err());
            if let Err(error) = outcome
                && !was_failing
                && !matches!(error, StoreError::CutOff(_))
            {
                tracing::error!(%error, "cannot store how far deliveries have got, so they wait");
            }
            sleep_until(began + SAVE_EVERY - GATHER_FOR).await;
        }
    }

    /// Stores every cursor that has moved. If it fails or is cancelled, the next call does that.
    pub(crate) async fn save(&self) -> Result<(), StoreError> {
        let mut written = self.written.lock().await;
        let mut unsaved = Unsaved {
            checkpointer: self,
            destinations: std::mem::take(&mut self.moved.lock()),
        };
        let save = self.plan(&unsaved.destinations);
        self.write(&save).await?;
        unsaved.destinations.clear();

        for endpoint in save.own.iter().filter_map(|(_, endpoint, _)| *endpoint) {
            written.note_saved(endpoint, None);
        }
        for checkpoint in &save.checkpoints {
            for (endpoint, _) in checkpoint.entries() {
                written.note_saved(endpoint, Some(checkpoint.id));
            }
        }
        if let Err(error) = self.tidy(&mut written).await {
            tracing::debug!(%error, "outdated checkpoints are left for upkeep");
        }
        Ok(())
    }

    fn plan(&self, moved: &[Arc<Destination>]) -> Save {
        let state = self.policy.read();
        let mut save = Save::default();
        let mut endpoints = Vec::new();
        for destination in moved {
            let cursor = destination.take_unsaved_cursor();
            let target = &destination.target;
            match target {
                Target::Leg(_) => save.own.push((target.clone(), None, cursor)),
                // An endpoint that has been removed must leave no record.
                Target::Endpoint(address) => {
                    let key = state.endpoint(address).map(EndpointKey::of);
                    endpoints.extend(key.map(|key| (target, key, cursor)));
                }
            }
        }
        for together in endpoints.chunks(MOST_TOGETHER) {
            if together.len() >= LEAST_TOGETHER {
                let entries = together.iter().map(|(_, key, cursor)| (*key, *cursor));
                save.checkpoints.push(Checkpoint::of(entries));
            } else {
                for (target, key, cursor) in together {
                    save.own.push((Target::clone(target), Some(*key), *cursor));
                }
            }
        }
        save
    }

    async fn write(&self, save: &Save) -> Result<(), StoreError> {
        let records = &self.log.records;
        let mut own = Vec::new();
        for (target, _, cursor) in &save.own {
            own.push(raise_cursor(records, target.clone(), *cursor));
        }
        let put =
            |checkpoint: &Checkpoint| records.put(&CHECKPOINTS.key(&checkpoint.id), checkpoint);
        try_join(
            try_join_all(own),
            try_join_all(save.checkpoints.iter().map(put)),
        )
        .await?;
        Ok(())
    }

    async fn tidy(&self, written: &mut Written) -> Result<(), StoreError> {
        let records = &self.log.records;
        let delete = |id: CheckpointId| records.delete(&CHECKPOINTS.key(&id));
        try_join_all(written.take_unused().into_iter().map(delete)).await?;
        if written.uses.len() > MAX_CHECKPOINTS {
            fold_checkpoints(records, &self.policy, MAX_CHECKPOINTS / 2).await?;
            let left = records.list(&CHECKPOINTS.all()).await?;
            let left: HashSet<CheckpointId> = left.iter().map(|checkpoint| checkpoint.id).collect();
            written.uses.retain(|id, _| left.contains(id));
            written.newest_in.retain(|_, id| left.contains(id));
        }
        Ok(())
    }
}

/// Gives its destinations back to the checkpointer when it is dropped.
struct Unsaved<'a> {
    checkpointer: &'a Checkpointer,
    destinations: Vec<Arc<Destination>>,
}

impl Drop for Unsaved<'_> {
    fn drop(&mut self) {
        for destination in &self.destinations {
            self.checkpointer.note_moved(destination);
        }
    }
}
