//! Whether this gateway has heard from the cluster lately enough to decide anything.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;
use windrose_core::log::store::StoreError;

use super::jetstream::JetStreamError;

pub(super) const STALE_AFTER: Duration = Duration::from_secs(3);

/// Whether a store is opened to be written.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    ReadWrite,
    /// The store has no heartbeat, and nothing is decided by what it reads.
    ReadOnly,
}

pub(super) struct Liveness {
    mode: Mode,
    last_beat: Mutex<LastBeat>,
    /// The cluster has forgotten a heartbeat, and so perhaps rules and events too.
    pub(super) is_lost: watch::Sender<bool>,
}

struct LastBeat {
    /// It is absent once the gateway has left.
    begun: Option<Instant>,
    /// Why no beat has succeeded since.
    failure: StoreError,
}

impl LastBeat {
    fn at(begun: Instant) -> Self {
        Self {
            begun: Some(begun),
            failure: JetStreamError::Silence.into(),
        }
    }
}

impl Liveness {
    pub(super) fn new(mode: Mode) -> Self {
        Self {
            mode,
            last_beat: Mutex::new(LastBeat::at(Instant::now())),
            is_lost: watch::Sender::default(),
        }
    }

    pub(super) fn note_beat(&self, begun: Instant) {
        *self.last_beat.lock() = LastBeat::at(begun);
    }

    pub(super) fn note_failure(&self, failure: StoreError) {
        self.last_beat.lock().failure = failure;
    }

    pub(super) fn note_leaving(&self) {
        *self.last_beat.lock() = LastBeat {
            begun: None,
            failure: StoreError::failed("it is closed"),
        };
    }

    /// A cluster that is full refuses heartbeats too. It no longer counts once a heartbeat has failed for that reason.
    pub(super) fn is_cut_off(&self) -> bool {
        matches!(self.require_recent(), Err(StoreError::CutOff(_)))
    }

    pub(super) fn require_recent(&self) -> Result<(), StoreError> {
        if self.mode == Mode::ReadOnly {
            return Ok(());
        }
        let last = self.last_beat.lock();
        if last
            .begun
            .is_some_and(|begun| begun.elapsed() < STALE_AFTER)
            && !*self.is_lost.borrow()
        {
            Ok(())
        } else {
            Err(last.failure.clone())
        }
    }
}
