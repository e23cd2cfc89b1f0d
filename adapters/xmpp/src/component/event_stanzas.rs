//! The messages that stand for one event, alike in rooms and in chat.

use windrose_core::model::{Envelope, Event, EventId, MessageChange};

use super::address::Peer;
use super::message_ids::SenderIds;
use crate::line;
use crate::stanza::origin_id;
use crate::xml::{Build, Element};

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
            Some(ids) => (ids.id, ids.origin_id),
            None => (self.next_id(), self.next_id()),
        };
        let message = line::wordless_message(self.kind, &self.to, &id, self.event)
            .with("from", &self.from)
            .with_children(children)
            .with_child(origin_id(&origin));
        self.written.push(message);
    }

    pub(super) fn finish(self) -> Vec<Element> {
        self.written
    }

    fn next_id(&self) -> String {
        line::id_of_part(self.event.id, self.written.len())
    }
}

/// The ids of the stanzas that a change must retract, beside the message's first. A client takes each later part of a
/// long text for a message of its own, and so it does a correction whose first version it never had.
pub(super) fn outdated_stanzas(
    message: &Envelope,
    change: &Event,
    max_stanza_bytes: usize,
) -> Vec<String> {
    let parts = line::most_parts(message.max_body_bytes, max_stanza_bytes).max(1);
    let is_deletion = matches!(change.change(), Some(MessageChange::Deletion(_)));
    let ids_of = |version: EventId| {
        let first = usize::from(!is_deletion || version == message.id);
        (first..parts).map(move |part| line::id_of_part(version, part))
    };
    line::versions_of(message)
        .take_while(|version| *version != change.id)
        .flat_map(ids_of)
        .collect()
}
