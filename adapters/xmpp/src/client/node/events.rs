//! What a node's notifications and lists say, and taking each thing in once.

use tokio_xmpp::jid::BareJid;
use tokio_xmpp::parsers::ns;
use windrose_core::ingest::Inbound;
use windrose_core::model::{Channel, Digest, Trail};

use super::MAX_SEEN_ITEMS;
use crate::client::bookmark::Seen;
use crate::client::exchange::{Exchange, Incoming};
use crate::item;
use crate::stanza::SHIM;
use crate::trail::trail_in;
use crate::xml::Element;

pub(super) enum NodeEvent {
    Item(Box<Item>),
    /// The item is from a node below ours, so our node does not list it and catching up cannot find
    /// it.
    Below(Box<Inbound>),
    Retraction {
        path: Channel,
        item: Option<String>,
    },
}

pub(super) struct Item {
    fingerprint: Digest,
    pub(super) seen: Seen,
    inbound: Inbound,
}

impl Item {
    pub(super) fn read(element: &Element, service: &BareJid) -> Option<Self> {
        let inbound = item::read(element, service)?;
        let fingerprint = item::fingerprint(element);
        Some(Self {
            fingerprint,
            seen: Seen::new(element.attr("id"), fingerprint),
            inbound,
        })
    }
}

impl NodeEvent {
    /// `about` is the child of a message's `<event/>`. An item with no payload is `None`.
    pub(super) fn all_in(
        message: &Element,
        about: &Element,
        service: &BareJid,
    ) -> Vec<Option<Self>> {
        let path = path_in(message, about);
        let read_item = |element: &Element| {
            let mut item = Item::read(element, service)?;
            item.inbound.trail = trail_in(message).or(item.inbound.trail);
            if path.is_root() {
                return Some(Self::Item(item.into()));
            }
            let native_id = message
                .attr("id")
                .map(|id| Digest::of(&[id.as_bytes(), item.fingerprint.as_bytes()]));
            let inbound = Inbound {
                path: path.clone(),
                native_id,
                ..item.inbound
            };
            Some(Self::Below(inbound.into()))
        };
        let retraction = |item: Option<&str>| {
            Some(Self::Retraction {
                path: path.clone(),
                item: item.map(str::to_owned),
            })
        };
        let read = |child: &Element| match child.name() {
            "item" => Some(read_item(child)),
            "retract" => Some(retraction(Some(child.attr("id")?))),
            _ => None,
        };
        match about.name() {
            "items" => about.children().filter_map(read).collect(),
            "purge" => vec![retraction(None)],
            _ => Vec::new(),
        }
    }

    pub(super) fn is(&self, seen: Seen) -> bool {
        matches!(self, Self::Item(item) if item.seen == seen)
    }

    pub(super) fn take(self, exchange: &mut Exchange) {
        match self {
            Self::Item(item) => take_item(*item, exchange),
            Self::Below(inbound) => exchange.take_in(*inbound),
            Self::Retraction { path, item } => {
                if path.is_root() {
                    exchange.bookmark.mark_removed(item.as_deref());
                }
                exchange
                    .to_take_in
                    .push(Incoming::Retraction { path, item });
            }
        }
    }
}

/// Returns the node that was subscribed to, if a notification is from one below it (XEP-0248).
pub(super) fn collection_in(message: &Element) -> Option<String> {
    message
        .get_child("headers", SHIM)?
        .children()
        .find(|header| header.attr("name") == Some("Collection"))
        .map(Element::text)
}

pub(super) fn subject_of(message: &Element) -> Option<&Element> {
    message
        .get_child("event", ns::PUBSUB_EVENT)?
        .children()
        .next()
}

/// A collection's children need not be named as paths below it.
fn path_in(message: &Element, about: &Element) -> Channel {
    let top = collection_in(message).and_then(|name| Channel::from_foreign(&name).ok());
    let node = about
        .attr("node")
        .and_then(|name| Channel::from_foreign(name).ok());
    match (top, node) {
        (Some(top), Some(node)) => node.below(&top).unwrap_or(node),
        _ => Channel::root(),
    }
}

fn take_item(item: Item, exchange: &mut Exchange) {
    let Item {
        fingerprint,
        seen,
        inbound,
    } = item;
    let unmarked = &mut exchange.bookmark.unmarked;
    let position = unmarked.iter().position(|ours| *ours == seen);
    if let Some(position) = position {
        unmarked.remove(position);
    }
    let is_ours = position.is_some();
    if exchange.bookmark.seen.contains(&seen) {
        return;
    }
    exchange.bookmark.mark_seen(seen, MAX_SEEN_ITEMS);
    if !is_ours {
        let trail = inbound
            .trail
            .clone()
            .unwrap_or_else(|| Trail::of_original(fingerprint));
        let native_id = exchange.bookmark.next_id(fingerprint);
        exchange.take_in(Inbound {
            native_id: Some(native_id),
            trail: Some(trail),
            ..inbound
        });
    }
}
