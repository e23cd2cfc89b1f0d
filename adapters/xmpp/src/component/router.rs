//! Routes each incoming stanza to its handler, and sees that a request gets exactly one answer.

use std::sync::Arc;

use futures::FutureExt;
use tokio_xmpp::parsers::ns;
use windrose_core::control;

use super::address::{Addressee, Peer};
use super::context::{Answer, JOB_BYTES, StanzaContext};
use super::job_queues::{Concurrency, Job};
use super::service::{ENVELOPE_BYTES, Service};
use super::task::Task;
use super::wire::stanza;
use super::{bot, chat, disco, people, presence, pubsub, room, saying};
use crate::conversations::{FASTEN, MODERATE};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::stanza::{has_type, only_one};
use crate::xml::{Build, Element, descendants, element, serialize};

/// A parsed element takes about this much memory, apart from its text.
const ELEMENT_BYTES: usize = 200;
/// An element grows by at most this factor when it is serialized.
const MAX_GROWTH: usize = 16;

pub(super) fn job(service: Arc<Service>, from: Peer, stanza: Element) -> Task {
    let addressee = stanza
        .attr("to")
        .and_then(Peer::parse)
        .and_then(Addressee::at);
    let is_publishing = match (&addressee, stanza.name()) {
        (Some(Addressee::Service), "iq") => pubsub::is_plain_publish(&stanza),
        (Some(Addressee::Room { .. } | Addressee::Person(_)), "message") => {
            !has_type(&stanza, "error") && !saying::names_earlier(&stanza)
        }
        _ => false,
    };
    let concurrency = if is_publishing && !control::endpoints::is_newcomer(&service.session(&from))
    {
        Concurrency::Concurrent
    } else {
        Concurrency::Exclusive
    };
    let person = from.bare.clone();
    let bytes = JOB_BYTES + memory_of(&stanza);
    let work = async move {
        let mut context = StanzaContext::new(service, from);
        let first = match handle(&mut context, addressee, &stanza).await {
            Ok(payload) => result(&stanza, payload, context.service.max_answer_bytes()),
            Err(error) => refusal(&stanza, error),
        };
        context.into_reply(first)
    };
    Job {
        person,
        concurrency,
        bytes,
        work: work.boxed(),
    }
}

/// Returns nothing for a stanza that must never be answered, since two servers could answer each
/// other for ever.
pub(super) fn refusal(request: &Element, error: ErrorReply) -> Option<Element> {
    let is_answerable = match request.name() {
        "iq" => !has_type(request, "result"),
        "message" => !has_type(request, "headline"),
        _ => request.attr("type").is_none(),
    };
    if !is_answerable || has_type(request, "error") {
        return None;
    }
    Some(error.into_stanza(reply_to(request)?))
}

fn result(request: &Element, payload: Option<Element>, most: usize) -> Option<Element> {
    if request.name() != "iq" || has_type(request, "result") || has_type(request, "error") {
        return None;
    }
    let left = (most + ENVELOPE_BYTES / 2).checked_sub(request.attr("id").map_or(0, str::len));
    // Most answers are too small to be worth writing twice.
    let fits = |payload: &Element, left| {
        memory_of(payload) * MAX_GROWTH <= left || serialize(payload).len() <= left
    };
    if left.is_some_and(|left| payload.as_ref().is_none_or(|payload| fits(payload, left))) {
        reply_to(request).map(|reply| reply.with("type", "result").with_children(payload))
    } else {
        refusal(
            request,
            ErrorKind::TOO_LARGE.because("the answer would not fit in a stanza; ask for less"),
        )
    }
}

fn reply_to(request: &Element) -> Option<Element> {
    Some(
        stanza(request.name(), request.attr("to")?, request.attr("from")?)
            .with_optional("id", request.attr("id")),
    )
}

fn require_directory(context: &StanzaContext, stanza: &Element) -> Result<(), ErrorReply> {
    match context
        .session
        .require_directory()
        .map_err(ErrorReply::from)
    {
        // A client knows the answer to its joining by this element.
        Err(error) if stanza.has_child("x", ns::MUC) => {
            Err(error.with_sibling(element("x", ns::MUC)))
        }
        outcome => outcome,
    }
}

async fn handle(
    context: &mut StanzaContext,
    addressee: Option<Addressee>,
    stanza: &Element,
) -> Answer {
    let addressee = addressee.ok_or_else(|| {
        ErrorKind::NOT_FOUND.because("write to #CHANNEL or to a person's name at this domain")
    })?;
    if has_type(stanza, "error") || has_type(stanza, "result") {
        return match (&addressee, stanza.name()) {
            (Addressee::Room { room, .. }, "message" | "presence") => {
                room::handle_bounce(context, room, stanza)
                    .await
                    .map(|()| None)
            }
            _ => Ok(None),
        };
    }
    // Clients look over every service of their server unasked.
    let is_discovery = stanza.name() == "iq"
        && stanza
            .children()
            .all(|query| !query.ns().starts_with(ns::PUBSUB));
    if !is_discovery && !has_type(stanza, "unavailable") {
        require_directory(context, stanza)?;
    }
    if !is_discovery && control::endpoints::is_newcomer(&context.session) {
        control::endpoints::greet(&context.session).await?;
    }
    match (stanza.name(), addressee) {
        ("iq", addressee) => return answer(context, &addressee, stanza).await,
        ("message", _) if has_type(stanza, "headline") => {}
        ("message", Addressee::Service) => match pubsub::approval_in(stanza) {
            Some(form) => pubsub::handle_approval(context, &form).await?,
            None => bot::handle_message(context, stanza).await?,
        },
        ("message", Addressee::Room { room, nick }) => {
            room::handle_message(context, &room, nick.as_deref(), stanza).await?
        }
        ("message", Addressee::Person(name)) => chat::handle_message(context, name, stanza).await?,
        ("presence", Addressee::Service) => presence::handle_presence(context, stanza).await?,
        ("presence", Addressee::Room { room, nick }) => {
            room::handle_presence(context, &room, nick, stanza).await?
        }
        ("presence", Addressee::Person(name)) if stanza.has_child("x", ns::MUC) => {
            let advice = format!(
                "a room's name starts with #; join #{name}@{}",
                context.service.domain
            );
            return Err(ErrorKind::NOT_FOUND.because(advice));
        }
        ("presence", Addressee::Person(name)) => {
            people::handle_presence(context, &name, stanza).await?
        }
        _ => {}
    }
    Ok(None)
}

async fn answer(context: &mut StanzaContext, addressee: &Addressee, iq: &Element) -> Answer {
    let is_set = has_type(iq, "set");

    let is_request = is_set || has_type(iq, "get");
    let query = match only_one(iq.children()) {
        Some(query) if is_request => query,
        _ => {
            let why = "a request is of type get or set, and holds one element";
            return Err(ErrorKind::BAD_REQUEST.because(why));
        }
    };
    if let Addressee::Room { room, nick } = addressee
        && let Some(nick) = nick
    {
        return if query.has_ns(ns::PING) && !is_set {
            room::answer_self_ping(context, room, nick)
        } else {
            Err(room::refusal_by_occupant(context, room))
        };
    }
    match (addressee, query.ns().as_str(), is_set) {
        (_, ns::PING, false) => Ok(None),
        (_, ns::DISCO_INFO, false) => disco::info(context, addressee, query).await,
        (_, ns::DISCO_ITEMS, false) => disco::items(context, addressee, query).await,
        (Addressee::Service, ns::PUBSUB | ns::PUBSUB_OWNER, _) => {
            pubsub::answer(context, iq.attr("id"), query, is_set).await
        }
        (Addressee::Service, pubsub::COMMANDS, true) => pubsub::run_command(context, query).await,
        (Addressee::Service, chat::GATEWAY, _) => chat::answer_gateway(context, query, is_set),
        (Addressee::Room { room, .. }, ns::MAM, _) => {
            room::answer_archive(context, room, query, is_set).await
        }
        (Addressee::Room { room, .. }, FASTEN | MODERATE, true) => {
            room::moderate(context, room, query).await
        }
        _ => Err(ErrorKind::UNAVAILABLE.because("this request is not one that is served here")),
    }
}

fn memory_of(root: &Element) -> usize {
    let weight = |element: &Element| {
        let attributes = element
            .attrs()
            .iter()
            .flat_map(|((namespace, name), value)| [namespace.len(), name.len(), value.len()]);
        let texts = element.texts().map(str::len);
        let text_bytes: usize = texts.chain(attributes).sum();
        ELEMENT_BYTES + element.name().len() + text_bytes
    };
    descendants(root).map(weight).sum()
}
