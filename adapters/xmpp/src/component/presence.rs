//! Handles presence that is sent to the bot.

use std::time::Instant;

use windrose_core::control;

use super::address::Peer;
use super::contacts::{FOLLOWED, probe};
use super::context::StanzaContext;
use super::pubsub;
use super::wire::stanza;
use crate::error_reply::ErrorReply;
use crate::stanza::has_type;
use crate::xml::{Build, Element};

pub(super) async fn handle_presence(
    context: &mut StanzaContext,
    presence: &Element,
) -> Result<(), ErrorReply> {
    context.send(answers_to(presence, &context.from));
    // Anybody on any server can send us presence, under any number of names.
    if !control::unread::is_known(&context.session)
        && !has_type(presence, "unavailable")
        && !has_type(presence, "unsubscribed")
    {
        return Ok(());
    }
    let service = context.service.clone();
    let from = context.from.clone();
    let now = Instant::now();
    let key = FOLLOWED.key(&from.bare);
    match presence.attr("type") {
        None if service
            .contacts
            .lock()
            .handle_available(&from, presence, now) =>
        {
            service.report_contact(&from.bare);
            pubsub::handle_arrival(context).await?
        }
        Some("unavailable") => service.contacts.lock().handle_unavailable(&from),
        Some("subscribe") => context.send(
            service
                .contacts
                .lock()
                .request_to_follow(&service.domain, &from.bare),
        ),
        Some("subscribed") if context.session.caller().is_disabled() => {}
        Some("subscribed") if service.contacts.lock().follow(&from.bare, now) => {
            // A server that had agreed before answers for them, and sends no presence.
            context.send([probe(&service.domain, &from.bare)]);
            service
                .port
                .records()
                .put(&key, &from.bare.to_string())
                .await?;
        }
        Some("unsubscribed") if service.contacts.lock().remove(&from.bare) => {
            service.report_contact(&from.bare);
            if service.is_visible(&from.bare) {
                service.visible.delete(&from.bare.to_string()).await?;
            }
            service.port.records().delete(&key).await?
        }
        _ => {}
    }
    service.report_contact(&from.bare);
    Ok(())
}

/// Anybody may add the bot as a contact, and it is always online.
fn answers_to(presence: &Element, requester: &Peer) -> Vec<Element> {
    let Some(asked) = presence.attr("to").and_then(Peer::parse) else {
        return Vec::new();
    };
    let answer = |kind: Option<&str>| {
        stanza("presence", asked.bare.as_str(), &requester.bare).with_optional("type", kind)
    };
    match presence.attr("type") {
        Some("subscribe") => vec![answer(Some("subscribed")), answer(None)],
        Some("unsubscribe") => vec![answer(Some("unsubscribed"))],
        Some("probe") => vec![answer(None).with("to", requester.to_string())],
        _ => Vec::new(),
    }
}
