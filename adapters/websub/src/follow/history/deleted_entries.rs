//! The entries that a feed has deleted. A feed goes on listing a deletion, and a stale cache the entry.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::model::Digest;

use crate::document::DeletedEntry;

const MAX_ENTRIES: usize = 2000;

/// Each is the start of an entry's name, and the time of its last deletion in seconds. The oldest is first. The serde
/// form is the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct DeletedEntries(Vec<(u64, i64)>);

impl DeletedEntries {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn time_of(&self, name: Digest) -> Option<i64> {
        let found = self.0.iter().find(|(known, _)| *known == name.short());
        found.map(|(_, time)| *time)
    }

    /// Whether the entry was deleted at this time or later.
    pub(super) fn covers(&self, name: Digest, time: Timestamp) -> bool {
        self.time_of(name) >= Some(time.as_second())
    }

    pub(super) fn note(&mut self, deleted: DeletedEntry) {
        let name = deleted.name.short();
        self.0.retain(|(known, _)| *known != name);
        self.0.push((name, deleted.when.as_second()));
        self.0.drain(..self.0.len().saturating_sub(MAX_ENTRIES));
    }
}
