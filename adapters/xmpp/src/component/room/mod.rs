//! A room for every channel (XEP-0045). An occupant is a subscription, and history is the log.

mod delivery;
mod joining;
mod nicks;
mod seating;
mod speaking;

use std::sync::Arc;
use std::time::Instant;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::{ControlError, SubscriptionView};
use windrose_core::model::Address;
use windrose_core::policy::Privacy;

pub(super) use self::delivery::dispatch;
pub(super) use self::joining::handle_presence;
use self::seating::LeaveReason;
pub(super) use self::seating::Rooms;
pub(super) use self::speaking::handle_message;
use super::address::{Addressee, Form, Outlet, Peer, RoomName};
use super::context::{Answer, StanzaContext};
use super::disco::{Info, identity};
use super::fault::{Fault, Kind};
use super::form::{field, form};
use super::service::Service;
use crate::failure::{Advice, Failure};
use crate::xml::Element;

const ROOM_INFO: &str = "http://jabber.org/protocol/muc#roominfo";

pub(super) fn info(context: &StanzaContext, room: &RoomName) -> Result<Info, Fault> {
    let policy = control::policies::policy(&context.session, &room.channel)?;
    let features = [
        ns::MUC,
        "http://jabber.org/protocol/muc#stable_id",
        "http://jabber.org/protocol/muc#self-ping-optimization",
        ns::SID,
        ns::PING,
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
    let about = form("result", ROOM_INFO, [field("muc#roominfo_description", "text-single", policy.description)]);
    Ok(Info { form: Some(about), ..Info::new(identity("conference", "text", Some(&name)), &features) })
}

/// XEP-0410. Any other error would tell a client that it is still joined.
pub(super) fn answer_self_ping(context: &StanzaContext, room: &RoomName, nick: &str) -> Answer {
    match context.service.rooms.lock().nick_of(room, &context.from) {
        Some(own) if own == nick => Ok(None),
        Some(_) => Err(Kind::UNAVAILABLE.because("occupants take no requests")),
        None => Err(not_an_occupant()),
    }
}

pub(super) fn refusal_by_occupant(context: &StanzaContext, room: &RoomName) -> Fault {
    let is_seated = context.service.rooms.lock().nick_of(room, &context.from).is_some();
    if is_seated { Kind::UNAVAILABLE } else { Kind::BAD_REQUEST }.because("occupants take no requests")
}

pub(super) fn is_addressee(stanza: &Element) -> bool {
    matches!(stanza.attr("to").and_then(Peer::parse).and_then(Addressee::at), Some(Addressee::Room { .. }))
}

/// An occupant whose messages bounce has gone without a word, unless their server asks us to wait a little.
pub(super) async fn handle_bounce(context: &mut StanzaContext, room: &RoomName, bounce: &Element) -> Result<(), Fault> {
    if Failure::of(bounce).advice == Advice::Wait
        && context.service.rooms.lock().can_wait_for(room, &context.from, Instant::now())
    {
        return Ok(());
    }
    leave(context, room, LeaveReason::Unreachable).await
}

async fn leave(context: &mut StanzaContext, room: &RoomName, farewell: LeaveReason) -> Result<(), Fault> {
    if context.service.rooms.lock().nick_of(room, &context.from).is_some() {
        unsubscribe(&context.service, room, &context.from, |_| true).await?;
        let told = context.service.rooms.lock().unseat(room, &context.from, &farewell);
        context.send(told);
    }
    Ok(())
}

fn endpoint_of(room: &RoomName, peer: &Peer) -> Address {
    Outlet { peer: peer.clone(), form: Form::Room(room.clone()) }.address()
}

fn subscriptions_of(service: &Service, room: &RoomName, peer: &Peer) -> Vec<SubscriptionView> {
    service.port.subscriptions(Some(&endpoint_of(room, peer)))
}

async fn unsubscribe(
    service: &Arc<Service>,
    room: &RoomName,
    peer: &Peer,
    is_meant: impl Fn(&SubscriptionView) -> bool,
) -> Result<(), ControlError> {
    for held in Vec::from_iter(subscriptions_of(service, room, peer).into_iter().filter(is_meant)) {
        match control::subscriptions::unsubscribe(&service.session(peer), held.id).await {
            Ok(()) | Err(ControlError::NotFound(_)) => {}
            Err(control_error) => return Err(control_error),
        }
    }
    Ok(())
}

fn not_an_occupant() -> Fault {
    Kind::NOT_IN_ROOM.because("you are not in this room; join it")
}
