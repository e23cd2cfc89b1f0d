//! Group commit: the writes that queue up during one sync all share the next.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use rusqlite::Connection;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use windrose_core::log::store::{StoreError, StoreFuture, TailCache};
use windrose_core::model::Cursor;

use super::committer::{Committer, Job, Step};
use super::space::Space;
use super::writes::Commit;

/// The size of the queue. Each write holds its share until it is committed.
const QUEUE_BYTES: u32 = 64 << 20;
/// What a write takes beside its own bytes.
const OVERHEAD_BYTES: usize = 1024;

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
        let committer = Committer::new(connection, announce_head, tail, space);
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
