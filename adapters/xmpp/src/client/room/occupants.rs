//! Who is who in a room, and what it lets us do.

use std::collections::{HashMap, VecDeque};

use jiff::Timestamp;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::model::Digest;

use super::message::{RoomMessage, id_in};
use crate::conversations::{MODERATE, MODERATE_0, ModerationVersion};
use crate::peer::Peer;
use crate::stanza::{has_feature, has_type, only_one};
use crate::xml::{Element, descendants};

const MAX_KNOWN_OCCUPANTS: usize = 32;
const MAX_OCCUPANTS: usize = 50_000;
/// A room says by these status codes that it is, or has become, non-anonymous or anonymous.
const NON_ANONYMOUS: [&str; 2] = ["100", "172"];
const ANONYMOUS: [&str; 2] = ["173", "174"];

#[derive(Default)]
pub(super) struct Occupants {
    by_nick: HashMap<Peer, Occupant>,
    /// Each nick has a new value whenever somebody takes it, and whenever we join.
    stays: HashMap<Peer, Digest>,
    arrivals: u64,
    offered_moderation: Option<ModerationVersion>,
    /// The room gives each account a lasting id, and removes any that an occupant wrote (XEP-0421).
    has_ids: bool,
    is_non_anonymous: bool,
    /// While it is non-anonymous, the room puts each author's JID into its history, in place of any
    /// that they wrote.
    names_historic_authors: bool,
    pub(super) we_moderate: bool,
}

struct Occupant {
    real_jid: BareJid,
    id: Option<String>,
}

/// Returns the room's `<x/>`. If there are two, one is forged, so neither counts.
pub(super) fn muc_user_in(presence: &Element) -> Option<&Element> {
    only_one(presence.children().filter(is_muc_user))
}

impl Occupants {
    /// Takes the room's answer to disco#info.
    pub(super) fn handle_description(&mut self, answer: &Element) {
        self.has_ids = has_feature(answer, ns::OID);
        self.is_non_anonymous = has_feature(answer, "muc_nonanonymous");
        self.offered_moderation = if has_feature(answer, MODERATE) {
            Some(ModerationVersion::V1)
        } else {
            has_feature(answer, MODERATE_0).then_some(ModerationVersion::V0)
        };
        // No feature says so, and other servers pass on what an author wrote. These two together
        // mark ejabberd.
        self.names_historic_authors = has_feature(answer, "http://jabber.org/protocol/commands")
            && descendants(answer).any(|field| field.attr("var") == Some("muc#roomconfig_allowpm"));
    }

    /// Returns whether occupants do not see each other's JIDs. Until the room says otherwise, they
    /// do not.
    pub(super) fn is_anonymous(&self) -> bool {
        !self.is_non_anonymous
    }

    /// Takes a message from the room itself.
    pub(super) fn handle_announcement(&mut self, message: &Element) {
        let statuses = muc_user_in(message).into_iter().flat_map(Element::children);
        let codes: Vec<&str> = statuses.filter_map(|status| status.attr("code")).collect();
        self.handle_statuses(&codes);
    }

    pub(super) fn handle_statuses(&mut self, codes: &[&str]) {
        if codes.iter().any(|code| ANONYMOUS.contains(code)) {
            self.is_non_anonymous = false;
        } else if codes.iter().any(|code| NON_ANONYMOUS.contains(code)) {
            self.is_non_anonymous = true;
        }
    }

    /// Returns how we may have an occupant's message retracted.
    pub(super) fn moderation(&self) -> Option<ModerationVersion> {
        self.offered_moderation.filter(|_| self.we_moderate)
    }

    pub(super) fn handle_presence(&mut self, now: Timestamp, occupant: &Peer, presence: &Element) {
        if has_type(presence, "unavailable") {
            self.stays.remove(occupant);
        } else if self.stays.len() < MAX_OCCUPANTS && !self.stays.contains_key(occupant) {
            self.arrivals += 1;
            let stay = format!("stay {now} {} {occupant}", self.arrivals);
            self.stays
                .insert(occupant.clone(), Digest::of(&[stay.as_bytes()]));
        }
        self.by_nick.remove(occupant);
        let is_kept = !has_type(presence, "unavailable") && self.by_nick.len() < MAX_OCCUPANTS;
        if is_kept && let Some(real_jid) = muc_user_in(presence).and_then(jid_in) {
            let id = id_in(presence).map(str::to_owned);
            self.by_nick
                .insert(occupant.clone(), Occupant { real_jid, id });
        }
    }

    /// Adds what we know of whoever has the nick now.
    pub(super) fn with_live_author(&self, room_message: RoomMessage) -> RoomMessage {
        let nick = room_message
            .moderator
            .as_ref()
            .unwrap_or(&room_message.occupant);
        let real_jid = match self.by_nick.get(nick) {
            Some(occupant) => Some(occupant.real_jid.clone()),
            None => self.moderator_of(&room_message),
        };
        RoomMessage {
            real_jid,
            is_anonymous: self.is_anonymous(),
            is_live: true,
            stay: self.stays.get(nick).copied(),
            ..room_message
        }
    }

    /// Returns who has moderated, without relying on a nick. Some rooms name the real JID.
    pub(super) fn moderator_of(&self, room_message: &RoomMessage) -> Option<BareJid> {
        let named = room_message.moderator.as_ref()?;
        if named.bare != room_message.occupant.bare {
            return Some(named.bare.clone());
        }
        self.with_id(
            room_message
                .occupant_id
                .as_deref()
                .filter(|_| self.has_ids)?,
        )
    }

    /// Returns what tells a message's author from the other occupants. Anybody can write an occupant id in a room that
    /// does not set them.
    pub(super) fn identity_of(&self, room_message: &RoomMessage) -> Option<Digest> {
        let room = room_message.occupant.bare.as_str();
        let of = |kind: &str, id: &str| Some(Digest::of(&[kind, room, id].map(str::as_bytes)));
        match (&room_message.occupant_id, &room_message.real_jid) {
            (Some(id), _) if self.has_ids => of("occupant-id", id),
            (_, Some(jid)) => of("jid", jid.as_str()),
            _ => room_message.stay,
        }
    }

    /// Returns who wrote an archived message, when the nick may have been another's.
    ///
    /// Against XEP-0313, both Prosody and ejabberd can archive a JID that the author wrote in. All
    /// that an author wrote comes before the room's occupant id. Without ids, a JID counts only if
    /// it is the only one, in a room that adds its own for us.
    pub(super) fn author_of(&self, archived: &Element) -> Option<BareJid> {
        if !self.has_ids {
            let room_adds_jids = self.is_non_anonymous || self.we_moderate;
            if !room_adds_jids {
                return None;
            }
            return muc_user_in(archived).and_then(jid_in);
        }
        let after_id = archived
            .children()
            .skip_while(|child| !child.is("occupant-id", ns::OID));
        only_one(after_id.filter(is_muc_user))
            .and_then(jid_in)
            .or_else(|| self.with_id(id_in(archived)?))
    }

    /// Returns who wrote a message of the history. `was_open` tells that the room was non-anonymous
    /// when we left, too.
    pub(super) fn historic_author(
        &self,
        room_message: &RoomMessage,
        was_open: bool,
        known: &VecDeque<(String, String)>,
    ) -> Option<BareJid> {
        if room_message.is_from_room() {
            return self.moderator_of(room_message);
        }
        if self.has_ids
            && let Some(id) = room_message.occupant_id.as_deref()
        {
            if let Some(present) = self.with_id(id) {
                return Some(present);
            }
            if let Some((_, written)) = known.iter().find(|(known, _)| known == id)
                && let Ok(remembered) = written.parse()
            {
                return Some(remembered);
            }
        }
        let trusts_history = self.names_historic_authors && self.is_non_anonymous && was_open;
        if trusts_history {
            room_message.original_sender.clone()
        } else {
            None
        }
    }

    /// Notes who has a nick now, if the room shows that to all.
    pub(super) fn remember(&self, nick: &Peer, known: &mut VecDeque<(String, String)>) {
        if self.is_non_anonymous
            && let Some(occupant) = self.by_nick.get(nick)
            && let Some(id) = &occupant.id
        {
            known.retain(|(known, _)| known != id);
            known.push_back((id.clone(), occupant.real_jid.to_string()));
            known.drain(..known.len().saturating_sub(MAX_KNOWN_OCCUPANTS));
        }
    }

    /// Remembers some of those who were there before we knew what kind of room it is.
    pub(super) fn remember_some(&self, known: &mut VecDeque<(String, String)>) {
        for nick in self.by_nick.keys().take(MAX_KNOWN_OCCUPANTS / 2) {
            self.remember(nick, known);
        }
    }

    fn with_id(&self, id: &str) -> Option<BareJid> {
        let found = self
            .by_nick
            .values()
            .find(|occupant| occupant.id.as_deref() == Some(id));
        found.map(|occupant| occupant.real_jid.clone())
    }
}

fn is_muc_user(child: &&Element) -> bool {
    child.is("x", ns::MUC_USER)
}

fn jid_in(x: &Element) -> Option<BareJid> {
    Some(Peer::parse(x.get_child("item", ns::MUC_USER)?.attr("jid")?)?.bare)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xml::stanza;

    fn jid(user: &str) -> String {
        format!(
            "<x xmlns='{}'><item jid='{user}@example.org'/></x>",
            ns::MUC_USER
        )
    }

    fn id(id: &str) -> String {
        format!("<occupant-id xmlns='{}' id='{id}'/>", ns::OID)
    }

    #[test]
    fn only_the_rooms_own_word_names_an_archived_author() {
        let mut occupants = Occupants::default();
        let presence = stanza(&format!("<presence>{}{}</presence>", jid("carol"), id("c")));
        occupants.handle_presence(
            Timestamp::UNIX_EPOCH,
            &Peer::parse("room@rooms/nick").unwrap(),
            &presence,
        );
        let ids = ns::OID;
        let open = "muc_nonanonymous";
        for (feature, parts, author) in [
            (open, vec![jid("bob")], Some("bob")),
            (open, vec![jid("bob"), id("c"), jid("forged")], None),
            ("muc_semianonymous", vec![id("c"), jid("forged")], None),
            (ids, vec![jid("forged"), id("b"), jid("bob")], Some("bob")),
            (ids, vec![jid("forged"), id("b")], None),
            (ids, vec![jid("forged")], None),
            (ids, vec![jid("forged"), id("c")], Some("carol")),
        ] {
            occupants.handle_description(&stanza(&format!(
                "<iq><query><feature var='{feature}'/></query></iq>"
            )));
            let found =
                occupants.author_of(&stanza(&format!("<message>{}</message>", parts.concat())));
            assert_eq!(
                found
                    .as_ref()
                    .and_then(|jid| jid.node())
                    .map(|user| user.as_str()),
                author,
                "{parts:?}"
            );
        }
    }
}
