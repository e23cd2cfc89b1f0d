//! The messages that stand for one event, alike in rooms and in chat.

use std::iter;

use tokio_xmpp::parsers::ns;
use windrose_core::model::{Envelope, Event};

use super::address::Peer;
use super::message_ids::SenderIds;
use crate::conversations::{HINTS, RETRACT};
use crate::line;
use crate::trail::trail_element;
use crate::xml::{Build, Element, element};

/// Each stanza's id is that of its part of the event, but the first keeps the ids that its sender gave it.
pub(super) struct EventStanzas<'a> {
    kind: &'static str,
    from: String,
    to: String,
    event: &'a Event,
    sender_ids: Option<SenderIds>,
    written: Vec<Element>,
}

impl<'a> EventStanzas<'a> {
    pub(super) fn new(
        kind: &'static str,
        from: String,
        to: &Peer,
        event: &'a Event,
        sender_ids: Option<SenderIds>,
    ) -> Self {
        Self {
            kind,
            from,
            to: to.to_string(),
            event,
            sender_ids,
            written: Vec::new(),
        }
    }

    /// Adds a message for each part of a text. `relate` completes the first, which alone names other messages.
    pub(super) fn add_words(&mut self, parts: &[String], relate: impl FnOnce(Element) -> Element) {
        let mut relate = Some(relate);
        for text in parts {
            let mut message = match self.sender_ids.take() {
                Some(ids) => line::plain_message(self.kind, &self.to, &ids.id, text, self.event)
                    .with_child(origin_id(&ids.origin_id)),
                None => line::message(self.kind, &self.to, &self.next_id(), text, self.event),
            };
            if let Some(relate) = relate.take() {
                message = relate(message);
            }
            self.written.push(message.with("from", &self.from));
        }
    }

    pub(super) fn add_wordless(&mut self, children: impl IntoIterator<Item = Element>) {
        let (id, origin) = match self.sender_ids.take() {
            Some(ids) => (ids.id, origin_id(&ids.origin_id)),
            None => (self.next_id(), origin_id(&self.next_id())),
        };
        let message = element("message", ns::JABBER_CLIENT)
            .with("type", self.kind)
            .with("from", &self.from)
            .with("to", &self.to)
            .with("id", id)
            .with_children(children)
            .with_child(trail_element(&self.event.origin.trail))
            .with_child(origin);
        self.written.push(message);
    }

    /// Adds a retraction that only clients which know XEP-0424 show.
    pub(super) fn add_quiet_retraction(&mut self, id: &str) {
        self.add_wordless([
            element("retract", RETRACT).with("id", id),
            element("store", HINTS),
        ]);
    }

    pub(super) fn finish(self) -> Vec<Element> {
        self.written
    }

    fn next_id(&self) -> String {
        line::id_of_part(self.event.id, self.written.len())
    }
}

/// The ids of the later parts that a long message may have had before a change. A client takes each part for a message
/// of its own, so a correction or a deletion must retract them.
pub(super) fn outdated_parts(
    message: &Envelope,
    change: &Event,
    max_stanza_bytes: usize,
) -> Vec<String> {
    let parts = line::most_parts(message.max_body_bytes, max_stanza_bytes);
    let corrections = message.corrections.iter().map(|(id, _)| *id);
    let versions = iter::once(message.id).chain(corrections);
    versions
        .take_while(|version| *version != change.id)
        .flat_map(|version| (1..parts).map(move |part| line::id_of_part(version, part)))
        .collect()
}

pub(super) fn origin_id(id: &str) -> Element {
    element("origin-id", ns::SID).with("id", id)
}
