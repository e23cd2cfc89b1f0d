//! Sharing out a server's connections, so that readers who wait cannot shut senders out.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use metrics::{counter, describe_counter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use windrose_core::runtime::RateLimit;

use crate::Problem;
use crate::encoding_cache::EncodingCache;

const FULL: &str = "windrose_http_full_total";
/// One connection in this many is kept for requests that are answered at once.
const KEPT_SHARE: usize = 4;
const WARN_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Limit {
    Connections,
    Readers,
    Memory,
}

impl Limit {
    fn label(self) -> &'static str {
        match self {
            Self::Connections => "connections",
            Self::Readers => "readers",
            Self::Memory => "memory",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Self::Connections | Self::Readers => "raise `http.max_connections`",
            Self::Memory => "readers who do not read are cut off",
        }
    }
}

/// Counts each time that a limit is met, and logs that now and then.
pub(crate) struct Warnings(RateLimit<Limit>);

impl Warnings {
    pub(crate) fn new() -> Arc<Self> {
        describe_counter!(
            FULL,
            "Times that a caller found no room in the HTTP server."
        );
        for limit in [Limit::Connections, Limit::Readers, Limit::Memory] {
            counter!(FULL, "limit" => limit.label()).increment(0);
        }
        Arc::new(Self(RateLimit::new(1, WARN_EVERY)))
    }

    pub(crate) fn note_full(&self, limit: Limit) {
        counter!(FULL, "limit" => limit.label()).increment(1);
        if self.0.admits(limit) {
            tracing::warn!(
                limit = limit.label(),
                "the HTTP server is full; {}",
                limit.advice()
            );
        }
    }
}

pub(crate) struct Capacity {
    connections: Arc<Semaphore>,
    readers: Arc<Semaphore>,
    warnings: Arc<Warnings>,
    pub(crate) encodings: EncodingCache,
}

impl Capacity {
    pub(crate) fn new(max_connections: usize, warnings: Arc<Warnings>) -> Self {
        let max_readers = max_connections - max_connections / KEPT_SHARE;
        Self {
            connections: Arc::new(Semaphore::new(max_connections)),
            readers: Arc::new(Semaphore::new(max_readers)),
            warnings,
            encodings: EncodingCache::new(),
        }
    }

    /// Waits until there is room for one more connection.
    pub(crate) async fn take_connection(&self) -> Option<OwnedSemaphorePermit> {
        if self.connections.available_permits() == 0 {
            self.warnings.note_full(Limit::Connections);
        }
        Arc::clone(&self.connections).acquire_owned().await.ok()
    }
}

/// The room for streams and long polls.
pub struct ReaderSlots(pub(crate) Arc<Capacity>);

/// A stream or a long poll holds this while it lasts.
pub struct ReaderSlot {
    _permit: OwnedSemaphorePermit,
}

impl ReaderSlots {
    pub fn encodings(&self) -> &EncodingCache {
        &self.0.encodings
    }

    pub fn take(&self) -> Result<ReaderSlot, Problem> {
        let Self(capacity) = self;
        let Ok(permit) = Arc::clone(&capacity.readers).try_acquire_owned() else {
            capacity.warnings.note_full(Limit::Readers);
            let why =
                "too many streams and long polls are open; try again later, or poll without `wait`";
            return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why));
        };
        Ok(ReaderSlot { _permit: permit })
    }
}
