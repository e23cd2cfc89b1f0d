//! Which version the link has of each of another gateway's messages.
//!
//! A poll and a hub's delivery may overtake each other, so an older text can come after a newer one,
//! or after the deletion.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::model::{Digest, EventId};

/// A correction of an older message is published as a new message, as any feed's edited entry is.
const MAX_MESSAGES: usize = 2000;
/// No version is later than a deletion.
const DELETED: i64 = i64::MAX;

/// Each is the start of the digest of a message's id, and the time of its newest version in
/// milliseconds. The oldest is first. The serde form is the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RemoteMessages(Vec<(u64, i64)>);

impl RemoteMessages {
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn has(&self, message: EventId) -> bool {
        self.version_of(message).is_some()
    }

    /// Tells whether a version is later than the one that the link has.
    pub(super) fn note_version(&mut self, message: EventId, time: Timestamp) -> bool {
        self.note(message, time.as_millisecond())
    }

    /// Tells whether that is news.
    pub(super) fn note_deletion(&mut self, message: EventId) -> bool {
        self.note(message, DELETED)
    }

    fn note(&mut self, message: EventId, version: i64) -> bool {
        if self.version_of(message) >= Some(version) {
            return false;
        }
        let name = name_of(message);
        self.0.retain(|(known, _)| *known != name);
        self.0.push((name, version));
        self.0.drain(..self.0.len().saturating_sub(MAX_MESSAGES));
        true
    }

    fn version_of(&self, message: EventId) -> Option<i64> {
        let name = name_of(message);
        let found = self.0.iter().rfind(|(known, _)| *known == name);
        found.map(|(_, version)| *version)
    }
}

fn name_of(message: EventId) -> u64 {
    Digest::of(&[message.as_bytes()]).short()
}
