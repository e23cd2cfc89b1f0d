//! Blobs in a stream of their own, with a subject for each chunk.

use std::sync::Arc;
use std::time::Instant;

use async_nats::HeaderMap;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::ok;
use tokio::sync::Semaphore;
use windrose_core::log::store::{BlobId, BlobStore, StoreError, StoreFuture};

use super::bucket::Bucket;
use super::jetstream::{Ack, JetStreamError, NO_STREAM, PATIENCE, PAUSE, Stream};
use super::reserve;

/// Chunks share a connection with events and leases, which must never wait long behind them.
const REQUESTS_AT_ONCE: usize = 4;

#[derive(Clone)]
pub(super) struct Blobs {
    stream: Arc<Stream>,
    bucket: Arc<Bucket>,
    writers: Arc<Semaphore>,
    readers: Arc<Semaphore>,
}

impl Blobs {
    pub(super) fn new(stream: Stream, bucket: Arc<Bucket>) -> Self {
        Self {
            stream: Arc::new(stream),
            bucket,
            writers: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
            readers: Arc::new(Semaphore::new(REQUESTS_AT_ONCE)),
        }
    }

    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    fn subject_of(&self, blob: BlobId, index: impl std::fmt::Display) -> String {
        format!("{}.{blob}.{index}", self.stream.prefix)
    }

    async fn publish(self, subject: String, chunk: Bytes) -> Result<(), StoreError> {
        let began = Instant::now();
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Msg-Id", subject.as_str());
        loop {
            self.bucket.require_current()?;
            // A file must not take the space that the reserve has left.
            if reserve::is_full(&self.bucket) {
                return Err(StoreError::Full);
            }
            let turn = self.writers.acquire().await;
            let stored = self
                .stream
                .request::<Ack>(subject.clone(), headers.clone(), chunk.clone())
                .await;
            drop(turn);
            match stored {
                Ok(_) => return Ok(()),
                Err(error) if error.may_pass() && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(PAUSE).await
                }
                Err(error) => {
                    self.bucket.note_error(&error);
                    return Err(error.into());
                }
            }
        }
    }

    /// The first chunk goes last, since a blob is listed by it.
    async fn erase(&self, blob: BlobId) -> Result<(), JetStreamError> {
        let chunks = self.subject_of(blob, '*');
        let Some(first) = self.stream.next(&chunks, 1).await? else {
            return Ok(());
        };
        let last = self.stream.info().await?.state.last_seq;
        self.stream.erase(&chunks, first.seq + 1..last + 1).await?;
        self.stream.erase(&chunks, first.seq..first.seq + 1).await
    }
}

impl BlobStore for Blobs {
    fn write(&self, blob: BlobId, index: u64, chunk: Bytes) -> StoreFuture<()> {
        self.clone()
            .publish(self.subject_of(blob, index), chunk)
            .boxed()
    }

    /// Each chunk was acknowledged as an event is.
    fn sync(&self, _: BlobId) -> StoreFuture<()> {
        ok(()).boxed()
    }

    fn read(&self, blob: BlobId, index: u64) -> StoreFuture<Option<Bytes>> {
        let blobs = self.clone();
        Box::pin(async move {
            let _turn = blobs.readers.acquire().await;
            let message = blobs.stream.last(&blobs.subject_of(blob, index)).await?;
            Ok(message.map(|message| message.body))
        })
    }

    fn remove(&self, blob: BlobId) -> StoreFuture<()> {
        let blobs = self.clone();
        Box::pin(async move {
            let _turn = blobs.writers.acquire().await;
            Ok(blobs.erase(blob).await?)
        })
    }

    fn list(&self) -> StoreFuture<Vec<BlobId>> {
        let stream = Arc::clone(&self.stream);
        Box::pin(async move {
            let subjects = match stream.subjects(&format!("{}.*.0", stream.prefix)).await {
                // A cluster of format 1 has no such stream, and may be read as it is.
                Err(error) if error.is(NO_STREAM) => Vec::new(),
                listed => listed?,
            };
            let blob_in = |(subject, _): &(String, u64)| subject.rsplit('.').nth(1)?.parse().ok();
            Ok(subjects.iter().filter_map(blob_in).collect())
        })
    }
}
