//! Messages that are sent to a room.

use tokio_xmpp::parsers::ns;
use windrose_core::format::chat;
use windrose_core::ingest::{Accepted, Draft, Refusal, Submission};
use windrose_core::model::{Content, Event, Payload};
use windrose_core::policy::{Action, Claim};

use super::subscriptions::endpoint_of;
use crate::SCHEME;
use crate::component::address::{Peer, RoomName};
use crate::component::chat::content_in;
use crate::component::context::StanzaContext;
use crate::component::dedupe::dedupe_key;
use crate::component::error_reply::{ErrorKind, ErrorReply};
use crate::component::wire::{body, stanza};
use crate::item::STANZA_TYPE;
use crate::stanza::has_type;
use crate::trail::{WINDROSE, trail_in};
use crate::xml::{Build, Element, element, is_shallow, parse_document, serialize};

const MAX_ID_BYTES: usize = 256;
/// A message's extensions may take a twentieth of a stanza, since they go beside the longest line.
const EXTENSIONS_SHARE: usize = 20;
/// These namespaces are dropped, because only a room or a server may use them, or the event itself
/// holds their content.
const NOT_PASSED_ON: [&str; 11] = [
    ns::JABBER_CLIENT,
    ns::MUC_USER,
    ns::DELAY,
    ns::MAM,
    ns::CARBONS,
    ns::NICK,
    "http://jabber.org/protocol/address",
    WINDROSE,
    "jabber:x:delay",
    "urn:xmpp:mam:tmp",
    "urn:xmpp:occupant-id:0",
];

/// It awaits nothing before the message has its place in the log.
pub(in crate::component) async fn handle_message(
    context: &mut StanzaContext,
    room: &RoomName,
    to_nick: Option<&str>,
    message: &Element,
) -> Result<(), ErrorReply> {
    let content = content_in(message);
    if to_nick.is_some() || !has_type(message, "groupchat") {
        let why = format!(
            "a room takes only group chat; to reach a person, write to NAME@{}",
            context.service.domain
        );
        let has_purpose =
            content.is_some() || (to_nick.is_none() && message.has_child("x", ns::MUC_USER));
        return if has_purpose {
            Err(ErrorKind::NOT_IMPLEMENTED.because(why))
        } else {
            Ok(())
        };
    }
    let nick = context
        .service
        .rooms
        .lock()
        .nick_of(room, &context.from)
        .map(str::to_owned)
        .ok_or_else(not_an_occupant)?;
    let stored = stanza_to_store(message, context.service.max_stanza_bytes / EXTENSIONS_SHARE);
    let from = format!("{}/{nick}", room.jid(&context.service.domain));
    let reflection = |to: &Peer| {
        let reflection = stanza("message", &from, to)
            .with("type", "groupchat")
            .with_optional("id", stored.attr("id"));
        reflection.with_children(stored.children().cloned())
    };
    let Some(content) = content else {
        if message.has_child("subject", ns::JABBER_CLIENT) {
            return Err(ErrorKind::FORBIDDEN
                .because("the subject is the channel's description, which its owners set"));
        }
        // Typing notices, reactions and the like are for those who are here now.
        if stored.children().next().is_some() && context.session.may(Action::Publish, &room.channel)
        {
            let reflections: Vec<_> = context
                .service
                .rooms
                .lock()
                .occupants(room)
                .map(reflection)
                .collect();
            context.send(reflections);
        }
        return Ok(());
    };

    let (path, text) = chat::read(&content.text);
    let payload = Some(Payload {
        media_type: STANZA_TYPE.into(),
        bytes: serialize(&stored),
    });
    let trail = trail_in(message);
    // Another gateway sends a line again if it crashed before our reflection.
    let dedupe = trail
        .as_ref()
        .map(|trail| dedupe_key(trail, stored.attr("id")));
    let draft = Draft {
        content: Content {
            text: text.into(),
            payload,
            ..content.clone()
        },
        trail,
        ..Draft::default()
    };
    let port = &context.service.port;
    let dedupe = dedupe.as_ref().map(String::as_bytes);
    let author = port.control().identify(Claim {
        name: Some(nick),
        ..context.from.claim()
    });
    let channel = room.channel.join(&path)?;
    let endpoint = endpoint_of(room, &context.from);
    let reaches_sender = || {
        port.listeners(&author, &channel, Draft::default())
            .is_ok_and(|it| it.endpoints.contains(&endpoint))
    };
    match port
        .publish(&author, &channel, Submission::of_one(draft, dedupe))
        .await
    {
        Ok(Accepted::Stored(_)) if path.is_root() || reaches_sender() => {}
        // It will not be delivered to its sender, who waits for the reflection.
        Ok(_) | Err(Refusal::Echo | Refusal::Loop) => {
            context.send([reflection(&context.from).with_child(body(&content.text))])
        }
        Err(refusal) => return Err(refusal.into()),
    }
    Ok(())
}

/// Returns the stored part of the stanza, if the event was said in one of our rooms.
pub(super) fn stored_stanza(event: &Event) -> Option<Element> {
    let is_ours = event.sender.address.scheme() == SCHEME && event.origin.link.is_none();
    let payload = event.content.payload.as_ref()?;
    if is_ours && payload.media_type == STANZA_TYPE {
        parse_document(&payload.bytes)
    } else {
        None
    }
}

/// Keeps a message's id, and as many of its extensions as fit.
fn stanza_to_store(message: &Element, most: usize) -> Element {
    let mut bytes = 0;
    let is_passed_on = |child: &&Element| {
        let is_moderation = child.ns().starts_with("urn:xmpp:message-moderate")
            || child.children().any(|it| it.name() == "moderated");
        !NOT_PASSED_ON.contains(&child.ns().as_str())
            && !child.is("stanza-id", ns::SID)
            && !is_moderation
    };
    let fits = |child: &&Element| {
        let size = serialize(child).len();
        let fits = bytes + size <= most && is_shallow(child);
        if fits {
            bytes += size;
        }
        fits
    };
    let id = message.attr("id").filter(|id| id.len() <= MAX_ID_BYTES);
    let extensions = message.children().filter(is_passed_on).filter(fits);
    element("message", ns::JABBER_CLIENT)
        .with_optional("id", id)
        .with_children(extensions.cloned())
}

pub(super) fn not_an_occupant() -> ErrorReply {
    ErrorKind::NOT_IN_ROOM.because("you are not in this room; join it")
}
