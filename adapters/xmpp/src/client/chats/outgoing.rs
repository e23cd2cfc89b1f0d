//! The messages that carry a parcel to one person.

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::delivery::Parcel;
use windrose_core::model::{Address, Channel, Envelope, EventId, MessageChange};

use super::ids;
use crate::client::exchange::Exchange;
use crate::client::messages::{self, deletion_line};
use crate::conversations::{bare_retraction, correction, reactions, retraction, with_reply};
use crate::files::{Layout, outdated_parts};
use crate::line::{self, versions_of};
use crate::xml::{Build, Element, element};

const CHAT: &str = "chat";

pub(super) struct Outgoing<'a> {
    pub(super) account: &'a BareJid,
    pub(super) person: &'a Address,
    pub(super) parcel: &'a Parcel,
    pub(super) exchange: &'a Exchange,
}

impl Outgoing<'_> {
    pub(super) fn messages(&self) -> Vec<Element> {
        let relations = self.parcel.relations.as_deref();
        let target = relations.and_then(|relations| relations.target.as_ref());
        match self.parcel.event.change() {
            None => self.words(None),
            Some(MessageChange::Correction { target: first }) => self.correct(*first, target),
            Some(MessageChange::Deletion(deleted)) => self.delete(&deleted.envelope),
            Some(MessageChange::Reaction { .. }) => {
                let Some((relations, target)) = relations.zip(target) else {
                    return Vec::new();
                };
                let children = reactions(&self.name_of(target).0, &relations.all_reactions);
                vec![self.change(0).with_children(children)]
            }
        }
    }

    /// Only the first part names another message, or asks for a receipt.
    fn words(&self, mut replaced: Option<Element>) -> Vec<Element> {
        let event = &self.parcel.event;
        let relations = self.parcel.relations.as_ref();
        let mut parent = relations.and_then(|relations| relations.parent.as_ref());
        let mut request = event
            .wants_receipt()
            .then(|| element("request", ns::RECEIPTS));
        let target = relations.and_then(|relations| relations.target.as_ref());
        let path = self.path();
        let layout = Layout::apart(event, target, &path, self.exchange.max_stanza_bytes);
        let lines = line::write(&layout.words, &path, self.exchange.max_stanza_bytes);
        let mut parts = Vec::new();
        for (part, text) in lines.iter().enumerate() {
            let id = self.id_of(event.id, part);
            let mut message = line::message(CHAT, self.person.name(), &id, text, event)
                .with_children(replaced.take())
                .with_children(request.take());
            if let Some(parent) = parent.take() {
                let (parent_id, author) = self.name_of(&parent.envelope);
                message = with_reply(message, &parent_id, Some(author), &parent.quotation);
            }
            parts.push(message);
        }
        for file in layout.files {
            let id = self.id_of(event.id, file.part);
            parts.push(file.write(CHAT, self.person.name(), &id, event));
        }
        parts
    }

    /// A correction replaces only the first part of a long text, so the others of the earlier versions must go.
    fn correct(&self, first: EventId, message: Option<&Envelope>) -> Vec<Element> {
        let mut stanzas = self.words(Some(correction(&self.id_of(first, 0))));
        let Some(message) = message else {
            return stanzas;
        };
        for version in versions_of(message).take_while(|id| *id != self.parcel.event.id) {
            for part in 1..self.most_parts_of(message) {
                let children = bare_retraction(&self.id_of(version, part));
                stanzas.push(self.change(stanzas.len()).with_children(children));
            }
        }
        self.retract_files(message, &mut stanzas);
        stanzas
    }

    fn retract_files(&self, message: &Envelope, stanzas: &mut Vec<Element>) {
        for (version, part) in outdated_parts(message, &self.parcel.event) {
            let children = bare_retraction(&self.id_of(version, part));
            stanzas.push(self.change(stanzas.len()).with_children(children));
        }
    }

    /// Only the first retraction has a fallback, so an older client shows one line.
    fn delete(&self, message: &Envelope) -> Vec<Element> {
        let mut stanzas = Vec::new();
        for version in versions_of(message) {
            for part in 0..self.most_parts_of(message) {
                let target = self.id_of(version, part);
                let change = self.change(stanzas.len());
                stanzas.push(if stanzas.is_empty() {
                    let fallback = deletion_line(&self.parcel.event, &self.path(), message);
                    change.with_children(retraction(&target, &fallback))
                } else {
                    change.with_children(bare_retraction(&target))
                });
            }
        }
        self.retract_files(message, &mut stanzas);
        stanzas
    }

    /// No ids are stored for chats, so the parts are counted by cutting a text of the greatest length.
    fn most_parts_of(&self, message: &Envelope) -> usize {
        line::most_parts(message.max_body_bytes, self.exchange.max_stanza_bytes).max(1)
    }

    /// Returns the id by which the person's client knows a message, and who has sent it there.
    fn name_of(&self, message: &Envelope) -> (String, &str) {
        match ids::theirs(message, self.person) {
            Some(id) => (id.to_owned(), self.person.name()),
            None => (self.id_of(message.id, 0), self.account.as_str()),
        }
    }

    fn change(&self, number: usize) -> Element {
        let event = &self.parcel.event;
        messages::change(
            CHAT,
            self.person.name(),
            &self.id_of(event.id, number),
            event,
        )
    }

    fn id_of(&self, event: EventId, part: usize) -> String {
        ids::of_part(event, self.person, part, self.exchange)
    }

    fn path(&self) -> Channel {
        match self.parcel.event.recipient {
            Some(_) => Channel::root(),
            None => self.parcel.path.clone(),
        }
    }
}
