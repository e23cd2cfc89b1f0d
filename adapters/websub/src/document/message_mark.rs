//! What another gateway's feed says of the message behind an entry.

use quick_xml::events::{BytesStart, Event};
use windrose_core::model::{EventId, urn};

use super::xml::{Scanner, attribute, local_name};

/// Only an entry with this mark is ever taken for a correction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct MessageMark {
    /// This is the message's id at that gateway.
    pub(crate) id: EventId,
    pub(crate) is_corrected: bool,
}

impl MessageMark {
    pub(super) fn of(tag: &BytesStart<'_>) -> Option<Self> {
        if local_name(tag) != "message" || attribute(tag, "xmlns")? != urn::NAMESPACE {
            return None;
        }
        Some(Self {
            id: attribute(tag, "id")?.parse().ok()?,
            is_corrected: attribute(tag, "corrected").is_some_and(|it| it == "true"),
        })
    }

    pub(super) fn within(fragment: &str) -> Option<Self> {
        let mut scanner = Scanner::new(fragment);
        std::iter::from_fn(|| scanner.next().ok()).find_map(|event| match event {
            Event::Start(tag) => Self::of(&tag),
            _ => None,
        })
    }
}
