//! Delivers events, and changes of their subscription, to one occupant.

use std::sync::Arc;

use tokio_xmpp::parsers::ns;
use windrose_core::control::SubscriptionView;
use windrose_core::delivery::Parcel;
use windrose_core::model::{Event, NoticeKind, SubscriptionChange};
use windrose_core::policy::SubscriptionState;

use super::messages::stored_stanza;
use super::nicks::nick_for;
use super::subscriptions::{subscriptions_of, unsubscribe};
use crate::component::address::{Peer, RoomName};
use crate::component::occupants::LeaveReason;
use crate::component::service::Service;
use crate::component::task::{Dispatch, Task};
use crate::component::wire::{body, stanza};
use crate::line;
use crate::xml::{Build, Element, element};

pub(in crate::component) fn dispatch(
    service: &Arc<Service>,
    room: &RoomName,
    to: &Peer,
    Parcel { event, .. }: &Parcel,
) -> Dispatch {
    let is_occupant = service.rooms.lock().nick_of(room, to).is_some();
    match (event.notice_kind(), is_occupant) {
        (Some(NoticeKind::Change { turn, .. }), true) => {
            // They may have joined again since.
            let is_in = subscriptions_of(service, room, to)
                .iter()
                .any(|subscription| subscription.state == SubscriptionState::Active);
            let reason = if matches!(turn, SubscriptionChange::Deleted { .. }) {
                LeaveReason::RoomDeleted
            } else {
                LeaveReason::Removed
            };
            let stanzas = if is_in {
                Vec::new()
            } else {
                service.rooms.lock().remove_occupant(room, to, &reason)
            };
            Dispatch::with_task(stanzas, Some(clean_up(service, room, to)))
        }
        (
            Some(NoticeKind::Change {
                turn: SubscriptionChange::Active,
                ..
            }),
            false,
        ) => Dispatch::with_task(
            [invitation(service, room, to, event)],
            Some(clean_up(service, room, to)),
        ),
        (_, false) => Dispatch::with_task([], Some(clean_up(service, room, to))),
        (None, true) if event.is_broadcast() && event.amendment().is_none() => {
            let mut stanzas = Vec::new();
            let stored = stored_stanza(event);
            if stored.is_none() || event.channel != room.channel {
                let mut rooms = service.rooms.lock();
                let chosen = stored.and(event.sender.name.as_deref());
                let nick = nick_for(&rooms, room, &event.sender, chosen);
                stanzas = rooms.introduce_author(room, to, &nick, event.sender.party());
            }
            Dispatch::of(stanzas.into_iter().chain(lines(service, room, to, event)))
        }
        (_, true) => Dispatch::of([]),
    }
}

/// Writes one message, or several if the text is long. What was said in a room keeps its id and
/// extensions.
pub(super) fn lines(service: &Service, room: &RoomName, to: &Peer, event: &Event) -> Vec<Element> {
    let stored = stored_stanza(event);
    let by = room.jid(&service.domain);
    let chosen = stored.as_ref().and(event.sender.name.as_deref());
    let nick = nick_for(&service.rooms.lock(), room, &event.sender, chosen);
    let from = format!("{by}/{nick}");
    let path = event.channel.below(&room.channel).unwrap_or_default();
    let message = |(part, text): (usize, &String)| {
        let id = line::id_of_part(event.id, part);
        let message = match &stored {
            Some(stored) if part == 0 => {
                let own_id = stored.attr("id").unwrap_or(&id);
                line::plain_message("groupchat", &to.to_string(), own_id, text, event)
                    .with_children(stored.children().cloned())
            }
            _ => line::message("groupchat", &to.to_string(), &id, text, event),
        };
        message
            .with("from", &from)
            .with_child(element("stanza-id", ns::SID).with("id", id).with("by", &by))
    };
    line::write_unsigned(event, &path, service.max_stanza_bytes)
        .iter()
        .enumerate()
        .map(message)
        .collect()
}

fn invitation(service: &Service, room: &RoomName, to: &Peer, notice: &Event) -> Element {
    let jid = room.jid(&service.domain);
    let why = format!("An owner has let you in. You can join {jid} now.");
    let invite = element("invite", ns::MUC_USER)
        .with("from", &service.domain)
        .with_child(element("reason", ns::MUC_USER).with_text(&why));
    let message = stanza("message", &jid, &to.bare).with("id", notice.id.to_string());
    message
        .with_child(element("x", ns::MUC_USER).with_child(invite))
        .with_child(body(&why))
}

/// Somebody who is not in the room keeps only a pending request, or an owner's denial of it.
fn clean_up(service: &Arc<Service>, room: &RoomName, peer: &Peer) -> Task {
    let room = room.clone();
    let owned = peer.clone();
    service.background_task(peer, |service| async move {
        let is_occupant = service.rooms.lock().nick_of(&room, &owned).is_some();
        let is_obsolete = |subscription: &SubscriptionView| match subscription.state {
            SubscriptionState::Active | SubscriptionState::Paused => true,
            SubscriptionState::Pending => subscription.is_shut_out,
            SubscriptionState::Denied => subscription.delivery_options.nick.is_some(),
        };
        unsubscribe(&service, &room, &owned, |subscription| {
            !is_occupant && is_obsolete(subscription)
        })
        .await
    })
}
