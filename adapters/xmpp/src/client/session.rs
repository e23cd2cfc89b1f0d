//! One XMPP session: the rooms and nodes, and which stanza is for which.
//!
//! This touches no socket and no clock. After any `handle_` call, drain `poll_update`.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::delivery::{Outcome, Parcel, Window};
use windrose_core::model::{GatewayId, LegId, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::Readership;
use windrose_core::runtime::Secret;

use super::access::{Access, Record};
use super::bookmark::Bookmark;
use super::chats::Chats;
use super::conversation::Conversation;
use super::exchange::{CurrentTime, Exchange, Incoming, Limits, StateMachine};
use super::node::Node;
use super::remote::{Remote, RemoteId, RemoteKind};
use super::room::Room;
use crate::conversations::FEATURES;
use crate::error_reply::ErrorKind;
use crate::stanza::{SAFE_STANZA_BYTES, has_type, iq, sender};
use crate::xml::{Build, Element, element, serialize};

/// The conversation with this index carries the chats to people.
const CHATS: usize = 0;
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// With many links, checking must still take only a little of the server's limit on our rate.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

/// The profile is the same for every session of one adapter.
pub(super) struct Profile {
    pub(super) jid: BareJid,
    pub(super) gateway: GatewayId,
    pub(super) max_stanza_bytes: usize,
}

/// A setup names a room or node to be in, with what the store and the rules say of it.
pub(super) struct RemoteSetup {
    pub(super) remote: Arc<Remote>,
    pub(super) bookmark: Option<Bookmark>,
    pub(super) record: Option<Record>,
    pub(super) readership: Readership,
    pub(super) password: Option<Secret>,
}

/// An update says what one room or node wants done. Its optional parts are present only if they
/// have changed.
pub(super) struct RemoteUpdate {
    pub(super) remote: Arc<Remote>,
    pub(super) to_take_in: Vec<Incoming>,
    /// These parcels are done once `to_take_in` is stored.
    pub(super) delivered: Vec<Parcel>,
    pub(super) found_gap: bool,
    pub(super) health: Option<LegHealth>,
    pub(super) warnings: Option<Vec<String>>,
    pub(super) record: Option<Record>,
    /// These stanzas must wait until the bookmarks are on disk.
    pub(super) to_send_later: Vec<Vec<u8>>,
}

struct RemoteState {
    remote: Arc<Remote>,
    conversation: Conversation,
    reported: LegHealth,
    reported_warnings: Option<Vec<String>>,
    saved: Option<Bookmark>,
}

#[derive(Default)]
pub(super) struct Session {
    remotes: BTreeMap<usize, RemoteState>,
    /// A number is never used again, since answers name it.
    next_index: usize,
    by_id: HashMap<RemoteId, usize>,
    by_leg: HashMap<LegId, usize>,
    with_updates: BTreeSet<usize>,
    perhaps_unsaved: BTreeSet<usize>,
    to_send: Vec<Vec<u8>>,
}

impl Session {
    pub(super) fn new(now: CurrentTime, profile: &Profile, setups: Vec<RemoteSetup>) -> Self {
        // Without this presence, nothing that is addressed to the bare JID arrives.
        let mut session = Self {
            to_send: vec![serialize(&element("presence", ns::JABBER_CLIENT))],
            ..Self::default()
        };
        let remote = Remote {
            kind: RemoteKind::Chats(BareJid::from_parts(None, profile.jid.domain())),
            legs: Vec::new(),
            password: None,
        };
        let chats = RemoteSetup {
            remote: remote.into(),
            bookmark: None,
            record: None,
            readership: Readership::default(),
            password: None,
        };
        session.add_remote(now, profile, profile.limits(setups.len()), chats);
        session.handle_setups(now, profile, setups);
        session
    }

    /// Stays where it already is, leaves what is no longer listed, and goes to the rest.
    pub(super) fn handle_setups(
        &mut self,
        now: CurrentTime,
        profile: &Profile,
        setups: Vec<RemoteSetup>,
    ) {
        let limits = profile.limits(setups.len());
        let mut unlisted = std::mem::take(&mut self.by_id);
        let mut new = Vec::new();
        for setup in setups {
            let id = setup.remote.kind.id();
            let existing = unlisted
                .get(&id)
                .and_then(|index| Some((*index, self.remotes.get_mut(index)?)));
            let Some((index, state)) =
                existing.filter(|(_, state)| state.remote.is_same_setup(&setup.remote))
            else {
                new.push(setup);
                continue;
            };
            // Its legs may be new, and must learn all of this.
            state.remote = setup.remote;
            state.reported = LegHealth::Waiting;
            state.reported_warnings = None;
            state.saved = None;
            self.with_remote(Some(index), |conversation| {
                conversation.handle_readership(now, setup.readership)
            });
            self.by_id.extend(unlisted.remove_entry(&id));
        }
        for index in unlisted.into_values() {
            let Some(state) = self.remotes.remove(&index) else {
                continue;
            };
            self.with_updates.remove(&index);
            if let Some(request) = leave_request(&state.remote, &profile.jid) {
                self.to_send.push(serialize(&request));
            }
        }
        for setup in new {
            self.by_id.insert(setup.remote.kind.id(), self.next_index);
            self.add_remote(now, profile, limits, setup);
        }
        self.by_leg.clear();
        for (index, state) in &self.remotes {
            for leg in &state.remote.legs {
                self.by_leg.insert(leg.id().clone(), *index);
            }
        }
    }

    fn add_remote(
        &mut self,
        now: CurrentTime,
        profile: &Profile,
        limits: Limits,
        setup: RemoteSetup,
    ) {
        let RemoteSetup {
            remote,
            bookmark: saved,
            record,
            readership,
            password,
        } = setup;
        let machine: Box<dyn StateMachine> = match remote.kind.clone() {
            RemoteKind::Room(occupant) => Box::new(Room::new(occupant, password, profile.gateway)),
            RemoteKind::Chats(server) => Box::new(Chats {
                server,
                account: profile.jid.clone(),
            }),
            RemoteKind::Node { service, name } => {
                let has_listeners = remote.listeners().next().is_some();
                let subscriber = has_listeners.then(|| profile.jid.clone());
                Box::new(Node::new(service, name, subscriber))
            }
        };
        let has_audience = !matches!(remote.kind, RemoteKind::Chats(_));
        let access = has_audience.then(|| {
            Access::new(
                remote.kind.id(),
                remote.creation(),
                profile.jid.to_string(),
                readership,
                record,
            )
        });
        let exchange = Exchange::new(self.next_index, saved.clone(), limits, now);
        let conversation = Conversation::new(machine, access, exchange);
        let state = RemoteState {
            remote,
            conversation,
            reported: LegHealth::Waiting,
            reported_warnings: None,
            saved,
        };
        self.remotes.insert(self.next_index, state);
        self.next_index += 1;
    }

    /// The rules, groups or grants have changed.
    pub(super) fn handle_readership(
        &mut self,
        now: CurrentTime,
        readership_of: impl Fn(&Remote) -> Readership,
    ) {
        let readerships: Vec<_> = self
            .remotes
            .iter()
            .map(|(index, state)| (*index, readership_of(&state.remote)))
            .collect();
        for (index, readership) in readerships {
            self.with_remote(Some(index), |conversation| {
                conversation.handle_readership(now, readership)
            });
        }
    }

    pub(super) fn handle_tick(&mut self, now: CurrentTime) {
        let due: Vec<usize> = self
            .remotes
            .iter()
            .filter(|(_, state)| state.conversation.is_due(now))
            .map(|(index, _)| *index)
            .collect();
        for index in due {
            self.with_remote(Some(index), |conversation| conversation.handle_tick(now));
        }
    }

    pub(super) fn handle_stanza(&mut self, now: CurrentTime, stanza: &Element) {
        if stanza.name() == "iq" && (has_type(stanza, "get") || has_type(stanza, "set")) {
            // Anybody can send an id so long that repeating it would end our stream.
            let answer = serialize(&answer_to(stanza));
            if answer.len() <= SAFE_STANZA_BYTES {
                self.to_send.push(answer);
            }
        } else {
            self.with_remote(self.index_for(stanza), |conversation| {
                conversation.handle_stanza(now, stanza)
            });
        }
    }

    /// Takes the opening tag of a stanza whose inside could not be read.
    pub(super) fn handle_unreadable(&mut self, now: CurrentTime, head: &Element) {
        let id = head.attr("id").unwrap_or_default();
        if head.name() == "iq" && has_type(head, "result") {
            self.with_remote(self.index_for(head), |conversation| {
                conversation.handle_unreadable_answer(now, id)
            });
        } else {
            self.handle_stanza(now, head);
        }
    }

    /// Returns the linked room that a message comes from.
    pub(super) fn remote_of(&self, message: &Element) -> Option<&Arc<Remote>> {
        let index = self.index_for(message)?;
        if index == CHATS || message.name() != "message" {
            return None;
        }
        Some(&self.remotes.get(&index)?.remote)
    }

    pub(super) fn handle_window(&mut self, now: CurrentTime, Window { to, parcels }: Window) {
        let index = match &to {
            Target::Leg(leg) => self.by_leg.get(leg).copied(),
            Target::Endpoint(_) => Some(CHATS),
        };
        self.with_remote(index, |conversation| {
            conversation.handle_parcels(now, to, parcels)
        });
    }

    pub(super) fn handle_suspension(&mut self) {
        for state in self.remotes.values_mut() {
            state.conversation.release_parcels();
            state.reported = LegHealth::Waiting;
        }
    }

    /// Time in which the server was behind, or away, does not count against any room or node.
    pub(super) fn extend_deadlines(&mut self, delay: Duration) {
        for state in self.remotes.values_mut() {
            state.conversation.extend_deadlines(delay);
        }
    }

    pub(super) fn handle_resumption(&mut self) {
        self.with_updates.extend(self.remotes.keys());
    }

    /// Returns the size and id of each of the parcels' stanzas that are not known to have arrived.
    pub(super) fn pending(&self) -> impl Iterator<Item = (usize, &str)> {
        self.remotes
            .values()
            .flat_map(|state| state.conversation.exchange.unconfirmed.stanzas())
    }

    pub(super) fn give_up(&mut self, now: CurrentTime, id: &str, outcome: &Outcome) {
        for state in self.remotes.values_mut() {
            state
                .conversation
                .exchange
                .unconfirmed
                .fail(now.instant, id, outcome);
        }
    }

    pub(super) fn poll_update(&mut self) -> Option<RemoteUpdate> {
        let state = self.remotes.get_mut(&self.with_updates.pop_first()?)?;
        let health = state.conversation.health();
        let has_changed = state.reported != health;
        state.reported = health.clone();
        let warnings = state.conversation.warnings();
        let has_new_warnings = state.reported_warnings.as_deref() != Some(warnings);
        let warnings = has_new_warnings.then(|| warnings.to_vec());
        if has_new_warnings {
            state.reported_warnings.clone_from(&warnings);
        }
        let record = state.conversation.take_record();
        let exchange = &mut state.conversation.exchange;
        exchange.must_save_first = false;
        Some(RemoteUpdate {
            remote: Arc::clone(&state.remote),
            to_take_in: std::mem::take(&mut exchange.to_take_in),
            delivered: exchange.unconfirmed.take_delivered(),
            found_gap: std::mem::take(&mut exchange.found_gap),
            health: has_changed.then_some(health),
            warnings,
            record,
            to_send_later: std::mem::take(&mut exchange.to_send),
        })
    }

    pub(super) fn take_stanzas(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.to_send)
    }

    /// Returns the bookmarks that have moved. They may be saved once all updates so far are on
    /// disk.
    pub(super) fn take_bookmarks(&mut self) -> Vec<(Arc<Remote>, Bookmark)> {
        let moved = |index: usize| {
            let RemoteState {
                remote,
                conversation: Conversation { exchange, .. },
                saved,
                ..
            } = self.remotes.get_mut(&index)?;
            if exchange.is_first_visit || saved.as_ref() == Some(&exchange.bookmark) {
                return None;
            }
            *saved = Some(exchange.bookmark.clone());
            Some((Arc::clone(remote), exchange.bookmark.clone()))
        };
        std::mem::take(&mut self.perhaps_unsaved)
            .into_iter()
            .filter_map(moved)
            .collect()
    }

    /// Only the room or service itself is listened to, whatever id another may have guessed. A
    /// bounce from a person can come from anywhere, and so has an id that cannot be guessed.
    fn index_for(&self, stanza: &Element) -> Option<usize> {
        let jid = sender(stanza)?.bare;
        if stanza.name() == "iq" {
            let index = Exchange::index_in(stanza.attr("id")?)?;
            let asked = self.remotes.get(&index)?.remote.kind.id();
            return (asked.jid == jid).then_some(index);
        }
        if has_type(stanza, "error")
            && stanza.attr("id").and_then(Exchange::index_in) == Some(CHATS)
        {
            return Some(CHATS);
        }
        let room = RemoteId { jid, node: None };
        if let Some(index) = self.by_id.get(&room) {
            return Some(*index);
        }
        let node = RemoteId {
            node: Node::named_in(stanza),
            ..room
        };
        let is_chat = stanza.name() == "message" && !has_type(stanza, "error");
        self.by_id.get(&node).copied().or(is_chat.then_some(CHATS))
    }

    fn with_remote(&mut self, index: Option<usize>, step: impl FnOnce(&mut Conversation)) {
        let Some(index) = index else { return };
        let Some(state) = self.remotes.get_mut(&index) else {
            return;
        };
        step(&mut state.conversation);
        if !state.conversation.exchange.must_save_first {
            self.to_send
                .append(&mut state.conversation.exchange.to_send);
        }
        self.with_updates.insert(index);
        self.perhaps_unsaved.insert(index);
    }
}

impl Profile {
    fn limits(&self, remotes: usize) -> Limits {
        Limits {
            max_stanza_bytes: self.max_stanza_bytes,
            check_every: CHECK_EVERY.max(BETWEEN_CHECKS * remotes as u32),
        }
    }
}

fn leave_request(remote: &Remote, account: &BareJid) -> Option<Element> {
    match &remote.kind {
        RemoteKind::Room(occupant) => Some(
            element("presence", ns::JABBER_CLIENT)
                .with("to", occupant.to_string())
                .with("type", "unavailable"),
        ),
        RemoteKind::Node { service, name } if remote.listeners().next().is_some() => {
            let request = element("unsubscribe", ns::PUBSUB)
                .with("node", name)
                .with("jid", account.as_str());
            let pubsub = element("pubsub", ns::PUBSUB).with_child(request);
            Some(iq("set", service.as_str(), "farewell").with_child(pubsub))
        }
        RemoteKind::Node { .. } | RemoteKind::Chats(_) => None,
    }
}

/// Every request gets exactly one answer.
fn answer_to(request: &Element) -> Element {
    let reply = |kind: &str| {
        let reply = element("iq", ns::JABBER_CLIENT)
            .with("type", kind)
            .with("id", request.attr("id").unwrap_or_default());
        reply.with_optional("to", request.attr("from"))
    };
    if request.has_child("ping", ns::PING) {
        return reply("result");
    }
    let query = request.get_child("query", ns::DISCO_INFO);
    let refusal = match query.filter(|_| has_type(request, "get")) {
        Some(query) if query.attr("node").is_none() => {
            return reply("result").with_child(own_info());
        }
        Some(_) => ErrorKind::NOT_FOUND.because("this account has no nodes"),
        None => ErrorKind::UNAVAILABLE.because("this account does not answer that request"),
    };
    refusal.into_stanza(reply("error"))
}

/// Some clients offer a correction or a reaction only to somebody who lists it here (XEP-0030).
fn own_info() -> Element {
    let identity = element("identity", ns::DISCO_INFO)
        .with("category", "client")
        .with("type", "bot");
    let features = [ns::DISCO_INFO, ns::PING, ns::RECEIPTS]
        .into_iter()
        .chain(FEATURES)
        .map(|name| element("feature", ns::DISCO_INFO).with("var", name));
    element("query", ns::DISCO_INFO)
        .with_child(identity)
        .with_children(features)
}
