//! One message in a room: live, from its history, or from its archive.

use jiff::Timestamp;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::model::{Digest, Trail};

use crate::client::bookmark::Seen;
use crate::client::messages::{AUTOMATIC, body_of};
use crate::conversations::{Said, is_tombstone, moderated_in};
use crate::peer::Peer;
use crate::stanza::{has_type, only_one, sender};
use crate::trail::{WINDROSE, trail_in};
use crate::xml::Element;

const ADDRESSES: &str = "http://jabber.org/protocol/address";

#[derive(Debug, Clone)]
pub(super) struct RoomMessage {
    /// It is the room itself that announces a moderation.
    pub(super) occupant: Peer,
    /// A moderation names this JID. The fields below that tell of the author then tell of the moderator.
    pub(super) moderator: Option<Peer>,
    pub(super) is_live: bool,
    /// This stands for the nick's holder until they leave. Only a live message has it.
    pub(super) stay: Option<Digest>,
    /// Only the room's own word is trusted for this.
    pub(super) real_jid: Option<BareJid>,
    /// The room showed `real_jid` to its moderators alone.
    pub(super) is_anonymous: bool,
    /// These two name the author, if the room is one that sets them.
    pub(super) occupant_id: Option<String>,
    pub(super) original_sender: Option<BareJid>,
    pub(super) id: Option<String>,
    /// This is the sender's own id, which stays in a room that gives each message another.
    pub(super) origin_id: Option<String>,
    pub(super) archive_id: Option<String>,
    pub(super) sent: Option<Timestamp>,
    /// This is the whole body, with any fallback. It serves only to know the message again.
    pub(super) body: String,
    /// A tombstone says nothing.
    pub(super) said: Option<Said>,
    pub(super) thread: Option<String>,
    pub(super) trail: Option<Trail>,
}

/// Gives the occupant who has said something to the gateway in private, unless that is another gateway.
pub(super) fn private_sender_of(message: &Element) -> Option<Peer> {
    let is_private = matches!(message.attr("type"), None | Some("chat" | "normal"));
    let is_said = is_private
        && Said::in_message(message).is_some()
        && trail_in(message).is_none()
        && !message.has_child(AUTOMATIC, WINDROSE);
    sender(message).filter(|from| is_said && from.resource.is_some())
}

impl RoomMessage {
    /// Private messages, typing notices and the room's own announcements, but for a moderation, are left out.
    pub(super) fn read(message: &Element, room: &BareJid) -> Option<Self> {
        let occupant =
            sender(message).filter(|from| from.bare == *room && has_type(message, "groupchat"))?;
        let is_from_room = occupant.resource.is_none();
        let (said, moderator) = match (Said::in_message(message), is_from_room) {
            (Some(Said::Moderation { target, by }), true) => {
                let moderator = by.as_deref().and_then(Peer::parse);
                (Some(Said::Moderation { target, by }), moderator)
            }
            (_, true) => return None,
            (Some(Said::Moderation { .. }), false) => (None, None),
            (said, false) => (said, None),
        };
        let body = body_of(message);
        if said.is_none() && body.is_none() && !is_tombstone(message) {
            return None;
        }
        // Beside a moderation, Prosody puts the id of the author whose message it was.
        let about_author = if is_from_room {
            moderated_in(message)?
        } else {
            message
        };
        let is_the_rooms = |id: &&Element| {
            let by = || id.attr("by")?.parse::<BareJid>().ok();
            id.is("stanza-id", ns::SID) && by().as_ref() == Some(room)
        };
        Some(Self {
            occupant,
            moderator,
            is_live: false,
            stay: None,
            real_jid: None,
            is_anonymous: true,
            occupant_id: id_in(about_author).map(str::to_owned),
            original_sender: original_sender_of(message),
            id: message.attr("id").map(str::to_owned),
            origin_id: message
                .get_child("origin-id", ns::SID)
                .and_then(|id| id.attr("id"))
                .map(str::to_owned),
            archive_id: only_one(message.children().filter(is_the_rooms))
                .and_then(|id| id.attr("id"))
                .map(str::to_owned),
            sent: None,
            body: body.unwrap_or_default(),
            said,
            thread: message
                .get_child("thread", ns::JABBER_CLIENT)
                .map(Element::text),
            trail: trail_in(message),
        })
    }

    pub(super) fn fingerprint(&self) -> Digest {
        let id = self.id.as_deref().unwrap_or_default();
        let occupant = self.occupant.to_string();
        let mut parts = vec![occupant.as_str(), id, &self.body];
        // Nothing else may tell two files apart that came with no body.
        if let Some(Said::Words(words)) = &self.said
            && self.body.is_empty()
        {
            let files = words.files.attachments.iter();
            parts.extend(files.map(|file| file.url().unwrap_or(file.info.name())));
        }
        Digest::of(&Vec::from_iter(parts.into_iter().map(str::as_bytes)))
    }

    /// A room may archive a message without giving its live copy the id.
    pub(super) fn is_same(&self, archived: &Self) -> bool {
        match (&self.archive_id, &self.id) {
            (Some(_), _) => self.archive_id == archived.archive_id,
            (None, id) => id.is_some() && self.fingerprint() == archived.fingerprint(),
        }
    }

    pub(super) fn seen(&self) -> Seen {
        Seen::new(self.id.as_deref(), self.fingerprint())
    }

    /// Returns whether the bookmark was at this message. A tombstone has kept only the id.
    pub(super) fn was(&self, seen: Seen) -> bool {
        self.seen() == seen || (self.said.is_none() && self.id.is_some() && self.seen().0 == seen.0)
    }

    pub(super) fn is_correction(&self) -> bool {
        matches!(&self.said, Some(Said::Words(words)) if words.replaces.is_some())
    }

    pub(super) fn is_from_room(&self) -> bool {
        self.occupant.resource.is_none()
    }
}

fn original_sender_of(message: &Element) -> Option<BareJid> {
    let lists = message
        .children()
        .filter(|child| child.is("addresses", ADDRESSES));
    let addresses = only_one(lists)?;
    let address =
        only_one(addresses.children()).filter(|address| address.attr("type") == Some("ofrom"))?;
    Some(Peer::parse(address.attr("jid")?)?.bare)
}

pub(super) fn id_in(stanza: &Element) -> Option<&str> {
    stanza.get_child("occupant-id", ns::OID)?.attr("id")
}
