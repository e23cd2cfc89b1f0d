//! Who is in each room under which nick, and the presence that tells the others.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hashlink::LruCache;
use tokio_xmpp::parsers::ns;
use windrose_core::control::SubscriptionView;
use windrose_core::model::{Party, SubscriptionId};
use windrose_core::policy::SubscriptionState;
use windrose_core::text::fold;

use super::address::{Form, Outlet, Peer, RoomName};
use super::error_reply::{ErrorKind, ErrorReply};
use super::wire::stanza;
use crate::xml::{Build, Element, element};

/// Each arrival is told to all and of all, so the traffic grows with the square of this.
const MAX_OCCUPANTS: usize = 1000;
/// One occupant is shown at most this many bridged authors.
const MAX_BRIDGED_AUTHORS: usize = 64;

/// An occupant's server may ask us to wait for this long. A pause of this length starts the count
/// anew.
const MAX_WAIT: Duration = Duration::from_secs(600);

const NON_ANONYMOUS: &str = "100";
const SELF: &str = "110";
const NICK_ASSIGNED: &str = "210";
const NICK_CHANGED: &str = "303";

/// The reason decides which status codes the room sends.
pub(super) enum LeaveReason {
    /// They left, perhaps with a status of their own.
    Chosen(Vec<Element>),
    Unreachable,
    /// The rules no longer let them read.
    Removed,
    RoomDeleted,
    /// They joined while the room hid its occupants' JIDs.
    Outdated,
    /// They act as if they were in the room, and are not.
    NeverJoined,
}

pub(super) struct Occupant {
    pub(super) nick: String,
    /// The nick is not the one that they asked for.
    pub(super) is_assigned: bool,
    pub(super) party: Option<Party>,
    /// These elements are the `<show/>` and `<status/>` that they sent.
    pub(super) status: Vec<Element>,
    /// They have been shown these bridged authors, by nick.
    bridged_authors: LruCache<String, Option<Party>>,
    /// These are the first and the last of the latest times that their server asked us to wait.
    waits: Option<(Instant, Instant)>,
}

impl Occupant {
    pub(super) fn new(nick: String, party: Option<Party>, status: Vec<Element>) -> Self {
        Self {
            nick,
            is_assigned: false,
            party,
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
        subscriptions: Vec<SubscriptionView>,
    ) -> (Self, Vec<SubscriptionId>) {
        let mut rooms = Self {
            domain: domain.to_owned(),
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
            if subscription.delivery_options.shows_address {
                let occupant = Occupant::new(nick, subscription.principal, Vec::new());
                rooms.rooms.entry(name).or_default().add(peer, occupant);
            } else {
                let departure = rooms.own_departure(&name, &nick, &peer, &LeaveReason::Outdated);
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
                    .any(|(shown, author)| author != party && fold(shown) == wanted)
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
                self.available_presence(name, &occupant.nick, Some(peer), to, &[])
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
        let nick = occupant.nick.clone();
        let status = occupant.status.clone();
        let mut stanzas = Vec::new();
        if let Some(earlier) = self.rooms.entry(name.clone()).or_default().remove(peer) {
            if earlier.nick != nick {
                let mut gone = |to: &Peer, codes: &[&str]| {
                    let item = item("participant")
                        .with("jid", peer.to_string())
                        .with("nick", &nick);
                    stanzas.push(
                        self.presence(name, &earlier.nick, to, item, codes)
                            .with("type", "unavailable"),
                    );
                };
                for to in self.departure_recipients(name, &earlier.nick) {
                    gone(to, &[NICK_CHANGED]);
                }
                if !is_joining {
                    gone(peer, &[NICK_CHANGED, SELF]);
                }
            }
            // A client that joins again has forgotten them.
            if !is_joining {
                occupant.bridged_authors = earlier.bridged_authors;
            }
        }
        let shown = |to: &Peer, codes: &[&str]| {
            self.available_presence(name, &nick, Some(peer), to, codes)
                .with_children(status.clone())
        };
        let is_own = |to: &Peer| self.nick_of(name, to) == Some(&nick);
        for to in self.occupants(name) {
            let codes: &[&str] = if is_own(to) { &[SELF] } else { &[] };
            stanzas.push(shown(to, codes));
        }
        let mut own_codes = Vec::new();
        if is_joining {
            own_codes.push(NON_ANONYMOUS);
        }
        own_codes.push(SELF);
        if occupant.is_assigned {
            own_codes.push(NICK_ASSIGNED);
        }
        stanzas.push(shown(peer, &own_codes));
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
        let Some(Occupant { nick, .. }) =
            self.rooms.get_mut(name).and_then(|room| room.remove(peer))
        else {
            return Vec::new();
        };
        let mut stanzas = Vec::new();
        if !matches!(reason, LeaveReason::RoomDeleted) {
            for to in self.departure_recipients(name, &nick) {
                stanzas.push(self.departure(name, &nick, to, reason, None));
            }
        }
        // One who could not be reached a moment ago may be now, and their client then joins again.
        stanzas.push(self.own_departure(name, &nick, peer, reason));
        if self.occupants(name).next().is_none() {
            self.rooms.remove(name);
        }
        stanzas
    }

    /// Notes that an occupant's server has asked us to wait, and tells whether that may still pass.
    pub(super) fn can_wait_for(&mut self, name: &RoomName, peer: &Peer, now: Instant) -> bool {
        let room = self.rooms.get_mut(name);
        let Some(occupant) = room.and_then(|room| room.occupants.get_mut(peer)) else {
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
        nick: &str,
        peer: &Peer,
        reason: &LeaveReason,
    ) -> Element {
        self.departure(name, nick, peer, reason, Some(SELF))
    }

    /// Returns what an occupant must be shown before a bridged author speaks under a nick.
    pub(super) fn introduce_author(
        &mut self,
        name: &RoomName,
        to: &Peer,
        nick: &str,
        party: Option<Party>,
    ) -> Vec<Element> {
        if self.holder_of(name, nick).is_some() {
            return Vec::new();
        }
        let room = self.rooms.get_mut(name);
        let Some(occupant) = room.and_then(|room| room.occupants.get_mut(to)) else {
            return Vec::new();
        };
        let bridged_authors = &mut occupant.bridged_authors;
        let is_new = bridged_authors.insert(nick.to_owned(), party).is_none();
        let mut stanzas = Vec::new();
        if bridged_authors.len() > MAX_BRIDGED_AUTHORS
            && let Some((oldest, _)) = bridged_authors.remove_lru()
        {
            stanzas.push(self.departure(name, &oldest, to, &LeaveReason::Chosen(Vec::new()), None));
        }
        if is_new {
            stanzas.push(self.available_presence(name, nick, None, to, &[]));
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

    /// A bridged author is no occupant, and so has no JID to show.
    fn available_presence(
        &self,
        name: &RoomName,
        nick: &str,
        occupant: Option<&Peer>,
        to: &Peer,
        codes: &[&str],
    ) -> Element {
        let item = item("participant").with_optional("jid", occupant.map(Peer::to_string));
        self.presence(name, nick, to, item, codes)
    }

    fn departure(
        &self,
        name: &RoomName,
        nick: &str,
        to: &Peer,
        reason: &LeaveReason,
        own: Option<&str>,
    ) -> Element {
        let (codes, status): (&[&str], &[Element]) = match reason {
            LeaveReason::Chosen(status) => (&[], status),
            LeaveReason::Unreachable | LeaveReason::Outdated => (&["333"], &[]),
            LeaveReason::Removed => (&["321"], &[]),
            LeaveReason::RoomDeleted => (&[], &[]),
            LeaveReason::NeverJoined => (&["307", "333"], &[]),
        };
        let codes: Vec<&str> = codes.iter().copied().chain(own).collect();
        let mut presence = self.presence(name, nick, to, item("none"), &codes);
        if matches!(reason, LeaveReason::RoomDeleted)
            && let Some(details) = presence.get_child_mut("x", ns::MUC_USER)
        {
            details.append_child(element("destroy", ns::MUC_USER));
        }
        presence
            .with("type", "unavailable")
            .with_children(status.iter().cloned())
    }

    fn presence(
        &self,
        name: &RoomName,
        nick: &str,
        to: &Peer,
        item: Element,
        codes: &[&str],
    ) -> Element {
        let codes = codes
            .iter()
            .map(|code| element("status", ns::MUC_USER).with("code", code));
        let details = element("x", ns::MUC_USER)
            .with_child(item)
            .with_children(codes);
        let from = format!("{}/{nick}", name.jid(&self.domain));
        stanza("presence", &from, to).with_child(details)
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

/// Rights are the channel's, and are managed as a node's. So nobody is shown as having any.
fn item(role: &str) -> Element {
    element("item", ns::MUC_USER)
        .with("affiliation", "none")
        .with("role", role)
}
