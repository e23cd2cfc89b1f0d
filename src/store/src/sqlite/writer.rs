//! Group commit: the writes that queue up during one sync all share the next.

use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, iter};

use jiff::Timestamp;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use windrose_core::log::store::{StoreError, StoreFuture, TailCache};
use windrose_core::model::Cursor;

use super::erasure::WalEraser;
use super::space::Space;
use super::writes::Commit;
use crate::store_metrics;

/// The size of the queue. Each write holds its share until it is committed.
const QUEUE_BYTES: u32 = 64 << 20;
/// What a write takes beside its own bytes.
const OVERHEAD_BYTES: usize = 1024;
/// The most writes in one commit. It keeps the first from waiting for an endless stream of others.
const GROUP: usize = 1024;
const MEASURE_EVERY: Duration = Duration::from_millis(500);

/// Runs inside the transaction, and returns what to do once that is durable.
type Step = Box<dyn FnOnce(&mut Commit<'_>) -> rusqlite::Result<Success> + Send>;
type Success = Box<dyn FnOnce()>;

enum Job {
    Write {
        step: Step,
        failure: oneshot::Sender<StoreError>,
        share: OwnedSemaphorePermit,
    },
    Stop,
}

/// The handle of the one thread that writes to the database.
///
/// - Writes are committed in the order in which they were queued, and answered only once they are
///   durable.
/// - The writes of a group share one transaction, so all fail if one does.
/// - Dropping the handle waits for what is queued.
pub(super) struct Writer {
    queue: mpsc::Sender<Job>,
    room: Arc<Semaphore>,
    head: watch::Receiver<Cursor>,
    thread: Option<JoinHandle<()>>,
}

impl Writer {
    pub(super) fn spawn(
        connection: Connection,
        head: Cursor,
        tail: Arc<TailCache>,
        space: Arc<Space>,
    ) -> io::Result<Self> {
        let (queue, jobs) = mpsc::channel();
        let (announce_head, head) = watch::channel(head);
        let committer = Committer {
            connection,
            head: announce_head,
            tail,
            space,
            eraser: WalEraser::new(),
            measured: Instant::now(),
            was_full: false,
        };
        let thread = thread::Builder::new()
            .name("store-writer".into())
            .spawn(move || committer.run(&jobs))?;
        Ok(Self {
            queue,
            room: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            head,
            thread: Some(thread),
        })
    }

    pub(super) fn head(&self) -> watch::Receiver<Cursor> {
        self.head.clone()
    }

    /// Queues a write of `size` bytes at once, or refuses it.
    pub(super) fn write_now<T: Send + 'static>(
        &self,
        size: usize,
        write: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<StoreFuture<T>, StoreError> {
        let share = Arc::clone(&self.room)
            .try_acquire_many_owned(share_of(size))
            .map_err(|_| StoreError::Busy)?;
        Ok(enqueue(&self.queue, share, write))
    }

    /// Queues a write of `size` bytes once there is room.
    pub(super) fn write<T: Send + 'static>(
        &self,
        size: usize,
        write: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T> + Send + 'static,
    ) -> StoreFuture<T> {
        let room = Arc::clone(&self.room);
        let queue = self.queue.clone();
        Box::pin(async move {
            let share = room
                .acquire_many_owned(share_of(size))
                .await
                .map_err(StoreError::failed)?;
            enqueue(&queue, share, write).await
        })
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        let _ = self.queue.send(Job::Stop);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

fn share_of(size: usize) -> u32 {
    u32::try_from(size + OVERHEAD_BYTES).map_or(QUEUE_BYTES, |share| share.min(QUEUE_BYTES))
}

fn enqueue<T: Send + 'static>(
    queue: &mpsc::Sender<Job>,
    share: OwnedSemaphorePermit,
    write: impl FnOnce(&mut Commit<'_>) -> rusqlite::Result<T> + Send + 'static,
) -> StoreFuture<T> {
    let (success, value) = oneshot::channel();
    let (failure, error) = oneshot::channel();
    let step: Step = Box::new(move |commit| {
        let value = write(commit)?;
        Ok(Box::new(move || {
            let _ = success.send(value);
        }))
    });
    let _ = queue.send(Job::Write {
        step,
        failure,
        share,
    });
    Box::pin(async move {
        if let Ok(value) = value.await {
            return Ok(value);
        }
        match error.await {
            Ok(error) => Err(error),
            Err(_) => Err(StoreError::failed("it is closed")),
        }
    })
}

struct Committer {
    connection: Connection,
    head: watch::Sender<Cursor>,
    tail: Arc<TailCache>,
    space: Arc<Space>,
    eraser: WalEraser,
    measured: Instant,
    was_full: bool,
}

impl Committer {
    fn run(mut self, jobs: &mpsc::Receiver<Job>) {
        let mut stopping = false;
        let mut was_failing = false;
        self.measure();
        while !stopping {
            self.eraser.run_if_due(&self.connection);
            let first = match jobs.recv_timeout(MEASURE_EVERY) {
                Ok(first) => first,
                Err(RecvTimeoutError::Timeout) => {
                    self.measure();
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let mut steps = Vec::new();
            let mut waiting = Vec::new();
            for job in iter::once(first).chain(jobs.try_iter()).take(GROUP) {
                match job {
                    Job::Write {
                        step,
                        failure,
                        share,
                    } => {
                        steps.push(step);
                        waiting.push((failure, share));
                    }
                    Job::Stop => stopping = true,
                }
            }
            let began = Instant::now();
            let outcome = self.commit(steps);
            store_metrics::note_commit(began.elapsed(), outcome.is_ok());
            if let Err(error) = &outcome {
                if !was_failing {
                    tracing::error!(
                        %error,
                        "cannot write to the store; senders are asked to try again"
                    );
                }
                self.measure();
                // A disk with no space left can also show as a failure to sync, or to grow a file.
                let is_full = error.sqlite_error_code() == Some(ErrorCode::DiskFull)
                    || self.space.is_exhausted();
                let error = if is_full {
                    StoreError::Full
                } else {
                    StoreError::failed(error)
                };
                for (failure, _share) in waiting {
                    let _ = failure.send(error.clone());
                }
            }
            was_failing = outcome.is_err();
            if self.measured.elapsed() >= MEASURE_EVERY {
                self.measure();
            }
        }
    }

    fn measure(&mut self) {
        let _ = self.space.measure(&self.connection);
        self.measured = Instant::now();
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

    fn commit(&mut self, steps: Vec<Step>) -> rusqlite::Result<()> {
        let transaction = self
            .connection
            .transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut commit = Commit::new(&transaction, Timestamp::now(), *self.head.borrow());
        let successes = steps
            .into_iter()
            .map(|step| step(&mut commit))
            .collect::<Result<Vec<_>, _>>()?;
        let Commit {
            head,
            appended,
            trimmed_through,
            erases_earlier_values,
            ..
        } = commit;
        transaction.commit()?;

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
            self.measure();
        }
        // The head moves before the answers go out, so that no caller holds a cursor beyond it.
        self.head
            .send_if_modified(|announced| std::mem::replace(announced, head) != head);
        for success in successes {
            success();
        }
        Ok(())
    }
}
