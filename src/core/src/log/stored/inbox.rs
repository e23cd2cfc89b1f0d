//! How far somebody has read their personal messages.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Cursor, Digest, Party};

/// Beyond this the oldest mark goes, so some that were read may count as unread.
const MAX_MARKS: usize = 1000;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InboxMarks {
    /// All up to here is read.
    pub(crate) through: Cursor,
    /// The conversations that have been read further. They go by a hash, so that no name outlasts its holder's erasure.
    ahead: BTreeMap<Digest, Cursor>,
}

impl InboxMarks {
    /// The senders who proved no name have one conversation together.
    pub(crate) fn read_through(&self, with: Option<&Party>) -> Cursor {
        let ahead = self.ahead.get(&digest_of(with));
        self.through.max(ahead.copied().unwrap_or_default())
    }

    pub(crate) fn mark(&mut self, with: Option<&Party>, through: Cursor) {
        if through > self.read_through(with) {
            self.ahead.insert(digest_of(with), through);
        }
        if self.ahead.len() > MAX_MARKS {
            let oldest = self.ahead.values().min().copied();
            self.ahead.retain(|_, read| Some(*read) != oldest);
        }
    }

    pub(crate) fn mark_all(&mut self, through: Cursor) {
        self.through = self.through.max(through);
        self.ahead.retain(|_, read| *read > through);
    }
}

fn digest_of(with: Option<&Party>) -> Digest {
    let name = with.map(Party::to_string).unwrap_or_default();
    Digest::of(&[b"inbox", name.as_bytes()])
}
