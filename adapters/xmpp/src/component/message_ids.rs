//! The ids by which stanzas name messages: the event's, which we give out, and those that senders chose.

use tokio_xmpp::parsers::ns;
use windrose_core::model::{Address, Alias, Channel, EventId, IdSource, MessageName};

use super::address::Peer;
use crate::line;
use crate::stanza::MAX_ID_BYTES;
use crate::xml::Element;

/// What a sender's stanza in a room does. A reaction's id must not name the message that it reacts to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Words,
    /// Its ids name the message too, but must not be taken for those of the first version.
    Correction,
    WordlessChange,
}

/// The source of the ids that one person chooses in one room.
pub(super) fn in_room(room: &Channel, sender: &Address, purpose: Purpose) -> IdSource {
    let kind = match purpose {
        Purpose::Words => "xmpp-hosted-room",
        Purpose::Correction => "xmpp-hosted-room-correction",
        Purpose::WordlessChange => "xmpp-hosted-room-change",
    };
    IdSource::of(&[kind, room.key(), sender.as_str()])
}

/// The source of the ids that one person chooses in their chat with one of our JIDs.
pub(super) fn in_chat(sender: &Peer, our_jid: &str) -> IdSource {
    IdSource::of(&["xmpp-hosted-chat", sender.bare.as_str(), our_jid])
}

/// Gives what an id may stand for. Clients differ in whether they use a sender's id or ours, and theirs may look like ours.
pub(super) fn names_for(id: &str, own: IdSource) -> Vec<MessageName> {
    let alias = own.alias(id).map(MessageName::Alias);
    let event = line::message_in_id(id).map(MessageName::Id);
    alias.into_iter().chain(event).collect()
}

/// The ids that a sender gave to a stanza, and expects to see in its reflection.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct SenderIds {
    pub(super) id: String,
    pub(super) origin_id: String,
}

impl SenderIds {
    /// Each id stands in for the other, and one is made up if there is none.
    pub(super) fn of(message: &Element) -> Self {
        let is_fit = |id: &&str| (1..=MAX_ID_BYTES).contains(&id.len());
        let origin = message.get_child("origin-id", ns::SID);
        let origin_id = origin.and_then(|it| it.attr("id")).filter(is_fit);
        let Some(id) = message.attr("id").filter(is_fit).or(origin_id) else {
            return Self::generate();
        };
        Self {
            id: id.to_owned(),
            origin_id: origin_id.unwrap_or(id).to_owned(),
        }
    }

    pub(super) fn generate() -> Self {
        let id = EventId::generate().to_string();
        Self {
            origin_id: id.clone(),
            id,
        }
    }

    /// Reads what [`Self::aliases`] gave, among the aliases of one event.
    pub(super) fn among(aliases: &[Alias], source: IdSource) -> Option<Self> {
        let mut ids = source.ids_among(aliases);
        let id = ids.next()?;
        Some(Self {
            id: id.to_owned(),
            origin_id: ids.next().unwrap_or(id).to_owned(),
        })
    }

    pub(super) fn aliases(&self, source: IdSource) -> Vec<Alias> {
        let mut ids = vec![&self.id, &self.origin_id];
        ids.dedup();
        ids.into_iter().filter_map(|id| source.alias(id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    #[test]
    fn a_senders_ids_come_back_from_their_aliases_and_from_nobody_elses() {
        let source = |who: &str| in_chat(&Peer::parse(who).unwrap(), "bob@bridge.example");
        for (written, id, origin_id) in [
            ("<message id='a'/>", "a", "a"),
            (
                "<message id='a'><origin-id xmlns='urn:xmpp:sid:0' id='b'/></message>",
                "a",
                "b",
            ),
            (
                "<message id=''><origin-id xmlns='urn:xmpp:sid:0' id='b'/></message>",
                "b",
                "b",
            ),
        ] {
            let aliases = SenderIds::of(&stanza(written)).aliases(source("ann@a.example/phone"));
            let ids = SenderIds::among(&aliases, source("ann@a.example/desk")).unwrap();
            assert_eq!((&*ids.id, &*ids.origin_id), (id, origin_id));
            assert_eq!(SenderIds::among(&aliases, source("eve@a.example")), None);
        }
    }
}
