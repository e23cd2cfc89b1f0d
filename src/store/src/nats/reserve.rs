//! Space that is held back, so that a full JetStream can still take the writes that make room in it.
//!
//! A client cannot see a node's limit, and JetStream refuses every write beyond it, records included. So the reserve is
//! filler in the records' stream. When a write is refused, the filler is deleted, and every gateway refuses events until
//! it fits again. Meanwhile deliveries and retention go on in the space that it left.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_nats::HeaderMap;
use bytes::Bytes;
use futures::future::try_join;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::timeout;
use windrose_core::store::{Expect, StoreError};

use super::bucket::{Bucket, OWN};
use super::jetstream::{Info, Stream};

const CHECK_EVERY: Duration = Duration::from_secs(1);
/// Well below NATS's default `max_payload`.
const BLOCK_BYTES: u64 = 256 << 10;
const LEAST_BYTES: u64 = 1 << 20;
/// For the records that are written while events are refused.
const BYTES_FOR_RECORDS: u64 = 16 << 20;
/// A refill that fails makes the nodes choose a new leader, so it is tried seldom unless the store has shrunk.
const REFILL_AFTER: Duration = Duration::from_secs(30);

/// The serde form is the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum State {
    Held {
        blocks: u64,
    },
    /// The store held this much when it was found full.
    Released {
        bytes: u64,
    },
}

#[derive(Default)]
pub(super) struct Reserve {
    /// JetStream has refused a write, and the filler is not yet deleted.
    is_needed: AtomicBool,
    wake: Notify,
}

impl Reserve {
    pub(super) fn note_refusal(&self) {
        self.is_needed.store(true, Ordering::Relaxed);
        self.wake.notify_one();
    }
}

pub(super) fn is_filler(body: &[u8]) -> bool {
    body.first() == Some(&0)
}

pub(super) fn is_full(bucket: &Bucket) -> bool {
    bucket.reserve.is_needed.load(Ordering::Relaxed) || matches!(state_in(bucket), State::Released { .. })
}

/// What the events and records take, without the filler.
pub(super) async fn bytes_in_use(log: &Stream, bucket: &Bucket) -> Result<u64, StoreError> {
    let size = async |stream: &Stream| stream.ask_once::<Info>("INFO", &Value::Null).await;
    let (events, records) = try_join(size(log), size(&bucket.stream)).await?;
    Ok(events.state.bytes + records.state.bytes.saturating_sub(blocks_in(bucket) * BLOCK_BYTES))
}

pub(super) async fn keep(log: Stream, bucket: Arc<Bucket>) {
    let mut was_full = false;
    loop {
        if let Err(error) = check(&log, &bucket).await {
            tracing::debug!(%error, "cannot check the reserve of space");
        }
        match (was_full, is_full(&bucket)) {
            (false, true) => tracing::error!(
                "JetStream is full, so new events are refused; raise its limit, shorten `retain` or set `store.max_size`"
            ),
            (true, false) => tracing::info!("JetStream has room again"),
            _ => {}
        }
        was_full = is_full(&bucket);
        let _ = timeout(CHECK_EVERY, bucket.reserve.wake.notified()).await;
    }
}

async fn check(log: &Stream, bucket: &Bucket) -> Result<(), StoreError> {
    if bucket.reserve.is_needed.load(Ordering::Relaxed) {
        return release(log, bucket).await;
    }
    let in_use = bytes_in_use(log, bucket).await?;
    // A node checks its limit before it stores a message, so the last one can pass it by its whole size.
    let most = bucket.stream.client.max_payload() as u64 + BYTES_FOR_RECORDS;
    let wanted = (LEAST_BYTES + (in_use / 2).min(most)) / BLOCK_BYTES;
    let is_due = match state_in(bucket) {
        State::Held { blocks } => blocks < wanted,
        State::Released { bytes } => {
            in_use < bytes - bytes / 20 || bucket.age_of(&key()).is_some_and(|age| age > REFILL_AFTER)
        }
    };
    if is_due { fill(bucket, wanted).await } else { Ok(()) }
}

async fn fill(bucket: &Bucket, blocks: u64) -> Result<(), StoreError> {
    let expected = bucket.get(&key()).map_or(Expect::Absent, |record| Expect::Revision(record.revision));
    let filler = Bytes::from(vec![0; BLOCK_BYTES as usize]);
    for block in blocks_in(bucket)..blocks {
        let subject = format!("{}.reserve.{block}", bucket.stream.prefix);
        let stored = bucket.stream.request::<IgnoredAny>(subject, HeaderMap::new(), filler.clone()).await;
        stored.inspect_err(|fault| bucket.note_fault(fault))?;
    }
    put(bucket, expected, State::Held { blocks }).await
}

async fn release(log: &Stream, bucket: &Bucket) -> Result<(), StoreError> {
    let bytes = bytes_in_use(log, bucket).await?;
    // A node of 2.9 goes on counting what is purged by subject, so each message is deleted.
    let newest = bucket.stream.info().await?.state.last_seq;
    bucket.stream.erase(&format!("{}.reserve.*", bucket.stream.prefix), 1..newest + 1).await?;
    put(bucket, Expect::Anything, State::Released { bytes }).await?;
    bucket.reserve.is_needed.store(false, Ordering::Relaxed);
    Ok(())
}

/// It does not wait for room, since only this task makes any.
async fn put(bucket: &Bucket, expected: Expect, state: State) -> Result<(), StoreError> {
    let last_seq = match expected {
        Expect::Anything => None,
        Expect::Absent => Some(0),
        Expect::Revision(revision) => Some(revision.0),
    };
    let ack =
        bucket.publish_once(HeaderMap::new(), &key(), last_seq, Some(json!(state).to_string().as_bytes())).await?;
    bucket.feed.reach(ack.seq).await
}

fn state_in(bucket: &Bucket) -> State {
    let stored = bucket.get(&key()).and_then(|record| serde_json::from_slice(&record.value).ok());
    stored.unwrap_or(State::Held { blocks: 0 })
}

fn blocks_in(bucket: &Bucket) -> u64 {
    match state_in(bucket) {
        State::Held { blocks } => blocks,
        State::Released { .. } => 0,
    }
}

fn key() -> String {
    format!("{OWN}reserve")
}
