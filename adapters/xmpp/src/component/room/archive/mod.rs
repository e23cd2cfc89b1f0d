//! A room's archive (XEP-0313), which is its channel's part of the log. An entry's id is its stanza id.

mod request;

use std::ops::Bound;

use jiff::Timestamp;
use rxml::Namespace;
use tokio_xmpp::parsers::ns;
use windrose_core::control::archive::{self, ArchiveQuery, Archived, Order, PageEnd};
use windrose_core::control::{ControlError, Session};
use windrose_core::model::{Cursor, EventId, Party, Scope};
use windrose_core::policy::Action;

use self::request::{Anchor, Request, blank_form, not_in_archive};
use super::stanzas::Showing;
use crate::component::address::{Peer, RoomName};
use crate::component::context::{Answer, StanzaContext};
use crate::component::wire::{delay, stanza};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

/// Both anchors are read again, since a page may have ended within a long message.
const ANCHORS: usize = 2;

struct Found {
    event: EventId,
    part: usize,
    time: Timestamp,
    message: Element,
}

impl Found {
    fn id(&self) -> String {
        Anchor::Part(self.event, self.part).to_string()
    }
}

pub(in crate::component) async fn answer(
    context: &mut StanzaContext,
    room: &RoomName,
    query: &Element,
    is_set: bool,
) -> Answer {
    if query.name() != "query" {
        return Err(ErrorKind::NOT_IMPLEMENTED.because("the archive takes only queries"));
    }
    if !is_set {
        return Ok(Some(element("query", ns::MAM).with_child(blank_form())));
    }
    let request = Request::read(query)?;
    let query = core_query(context, room, &request).await?;
    let page = archive::read(&context.session, &query).await?;

    let mut found = Vec::new();
    for entry in &page.entries {
        let mut parts = stanzas_of(context, room, entry);
        parts.retain(|it| request.admits(it.event, it.part));
        if request.order == Order::NewestFirst {
            parts.reverse();
        }
        found.extend(parts);
        if found.len() > request.max {
            break;
        }
    }
    let is_complete = page.end == PageEnd::Complete && found.len() <= request.max;
    found.truncate(request.max);
    if request.order == Order::NewestFirst {
        found.reverse();
    }
    context.session.note_read(&room.channel, found.len());

    let ends = match (found.first(), found.last(), page.end) {
        (Some(first), Some(last), _) => Some((first.id(), last.id())),
        (.., PageEnd::Interrupted(cursor)) if request.max > 0 => {
            let place = Anchor::Place(cursor).to_string();
            Some((place.clone(), place))
        }
        _ => None,
    };
    if request.is_flipped {
        found.reverse();
    }
    let results: Vec<Element> = found
        .into_iter()
        .map(|it| result(context, room, &request, it))
        .collect();
    context.send_before_answer(results);
    Ok(Some(fin(ends, is_complete)))
}

async fn core_query(
    context: &StanzaContext,
    room: &RoomName,
    request: &Request<'_>,
) -> Result<ArchiveQuery, ErrorReply> {
    let session = &context.session;
    let scope = Scope {
        channel: room.channel.clone(),
        depth: session.widest_depth(&room.channel),
    };
    session.require_action(Action::Subscribe(scope.depth), &scope.channel)?;
    let sender = request
        .with
        .as_ref()
        .map(|jid| party_at(context, room, jid));
    Ok(ArchiveQuery {
        from: bound_at(session, &scope, request.after).await?,
        to: bound_at(session, &scope, request.before).await?,
        scope,
        start: request.start,
        end: request.end,
        sender: sender.transpose()?,
        with_tombstones: true,
        order: request.order,
        limit: request.max + ANCHORS,
    })
}

fn party_at(context: &StanzaContext, room: &RoomName, jid: &Peer) -> Result<Party, ErrorReply> {
    let is_nick = jid.bare.as_str() == room.jid(&context.service.domain);
    let party = context.service.party_at(jid).filter(|_| !is_nick);
    party.ok_or_else(|| {
        ErrorKind::NOT_IMPLEMENTED.because("`with` takes a person's own JID, and no nick")
    })
}

async fn bound_at(
    session: &Session,
    scope: &Scope,
    anchor: Option<Anchor>,
) -> Result<Bound<Cursor>, ErrorReply> {
    match anchor {
        None => Ok(Bound::Unbounded),
        Some(Anchor::Place(cursor)) => Ok(Bound::Excluded(cursor)),
        Some(Anchor::Part(event, _)) => match archive::place_of(session, scope, event).await {
            Ok(cursor) => Ok(Bound::Included(cursor)),
            Err(ControlError::NotFound(_)) => Err(not_in_archive()),
            Err(error) => Err(error.into()),
        },
    }
}

fn stanzas_of(context: &StanzaContext, room: &RoomName, entry: &Archived) -> Vec<Found> {
    let service = &context.service;
    match entry {
        Archived::Tombstone(deletion) => {
            let tombstone = Showing::new(service, room, deletion, None).tombstone();
            Vec::from_iter(tombstone.map(|(deleted, message)| Found {
                event: deleted.id,
                part: 0,
                time: deleted.time,
                message,
            }))
        }
        Archived::Entry(rendition) => {
            let event = &rendition.event;
            let showing = Showing::new(service, room, event, rendition.relations.as_deref());
            let real_jid = showing.real_jid().map(|jid| {
                element("x", ns::MUC_USER)
                    .with_child(element("item", ns::MUC_USER).with("jid", jid))
            });
            let archived = |(part, mut message): (usize, Element)| {
                message.attrs_mut().remove(&Namespace::NONE, "to");
                Found {
                    event: event.id,
                    part,
                    time: event.time,
                    message: message.with_children(real_jid.clone()),
                }
            };
            showing
                .write_parts(&context.from)
                .into_iter()
                .map(archived)
                .collect()
        }
    }
}

fn result(
    context: &StanzaContext,
    room: &RoomName,
    request: &Request<'_>,
    found: Found,
) -> Element {
    let jid = room.jid(&context.service.domain);
    let id = found.id();
    let forwarded = element("forwarded", ns::FORWARD)
        .with_child(delay(&jid, found.time))
        .with_child(found.message);
    let result = element("result", ns::MAM)
        .with_optional("queryid", request.query_id)
        .with("id", id)
        .with_child(forwarded);
    stanza("message", &jid, &context.from).with_child(result)
}

/// It has no count, which would take a search of the whole archive.
fn fin(ends: Option<(String, String)>, is_complete: bool) -> Element {
    let mut set = element("set", ns::RSM);
    if let Some((first, last)) = ends {
        set.append_child(element("first", ns::RSM).with_text(&first));
        set.append_child(element("last", ns::RSM).with_text(&last));
    }
    element("fin", ns::MAM)
        .with_optional("complete", is_complete.then_some("true"))
        .with_child(set)
}
