//! The thread that writes to the database.

use std::iter;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{OwnedSemaphorePermit, oneshot, watch};
use windrose_core::log::store::{StoreError, TailCache};
use windrose_core::model::Cursor;

use super::answers::{self, Answers};
use super::checkpointer::Checkpointer;
use super::erasure::WalEraser;
use super::placements;
use super::space::Space;
use super::writes::Commit;
use crate::store_metrics;

/// The most writes in one commit. It keeps the first from waiting for an endless stream of others.
const GROUP: usize = 1024;
/// The write-ahead log must hold a whole commit, and keeps that size for a while.
const GROUP_BYTES: usize = 2 << 20;
const TIDY_EVERY: Duration = Duration::from_millis(500);
/// A query looks through this many events in about half a millisecond.
const MAX_UNPLACED: usize = 2048;
/// Fewer rows than this are not worth a commit of their own.
const LEAST_TO_INDEX: usize = 64;

/// Runs inside the transaction, and returns what to do once that is durable.
pub(super) type Step = Box<dyn FnOnce(&mut Commit<'_>) -> rusqlite::Result<Success> + Send>;
type Success = Box<dyn FnOnce()>;

pub(super) enum Job {
    Write {
        step: Step,
        failure: oneshot::Sender<StoreError>,
        share: OwnedSemaphorePermit,
    },
    Stop,
}

/// The writes that share one commit.
#[derive(Default)]
struct Group {
    steps: Vec<Step>,
    waiting: Vec<(oneshot::Sender<StoreError>, OwnedSemaphorePermit)>,
    is_last: bool,
}

impl Group {
    fn of(jobs: impl Iterator<Item = Job>) -> Self {
        let mut group = Self::default();
        let mut bytes = 0;
        for job in jobs.take(GROUP) {
            match job {
                Job::Write {
                    step,
                    failure,
                    share,
                } => {
                    bytes += share.num_permits();
                    group.steps.push(step);
                    group.waiting.push((failure, share));
                }
                Job::Stop => group.is_last = true,
            }
            if bytes >= GROUP_BYTES {
                break;
            }
        }
        group
    }
}

pub(super) struct Committer {
    checkpointer: Checkpointer,
    connection: Connection,
    head: watch::Sender<Cursor>,
    tail: Arc<TailCache>,
    space: Arc<Space>,
    answers: Answers,
    /// How many events have been appended since they were last placed.
    unplaced: usize,
    eraser: WalEraser,
    tidied: Instant,
    was_full: bool,
    was_failing: bool,
}

impl Committer {
    pub(super) fn new(
        connection: Connection,
        head: watch::Sender<Cursor>,
        tail: Arc<TailCache>,
        space: Arc<Space>,
    ) -> Self {
        Self {
            checkpointer: Checkpointer::default(),
            connection,
            head,
            tail,
            space,
            answers: Answers::default(),
            // The last run may have left some.
            unplaced: LEAST_TO_INDEX,
            eraser: WalEraser::new(),
            tidied: Instant::now(),
            was_full: false,
            was_failing: false,
        }
    }

    pub(super) fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        self.measure();
        loop {
            match jobs.recv_timeout(TIDY_EVERY) {
                Ok(first) => {
                    let group = Group::of(iter::once(first).chain(jobs.try_iter()));
                    let is_last = group.is_last;
                    self.write(group);
                    if is_last {
                        return;
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.tidy();
        }
    }

    fn write(&mut self, Group { steps, waiting, .. }: Group) {
        let began = Instant::now();
        let outcome = self.commit(|commit| steps.into_iter().map(|step| step(commit)).collect());
        store_metrics::note_commit(began.elapsed(), outcome.is_ok());
        let was_failing = std::mem::replace(&mut self.was_failing, outcome.is_err());
        let successes: Vec<Success> = match outcome {
            Ok(successes) => successes,
            Err(error) => {
                if !was_failing {
                    tracing::error!(%error, "cannot write to the store; senders are asked to try again");
                }
                let error = self.explain(error);
                for (failure, _share) in waiting {
                    let _ = failure.send(error.clone());
                }
                return;
            }
        };
        for success in successes {
            success();
        }
    }

    fn explain(&mut self, error: rusqlite::Error) -> StoreError {
        self.measure();
        // A disk with no space left can also show as a failure to sync, or to grow a file.
        if error.sqlite_error_code() == Some(ErrorCode::DiskFull) || self.space.is_exhausted() {
            StoreError::Full
        } else {
            StoreError::failed(error)
        }
    }

    /// Does the work that no sender waits for, if any is due.
    fn tidy(&mut self) {
        let is_time = self.tidied.elapsed() >= TIDY_EVERY;
        let is_due =
            |count: usize, most: usize| count >= most || (is_time && count >= LEAST_TO_INDEX);
        // After a failure, the next round does the same again.
        if is_due(self.unplaced, MAX_UNPLACED)
            && self
                .commit(|commit| placements::catch_up(commit.connection))
                .is_ok()
        {
            self.unplaced = 0;
        }
        if is_due(self.answers.count_unindexed(), answers::MAX_UNINDEXED) {
            let _ = self.commit(|commit| commit.index_answers());
        }
        self.checkpointer.start_if_due(&self.connection);
        self.eraser.run_if_due(&self.connection);
        if is_time {
            self.measure();
            self.tidied = Instant::now();
        }
    }

    fn measure(&mut self) {
        let _ = self.space.measure(&self.connection);
        let is_full = self.space.usage().is_full;
        let was_full = std::mem::replace(&mut self.was_full, is_full);
        match (was_full, is_full) {
            (false, true) => tracing::error!(
                "the disk is nearly full, so new events are refused; free some space, or set `store.max_size`"
            ),
            (true, false) => tracing::info!("the disk has room again"),
            _ => {}
        }
    }

    /// Once it returns, the head has moved. So no caller is given a cursor beyond that.
    fn commit<T>(
        &mut self,
        write: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<T> {
        // It is put back only if the transaction succeeds.
        let mut answers = std::mem::take(&mut self.answers);
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let head = *self.head.borrow();
        let mut commit = Commit::new(&transaction, &mut answers, Timestamp::now(), head);
        let value = write(&mut commit)?;
        let Commit {
            head,
            appended,
            trimmed_through,
            erases_earlier_values,
            is_flush,
            ..
        } = commit;
        transaction.commit()?;

        self.answers = answers;
        self.unplaced += appended.len();
        self.tail.extend(appended, head);
        if erases_earlier_values {
            self.eraser.note_deletion();
        }
        if let Some(cursor) = trimmed_through {
            self.tail.forget_through(cursor);
            self.eraser.note_deletion();
            let _ = self
                .connection
                .pragma(None, "wal_checkpoint", "PASSIVE", |_| Ok(()));
        }
        if is_flush || trimmed_through.is_some() {
            self.measure();
        }
        self.head
            .send_if_modified(|announced| std::mem::replace(announced, head) != head);
        Ok(value)
    }
}
