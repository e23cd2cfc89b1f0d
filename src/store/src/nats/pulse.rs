//! Proving, by writing, that the cluster is there and still has all that this gateway has seen.
//!
//! A question would not do: a leader that has lost its followers still answers those for a while.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use windrose_core::log::store::{Record, StoreError};

use super::bucket::{Bucket, OWN};
use super::format::VERSION;
use super::jetstream::{JetStreamError, PAUSE, WRONG_LAST_SEQUENCE};

const BEAT_EVERY: Duration = Duration::from_millis(500);
pub(super) const STALE_AFTER: Duration = Duration::from_secs(3);
/// A gateway that comes back later finds its record gone, and restarts.
const KEPT_FOR: Duration = Duration::from_secs(24 * 3600);
const PREFIX: &str = "pulse/";
/// A running gateway beats several times within this.
const LISTEN_FOR: Duration = Duration::from_millis(1500);

/// Whether a store is opened to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    ReadWrite,
    /// It has no pulse, and nothing is decided by what it reads.
    ReadOnly,
}

pub(super) struct Pulse {
    key: String,
    mode: Mode,
    last: Mutex<Beat>,
    /// The cluster has forgotten a beat, and so perhaps rules and events too.
    pub(super) is_lost: watch::Sender<bool>,
}

#[derive(Clone)]
struct Beat {
    seq: u64,
    begun: Instant,
    /// Why there has been none since.
    trouble: StoreError,
}

impl Pulse {
    pub(super) fn new(mode: Mode) -> Self {
        let last = Mutex::new(Beat { seq: 0, begun: Instant::now(), trouble: JetStreamError::Silence.into() });
        Self {
            key: format!("{OWN}{PREFIX}{:016x}", rand::random::<u64>()),
            mode,
            last,
            is_lost: watch::Sender::default(),
        }
    }

    pub(super) fn is_named_by(key: &str) -> bool {
        key.strip_prefix(OWN).is_some_and(|key| key.starts_with(PREFIX))
    }

    pub(super) fn is_over(key: &str, seen: Instant) -> bool {
        Self::is_named_by(key) && seen.elapsed() > KEPT_FOR
    }

    pub(super) fn require_recent(&self) -> Result<(), StoreError> {
        if self.mode == Mode::ReadOnly {
            return Ok(());
        }
        let last = self.last.lock();
        if last.begun.elapsed() < STALE_AFTER && !*self.is_lost.borrow() { Ok(()) } else { Err(last.trouble.clone()) }
    }

    pub(super) async fn beat(&self, bucket: &Bucket) -> Result<(), StoreError> {
        let (begun, known) = (Instant::now(), self.last.lock().seq);
        // The value is the format that this gateway writes. Format 1 left it empty.
        match bucket.publish(&self.key, Some(known), Some(VERSION.to_string().as_bytes())).await {
            Ok(ack) => {
                self.last.lock().seq = ack.seq;
                bucket.feed.reach(ack.seq).await?;
                *self.last.lock() = Beat { seq: ack.seq, begun, trouble: JetStreamError::Silence.into() };
                Ok(())
            }
            Err(fault) if fault.is(WRONG_LAST_SEQUENCE) => {
                match bucket.stream.last(&bucket.subject_of(&self.key)).await?.filter(|stored| stored.seq >= known) {
                    // Only the answer to a beat was lost.
                    Some(stored) => self.last.lock().seq = stored.seq,
                    None => drop(self.is_lost.send_replace(true)),
                }
                Err(JetStreamError::Silence.into())
            }
            Err(fault) => Err(fault.into()),
        }
    }
}

pub(super) async fn keep(bucket: Arc<Bucket>) {
    loop {
        let outcome = bucket.pulse.beat(&bucket).await.map_err(|error| bucket.pulse.last.lock().trouble = error);
        sleep(if outcome.is_ok() { BEAT_EVERY } else { PAUSE }).await;
    }
}

/// Listens for a moment, and gives the pulses of the other gateways that run.
pub(super) async fn live_pulses(bucket: &Bucket) -> Result<Vec<Record>, StoreError> {
    bucket.feed.catch_up(STALE_AFTER).await?;
    let earlier = bucket.other_pulses();
    sleep(LISTEN_FOR).await;
    bucket.feed.catch_up(STALE_AFTER).await?;
    let mut pulses = bucket.other_pulses();
    pulses.retain(|pulse| !earlier.contains(pulse));
    Ok(pulses)
}
