//! Following one pubsub node (XEP-0060): creating it, subscribing, catching up and publishing.

mod events;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{MessageChange, Target};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::{Abilities, Support};

use self::events::{Item, NodeEvent};
use super::bookmark::Seen;
use super::exchange::{Exchange, Existence, StateMachine};
use crate::item;
use crate::stanza::{iq, submitted_form};
use crate::stanza_error::{Condition, StanzaError};
use crate::trail::{asking_for_trails, trail_in, with_trail};
use crate::xml::{Build, Element, descendants, element};

/// We ask a new node to keep this many items, trying each until the service agrees. Prosody's
/// default is 20.
const CAPACITIES: [Option<&str>; 3] = [Some("1000"), Some("max"), None];
/// The newest items are remembered, to find our place by.
const MAX_SEEN_ITEMS: usize = 128;
const FIRST_FETCH: usize = 16;
const LARGEST_FETCH: usize = 8192;
/// At most this many notifications are buffered while we catch up.
const MAX_BUFFERED: usize = 1000;
const MAX_PAGES: usize = 100;
/// This starts the id of a request to retract.
const RETRACTION: &str = "retract-";
/// This starts the id of a request to retract a message that has been deleted.
const DELETION: &str = "delete-";

/// A correction replaces its message's item, and a deletion retracts it.
pub(super) const ABILITIES: Abilities = Abilities {
    deletions: Support::Native,
    actions: Support::Fallback,
    ..Abilities::EVENTS
};

#[derive(Debug, Default, Clone, Copy)]
enum State {
    #[default]
    Unknown,
    Creating {
        attempt: usize,
    },
    /// We ask whether our subscription is still there.
    Checking,
    Subscribing,
    /// `most` is lowered when an answer is too large to read.
    Fetching {
        count: usize,
        most: usize,
    },
    Ready,
}

pub(super) struct Node {
    service: BareJid,
    name: String,
    /// There is no subscriber if the node is only written to.
    subscriber: Option<BareJid>,
    state: State,
    could_not_create: Option<StanzaError>,
    buffered: Vec<NodeEvent>,
    /// These are the newer parts of a list that comes in pages, newest first.
    pages: Vec<Element>,
}

impl Node {
    pub(super) fn new(service: BareJid, name: String, subscriber: Option<BareJid>) -> Self {
        Self {
            service,
            name,
            subscriber,
            state: State::Unknown,
            could_not_create: None,
            buffered: Vec::new(),
            pages: Vec::new(),
        }
    }

    /// Returns the node whose subscriber a notification is for.
    pub(super) fn named_in(message: &Element) -> Option<String> {
        events::collection_in(message)
            .or_else(|| events::subject_of(message)?.attr("node").map(str::to_owned))
    }

    fn request(&self, name: &str) -> Element {
        element(name, ns::PUBSUB).with("node", &self.name)
    }

    fn retract(&self, purpose: &str, parcel: &Parcel, exchange: &Exchange) -> Element {
        let item = element("item", ns::PUBSUB).with("id", item_id(parcel));
        let retract = self
            .request("retract")
            .with("notify", "true")
            .with_child(item);
        let id = exchange.iq_id(format_args!("{purpose}{}", parcel.event.id));
        iq("set", self.service.as_str(), &id).with_child(pubsub(retract))
    }

    fn create(&mut self, attempt: usize, exchange: &mut Exchange) {
        let configure = CAPACITIES.get(attempt).copied().flatten().map(|capacity| {
            let fields = [
                ("pubsub#max_items", capacity),
                ("pubsub#persist_items", "1"),
            ];
            element("configure", ns::PUBSUB)
                .with_child(submitted_form(ns::PUBSUB_CONFIGURE, &fields))
        });
        exchange.ask(
            "set",
            self.service.as_str(),
            pubsub(self.request("create")).with_children(configure),
        );
        self.state = State::Creating { attempt };
    }

    fn handle_created(
        &mut self,
        attempt: usize,
        failure: Option<StanzaError>,
        exchange: &mut Exchange,
    ) {
        self.could_not_create = failure.filter(|failure| failure.condition != Condition::Conflict);
        let refusal = self.could_not_create.as_ref();
        match refusal.map(|failure| failure.condition) {
            // The node may well exist although we may not create it.
            None | Some(Condition::Forbidden) => self.subscribe(exchange),
            Some(_) if attempt + 1 < CAPACITIES.len() => self.create(attempt + 1, exchange),
            Some(_) => self.subscribe(exchange),
        }
    }

    /// Subscribing again would hide that an owner had taken our subscription away for a while.
    fn check_subscription(&mut self, exchange: &mut Exchange) {
        if self.subscriber.is_none() || exchange.skips_backlog() {
            return self.subscribe(exchange);
        }
        exchange.ask(
            "get",
            self.service.as_str(),
            pubsub(self.request("subscriptions")),
        );
        self.state = State::Checking;
    }

    fn handle_checked(&mut self, answer: Result<&Element, StanzaError>, exchange: &mut Exchange) {
        let is_ours = |child: &Element| {
            child.name() == "subscription" && child.attr("subscription") == Some("subscribed")
        };
        if answer.is_ok_and(|answer| !descendants(answer).any(is_ours)) {
            exchange.bookmark.was_shut_out = true;
            // Nothing shows since when we have been let in again.
            exchange.found_gap = true;
        }
        self.subscribe(exchange);
    }

    /// Subscribing again changes nothing. A writer only looks.
    fn subscribe(&mut self, exchange: &mut Exchange) {
        let (kind, question) = match &self.subscriber {
            Some(jid) => (
                "set",
                pubsub(self.request("subscribe").with("jid", jid.as_str())),
            ),
            None => (
                "get",
                element("query", ns::DISCO_INFO).with("node", &self.name),
            ),
        };
        exchange.ask(kind, self.service.as_str(), question);
        self.state = State::Subscribing;
    }

    fn handle_subscribed(
        &mut self,
        answer: Result<&Element, StanzaError>,
        exchange: &mut Exchange,
    ) {
        let is_pending = |answer: &Element| {
            let subscription = answer
                .get_child("pubsub", ns::PUBSUB)
                .and_then(|pubsub| pubsub.children().next());
            subscription
                .is_some_and(|subscription| subscription.attr("subscription") == Some("pending"))
        };
        match answer {
            Err(failure) if failure.condition == Condition::NotFound => {
                exchange.give_up(match &self.could_not_create {
                    Some(failure) => {
                        format!("cannot create the node: {failure}; have its service's owner do so")
                    }
                    None => "the node is gone".into(),
                });
            }
            _ if self.subscriber.is_none() => self.settle(LegHealth::Up, exchange),
            Ok(answer) if !is_pending(answer) => {
                let count = if exchange.skips_backlog() {
                    MAX_SEEN_ITEMS
                } else {
                    FIRST_FETCH
                };
                self.fetch(count, LARGEST_FETCH, exchange);
            }
            refused => {
                exchange.bookmark.was_shut_out = true;
                let why = match refused {
                    Ok(_) => "it awaits approval".into(),
                    Err(failure) => failure.to_string(),
                };
                self.settle(
                    LegHealth::SendOnly(format!("cannot subscribe: {why}; ask the node's owner")),
                    exchange,
                );
            }
        }
    }

    fn fetch(&mut self, count: usize, most: usize, exchange: &mut Exchange) {
        self.pages.clear();
        exchange.ask("get", self.service.as_str(), self.newest(count));
        self.state = State::Fetching { count, most };
    }

    fn newest(&self, count: usize) -> Element {
        pubsub(asking_for_trails(
            self.request("items").with("max_items", count.to_string()),
        ))
    }

    /// A service may give only the newest that fit in a stanza, and say so (XEP-0059).
    fn handle_page(
        &mut self,
        answer: &Element,
        count: usize,
        most: usize,
        exchange: &mut Exchange,
    ) {
        let part = |name: &str, namespace: &str| {
            answer
                .get_child("pubsub", ns::PUBSUB)?
                .get_child(name, namespace)
        };
        self.pages.extend(part("items", ns::PUBSUB).cloned());
        let has_room = self.pages.len() < MAX_PAGES
            && self.pages.iter().flat_map(Element::children).count() < count;
        let first = part("set", ns::RSM).and_then(|set| set.get_child("first", ns::RSM));
        if has_room
            && let Some(first) = first
            && first.attr("index").is_some_and(|index| index != "0")
        {
            let before = element("before", ns::RSM).with_text(&first.text());
            let set = element("set", ns::RSM).with_child(before);
            let request = self.newest(count).with_child(set);
            exchange.ask("get", self.service.as_str(), request);
        } else {
            self.handle_fetched(count, most, exchange);
        }
    }

    fn handle_fetched(&mut self, count: usize, most: usize, exchange: &mut Exchange) {
        let pages = std::mem::take(&mut self.pages);
        let listed: Vec<&Element> = pages.iter().rev().flat_map(Element::children).collect();
        let seen = &exchange.bookmark.seen;
        let first_seen = listed.iter().position(|item| seen.contains(&seen_as(item)));
        if !exchange.skips_backlog()
            && first_seen != Some(0)
            && listed.len() >= count
            && count < most
        {
            return self.fetch((count * 8).min(most), most, exchange);
        }
        let is_known = |Seen(id, _): Seen| seen.iter().any(|seen| seen.0 == id);
        exchange.found_gap |= !exchange.skips_backlog()
            && !seen.is_empty()
            && !listed.is_empty()
            && !listed.iter().copied().map(seen_as).any(is_known);
        // Once some have been forgotten, those before the first that we know are old.
        let old = match first_seen {
            Some(position) if seen.len() == MAX_SEEN_ITEMS => position,
            _ => 0,
        };
        let mut missed: Vec<Item> = listed
            .into_iter()
            .skip(old)
            .filter_map(|item| Item::read(item, &self.service))
            .collect();
        missed.retain(|item| !seen.contains(&item.seen));
        if exchange.skips_backlog() {
            for item in &missed {
                exchange.bookmark.mark_seen(item.seen, MAX_SEEN_ITEMS);
            }
        } else {
            // Where an item was replaced meanwhile, the notifications have its versions in order.
            missed.retain(|item| !self.buffered.iter().any(|event| event.is(item.seen)));
            self.buffered
                .splice(..0, missed.into_iter().map(Box::new).map(NodeEvent::Item));
        }
        self.finish_catching_up(exchange);
    }

    fn finish_catching_up(&mut self, exchange: &mut Exchange) {
        for event in self.buffered.drain(..) {
            event.take(exchange);
        }
        exchange.bookmark.was_shut_out = false;
        self.settle(LegHealth::Up, exchange);
    }

    fn settle(&mut self, health: LegHealth, exchange: &mut Exchange) {
        // What the node holds when we are first let in is old.
        let is_still_unread = exchange.is_first_visit && health != LegHealth::Up;
        exchange.settle(health);
        exchange.is_first_visit = is_still_unread;
        self.state = State::Ready;
    }

    fn handle_event(&mut self, event: Option<NodeEvent>, exchange: &mut Exchange) {
        match (event, self.state) {
            (Some(event), State::Ready) if !exchange.skips_backlog() => event.take(exchange),
            // The node's notifications have no payload, or we were let in just now.
            (_, State::Ready) => self.subscribe(exchange),
            // Some that waited at the server come first of all.
            (Some(event), _) if self.buffered.len() < MAX_BUFFERED => self.buffered.push(event),
            (Some(_), _) => exchange.give_up("the node is busier than its service is fast".into()),
            (None, _) => {}
        }
    }
}

impl StateMachine for Node {
    fn handle_timer(&mut self, exchange: &mut Exchange) {
        match (self.state, exchange.existence) {
            (State::Ready, _) => self.check_subscription(exchange),
            (_, Existence::Missing) => self.create(0, exchange),
            (_, Existence::Present { can_shut_us_out }) if can_shut_us_out => {
                self.check_subscription(exchange)
            }
            // A server that crashes can lose a subscription too, and then we catch up.
            (_, Existence::Present { .. }) => self.subscribe(exchange),
        }
    }

    fn handle_stanza(&mut self, stanza: &Element, exchange: &mut Exchange) {
        let Some(about) = events::subject_of(stanza) else {
            return;
        };
        if about.name() == "delete" && events::collection_in(stanza).is_none() {
            exchange.give_up("the node was deleted".into());
        } else if about.name() == "subscription" && about.attr("subscription") == Some("none") {
            // Nothing will show whether this was a ban, nor since when we have been let in again.
            exchange.bookmark.was_shut_out = true;
            exchange.found_gap = true;
        } else if self.subscriber.is_some() {
            for event in NodeEvent::all_in(stanza, about, &self.service) {
                self.handle_event(event, exchange);
            }
        }
    }

    fn handle_answer(&mut self, answer: Result<&Element, StanzaError>, exchange: &mut Exchange) {
        match (self.state, answer) {
            (_, Err(failure)) if failure.is_temporary() => {
                exchange.give_up(format!(
                    "cannot reach the node's service: {failure}; check `remote`"
                ));
            }
            (State::Creating { attempt }, answer) => {
                self.handle_created(attempt, answer.err(), exchange)
            }
            (State::Checking, answer) => self.handle_checked(answer, exchange),
            (State::Subscribing, answer) => self.handle_subscribed(answer, exchange),
            (State::Fetching { count, most }, Ok(answer)) => {
                self.handle_page(answer, count, most, exchange)
            }
            (State::Fetching { count, .. }, Err(failure))
                if count > 1 && failure.condition == Condition::Unreadable =>
            {
                exchange.found_gap |= !exchange.skips_backlog();
                self.fetch(count / 2, count / 2, exchange);
            }
            // A node that keeps no items has only its notifications.
            (State::Fetching { .. }, Err(_)) => self.finish_catching_up(exchange),
            (State::Unknown | State::Ready, _) => {}
        }
    }

    fn compose(&mut self, _: &Target, parcel: &Parcel, exchange: &mut Exchange) -> Vec<Element> {
        if let Some(MessageChange::Deletion(_)) = parcel.event.change() {
            return vec![self.retract(DELETION, parcel, exchange)];
        }
        let item = item::write(&parcel.event, &parcel.path).with("id", item_id(parcel));
        let id = exchange.iq_id(parcel.event.id);
        let seen = seen_as(&item);
        // An item named after its event is there only if we put it there, as before a crash.
        if parcel.event.content.key.is_none() && exchange.bookmark.seen.contains(&seen) {
            exchange.confirm(&id);
        } else if self.subscriber.is_some()
            && item.children().all(|payload| trail_in(payload).is_none())
        {
            // After a crash, nothing else would tell it from somebody else's.
            exchange.bookmark.unmarked.push_front(seen);
            exchange.bookmark.unmarked.truncate(MAX_BUFFERED);
            exchange.must_save_first = true;
        }
        let publish = with_trail(self.request("publish"), &parcel.event.origin.trail);
        vec![iq("set", self.service.as_str(), &id).with_child(pubsub(publish.with_child(item)))]
    }

    fn compose_retraction(&mut self, parcel: &Parcel, exchange: &mut Exchange) -> Option<Element> {
        Some(self.retract(RETRACTION, parcel, exchange))
    }

    fn handle_refusal(&mut self, id: &str, failure: &StanzaError, exchange: &mut Exchange) {
        match failure.condition {
            // The item is gone already, or was never ours there.
            _ if id.starts_with(RETRACTION) && !failure.is_temporary() => exchange.confirm(id),
            Condition::NotFound if id.starts_with(DELETION) => exchange.confirm(id),
            // The words may still be there, which the operator must learn. The events behind it can go.
            _ if id.starts_with(DELETION) && !failure.is_temporary() => {
                let why =
                    format!("cannot retract a deleted message: {failure}; ask the node's owner to");
                exchange
                    .unconfirmed
                    .fail(exchange.now.instant, id, &Outcome::Undeliverable(why));
            }
            Condition::NotFound => exchange.give_up("the node is gone".into()),
            _ => exchange.refuse(id, failure, "make the gateway a publisher of the node"),
        }
    }

    fn reset(&mut self) {
        self.state = State::Unknown;
        self.buffered.clear();
    }
}

/// A change takes the id of its message's item, whichever way the change itself has come.
fn item_id(parcel: &Parcel) -> String {
    let mut event = Cow::Borrowed(&*parcel.event);
    if let Some(message) = parcel.relations.as_ref().and_then(|it| it.target.as_ref()) {
        let first = event.to_mut();
        first.id = message.id;
        first.origin.link.clone_from(&message.link);
    }
    item::id_of(&event, &parcel.path)
}

fn pubsub(request: Element) -> Element {
    element("pubsub", ns::PUBSUB).with_child(request)
}

fn seen_as(item: &Element) -> Seen {
    Seen::new(item.attr("id"), item::fingerprint(item))
}
