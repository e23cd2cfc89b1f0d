//! How far one room or node has been read and written. The serde form is the stored format.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::model::Digest;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Bookmark {
    /// The newest message was seen at this time.
    pub(super) time: Timestamp,
    /// This is the newest message's id in the room's archive.
    pub(super) archive_id: Option<String>,
    /// These are the newest messages or items, oldest first.
    pub(super) seen: VecDeque<Seen>,
    /// This counter tells apart messages that say the same and have no id of their own.
    pub(super) serial: u64,
    /// These stanzas of ours are known to have arrived, so a restart does not repeat them. The
    /// oldest is first.
    pub(super) arrived: VecDeque<u64>,
    /// These items of ours had no room for a trail, so only this list identifies them when they
    /// come back.
    pub(super) unmarked: VecDeque<Seen>,
    /// We have been banned or refused since, so what was said meanwhile was not for us.
    pub(super) was_shut_out: bool,
    /// The room did not show its occupants each other's JIDs when we were last in it.
    pub(super) was_anonymous: bool,
    /// A non-anonymous room showed these occupant ids and JIDs. They are kept because their holders
    /// may have left when we return.
    #[serde(rename = "acquaintances", skip_serializing_if = "VecDeque::is_empty")]
    pub(super) known_occupants: VecDeque<(String, String)>,
}

/// This holds short digests of an id, and of the id with what was said under it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen(pub(super) u64, pub(super) u64);

impl Seen {
    pub(super) fn new(id: Option<&str>, fingerprint: Digest) -> Self {
        Self(
            Digest::of(&[id.unwrap_or_default().as_bytes()]).short(),
            fingerprint.short(),
        )
    }
}

impl Bookmark {
    pub(super) fn starting_at(time: Timestamp) -> Self {
        // A link that is removed and put back must not count through the same numbers again.
        Self {
            time,
            serial: time.as_microsecond().cast_unsigned(),
            ..Self::default()
        }
    }

    /// Keeps the newest `most`, and only the latest under each id.
    pub(super) fn mark_seen(&mut self, seen: Seen, most: usize) {
        self.seen.retain(|earlier| earlier.0 != seen.0);
        self.seen.push_back(seen);
        self.seen.drain(..self.seen.len().saturating_sub(most));
    }

    /// An item that is gone stays in the list, but counts as new if it comes again. Without an id,
    /// all are gone.
    pub(super) fn mark_removed(&mut self, id: Option<&str>) {
        let id = id.map(|id| Digest::of(&[id.as_bytes()]).short());
        for seen in &mut self.seen {
            if id.is_none_or(|id| seen.0 == id) {
                seen.1 = 0;
            }
        }
    }

    /// Returns an id for the next message, which it gets again if it is read again from this
    /// bookmark.
    pub(super) fn next_id(&mut self, fingerprint: Digest) -> Digest {
        self.serial += 1;
        Digest::of(&[fingerprint.as_bytes(), &self.serial.to_be_bytes()])
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::log::stored::tables::bookmarks;
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("bookmarks", &bookmarks::<Bookmark>());
    }
}
