//! Events as a room's messages, alike for delivery, for history and for the archive.

use tokio_xmpp::parsers::ns;
use windrose_core::delivery::Relations;
use windrose_core::format::fallback;
use windrose_core::model::{
    Alias, Channel, DeletedMessage, Envelope, Event, MessageChange, Sender,
};

use super::extensions::{passed_on_with, spoiler_in, stored_stanza};
use super::nicks::nick_for;
use crate::component::address::{Peer, RoomName};
use crate::component::event_stanzas::{EventStanzas, outdated_files, outdated_stanzas};
use crate::component::message_ids::{self, Purpose, SenderIds};
use crate::component::occupant_ids::OccupantId;
use crate::component::service::Service;
use crate::component::wire::body;
use crate::conversations::{self, FALLBACK, MODERATE, RETRACT};
use crate::files::Layout;
use crate::line;
use crate::xml::{Build, Element, element};

/// Somebody who speaks in a room, or for whom the room speaks.
pub(super) struct Author<'a> {
    pub(super) sender: &'a Sender,
    pub(super) nick: String,
    pub(super) id: OccupantId,
}

/// Where in our rooms something was said, and under which ids.
struct Origin {
    room: Channel,
    ids: SenderIds,
}

impl Origin {
    /// Something that is said in a room lies on that room's channel, or below it.
    fn find(
        aliases: &[Alias],
        sender: &Sender,
        channel: &Channel,
        purpose: Purpose,
    ) -> Option<Self> {
        if aliases.is_empty() {
            return None;
        }
        (1..=channel.depth()).find_map(|depth| {
            let room = channel.truncated(depth);
            let source = message_ids::in_room(&room, &sender.address, purpose);
            let ids = SenderIds::among(aliases, source)?;
            Some(Self { room, ids })
        })
    }

    fn of_message(message: &Envelope, channel: &Channel) -> Option<Self> {
        Self::find(&message.aliases, &message.sender, channel, Purpose::Words)
    }
}

/// One event, as one room shows it.
pub(super) struct Showing<'a> {
    service: &'a Service,
    room: &'a RoomName,
    event: &'a Event,
    relations: Option<&'a Relations>,
    origin: Option<Origin>,
    stored: Option<Element>,
}

impl<'a> Showing<'a> {
    pub(super) fn new(
        service: &'a Service,
        room: &'a RoomName,
        event: &'a Event,
        relations: Option<&'a Relations>,
    ) -> Self {
        let purpose = if event.replaces().is_some() {
            Purpose::Correction
        } else if event.has_words() {
            Purpose::Words
        } else {
            Purpose::WordlessChange
        };
        Self {
            service,
            room,
            event,
            relations,
            origin: Origin::find(
                &event.origin.aliases,
                &event.sender,
                &event.channel,
                purpose,
            ),
            stored: stored_stanza(event),
        }
    }

    /// Returns the author whom the occupants may not have been shown yet. A room announces a moderation itself.
    pub(super) fn author_from_elsewhere(&self) -> Option<Author<'a>> {
        let is_said_here = self
            .origin
            .as_ref()
            .is_some_and(|origin| origin.room == self.room.channel);
        let is_moderation = self.deleted().is_some_and(|deleted| !deleted.is_by_author);
        (!is_said_here && !is_moderation).then(|| self.author())
    }

    /// Returns the JID of an author who spoke in one of our rooms, where everybody could see it.
    pub(super) fn real_jid(&self) -> Option<&str> {
        self.origin
            .as_ref()
            .map(|_| self.event.sender.address.name())
    }

    /// Writes one message, or several if the text is long or there are files.
    pub(super) fn write(&self, to: &Peer) -> Vec<Element> {
        let parts = self.write_parts(to).into_iter();
        parts.map(|(_, message)| message).collect()
    }

    /// Gives each message with the number of its part of the event, which its stanza id has too.
    pub(super) fn write_parts(&self, to: &Peer) -> Vec<(usize, Element)> {
        let author = self.author();
        let from = self.jid_of(&author);
        let (stanzas, occupant_id) = match self.event.change() {
            Some(MessageChange::Deletion(deleted)) if !deleted.is_by_author => {
                (self.moderation(to, &author, &deleted.envelope), None)
            }
            Some(MessageChange::Deletion(deleted)) => {
                let message = &deleted.envelope;
                let mut stanzas = self.begin(from, to);
                let text = fallback::deletion(message.time, self.event.time);
                stanzas.add_wordless(conversations::retraction(&message.id.to_string(), &text));
                (self.without_outdated_stanzas(stanzas), Some(author.id))
            }
            Some(MessageChange::Reaction { target, reactions }) => {
                let mut stanzas = self.begin(from, to);
                stanzas.add_wordless(conversations::reactions(&target.to_string(), reactions));
                (stanzas, Some(author.id))
            }
            Some(MessageChange::Correction { .. }) | None => {
                (self.words(self.begin(from, to)), Some(author.id))
            }
        };
        let stamp = |(part, stanza): (usize, Element)| {
            let id = line::id_of_part(self.event.id, part);
            let stamped = stanza
                .with_children(occupant_id.map(OccupantId::element))
                .with_child(stanza_id(self.service, self.room, &id));
            (part, stamped)
        };
        stanzas.finish().into_iter().map(stamp).collect()
    }

    /// Writes what stands in the place of the message that this event deletes (XEP-0424, XEP-0425).
    pub(super) fn tombstone(&self) -> Option<(&'a Envelope, Element)> {
        let deleted = self.deleted()?;
        let message = &deleted.envelope;
        let author = self.author_of(message);
        let moderated = (!deleted.is_by_author).then(|| {
            let moderator = self.author();
            element("moderated", MODERATE)
                .with("by", self.jid_of(&moderator))
                .with_child(moderator.id.element())
        });
        let own_id = self.origin.as_ref().map(|origin| origin.ids.id.clone());
        let retracted = element("retracted", RETRACT)
            .with("id", own_id.unwrap_or_else(|| self.event.id.to_string()))
            .with("stamp", format!("{:.3}", self.event.time))
            .with_children(moderated);
        let tombstone = element("message", ns::JABBER_CLIENT)
            .with("type", "groupchat")
            .with("from", self.jid_of(&author))
            .with("id", self.first_id_of(message))
            .with_child(retracted)
            .with_child(author.id.element())
            .with_child(stanza_id(self.service, self.room, &message.id.to_string()));
        Some((message, tombstone))
    }

    fn begin(&self, from: String, to: &Peer) -> EventStanzas<'a> {
        let ids = self.origin.as_ref().map(|origin| origin.ids.clone());
        EventStanzas::new("groupchat", from, to, self.event, ids)
    }

    fn words(&self, mut stanzas: EventStanzas<'a>) -> EventStanzas<'a> {
        let most = self.service.max_stanza_bytes;
        let below = self.event.channel.below(&self.room.channel);
        let mut path = below.unwrap_or_default();
        let layout = if self.was_first_said_here() {
            Layout::together(self.event, &path, most)
        } else {
            Layout::apart(self.event, self.target(), &path, most)
        };
        if layout.is_bare {
            path = Channel::root();
        }
        let lines = line::write_unsigned(&layout.words, &path, most);
        stanzas.add_words(&lines, |first| {
            self.relate(first.with_children(layout.beside_words))
        });
        let mut stanzas = self.without_outdated_stanzas(stanzas);
        let spoiler = self.stored.as_ref().and_then(spoiler_in);
        stanzas.add_files(layout.files, spoiler.as_slice());
        stanzas
    }

    /// Such a message has its files in its first stanza, in every version.
    fn was_first_said_here(&self) -> bool {
        let is_here = |origin: &Origin| origin.room == self.room.channel;
        match self.target() {
            Some(message) => Origin::of_message(message, &self.event.channel)
                .as_ref()
                .is_some_and(is_here),
            None => self.origin.as_ref().is_some_and(is_here),
        }
    }

    fn outdated_ids(&self, message: &Envelope) -> Vec<String> {
        let mut ids = outdated_stanzas(message, self.event, self.service.max_stanza_bytes);
        if !self.was_first_said_here() {
            ids.extend(outdated_files(message, self.event));
        }
        ids
    }

    fn relate(&self, mut first: Element) -> Element {
        if let Some(stored) = &self.stored {
            let extensions = passed_on_with(self.event, stored);
            let is_new =
                |extension: &Element| !first.has_child(extension.name(), extension.ns().as_str());
            let extensions: Vec<Element> = extensions.into_iter().filter(is_new).collect();
            first = first.with_children(extensions);
        }
        if let Some(target) = self.event.replaces() {
            let id = match self.target() {
                Some(message) => self.first_id_of(message),
                None => target.to_string(),
            };
            first = first.with_child(conversations::correction(&id));
        }
        let Some(parent) = self.relations.and_then(|it| it.parent.as_ref()) else {
            return first;
        };
        let author = self.jid_of(&self.author_of(&parent.envelope));
        conversations::with_reply(
            first,
            &parent.envelope.id.to_string(),
            Some(&author),
            &parent.quotation,
        )
    }

    fn moderation(
        &self,
        to: &Peer,
        moderator: &Author<'_>,
        message: &Envelope,
    ) -> EventStanzas<'a> {
        let by = self.jid_of(moderator);
        let notice = |id: &str| {
            let mut notice = conversations::moderation_notice(id, &by);
            for version in &mut notice {
                if let Some(moderated) = version.get_child_mut("moderated", MODERATE) {
                    moderated.append_child(moderator.id.element());
                }
            }
            notice
        };
        let text = format!(
            "{} {}",
            moderator.nick,
            fallback::deletion(message.time, self.event.time)
        );
        let for_older_clients = [
            element("fallback", FALLBACK).with("for", RETRACT),
            body(&text),
        ];
        let mut stanzas = self.begin(self.room.jid(&self.service.domain), to);
        stanzas.add_wordless(
            notice(&message.id.to_string())
                .into_iter()
                .chain(for_older_clients),
        );
        for id in self.outdated_ids(message) {
            stanzas.add_wordless(notice(&id));
        }
        stanzas
    }

    fn without_outdated_stanzas(&self, mut stanzas: EventStanzas<'a>) -> EventStanzas<'a> {
        if let Some(message) = self.target() {
            for id in self.outdated_ids(message) {
                stanzas.add_wordless(conversations::bare_retraction(&id));
            }
        }
        stanzas
    }

    /// A client takes a change only from the message's own author, by whichever protocol they have made it.
    fn author(&self) -> Author<'a> {
        let sender = &self.event.sender;
        let is_said_in_room = self.origin.is_some() || self.stored.is_some();
        let is_authors_deletion = self.deleted().is_some_and(|deleted| deleted.is_by_author);
        match self.target() {
            Some(message) if self.event.replaces().is_some() => self.author_of(message),
            // A deletion erases the message's nick, so the one under which they retract it is the best guess.
            Some(message)
                if is_authors_deletion
                    && !(is_said_in_room
                        && Origin::of_message(message, &self.event.channel).is_some()) =>
            {
                self.author_of(message)
            }
            _ if is_said_in_room => self.named(sender, sender.name.as_deref()),
            _ if self.deleted().is_some() => {
                self.named(sender, self.present_nick(sender).as_deref())
            }
            _ => self.named(sender, None),
        }
    }

    fn author_of(&self, message: &'a Envelope) -> Author<'a> {
        let sender = &message.sender;
        if Origin::of_message(message, &self.event.channel).is_none() {
            return self.named(sender, None);
        }
        // A deletion erases the nick with the words, so the one that they have now stands in.
        let nick = sender.name.clone().or_else(|| self.present_nick(sender));
        self.named(sender, nick.as_deref())
    }

    fn present_nick(&self, sender: &Sender) -> Option<String> {
        let rooms = self.service.rooms.lock();
        let nick = rooms.nick_of_party(self.room, &sender.party()?)?;
        Some(nick.to_owned())
    }

    fn named(&self, sender: &'a Sender, chosen: Option<&str>) -> Author<'a> {
        Author {
            sender,
            nick: nick_for(&self.service.rooms.lock(), self.room, sender, chosen),
            id: self.service.occupant_ids.of_sender(self.room, sender),
        }
    }

    /// The `id` that a message's first stanza had, by which a correction names it.
    fn first_id_of(&self, message: &Envelope) -> String {
        match Origin::of_message(message, &self.event.channel) {
            Some(origin) => origin.ids.id,
            None => message.id.to_string(),
        }
    }

    fn target(&self) -> Option<&'a Envelope> {
        let deleted = self.deleted().map(|deleted| &deleted.envelope);
        deleted.or_else(|| self.relations?.target.as_ref())
    }

    fn deleted(&self) -> Option<&'a DeletedMessage> {
        match self.event.change()? {
            MessageChange::Deletion(deleted) => Some(deleted),
            MessageChange::Correction { .. } | MessageChange::Reaction { .. } => None,
        }
    }

    fn jid_of(&self, author: &Author<'_>) -> String {
        self.room.jid_of(&author.nick, &self.service.domain)
    }
}

pub(super) fn stanza_id(service: &Service, room: &RoomName, id: &str) -> Element {
    element("stanza-id", ns::SID)
        .with("id", id)
        .with("by", room.jid(&service.domain))
}
