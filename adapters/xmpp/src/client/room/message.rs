//! One message in a room: live, from its history, or from its archive.

use jiff::Timestamp;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::format::chat;
use windrose_core::ingest::Inbound;
use windrose_core::model::{Address, Content, Digest, Trail};
use windrose_core::policy::{Claim, Proof};

use crate::SCHEME;
use crate::client::bookmark::Seen;
use crate::peer::Peer;
use crate::stanza::{has_type, only_one, sender};
use crate::trail::trail_in;
use crate::xml::Element;

const ADDRESSES: &str = "http://jabber.org/protocol/address";

#[derive(Debug, Clone)]
pub(super) struct RoomMessage {
    pub(super) occupant: Peer,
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
    pub(super) body: String,
    pub(super) thread: Option<String>,
    pub(super) trail: Option<Trail>,
}

impl RoomMessage {
    /// Private messages, the room's own announcements, and those without words are left out.
    pub(super) fn read(message: &Element, room: &BareJid) -> Option<Self> {
        let occupant =
            sender(message).filter(|from| from.bare == *room && from.resource.is_some())?;
        let text_of = |name: &str| {
            message
                .get_child(name, ns::JABBER_CLIENT)
                .map(Element::text)
        };
        let is_the_rooms = |id: &&Element| {
            let by = || id.attr("by")?.parse::<BareJid>().ok();
            id.is("stanza-id", ns::SID) && by().as_ref() == Some(room)
        };
        Some(Self {
            occupant,
            real_jid: None,
            is_anonymous: true,
            occupant_id: id_in(message).map(str::to_owned),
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
            body: text_of("body")
                .filter(|body| !body.is_empty() && has_type(message, "groupchat"))?,
            thread: text_of("thread"),
            trail: trail_in(message),
        })
    }

    pub(super) fn fingerprint(&self) -> Digest {
        let id = self.id.as_deref().unwrap_or_default();
        Digest::of(&[&self.occupant.to_string(), id, &self.body].map(str::as_bytes))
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

    pub(super) fn into_inbound(self, native_id: Digest) -> Inbound {
        let (path, text) = chat::read(&self.body);
        let by = self.occupant.bare.domain().to_string();
        let occupant = self.occupant.to_string();
        let (address, proof) = match &self.real_jid {
            Some(jid) if self.is_anonymous => (
                jid.as_str(),
                Proof::Confided {
                    by,
                    pseudonym: Address::new(SCHEME, &occupant),
                },
            ),
            Some(jid) => (jid.as_str(), Proof::VouchedBy(by)),
            None => (occupant.as_str(), Proof::None),
        };
        let nick = self.occupant.resource.clone();
        Inbound {
            path,
            author: Some(Claim {
                address: Address::new(SCHEME, address),
                proof,
                name: nick.clone(),
                handle: nick,
            }),
            sent: self.sent,
            native_id: Some(native_id),
            trail: Some(
                self.trail
                    .clone()
                    .unwrap_or_else(|| Trail::of_original(self.fingerprint())),
            ),
            content: Content {
                text: text.to_owned(),
                thread: self.thread,
                ..Content::default()
            },
            ..Inbound::default()
        }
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
