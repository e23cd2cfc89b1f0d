//! The ids that a message has in other places.

use serde::{Deserialize, Serialize};

use super::{Digest, EventId};

/// A longer id is not kept. No line of a mail's header can hold one.
const MAX_ID_BYTES: usize = 1000;

/// Whoever gives out some ids, such as one room, or one sender in that room.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IdSource(Digest);

impl IdSource {
    /// The parts go into stored events, so an adapter never changes how it writes them.
    pub fn of(parts: &[&str]) -> Self {
        let parts: Vec<&[u8]> = parts.iter().map(|part| part.as_bytes()).collect();
        Self(Digest::of(&parts))
    }

    /// Gives nothing for an id that is empty, or too long to keep.
    pub fn alias(self, id: &str) -> Option<Alias> {
        (1..=MAX_ID_BYTES).contains(&id.len()).then(|| Alias {
            source: self,
            id: id.to_owned(),
        })
    }

    /// Selects the ids that this source gave.
    pub fn ids_among(self, aliases: &[Alias]) -> impl Iterator<Item = &str> {
        let ours = aliases.iter().filter(move |alias| alias.source == self);
        ours.map(|alias| alias.id.as_str())
    }
}

/// One id of a message in another place. The serde form is the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Alias {
    source: IdSource,
    id: String,
}

impl Alias {
    pub(crate) fn digest(&self) -> Digest {
        Digest::of(&[b"alias", self.source.0.as_bytes(), self.id.as_bytes()])
    }
}

/// How a sender names a message. The id of one of its corrections names it too.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MessageName {
    Id(EventId),
    Alias(Alias),
}
