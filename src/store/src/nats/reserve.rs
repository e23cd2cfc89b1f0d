//! Space that is held back, so that a full JetStream can still take the writes that make room in
//! it.
//!
//! A client cannot see a node's limit, and JetStream refuses every write beyond it, records
//! included. So the reserve is a stream of filler. When a write is refused, that stream is deleted,
//! and every gateway refuses events until it fits again. Meanwhile deliveries and retention go on
//! in the space that it left.
//!
//! Nothing less than a whole stream would do: full nodes choose no leader for a stream, and so take
//! no purge of it.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;
use futures::future::try_join4;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;
use windrose_core::log::store::{Record, StoreError, Usage};

use super::bucket::{Bucket, OWN};
use super::jetstream::{Info, JetStreamError, NO_STREAM, Stream};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// The size of one message of filler, which is well below NATS's default `max_payload`.
const BLOCK_BYTES: u64 = 256 << 10;
const LEAST_BYTES: u64 = 1 << 20;
/// Space for the records that are written while events are refused.
const BYTES_FOR_RECORDS: u64 = 16 << 20;
/// A refill that fails can cost the streams their leaders, so it is tried seldom unless the store
/// has shrunk.
const REFILL_AFTER: Duration = Duration::from_secs(120);

pub(super) fn is_full(bucket: &Bucket) -> bool {
    bucket.refusal.is_pending.load(Ordering::Relaxed) || bucket.get(&full_key()).is_some()
}

/// The record under this key exists while the reserve is given up, and holds how large the store
/// was then.
fn full_key() -> String {
    format!("{OWN}full")
}

/// What the streams of the log, its index and the files take, with the records.
pub(super) async fn bytes_in_use(
    [log, index, files]: [&Stream; 3],
    bucket: &Bucket,
) -> Result<Usage, StoreError> {
    let size = async |stream: &Stream| {
        let info: Info = stream.ask_once("INFO", &Value::Null).await?;
        Ok(info.state.bytes)
    };
    // A cluster of format 1 lacks two streams, and may be read as it is.
    let size_if_any = async |stream: &Stream| match size(stream).await {
        Err(error) if JetStreamError::is(&error, NO_STREAM) => Ok(0),
        size => size,
    };
    let (events, pointers, blob_bytes, records) = try_join4(
        size(log),
        size_if_any(index),
        size_if_any(files),
        size(&bucket.stream),
    )
    .await?;
    Ok(Usage {
        bytes: events + pointers + blob_bytes + records,
        blob_bytes,
        ..Usage::default()
    })
}

pub(super) struct Reserve {
    stream: Stream,
    /// The streams of the log, of its index and of the files.
    counted: [Stream; 3],
    bucket: Arc<Bucket>,
    /// The store's size at the last check, or `None` before the first.
    in_use: Option<u64>,
}

impl Reserve {
    pub(super) fn new(stream: Stream, counted: [Stream; 3], bucket: Arc<Bucket>) -> Self {
        Self {
            stream,
            counted,
            bucket,
            in_use: None,
        }
    }

    pub(super) async fn keep(mut self) {
        let mut was_full = false;
        let mut was_refused = false;
        loop {
            let outcome = self.check().await;
            let is_refused = matches!(outcome, Err(StoreError::Failed(_)));
            if is_refused
                && !was_refused
                && let Err(error) = outcome
            {
                tracing::error!(
                    stream = self.stream.name,
                    %error,
                    "cannot keep a reserve of space; allow this stream"
                );
            }
            match (was_full, is_full(&self.bucket)) {
                (false, true) => tracing::error!(
                    "JetStream is full, so new events are refused; raise its limit, shorten `retain` or set `store.max_size`"
                ),
                (true, false) => tracing::info!("JetStream has room again"),
                _ => {}
            }
            was_full = is_full(&self.bucket);
            was_refused = is_refused;
            let _ = timeout(CHECK_EVERY, self.bucket.refusal.wake.notified()).await;
        }
    }

    async fn check(&mut self) -> Result<(), StoreError> {
        if self.bucket.refusal.is_pending.load(Ordering::Relaxed) {
            return self.give_up().await;
        }
        let in_use = bytes_in_use(self.counted.each_ref(), &self.bucket)
            .await?
            .bytes;
        let has_just_started = self.in_use.replace(in_use).is_none();
        let Some(full) = self.bucket.get(&full_key()) else {
            return self.fill(in_use).await;
        };
        let has_waited = self
            .bucket
            .age_of(&full.key)
            .is_some_and(|age| age > REFILL_AFTER);
        if has_just_started || has_waited || has_shrunk(&full, in_use) {
            self.fill(in_use).await?;
            self.bucket
                .put_once(&full.key, Some(full.revision.0), None)
                .await?;
        }
        Ok(())
    }

    /// The reserve grows with the store, so that a small limit is not all taken by it.
    async fn fill(&self, in_use: u64) -> Result<(), StoreError> {
        // A node checks its limit before it stores a message, so the last one can pass it by its
        // whole size.
        let most = self.stream.client.max_payload() as u64 + BYTES_FOR_RECORDS;
        let wanted = (LEAST_BYTES + (in_use / 2).min(most)) / BLOCK_BYTES;
        self.add_blocks(wanted).await.map_err(|error| {
            self.bucket.note_error(&error);
            if matches!(error, JetStreamError::Refused { .. }) {
                StoreError::failed(error)
            } else {
                error.into()
            }
        })
    }

    async fn add_blocks(&self, wanted: u64) -> Result<(), JetStreamError> {
        let info: Info = match self.stream.ask_once("INFO", &Value::Null).await {
            Err(error) if error.is(NO_STREAM) => self.create().await?,
            answer => answer?,
        };
        for block in info.state.bytes / BLOCK_BYTES..wanted {
            let subject = format!("{}.{block}", self.stream.prefix);
            let filler = vec![0; BLOCK_BYTES as usize];
            self.stream
                .request::<IgnoredAny>(subject, HeaderMap::new(), Bytes::from(filler))
                .await?;
        }
        Ok(())
    }

    async fn create(&self) -> Result<Info, JetStreamError> {
        let config = json!({
            "name": self.stream.name,
            "description": "Windrose's reserve of space",
            "subjects": [self.stream.everything()],
            "storage": "file",
            "num_replicas": self.counted[0].info().await?.config["num_replicas"],
            "max_msgs_per_subject": 1,
        });
        self.stream.ask_once("CREATE", &config).await
    }

    async fn give_up(&self) -> Result<(), StoreError> {
        let deleted = self
            .stream
            .ask_once::<IgnoredAny>("DELETE", &Value::Null)
            .await;
        if let Err(error) = deleted
            && !error.is(NO_STREAM)
        {
            return Err(error.into());
        }
        // Retention may have made room since the refusal.
        let in_use = bytes_in_use(self.counted.each_ref(), &self.bucket)
            .await?
            .bytes;
        let bytes = in_use.max(self.in_use.unwrap_or_default()).to_string();
        self.bucket
            .put_once(&full_key(), None, Some(bytes.as_bytes()))
            .await?;
        self.bucket
            .refusal
            .is_pending
            .store(false, Ordering::Relaxed);
        Ok(())
    }
}

fn has_shrunk(full: &Record, in_use: u64) -> bool {
    serde_json::from_slice(&full.value).is_ok_and(|bytes: u64| in_use < bytes - bytes / 20)
}
