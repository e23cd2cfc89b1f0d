//! The cursors of many endpoints in one record.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::model::{Cursor, Digest};
use crate::policy::Endpoint;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct CheckpointId(Uuid);

impl fmt::Display for CheckpointId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Stands for an endpoint, and gives nothing of its address away. One that is removed and made again gets another, so
/// what a checkpoint still says of the first does no harm.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct EndpointKey(Digest);

impl EndpointKey {
    pub(crate) fn of(Endpoint { address, start, .. }: &Endpoint) -> Self {
        Self(Digest::of(&[
            address.as_str().as_bytes(),
            &start.position().to_be_bytes(),
        ]))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) id: CheckpointId,
    pub(crate) time: Timestamp,
    /// The endpoints that stand at each cursor.
    at: BTreeMap<Cursor, Vec<EndpointKey>>,
}

impl Checkpoint {
    pub(crate) fn of(entries: impl Iterator<Item = (EndpointKey, Cursor)>) -> Self {
        let mut at: BTreeMap<Cursor, Vec<EndpointKey>> = BTreeMap::new();
        for (endpoint, cursor) in entries {
            at.entry(cursor).or_default().push(endpoint);
        }
        Self {
            id: CheckpointId(Uuid::now_v7()),
            time: Timestamp::now(),
            at,
        }
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = (EndpointKey, Cursor)> {
        let by_cursor = self.at.iter();
        by_cursor
            .flat_map(|(cursor, endpoints)| endpoints.iter().map(|endpoint| (*endpoint, *cursor)))
    }
}
