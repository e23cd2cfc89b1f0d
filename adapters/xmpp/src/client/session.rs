//! One XMPP session: the rooms and nodes, and which stanza is for which.
//!
//! This touches no socket and no clock. After any `handle_` call, drain `poll_news`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use hashlink::LruCache;
use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::{GatewayId, Inbound, LegHealth, LegId, Outcome, Window};

use super::bookmark::Bookmark;
use super::exchange::{Conversation, Exchange, Machine, Now};
use super::node::Node;
use super::remote::{Remote, Source, Target};
use super::room::Room;
use crate::stanza::{has_type, sender};
use crate::xml::{Build, Element, element, serialize};

/// RFC 6120 has every server take this much.
const MAX_ANSWER_BYTES: usize = 10_000;

/// What one room or node wants done.
pub(super) struct News {
    pub(super) remote: Arc<Remote>,
    pub(super) to_take_in: Vec<Inbound>,
    /// If it has changed.
    pub(super) health: Option<LegHealth>,
}

struct Seat {
    remote: Arc<Remote>,
    conversation: Conversation,
    reported: LegHealth,
    saved: Option<Bookmark>,
}

pub(super) struct Session {
    seats: Vec<Seat>,
    by_source: HashMap<Source, usize>,
    by_leg: HashMap<LegId, usize>,
    with_news: BTreeSet<usize>,
    perhaps_unsaved: BTreeSet<usize>,
    to_send: Vec<Vec<u8>>,
}

impl Session {
    pub(super) fn new(
        now: Now,
        account: &BareJid,
        gateway: GatewayId,
        remotes: Vec<(Arc<Remote>, Option<Bookmark>)>,
    ) -> Self {
        let (mut seats, mut by_source, mut by_leg) = (Vec::new(), HashMap::new(), HashMap::new());
        for (index, (remote, saved)) in remotes.into_iter().enumerate() {
            let machine: Box<dyn Machine> = match remote.target.clone() {
                Target::Room(occupant) => Box::new(Room::new(occupant, gateway)),
                Target::Node { service, name } => {
                    Box::new(Node::new(service, name, remote.listeners().next().map(|_| account.clone())))
                }
            };
            by_source.insert(remote.target.source(), index);
            by_leg.extend(remote.legs.iter().map(|leg| (leg.id().clone(), index)));
            let conversation = Conversation::new(machine, Exchange::new(index, saved.clone(), now));
            seats.push(Seat { remote, conversation, reported: LegHealth::Waiting, saved });
        }
        // Without it, nothing that is addressed to the bare JID arrives.
        let to_send = vec![serialize(&element("presence", ns::JABBER_CLIENT))];
        Self { seats, by_source, by_leg, with_news: BTreeSet::new(), perhaps_unsaved: BTreeSet::new(), to_send }
    }

    pub(super) fn handle_tick(&mut self, now: Now) {
        for index in 0..self.seats.len() {
            if self.seats[index].conversation.is_due(now) {
                self.with_seat(Some(index), |conversation| conversation.handle_tick(now));
            }
        }
    }

    pub(super) fn handle_stanza(&mut self, now: Now, stanza: &Element) {
        if stanza.name() == "iq" && (has_type(stanza, "get") || has_type(stanza, "set")) {
            // Anybody can send an id so long that repeating it would end our stream.
            self.to_send.extend(Some(serialize(&answer_to(stanza))).filter(|answer| answer.len() <= MAX_ANSWER_BYTES));
        } else {
            self.with_seat(self.seat_for(stanza), |conversation| conversation.handle_stanza(now, stanza));
        }
    }

    /// Takes the opening tag of a stanza whose inside could not be read.
    pub(super) fn handle_unreadable(&mut self, now: Now, head: &Element) {
        let id = head.attr("id").unwrap_or_default();
        if head.name() == "iq" && has_type(head, "result") {
            self.with_seat(self.seat_for(head), |conversation| conversation.handle_unreadable_answer(now, id));
        } else {
            self.handle_stanza(now, head);
        }
    }

    pub(super) fn handle_window(&mut self, now: Now, Window { leg, parcels }: Window) {
        self.with_seat(self.by_leg.get(&leg).copied(), |conversation| conversation.handle_parcels(now, parcels));
    }

    pub(super) fn handle_suspension(&mut self) {
        for seat in &mut self.seats {
            seat.conversation.exchange.ledger.give_parcels_back();
            seat.reported = LegHealth::Waiting;
        }
    }

    pub(super) fn handle_resumption(&mut self, now: Now) {
        (0..self.seats.len()).for_each(|index| self.with_seat(Some(index), |seat| seat.handle_resumption(now)));
    }

    /// The server ended the stream over something that we sent, most likely the largest stanza.
    /// One that has been blamed before is given up, or we would reconnect for ever.
    pub(super) fn blame(&mut self, now: Now, condition: &str, blamed: &mut LruCache<String, ()>) {
        let ledgers = self.seats.iter_mut().map(|seat| &mut seat.conversation.exchange.ledger);
        let Some(ledger) = ledgers.max_by_key(|ledger| ledger.largest().map(|(size, _)| size)) else { return };
        let Some(id) = ledger.largest().map(|(_, id)| id.to_owned()) else { return };
        if blamed.insert(id.clone(), ()).is_some() {
            let why = format!("the server ends the stream over it ({condition}); see its limit on a stanza's size");
            ledger.fail(now.instant, &id, &Outcome::Undeliverable(why));
        }
    }

    pub(super) fn poll_news(&mut self) -> Option<News> {
        let seat = self.seats.get_mut(self.with_news.pop_first()?)?;
        let exchange = &mut seat.conversation.exchange;
        let has_changed = std::mem::replace(&mut seat.reported, exchange.health.clone()) != exchange.health;
        let (remote, to_take_in) = (Arc::clone(&seat.remote), std::mem::take(&mut exchange.to_take_in));
        Some(News { remote, to_take_in, health: has_changed.then(|| exchange.health.clone()) })
    }

    pub(super) fn take_stanzas(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.to_send)
    }

    /// The bookmarks that have moved. They may be saved once all news so far is on disk.
    pub(super) fn take_bookmarks(&mut self) -> Vec<(Arc<Remote>, Bookmark)> {
        let moved = |index: usize| {
            let Seat { remote, conversation: Conversation { exchange, .. }, saved, .. } = self.seats.get_mut(index)?;
            (!exchange.is_first_visit && saved.as_ref() != Some(&exchange.bookmark))
                .then(|| (Arc::clone(remote), saved.insert(exchange.bookmark.clone()).clone()))
        };
        std::mem::take(&mut self.perhaps_unsaved).into_iter().filter_map(moved).collect()
    }

    /// Only the room or service itself is listened to, whatever id another may have guessed.
    fn seat_for(&self, stanza: &Element) -> Option<usize> {
        let jid = sender(stanza)?.into_bare();
        if stanza.name() == "iq" {
            let index = Exchange::index_in(stanza.attr("id")?)?;
            return (self.seats.get(index)?.remote.target.source().jid == jid).then_some(index);
        }
        let room = Source { jid, node: None };
        let node = || stanza.get_child("event", ns::PUBSUB_EVENT)?.children().next()?.attr("node").map(str::to_owned);
        self.by_source.get(&room).or_else(|| self.by_source.get(&Source { node: node(), ..room })).copied()
    }

    fn with_seat(&mut self, index: Option<usize>, step: impl FnOnce(&mut Conversation)) {
        let Some((index, seat)) = index.and_then(|index| Some((index, self.seats.get_mut(index)?))) else { return };
        step(&mut seat.conversation);
        self.to_send.append(&mut seat.conversation.exchange.to_send);
        self.with_news.insert(index);
        self.perhaps_unsaved.insert(index);
    }
}

/// Every request gets exactly one answer.
fn answer_to(request: &Element) -> Element {
    let reply = |kind: &str| {
        let reply =
            element("iq", ns::JABBER_CLIENT).with("type", kind).with("id", request.attr("id").unwrap_or_default());
        request.attr("from").into_iter().fold(reply, |reply, from| reply.with("to", from))
    };
    if request.has_child("ping", ns::PING) {
        return reply("result");
    }
    let error = element("error", ns::JABBER_CLIENT).with("type", "cancel");
    reply("error").holding(error.holding(element("service-unavailable", ns::XMPP_STANZAS)))
}
