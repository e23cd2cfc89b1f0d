//! The elements by which a message names an earlier one.

use tokio_xmpp::parsers::ns;
use windrose_core::text::printable;

use super::{
    CORRECT, FALLBACK, FASTEN, HINTS, MODERATE, MODERATE_0, REACTIONS, REPLY, RETRACT, RETRACT_0,
};
use crate::xml::{Build, Element, element};

/// Makes a message a reply. Its body gets a quotation first, which a client that knows XEP-0461 leaves out.
pub(crate) fn with_reply(
    mut message: Element,
    parent_id: &str,
    author: Option<&str>,
    quotation: &str,
) -> Element {
    let reply = element("reply", REPLY)
        .with("id", parent_id)
        .with_optional("to", author);
    let quotation = format!("{}\n", printable(quotation));
    // A client knows an action only by the very start of its body.
    let body = message
        .get_child_mut("body", ns::JABBER_CLIENT)
        .filter(|body| !body.text().starts_with("/me "));
    let Some(body) = body else {
        return message.with_child(reply);
    };
    *body = element("body", ns::JABBER_CLIENT).with_text(&format!("{quotation}{}", body.text()));
    let range = element("body", FALLBACK)
        .with("start", "0")
        .with("end", quotation.chars().count().to_string());
    let mark = element("fallback", FALLBACK)
        .with("for", REPLY)
        .with_child(range);
    message.with_child(reply).with_child(mark)
}

pub(crate) fn correction(first_id: &str) -> Element {
    element("replace", CORRECT).with("id", first_id)
}

/// The children of a message that retracts another. `fallback` is for clients that know nothing of that.
pub(crate) fn retraction(target: &str, fallback: &str) -> [Element; 4] {
    [
        element("retract", RETRACT).with("id", target),
        element("fallback", FALLBACK).with("for", RETRACT),
        element("body", ns::JABBER_CLIENT).with_text(fallback),
        element("store", HINTS),
    ]
}

/// Like [`retraction`], but an older client shows nothing.
pub(crate) fn bare_retraction(target: &str) -> [Element; 2] {
    [
        element("retract", RETRACT).with("id", target),
        element("store", HINTS),
    ]
}

/// The versions of XEP-0425.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ModerationVersion {
    V0,
    V1,
}

/// The payload of an IQ that asks a room to retract an occupant's message.
pub(crate) fn moderation_request(version: ModerationVersion, target: &str) -> Element {
    match version {
        ModerationVersion::V1 => element("moderate", MODERATE)
            .with("id", target)
            .with_child(element("retract", RETRACT)),
        ModerationVersion::V0 => element("apply-to", FASTEN)
            .with("id", target)
            .with_child(element("moderate", MODERATE_0).with_child(element("retract", RETRACT_0))),
    }
}

/// The children of a room's own message which tells of a moderation, in both versions of XEP-0425.
pub(crate) fn moderation_notice(target: &str, by: &str) -> [Element; 2] {
    let moderated = element("moderated", MODERATE).with("by", by);
    let moderated_0 = element("moderated", MODERATE_0)
        .with("by", by)
        .with_child(element("retract", RETRACT_0));
    [
        element("retract", RETRACT)
            .with("id", target)
            .with_child(moderated),
        element("apply-to", FASTEN)
            .with("id", target)
            .with_child(moderated_0),
    ]
}

/// The children of a message that gives its sender's whole set of reactions.
pub(crate) fn reactions(target: &str, set: &[String]) -> [Element; 2] {
    let each = set
        .iter()
        .map(|reaction| element("reaction", REACTIONS).with_text(reaction));
    [
        element("reactions", REACTIONS)
            .with("id", target)
            .with_children(each),
        element("store", HINTS),
    ]
}
