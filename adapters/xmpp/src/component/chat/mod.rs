//! Chat: between people through `NAME@DOMAIN`, and from the bot.

use tokio_xmpp::parsers::ns;
use windrose_core::delivery::Parcel;
use windrose_core::ingest::{Draft, Reachability, Refusal, Submission};
use windrose_core::model::{
    Channel, Content, Event, NoticeKind, Party, PrincipalName, chat_channel,
};

use super::address::{Peer, jid_of_person};
use super::context::{Answer, StanzaContext};
use super::error_reply::{ErrorKind, ErrorReply};
use super::pubsub;
use super::service::Service;
use super::task::Dispatch;
use super::wire::stanza;
use crate::line;
use crate::stanza::has_type;
use crate::trail::trail_in;
use crate::xml::{Build, Element, element};

pub(super) const GATEWAY: &str = "jabber:iq:gateway";
const MAX_ID_BYTES: usize = 256;

/// Returns the content of a message, if it has a body.
pub(super) fn content_in(message: &Element) -> Option<Content> {
    let part = |name: &str| {
        message
            .get_child(name, ns::JABBER_CLIENT)
            .map(Element::text)
            .filter(|it| !it.is_empty())
    };
    Some(Content {
        text: part("body")?,
        subject: part("subject"),
        thread: part("thread"),
        ..Content::default()
    })
}

pub(super) async fn handle_message(
    context: &StanzaContext,
    recipient: PrincipalName,
    message: &Element,
) -> Result<(), ErrorReply> {
    let Some(content) = content_in(message) else {
        return Ok(());
    };
    if has_type(message, "groupchat") {
        return Err(
            ErrorKind::UNAVAILABLE.because("this is a person; the name of a room starts with #")
        );
    }
    let draft = Draft {
        content,
        recipient: Some(Party::Member(recipient)),
        trail: trail_in(message),
        ..Draft::default()
    };
    let submission = Submission {
        reachability: Reachability::Eventually,
        ..Submission::of(vec![draft])
    };
    let port = &context.service.port;
    let verdict = port
        .publish(context.session.caller(), &chat_channel(), submission)
        .await;
    let accepted = match verdict {
        Err(Refusal::Echo | Refusal::Loop) => return Ok(()),
        verdict => verdict?,
    };
    let id = message.attr("id").filter(|id| id.len() <= MAX_ID_BYTES);
    let to = message.attr("to").unwrap_or_default();
    let error = stanza("message", to, &context.from).with_optional("id", id);
    if let Some(event) = accepted.first_id() {
        context.service.chat_errors.lock().insert(event, error);
    }
    Ok(())
}

pub(super) fn dispatch(service: &Service, to: &Peer, Parcel { event, .. }: &Parcel) -> Dispatch {
    let availability = service.contacts.lock().availability(&to.bare);
    if event.amendment().is_some() {
        return Dispatch::of([]);
    }
    if availability.is_some_and(|now| !service.port.control().is_welcome(event, &to.address(), now))
    {
        return Dispatch::KeepUnread;
    }
    let in_its_own_form = match event.notice_kind() {
        Some(NoticeKind::Application { .. }) => pubsub::approval_request_for(service, to, event),
        Some(NoticeKind::Undelivered { event: lost }) => {
            let error = service.chat_errors.lock().remove(lost);
            error.map(|error| {
                ErrorKind::UNREACHABLE
                    .because(&event.content.text)
                    .into_stanza(error)
            })
        }
        _ => None,
    };
    match in_its_own_form {
        Some(stanza) => Dispatch::of([stanza]),
        None => Dispatch::of(chat(service, to, event)),
    }
}

/// A principal's personal words come from their own JID, and all else from the bot.
pub(super) fn chat(service: &Service, to: &Peer, event: &Event) -> Vec<Element> {
    let most = service.max_stanza_bytes;
    let root = Channel::root();
    let path = if event.is_chat() {
        &root
    } else {
        &event.channel
    };
    let author = if event.is_broadcast() {
        None
    } else {
        event.sender.principal.as_ref()
    };
    let (from, lines) = match author.and_then(|name| jid_of_person(name, &service.domain)) {
        Some(jid) => (jid, line::write_unsigned(event, path, most)),
        None if event.is_notice() => (
            service.domain.clone(),
            line::write_unsigned(event, path, most),
        ),
        None => (service.domain.clone(), line::write(event, path, most)),
    };
    let message = |(part, text): (usize, &String)| {
        let id = line::id_of_part(event.id, part);
        line::message("chat", &to.to_string(), &id, text, event).with("from", &from)
    };
    lines.iter().enumerate().map(message).collect()
}

/// Tells a client which JID stands for a name (XEP-0100).
pub(super) fn answer_gateway(context: &StanzaContext, query: &Element, is_set: bool) -> Answer {
    let answer = element("query", GATEWAY);
    let part = |name: &str, text: &str| element(name, GATEWAY).with_text(text);
    if !is_set {
        return Ok(Some(
            answer
                .with_child(part("desc", "Their name at this site, such as alice"))
                .with_child(part("prompt", "Name")),
        ));
    }
    let typed = query
        .get_child("prompt", GATEWAY)
        .map(Element::text)
        .unwrap_or_default();
    let name = typed
        .trim()
        .to_lowercase()
        .parse::<PrincipalName>()
        .map_err(|why| ErrorKind::NOT_ACCEPTABLE.because(why))?;
    let jid = jid_of_person(&name, &context.service.domain)
        .ok_or_else(|| ErrorKind::NOT_ACCEPTABLE.because("that name fits in no JID"))?;
    Ok(Some(answer.with_child(part("jid", &jid))))
}
