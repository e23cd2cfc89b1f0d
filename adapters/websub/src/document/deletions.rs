//! What a feed says has been deleted (RFC 6721).

use jiff::Timestamp;
use quick_xml::events::BytesStart;
use windrose_core::model::{Digest, EventId};

use super::entry::{Entry, name_of};
use super::mask::Mask;
use super::message_mark::MessageMark;
use super::xml::attribute;

/// A gateway's feed has far fewer, and each costs a look at the store.
const MAX_DELETIONS: usize = 200;

#[derive(Clone, Default)]
pub(crate) struct Deletions {
    /// These messages have been deleted at the gateway whose feed this is.
    pub(crate) messages: Vec<EventId>,
    /// Any other feed names its entries.
    pub(crate) entries: Vec<DeletedEntry>,
}

#[derive(Clone, Copy)]
pub(crate) struct DeletedEntry {
    /// This is the entry's [`Entry::name`].
    pub(crate) name: Digest,
    pub(crate) when: Timestamp,
}

impl Deletions {
    /// Each of `elements` is a `deleted-entry` and what it holds. `listed` are the entries beside them.
    pub(super) fn of(elements: &[(BytesStart<'_>, &str)], listed: &[Entry], mask: &Mask) -> Self {
        let mut deletions = Self::default();
        for (tag, inner) in elements.iter().take(MAX_DELETIONS) {
            match MessageMark::within(inner) {
                Some(mark) => deletions.messages.push(mark.id),
                None => deletions.entries.extend(DeletedEntry::of(tag, mask)),
            }
        }
        if deletions.entries.is_empty() {
            return deletions;
        }
        for entry in listed {
            let name = entry.name();
            let stands = |deleted: &DeletedEntry| {
                name != Some(deleted.name) || entry.changed.is_some_and(|it| it <= deleted.when)
            };
            deletions.entries.retain(stands);
        }
        deletions
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.entries.is_empty()
    }
}

impl DeletedEntry {
    /// Without its time, a deletion could not be told from one of an earlier entry with the same id.
    fn of(tag: &BytesStart<'_>, mask: &Mask) -> Option<Self> {
        Some(Self {
            name: name_of(&attribute(tag, "ref")?, mask),
            when: attribute(tag, "when")?.trim().parse().ok()?,
        })
    }
}
