//! A room for every channel (XEP-0045). An occupant is a subscription, and history is the log.

mod archive;
mod delivery;
mod extensions;
mod history;
mod messages;
mod moderation;
mod nicks;
mod presence;

mod stanzas;
mod subject;
mod subscriptions;

use std::time::Instant;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::policy::{Action, Privacy};

pub(super) use self::archive::answer as answer_archive;
pub(super) use self::delivery::dispatch;
pub(super) use self::messages::handle_message;
use self::messages::not_an_occupant;
pub(super) use self::moderation::moderate;
pub(super) use self::presence::handle_presence;
use self::presence::leave;
use super::address::{Addressee, Peer, RoomName};
use super::context::{Answer, StanzaContext};
use super::entity_info::{Info, identity};
use super::form::{field, form};
use super::occupant_ids::OCCUPANT_ID;
use super::occupant_presence::LeaveReason;
use super::service::Service;
use crate::conversations::{MODERATE, MODERATE_0};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::stanza_error::{ErrorType, StanzaError};
use crate::xml::Element;

const ROOM_INFO: &str = "http://jabber.org/protocol/muc#roominfo";

pub(super) fn info(context: &StanzaContext, room: &RoomName) -> Result<Info, ErrorReply> {
    let policy = control::policies::policy(&context.session, &room.channel)?;
    let features = [
        ns::MUC,
        "http://jabber.org/protocol/muc#stable_id",
        "http://jabber.org/protocol/muc#self-ping-optimization",
        ns::SID,
        ns::PING,
        ns::MAM,
        ns::RSM,
        OCCUPANT_ID,
        MODERATE,
        MODERATE_0,
        "urn:xmpp:message-retract:1#tombstone",
        "muc_persistent",
        "muc_nonanonymous",
        "muc_unmoderated",
        "muc_unsecured",
        if control::policies::privacy(&context.session, &room.channel) == Some(Privacy::Open) {
            "muc_open"
        } else {
            "muc_membersonly"
        },
    ];
    let name = policy.title.unwrap_or_else(|| format!("#{}", room.channel));
    let description = field(
        "muc#roominfo_description",
        "text-single",
        policy.description,
    );
    let about = form("result", ROOM_INFO, [description]);
    Ok(Info {
        form: Some(about),
        ..Info::new(identity("conference", "text", Some(&name)), &features).with_conversations()
    })
}

/// Returns what tells the occupants of every room how its owners or its subject have changed.
pub(super) fn follow_rules(service: &Service) -> Vec<Element> {
    let mut stanzas = Vec::new();
    let occupants = service.rooms.lock().all_occupants();
    for (room, peer) in occupants {
        let session = service.session(&peer);
        let is_owner = session.may(Action::Own, &room.channel);
        stanzas.extend(service.rooms.lock().set_owner(&room, &peer, is_owner));
        if let Ok(subject) = subject::of(&session, &room)
            && service.rooms.lock().note_subject(&room, &peer, &subject)
        {
            stanzas.push(subject::message(service, &room, &peer, &subject));
        }
    }
    stanzas
}

/// Answers a ping to one's own nick (XEP-0410). Any other error would tell a client that it is
/// still joined.
pub(super) fn answer_self_ping(context: &StanzaContext, room: &RoomName, nick: &str) -> Answer {
    match context.service.rooms.lock().nick_of(room, &context.from) {
        Some(own) if own == nick => Ok(None),
        Some(_) => Err(ErrorKind::UNAVAILABLE.because("occupants take no requests")),
        None => Err(not_an_occupant()),
    }
}

pub(super) fn refusal_by_occupant(context: &StanzaContext, room: &RoomName) -> ErrorReply {
    let is_occupant = context
        .service
        .rooms
        .lock()
        .nick_of(room, &context.from)
        .is_some();
    let kind = if is_occupant {
        ErrorKind::UNAVAILABLE
    } else {
        ErrorKind::BAD_REQUEST
    };
    kind.because("occupants take no requests")
}

pub(super) fn is_addressee(stanza: &Element) -> bool {
    let to = stanza.attr("to").and_then(Peer::parse);
    matches!(to.and_then(Addressee::at), Some(Addressee::Room { .. }))
}

/// An occupant whose messages bounce has gone without a word, unless their server asks us to wait a
/// little.
pub(super) async fn handle_bounce(
    context: &mut StanzaContext,
    room: &RoomName,
    bounce: &Element,
) -> Result<(), ErrorReply> {
    if StanzaError::of(bounce).error_type == ErrorType::Wait
        && context
            .service
            .rooms
            .lock()
            .can_wait_for(room, &context.from, Instant::now())
    {
        return Ok(());
    }
    leave(context, room, LeaveReason::Unreachable).await
}
