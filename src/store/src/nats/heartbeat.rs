//! Proving, by writing, that the cluster is there and still has all that this gateway has seen.
//!
//! A read would not do: a leader that has lost its followers still answers reads for a while.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;
use windrose_core::log::store::{Record, StoreError};

use super::bucket::{Bucket, OWN};
use super::format::VERSION;
use super::jetstream::{JetStreamError, PAUSE, WRONG_LAST_SEQUENCE};
use super::liveness::STALE_AFTER;

const BEAT_EVERY: Duration = Duration::from_millis(500);
/// A gateway that comes back later finds its record gone, and restarts.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const PREFIX: &str = "pulse/";
/// How long to listen for other gateways. A running one beats several times within it.
const LISTEN_FOR: Duration = Duration::from_millis(1500);

/// This gateway's own record, which it keeps rewriting.
///
/// Each write expects the one before it. If the cluster holds an older one or none, it has lost
/// writes that it had acknowledged.
pub(super) struct Heartbeat {
    bucket: Arc<Bucket>,
    key: String,
    /// The sequence number of the last beat.
    seq: u64,
}

impl Heartbeat {
    pub(super) fn new(bucket: Arc<Bucket>) -> Self {
        Self {
            bucket,
            key: format!("{OWN}{PREFIX}{:016x}", rand::random::<u64>()),
            seq: 0,
        }
    }

    /// What the other gateways call this one.
    pub(super) fn gateway(&self) -> &str {
        gateway_in(&self.key)
    }

    pub(super) async fn beat(&mut self) -> Result<(), StoreError> {
        let begun = Instant::now();
        // The value is the format that this gateway writes. Format 1 left it empty.
        let format = VERSION.to_string();
        let answer = self
            .bucket
            .publish(&self.key, Some(self.seq), Some(format.as_bytes()))
            .await;
        match answer {
            Ok(ack) => {
                self.seq = ack.seq;
                self.bucket.feed.reach(ack.seq).await?;
                self.bucket.liveness.note_beat(begun);
                Ok(())
            }
            Err(error) if error.is(WRONG_LAST_SEQUENCE) => {
                let subject = self.bucket.subject_of(&self.key);
                let stored = self.bucket.stream.last(&subject).await?;
                if let Some(stored) = stored
                    && stored.seq >= self.seq
                {
                    // Only the answer to a beat was lost.
                    self.seq = stored.seq;
                } else {
                    self.bucket.liveness.is_lost.send_replace(true);
                }
                Err(JetStreamError::Silence.into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Beats until it is asked to leave, and answers that once its record has gone.
    pub(super) async fn run(mut self, mut leaving: mpsc::Receiver<oneshot::Sender<()>>) {
        let has_left = loop {
            let pause = match self.beat().await {
                Ok(()) => BEAT_EVERY,
                Err(error) => {
                    self.bucket.liveness.note_failure(error);
                    PAUSE
                }
            };
            tokio::select! {
                Some(has_left) = leaving.recv() => break has_left,
                () = sleep(pause) => {}
            }
        };
        self.bucket.liveness.note_leaving();
        let _ = self.bucket.publish(&self.key, None, None).await;
        let _ = has_left.send(());
    }
}

fn gateway_in(key: &str) -> &str {
    key.rsplit('/').next().unwrap_or_default()
}

/// Gives each other gateway, and how long ago its last heartbeat was seen.
pub(super) fn ages_of_others(bucket: &Bucket) -> Vec<(String, Duration)> {
    let with_age =
        |Record { key, .. }: Record| Some((gateway_in(&key).to_owned(), bucket.age_of(&key)?));
    of_others(bucket).into_iter().filter_map(with_age).collect()
}

/// The heartbeats of other gateways. Their revisions change for as long as those gateways run.
pub(super) fn of_others(bucket: &Bucket) -> Vec<Record> {
    bucket.written_by_others(&format!("{OWN}{PREFIX}"))
}

/// Listens for a moment, and gives the heartbeats of the other gateways that run.
pub(super) async fn of_live_gateways(bucket: &Bucket) -> Result<Vec<Record>, StoreError> {
    bucket.feed.catch_up(STALE_AFTER).await?;
    let earlier = of_others(bucket);
    sleep(LISTEN_FOR).await;
    bucket.feed.catch_up(STALE_AFTER).await?;
    let mut heartbeats = of_others(bucket);
    heartbeats.retain(|heartbeat| !earlier.contains(heartbeat));
    Ok(heartbeats)
}

/// Deletes the records of gateways that have long been silent. A failure is made up for by the next
/// call.
pub(super) async fn delete_silent(bucket: &Bucket) {
    for Record { key, .. } in of_others(bucket) {
        if bucket.age_of(&key).is_some_and(|age| age > KEPT_FOR) {
            let _ = bucket.publish(&key, None, None).await;
        }
    }
}
