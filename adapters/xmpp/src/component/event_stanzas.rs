//! The messages that stand for one event, alike in rooms and in chat.

use windrose_core::model::{Envelope, Event, EventId, MessageChange};

use super::address::Peer;
use super::message_ids::SenderIds;
use crate::files::{FileMessage, outdated_parts};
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
    /// Each has the number of its part.
    written: Vec<(usize, Element)>,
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
            self.push(self.written.len(), message);
        }
    }

    pub(super) fn add_wordless(&mut self, children: impl IntoIterator<Item = Element>) {
        let (id, origin) = match self.sender_ids.take() {
            Some(ids) => (ids.id, ids.origin_id),
            None => (self.next_id(), self.next_id()),
        };
        let message = line::wordless_message(self.kind, &self.to, &id, self.event)
            .with_children(children)
            .with_child(origin_id(&origin));
        self.push(self.written.len(), message);
    }

    /// Files come last, since their parts have the highest numbers. Each gets a copy of `marks`.
    pub(super) fn add_files(&mut self, files: Vec<FileMessage>, marks: &[Element]) {
        for file in files {
            let part = file.part;
            let id = line::id_of_part(self.event.id, part);
            let message = file.write(self.kind, &self.to, &id, self.event);
            self.push(part, message.with_children(marks.iter().cloned()));
        }
    }

    /// Gives each message with the number of its part.
    pub(super) fn finish(self) -> Vec<(usize, Element)> {
        self.written
    }

    fn push(&mut self, part: usize, message: Element) {
        self.written.push((part, message.with("from", &self.from)));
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

/// The ids of the messages that show files which a change takes away.
pub(super) fn outdated_files(message: &Envelope, change: &Event) -> Vec<String> {
    let parts = outdated_parts(message, change).into_iter();
    parts
        .map(|(version, part)| line::id_of_part(version, part))
        .collect()
}
