//! The stanzas that carry a parcel into a room.

use windrose_core::delivery::{Parcel, Parent};
use windrose_core::format::chat;
use windrose_core::model::{Channel, Envelope, Event, EventId, MessageChange};

use super::Room;
use super::ids::{GivenBy, LineKind, Purpose};
use crate::client::exchange::Exchange;
use crate::client::messages::{self, deletion_line};
use crate::conversations::{
    bare_retraction, correction, moderation_request, reactions, retraction, with_reply,
};
use crate::files::{FIRST_FILE_PART, Layout};
use crate::line;
use crate::stanza::iq;
use crate::xml::{Build, Element};

/// This is more than a window has, so every unconfirmed line is remembered.
const MAX_LINES: usize = 256;
const GROUPCHAT: &str = "groupchat";

impl Room {
    pub(super) fn stanzas_for(&mut self, parcel: &Parcel, exchange: &Exchange) -> Vec<Element> {
        let target = parcel.relations.as_ref().and_then(|it| it.target.as_ref());
        let stanzas = match (parcel.event.change(), target) {
            (Some(MessageChange::Reaction { .. }), Some(target)) => {
                self.react(parcel, target, exchange)
            }
            (Some(MessageChange::Reaction { .. }), None) => Vec::new(),
            (Some(MessageChange::Deletion(deleted)), _) => {
                self.delete(parcel, target.unwrap_or(&deleted.envelope), exchange)
            }
            (Some(MessageChange::Correction { target: first }), _) => {
                self.correct(parcel, *first, target, exchange)
            }
            // The core has written a correction of an occupant's message in plain words.
            (None, Some(_)) => self.say(parcel, 1, None, exchange),
            (None, None) => self.say(parcel, 0, None, exchange),
        };
        for stanza in &stanzas {
            if let (Some(id), Some(body)) = (stanza.attr("id"), messages::body_of(stanza)) {
                self.lines.push_back((id.to_owned(), body));
            }
        }
        self.lines
            .drain(..self.lines.len().saturating_sub(MAX_LINES));
        stanzas
    }

    /// Writes an event's words, and then its files. Only the first line names another message.
    fn say(
        &self,
        parcel: &Parcel,
        first_number: usize,
        mut replaced: Option<Element>,
        exchange: &Exchange,
    ) -> Vec<Element> {
        let event = &parcel.event;
        let mut parent = parcel.relations.as_ref().and_then(|it| it.parent.as_ref());
        let target = parcel.relations.as_ref().and_then(|it| it.target.as_ref());
        let layout = Layout::apart(event, target, &parcel.path, exchange.max_stanza_bytes);
        let lines = line::write(&layout.words, &parcel.path, exchange.max_stanza_bytes);
        let mut stanzas = Vec::new();
        for (number, text) in (first_number..).zip(lines) {
            let id = self.own_ids.of_line(event.id, number);
            let message = match parent.take() {
                Some(parent) => self.reply(&id, &text, parcel, parent),
                None => self.line(&id, &text, event),
            };
            stanzas.push(message.with_children(replaced.take()));
        }
        for file in layout.files {
            let id = self.own_ids.of_line(event.id, file.part);
            stanzas.push(file.write(GROUPCHAT, self.jid.as_str(), &id, event));
        }
        stanzas
    }

    fn line(&self, id: &str, text: &str, event: &Event) -> Element {
        line::message(GROUPCHAT, self.jid.as_str(), id, text, event)
    }

    fn reply(&self, id: &str, text: &str, parcel: &Parcel, parent: &Parent) -> Element {
        let Some((kind, parent_id)) = self.stanza_id_of(&parent.envelope) else {
            let text = with_quotation(text, &parcel.path, &parent.quotation);
            return self.line(id, &text, &parcel.event);
        };
        let author = match kind {
            LineKind::Theirs => {
                let nick = parent.envelope.sender.name.as_ref();
                nick.map(|nick| format!("{}/{nick}", self.jid))
            }
            LineKind::Ours | LineKind::Extra | LineKind::File => Some(self.occupant.to_string()),
        };
        let message = self.line(id, text, &parcel.event);
        with_reply(message, parent_id, author.as_deref(), &parent.quotation)
    }

    /// Returns the room's id for a message's first version.
    fn stanza_id_of<'a>(&self, message: &'a Envelope) -> Option<(LineKind, &'a str)> {
        [LineKind::Theirs, LineKind::Ours]
            .into_iter()
            .find_map(|kind| {
                Some((
                    kind,
                    message.id_from(kind.source(&self.jid, GivenBy::Room))?,
                ))
            })
    }

    fn ids_of<'a>(&self, kind: LineKind, message: &'a Envelope) -> Vec<&'a str> {
        [GivenBy::Room, GivenBy::Sender]
            .into_iter()
            .flat_map(|given_by| kind.source(&self.jid, given_by).ids_among(&message.aliases))
            .collect()
    }

    /// XEP-0444 allows no reaction to a message that has no stanza-id.
    fn react(&self, parcel: &Parcel, target: &Envelope, exchange: &Exchange) -> Vec<Element> {
        let (Some((_, target)), Some(relations)) = (self.stanza_id_of(target), &parcel.relations)
        else {
            return Vec::new();
        };
        let id = exchange.iq_id(
            self.own_ids
                .of_change(parcel.event.id, Purpose::Reaction, 0),
        );
        let children = reactions(target, &relations.all_reactions);
        self.without_body(&id, &parcel.event, children).into()
    }

    /// Not every room gives back a message that has no body, so the answer to a question confirms it too.
    fn without_body(&self, id: &str, event: &Event, children: [Element; 2]) -> [Element; 2] {
        let room = self.jid.as_str();
        let message = messages::change(GROUPCHAT, room, id, event).with_children(children);
        [message, messages::fence(room, id)]
    }

    /// A correction replaces only the first line of a long text, so the others of the earlier versions must go.
    fn correct(
        &self,
        parcel: &Parcel,
        first: EventId,
        message: Option<&Envelope>,
        exchange: &Exchange,
    ) -> Vec<Element> {
        let replaced = correction(&self.own_ids.of_line(first, 0));
        let mut stanzas = self.say(parcel, 0, Some(replaced), exchange);
        let later_lines = stanzas.split_off(1);
        // On a second try, the extra lines may be this correction's own.
        let files = FIRST_FILE_PART..FIRST_FILE_PART + parcel.event.content.attachments.len();
        let has_cleaned_up = files
            .chain([1])
            .any(|number| exchange.has_arrived(&self.own_ids.of_line(parcel.event.id, number)));
        if let Some(message) = message
            && !has_cleaned_up
        {
            let mut outdated = self.ids_of(LineKind::Extra, message);
            if message.has_new_files_in(parcel.event.id) {
                outdated.extend(self.ids_of(LineKind::File, message));
            }
            stanzas.extend(self.clean_up(&parcel.event, &outdated, exchange));
        }
        stanzas.extend(later_lines);
        stanzas
    }

    fn clean_up(&self, event: &Event, lines: &[&str], exchange: &Exchange) -> Vec<Element> {
        let retract = |(number, target): (usize, &&str)| {
            let id = exchange.iq_id(self.own_ids.of_change(event.id, Purpose::Cleanup, number));
            self.without_body(&id, event, bare_retraction(target))
        };
        lines.iter().enumerate().flat_map(retract).collect()
    }

    /// Only one stanza has a fallback, so an older client shows one line.
    fn delete(&self, parcel: &Parcel, message: &Envelope, exchange: &Exchange) -> Vec<Element> {
        let event = &parcel.event;
        let id = self.own_ids.of_change(event.id, Purpose::Deletion, 0);
        let fallback = deletion_line(event, &parcel.path, message);
        let mut ours = self.ids_of(LineKind::Ours, message);
        let mut stanzas = Vec::new();
        if self.ids_of(LineKind::Theirs, message).is_empty() {
            // With no id kept, as for a message from before an upgrade, our own is the best that we have.
            let first = if ours.is_empty() {
                self.own_ids.of_line(message.id, 0)
            } else {
                ours.remove(0).to_owned()
            };
            let change = messages::change(GROUPCHAT, self.jid.as_str(), &id, event);
            stanzas.push(change.with_children(retraction(&first, &fallback)));
        } else {
            let is_complete = self.moderate(event, message, exchange, &mut stanzas);
            if !is_complete {
                stanzas.push(self.line(&id, &fallback, event));
            }
        }
        ours.extend(self.ids_of(LineKind::Extra, message));
        ours.extend(self.ids_of(LineKind::File, message));
        stanzas.extend(self.clean_up(event, &ours, exchange));
        stanzas
    }

    /// Adds a request for each version of an occupant's message. Returns whether those will take all of it away.
    fn moderate(
        &self,
        deletion: &Event,
        message: &Envelope,
        exchange: &Exchange,
        stanzas: &mut Vec<Element>,
    ) -> bool {
        let Some(version) = self.occupants.moderation() else {
            return false;
        };
        let source = |given_by| LineKind::Theirs.source(&self.jid, given_by);
        let mut is_complete = message.id_from(source(GivenBy::Sender)).is_none();
        for (number, target) in source(GivenBy::Room)
            .ids_among(&message.aliases)
            .enumerate()
        {
            let name = self
                .own_ids
                .of_change(deletion.id, Purpose::Moderation, number);
            let id = exchange.iq_id(name);
            if self.refused_moderations.contains(&id) {
                is_complete = false;
            } else {
                let request = moderation_request(version, target);
                stanzas.push(iq("set", self.jid.as_str(), &id).with_child(request));
            }
        }
        is_complete
    }
}

/// The instance stays at the very start, where another gateway reads it.
fn with_quotation(line: &str, path: &Channel, quotation: &str) -> String {
    let instance = chat::in_brackets(path);
    match line.strip_prefix(&instance).filter(|_| !path.is_root()) {
        Some(rest) => format!("{instance}{quotation}\n{rest}"),
        None => format!("{quotation}\n{line}"),
    }
}
