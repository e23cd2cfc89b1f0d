//! The stanzas that rooms and chats have in common, beside the lines of [`crate::line`].

use tokio_xmpp::parsers::ns;
use windrose_core::format::chat::Line;
use windrose_core::format::fallback;
use windrose_core::model::{Channel, Envelope, Event};

use crate::line;
use crate::stanza::{iq, origin_id};
use crate::xml::{Build, Element, element};

/// This child marks the gateway's own advice, so that two gateways never answer each other.
pub(super) const AUTOMATIC: &str = "automatic";

/// Starts a message that changes another, and has no words of its own.
pub(super) fn change(kind: &str, to: &str, id: &str, event: &Event) -> Element {
    line::wordless_message(kind, to, id, event).with_child(origin_id(id))
}

/// Returns a question to send after a message, under the same id. A refusal of the message comes before the answer,
/// so whichever comes first settles it.
pub(super) fn fence(to: &str, id: &str) -> Element {
    iq("get", to, id).with_child(element("query", ns::DISCO_INFO))
}

/// Says who has deleted a message, for those whose clients do not take it away.
pub(super) fn deletion_line(deletion: &Event, path: &Channel, message: &Envelope) -> String {
    let head = Line::with_author(deletion, path).head;
    head + &fallback::deletion(message.time, deletion.time)
}

pub(super) fn body_of(message: &Element) -> Option<String> {
    let body = message.get_child("body", ns::JABBER_CLIENT)?.text();
    (!body.is_empty()).then_some(body)
}
