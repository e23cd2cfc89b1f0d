//! Who is in each room under which nick, and the presence that tells the others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use windrose_core::control::SubscriptionView;
use windrose_core::model::{Party, SubscriptionId};
use windrose_core::policy::SubscriptionState;
use windrose_core::text::fold;

use super::address::{Form, Outlet, Peer, RoomName};
use super::occupant_ids::{OccupantId, OccupantIds};
use super::occupant_presence::{
    Appearance, LeaveReason, NICK_ASSIGNED, NICK_CHANGED, NON_ANONYMOUS, SELF,
};
use super::wire::stanza;
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

/// Each arrival is told to all and of all, so the traffic grows with the square of this.
const MAX_OCCUPANTS: usize = 1000;
/// One occupant is shown at most this many bridged authors.
const MAX_BRIDGED_AUTHORS: usize = 64;

/// An occupant's server may ask us to wait for this long. A pause of this length starts the count
/// anew.
const MAX_WAIT: Duration = Duration::from_secs(600);

struct BridgedAuthor {
    party: Option<Party>,
    id: OccupantId,
}

pub(super) struct Occupant {
    pub(super) nick: String,
    /// The nick is not the one that they asked for.
    pub(super) is_assigned: bool,
    pub(super) party: Option<Party>,
    pub(super) is_owner: bool,
    /// They were last told this subject.
    pub(super) subject: String,
    /// These elements are the `<show/>` and `<status/>` that they sent.
    pub(super) status: Vec<Element>,
    /// They have been shown these bridged authors, by nick.
    bridged_authors: LruCache<String, BridgedAuthor>,
    /// These are the first and the last of the latest times that their server asked us to wait.
    waits: Option<(Instant, Instant)>,
}

impl Occupant {
    pub(super) fn new(nick: String, party: Option<Party>, status: Vec<Element>) -> Self {
        Self {
            nick,
            is_assigned: false,
            party,
            is_owner: false,
            subject: String::new(),
            status,
            bridged_authors: LruCache::new_unbounded(),
            waits: None,
        }
    }
}

#[derive(Default)]
struct Room {
    occupants: HashMap<Peer, Occupant>,
    /// One account's devices may share a nick.
    by_nick: HashMap<String, Vec<Peer>>,
}

/// This holds the occupants of every room. Its methods return the stanzas to send, and send
/// nothing.
///
/// In each room, `by_nick` lists exactly the peers in `occupants`. Nothing here is stored:
/// [`Self::restore`] rebuilds it from the subscriptions.
pub(super) struct Rooms {
    domain: String,
    ids: OccupantIds,
    rooms: HashMap<RoomName, Room>,
    /// These presences tell the occupants who were removed at the start, and wait until the server
    /// is attached.
    departures: Vec<Element>,
}

impl Rooms {
    /// Also returns the subscriptions to end. Their holders were never told that others see their
    /// JIDs, and are told when they join again.
    pub(super) fn restore(
        domain: &str,
        ids: OccupantIds,
        subscriptions: Vec<SubscriptionView>,
    ) -> (Self, Vec<SubscriptionId>) {
        let mut rooms = Self {
            domain: domain.to_owned(),
            ids,
            rooms: HashMap::new(),
            departures: Vec::new(),
        };
        let mut outdated = Vec::new();
        for subscription in subscriptions {
            if subscription.state != SubscriptionState::Active {
                continue;
            }
            let outlet = subscription.endpoint.as_ref().and_then(Outlet::of);
            let Some(Outlet {
                peer,
                form: Form::Room(name),
            }) = outlet
            else {
                continue;
            };
            let Some(nick) = subscription.delivery_options.nick else {
                continue;
            };
            let occupant = Occupant::new(nick, subscription.principal, Vec::new());
            if subscription.delivery_options.shows_address {
                rooms.rooms.entry(name).or_default().add(peer, occupant);
            } else {
                let departure =
                    rooms.own_departure(&name, &occupant, &peer, &LeaveReason::Outdated);
                rooms.departures.push(departure);
                outdated.push(subscription.id);
            }
        }
        (rooms, outdated)
    }

    pub(super) fn take_departures(&mut self) -> Vec<Element> {
        std::mem::take(&mut self.departures)
    }

    /// Makes for each occupant a message that clients do not show, and that bounces for those who
    /// have gone.
    pub(super) fn probe_all(&self) -> Vec<Element> {
        let call = |name: &RoomName, peer: &Peer| {
            let message =
                stanza("message", &name.jid(&self.domain), peer).with("type", "groupchat");
            message
                .with("id", "roll-call")
                .with_child(element("no-store", "urn:xmpp:hints"))
        };
        self.rooms
            .iter()
            .flat_map(|(name, room)| room.occupants.keys().map(move |peer| call(name, peer)))
            .collect()
    }

    pub(super) fn nick_of(&self, name: &RoomName, peer: &Peer) -> Option<&str> {
        Some(&self.rooms.get(name)?.occupants.get(peer)?.nick)
    }

    pub(super) fn occupants(&self, name: &RoomName) -> impl Iterator<Item = &Peer> {
        self.rooms
            .get(name)
            .into_iter()
            .flat_map(|room| room.occupants.keys())
    }

    pub(super) fn nick_of_party(&self, name: &RoomName, party: &Party) -> Option<&str> {
        let occupants = self.rooms.get(name)?.occupants.values();
        let theirs = occupants.filter(|occupant| occupant.party.as_ref() == Some(party));
        theirs.map(|occupant| occupant.nick.as_str()).min()
    }

    pub(super) fn all_occupants(&self) -> Vec<(RoomName, Peer)> {
        let mut all = Vec::new();
        for (name, room) in &self.rooms {
            all.extend(
                room.occupants
                    .keys()
                    .map(|peer| (name.clone(), peer.clone())),
            );
        }
        all
    }

    /// Notes the subject that an occupant is to have, and tells whether it is new to them.
    pub(super) fn note_subject(&mut self, name: &RoomName, peer: &Peer, subject: &str) -> bool {
        match self.occupant_mut(name, peer) {
            Some(occupant) if occupant.subject != subject => {
                occupant.subject = subject.to_owned();
                true
            }
            _ => false,
        }
    }

    /// Returns what tells the room that an occupant has become an owner, or has ceased to be one.
    pub(super) fn set_owner(
        &mut self,
        name: &RoomName,
        peer: &Peer,
        is_owner: bool,
    ) -> Vec<Element> {
        match self.occupant_mut(name, peer) {
            Some(occupant) if occupant.is_owner != is_owner => occupant.is_owner = is_owner,
            _ => return Vec::new(),
        }
        let occupant = self
            .rooms
            .get(name)
            .and_then(|room| room.occupants.get(peer));
        occupant.map_or_else(Vec::new, |occupant| self.show_to_all(name, peer, occupant))
    }

    /// Returns the occupant who goes by a nick.
    pub(super) fn holder_of(&self, name: &RoomName, nick: &str) -> Option<&Occupant> {
        let room = self.rooms.get(name)?;
        room.occupants.get(room.by_nick.get(nick)?.first()?)
    }

    /// Nobody can take a nick that differs from another's only in case.
    pub(super) fn check(
        &self,
        name: &RoomName,
        peer: &Peer,
        Occupant { nick, party, .. }: &Occupant,
    ) -> Result<(), ErrorReply> {
        let Some(room) = self.rooms.get(name) else {
            return Ok(());
        };
        let wanted = fold(nick);
        let is_taken = room.occupants.iter().any(|(other, occupant)| {
            (other.bare != peer.bare && fold(&occupant.nick) == wanted)
                || occupant
                    .bridged_authors
                    .iter()
                    .any(|(shown, author)| author.party != *party && fold(shown) == wanted)
        });
        if is_taken && self.nick_of(name, peer) != Some(nick) {
            Err(ErrorKind::CONFLICT.because("somebody here has that nick; choose another"))
        } else if room.occupants.len() >= MAX_OCCUPANTS && !room.occupants.contains_key(peer) {
            Err(ErrorKind::UNAVAILABLE
                .with_type("wait")
                .because("the room is full; subscribe through the bot"))
        } else {
            Ok(())
        }
    }

    /// Returns the presence of the others, for one who joins.
    pub(super) fn existing_presences(
        &self,
        name: &RoomName,
        to: &Peer,
        own_nick: &str,
    ) -> Vec<Element> {
        let Some(room) = self.rooms.get(name) else {
            return Vec::new();
        };
        let first_devices = room
            .by_nick
            .values()
            .filter_map(|devices| room.occupants.get_key_value(devices.first()?));
        let others = first_devices.filter(|(_, occupant)| occupant.nick != own_nick);
        others
            .map(|(peer, occupant)| {
                self.appearance(name, occupant)
                    .available(Some(peer), to, &[])
                    .with_children(occupant.status.clone())
            })
            .collect()
    }

    /// Adds an occupant, or changes their nick or status. Their own presence comes last.
    pub(super) fn set_occupant(
        &mut self,
        name: &RoomName,
        peer: &Peer,
        mut occupant: Occupant,
        is_joining: bool,
    ) -> Vec<Element> {
        let mut stanzas = Vec::new();
        if let Some(earlier) = self.rooms.entry(name.clone()).or_default().remove(peer) {
            if earlier.nick != occupant.nick {
                let gone = self.appearance(name, &earlier);
                for to in self.departure_recipients(name, &earlier.nick) {
                    stanzas.push(gone.renamed(peer, &occupant.nick, to, &[NICK_CHANGED]));
                }
                if !is_joining {
                    stanzas.push(gone.renamed(peer, &occupant.nick, peer, &[NICK_CHANGED, SELF]));
                }
            }
            // A client that joins again has forgotten these.
            if !is_joining {
                occupant.bridged_authors = earlier.bridged_authors;
                occupant.subject = earlier.subject;
            }
        }
        stanzas.extend(self.show_to_all(name, peer, &occupant));
        let mut own_codes = Vec::new();
        if is_joining {
            own_codes.push(NON_ANONYMOUS);
        }
        own_codes.push(SELF);
        if occupant.is_assigned {
            own_codes.push(NICK_ASSIGNED);
        }
        let own = self
            .appearance(name, &occupant)
            .available(Some(peer), peer, &own_codes);
        stanzas.push(own.with_children(occupant.status.clone()));
        self.rooms
            .entry(name.clone())
            .or_default()
            .add(peer.clone(), occupant);
        stanzas
    }

    pub(super) fn remove_occupant(
        &mut self,
        name: &RoomName,
        peer: &Peer,
        reason: &LeaveReason,
    ) -> Vec<Element> {
        let Some(occupant) = self.rooms.get_mut(name).and_then(|room| room.remove(peer)) else {
            return Vec::new();
        };
        let mut stanzas = Vec::new();
        if !matches!(reason, LeaveReason::RoomDeleted) {
            let gone = self.appearance(name, &occupant);
            for to in self.departure_recipients(name, &occupant.nick) {
                stanzas.push(gone.departure(to, reason, None));
            }
        }
        // One who could not be reached a moment ago may be now, and their client then joins again.
        stanzas.push(self.own_departure(name, &occupant, peer, reason));
        if self.occupants(name).next().is_none() {
            self.rooms.remove(name);
        }
        stanzas
    }

    /// Notes that an occupant's server has asked us to wait, and tells whether that may still pass.
    pub(super) fn can_wait_for(&mut self, name: &RoomName, peer: &Peer, now: Instant) -> bool {
        let Some(occupant) = self.occupant_mut(name, peer) else {
            return false;
        };
        let first = match occupant.waits {
            Some((first, last)) if now < last + MAX_WAIT => first,
            _ => now,
        };
        occupant.waits = Some((first, now));
        now < first + MAX_WAIT
    }

    pub(super) fn own_departure(
        &self,
        name: &RoomName,
        occupant: &Occupant,
        peer: &Peer,
        reason: &LeaveReason,
    ) -> Element {
        self.appearance(name, occupant)
            .departure(peer, reason, Some(SELF))
    }

    /// Returns what an occupant must be shown before a bridged author speaks under a nick.
    pub(super) fn introduce_author(
        &mut self,
        name: &RoomName,
        to: &Peer,
        nick: &str,
        party: Option<Party>,
        id: OccupantId,
    ) -> Vec<Element> {
        if self.holder_of(name, nick).is_some() {
            return Vec::new();
        }
        let Some(occupant) = self.occupant_mut(name, to) else {
            return Vec::new();
        };
        let authors = &mut occupant.bridged_authors;
        let earlier = authors.insert(nick.to_owned(), BridgedAuthor { party, id });
        let oldest = (authors.len() > MAX_BRIDGED_AUTHORS)
            .then(|| authors.remove_lru())
            .flatten();
        let appearance = |nick: &str, id| Appearance {
            jid: name.jid_of(nick, &self.domain),
            id,
            is_owner: false,
        };
        let mut stanzas = Vec::new();
        if let Some((nick, author)) = oldest {
            let reason = LeaveReason::Chosen(Vec::new());
            stanzas.push(appearance(&nick, author.id).departure(to, &reason, None));
        }
        if earlier.is_none_or(|earlier| earlier.id != id) {
            stanzas.push(appearance(nick, id).available(None, to, &[]));
        }
        stanzas
    }

    /// Returns those who should learn that a nick has gone: nobody, while another device has it.
    fn departure_recipients<'a>(
        &'a self,
        name: &'a RoomName,
        nick: &str,
    ) -> impl Iterator<Item = &'a Peer> + use<'a> {
        let is_gone = self.holder_of(name, nick).is_none();
        let recipients = is_gone.then(|| self.occupants(name));
        recipients.into_iter().flatten()
    }

    fn show_to_all(&self, name: &RoomName, peer: &Peer, occupant: &Occupant) -> Vec<Element> {
        let appearance = self.appearance(name, occupant);
        let show = |to: &Peer| {
            let is_own = self.nick_of(name, to) == Some(&occupant.nick);
            let codes: &[&str] = if is_own { &[SELF] } else { &[] };
            appearance
                .available(Some(peer), to, codes)
                .with_children(occupant.status.clone())
        };
        self.occupants(name).map(show).collect()
    }

    fn appearance(&self, name: &RoomName, occupant: &Occupant) -> Appearance {
        Appearance {
            jid: name.jid_of(&occupant.nick, &self.domain),
            id: self.ids.of_party(name, occupant.party.as_ref()),
            is_owner: occupant.is_owner,
        }
    }

    fn occupant_mut(&mut self, name: &RoomName, peer: &Peer) -> Option<&mut Occupant> {
        self.rooms.get_mut(name)?.occupants.get_mut(peer)
    }
}

impl Room {
    fn add(&mut self, peer: Peer, occupant: Occupant) {
        for other in self.occupants.values_mut() {
            other.bridged_authors.remove(&occupant.nick);
        }
        self.by_nick
            .entry(occupant.nick.clone())
            .or_default()
            .push(peer.clone());
        self.occupants.insert(peer, occupant);
    }

    fn remove(&mut self, peer: &Peer) -> Option<Occupant> {
        let occupant = self.occupants.remove(peer)?;
        let mut devices = self.by_nick.remove(&occupant.nick)?;
        devices.retain(|device| device != peer);
        if !devices.is_empty() {
            self.by_nick.insert(occupant.nick.clone(), devices);
        }
        Some(occupant)
    }
}
