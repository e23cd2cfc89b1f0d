//! Presence that is sent to a room: joining, applying, changing one's nick or status, and leaving.

use std::sync::Arc;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::ControlError;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Depth, Scope};
use windrose_core::policy::{Access, Action, DeliveryOptions, SubscriptionState};

use super::history::History;
use super::nicks::granted;
use super::subject;
use super::subscriptions::{endpoint_of, subscriptions_of, unsubscribe};
use crate::component::address::{Peer, RoomName};
use crate::component::context::StanzaContext;
use crate::component::occupant_presence::LeaveReason;
use crate::component::occupants::Occupant;
use crate::component::service::Service;
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element, element};

const MAX_STATUS_CHARS: usize = 200;
const MAX_NICK_BYTES: usize = 256;

pub(in crate::component) async fn handle_presence(
    context: &mut StanzaContext,
    room: &RoomName,
    nick: Option<String>,
    presence: &Element,
) -> Result<(), ErrorReply> {
    match presence.attr("type") {
        None => enter(context, room, nick, presence)
            .await
            .map_err(|error| error.with_sibling(element("x", ns::MUC))),
        Some("unavailable") => leave(context, room, LeaveReason::Chosen(status_in(presence))).await,
        Some(_) => Ok(()),
    }
}

async fn enter(
    context: &mut StanzaContext,
    room: &RoomName,
    nick: Option<String>,
    presence: &Element,
) -> Result<(), ErrorReply> {
    let nick = nick.filter(|nick| !nick.trim().is_empty() && nick.len() <= MAX_NICK_BYTES);
    let wanted = nick.ok_or_else(|| {
        ErrorKind::MALFORMED_JID
            .because(format!("join under a nick of 1 to {MAX_NICK_BYTES} bytes"))
    })?;
    let service = Arc::clone(&context.service);
    let mut occupant = Occupant::new(
        granted(&wanted, &context.session.caller().label()),
        context.session.caller().party(),
        status_in(presence),
    );
    occupant.is_assigned = occupant.nick != wanted;
    occupant.is_owner = context.session.may(Action::Own, &room.channel);
    if let Some(request) = presence.get_child("x", ns::MUC) {
        return join(context, room, occupant, request, presence.attr("id")).await;
    }
    let mut rooms = service.rooms.lock();
    let Some(earlier_nick) = rooms.nick_of(room, &context.from) else {
        let reason = LeaveReason::NeverJoined;
        occupant.nick = wanted;
        context.send([rooms.own_departure(room, &occupant, &context.from, &reason)]);
        return Ok(());
    };
    let is_renamed = earlier_nick != occupant.nick;
    rooms.check(room, &context.from, &occupant)?;
    if is_renamed {
        let room = room.clone();
        let peer = context.from.clone();
        context.on_confirmed(|service| async move { save_nick(&service, &room, &peer).await });
    }
    context.send(rooms.set_occupant(room, &context.from, occupant, false));
    Ok(())
}

async fn join(
    context: &mut StanzaContext,
    room: &RoomName,
    mut occupant: Occupant,
    request: &Element,
    id: Option<&str>,
) -> Result<(), ErrorReply> {
    let service = Arc::clone(&context.service);
    let peer = context.from.clone();
    let scope = admit(context, room).await?;
    service.rooms.lock().check(room, &peer, &occupant)?;
    let is_back = service.rooms.lock().nick_of(room, &peer).is_some();
    if !is_back {
        unsubscribe(&service, room, &peer, |_| true).await?;
    }
    let wanted = subscribe_request(room, &peer, scope.depth, Some(occupant.nick.clone()));
    let subscription = control::subscriptions::subscribe(&context.session, wanted).await?;
    let limits = History::asked_in(request);
    let until = if is_back { None } else { subscription.cursor };
    let past = limits.read(&context.session, &scope, until).await?;
    let subject = subject::of(&context.session, room)?;
    occupant.subject.clone_from(&subject);

    // Somebody may have taken the nick meanwhile.
    let checked = service.rooms.lock().check(room, &peer, &occupant);
    if checked.is_err() && !is_back {
        unsubscribe(&service, room, &peer, |_| true).await?;
    }
    checked?;
    context.send(
        service
            .rooms
            .lock()
            .existing_presences(room, &peer, &occupant.nick),
    );
    let mut stanzas = service
        .rooms
        .lock()
        .set_occupant(room, &peer, occupant, true);
    let own = stanzas.pop().map(|own| own.with_optional("id", id));
    context.send(stanzas);
    context.send(own);
    context.send(limits.write(&service, room, &peer, &past));
    context.send([subject::message(&service, room, &peer, &subject)]);
    Ok(())
}

/// Returns as much of the channel's tree as they may read. For a secure channel, it files a request
/// instead.
async fn admit(context: &StanzaContext, room: &RoomName) -> Result<Scope, ErrorReply> {
    let access = |depth| context.session.access(&room.channel, depth);
    let depth = if matches!(access(Depth::Tree), Access::Open | Access::OnApproval) {
        Depth::Tree
    } else {
        Depth::Exact
    };
    let applicant = context.from.without_resource();
    let channel = &room.channel;
    // Clients join again by themselves, which must not pester the owners.
    let was_denied = || {
        subscriptions_of(&context.service, room, &applicant)
            .iter()
            .any(|subscription| subscription.state == SubscriptionState::Denied)
    };
    if matches!(access(depth), Access::Restricted | Access::Barred) {
        context
            .session
            .note_refusal(Action::Subscribe(depth), channel);
    }
    match access(depth) {
        Access::Open => Ok(Scope {
            channel: channel.clone(),
            depth,
        }),
        Access::OnApproval if was_denied() => Err(ErrorKind::FORBIDDEN.because(format!(
            "an owner said no; to ask again, tell the bot: subscribe {channel}"
        ))),
        Access::OnApproval => {
            let request = subscribe_request(room, &applicant, depth, None);
            control::subscriptions::subscribe(&context.session, request).await?;
            let why = format!(
                "{channel} is secure; you have applied for it, and are invited once an owner approves"
            );
            Err(ErrorKind::NOT_REGISTERED.because(why))
        }
        Access::Restricted => {
            Err(ErrorKind::NOT_REGISTERED.because("this room is for its members; ask an owner"))
        }
        Access::Barred => Err(ErrorKind::FORBIDDEN
            .because("the rules do not let you read this channel; ask the operator")),
    }
}

async fn save_nick(service: &Service, room: &RoomName, peer: &Peer) -> Result<(), ControlError> {
    let nick = service.rooms.lock().nick_of(room, peer).map(str::to_owned);
    for subscription in subscriptions_of(service, room, peer) {
        let request = subscribe_request(room, peer, subscription.scope.depth, nick.clone());
        control::subscriptions::revise(&service.session(peer), subscription.id, request).await?;
    }
    Ok(())
}

fn subscribe_request(
    room: &RoomName,
    peer: &Peer,
    depth: Depth,
    nick: Option<String>,
) -> SubscribeRequest {
    let plain = SubscribeRequest::new(room.channel.clone(), Some(endpoint_of(room, peer)));
    SubscribeRequest {
        depth,
        delivery_options: DeliveryOptions {
            shows_address: nick.is_some(),
            nick,
            ..DeliveryOptions::default()
        },
        ..plain
    }
}

fn status_in(presence: &Element) -> Vec<Element> {
    let part = |name: &str| {
        let text: String = presence
            .get_child(name, ns::JABBER_CLIENT)?
            .text()
            .chars()
            .take(MAX_STATUS_CHARS)
            .collect();
        Some(element(name, ns::JABBER_CLIENT).with_text(&text))
    };
    ["show", "status"].into_iter().filter_map(part).collect()
}

pub(super) async fn leave(
    context: &mut StanzaContext,
    room: &RoomName,
    reason: LeaveReason,
) -> Result<(), ErrorReply> {
    if context
        .service
        .rooms
        .lock()
        .nick_of(room, &context.from)
        .is_some()
    {
        unsubscribe(&context.service, room, &context.from, |_| true).await?;
        let stanzas = context
            .service
            .rooms
            .lock()
            .remove_occupant(room, &context.from, &reason);
        context.send(stanzas);
    }
    Ok(())
}
