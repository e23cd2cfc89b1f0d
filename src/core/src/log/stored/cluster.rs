//! What the gateways of a cluster tell each other.

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{AdapterId, Digest, Target};
use crate::monitoring::Snapshot;

/// Who has a lease. Each claimant draws a number of its own.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Holder(pub(crate) u64);

/// Each run of a gateway has a new one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MemberId(u64);

impl MemberId {
    pub(crate) fn generate() -> Self {
        Self(rand::random())
    }
}

impl fmt::Display for MemberId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Gateways of different versions read this during an upgrade, so new fields need defaults.
#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: MemberId,
    pub(crate) name: String,
    pub(crate) version: String,
    pub(crate) started: Timestamp,
    /// The adapters that it could hold. There are none once it is stopping.
    pub(crate) adapters: Vec<AdapterId>,
    pub(crate) links: Digest,
    pub(crate) held: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) adapter: AdapterId,
    pub(crate) health: Snapshot,
    pub(crate) backlog: Backlog,
}

/// What waits for one adapter.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Backlog {
    /// The destinations that have waited longest.
    pub(crate) waiting: Vec<Target>,
    pub(crate) oldest: Duration,
    pub(crate) endpoints: usize,
    pub(crate) broken: u32,
}
