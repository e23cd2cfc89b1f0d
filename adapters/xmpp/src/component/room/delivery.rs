//! Delivers events, and changes of their subscription, to one occupant.

use std::sync::Arc;

use tokio_xmpp::parsers::ns;
use windrose_core::control::SubscriptionView;
use windrose_core::delivery::Parcel;
use windrose_core::model::{Event, NoticeKind, Party, SubscriptionChange};
use windrose_core::policy::SubscriptionState;

use super::stanzas::Showing;
use super::subscriptions::{subscriptions_of, unsubscribe};
use crate::component::address::{Peer, RoomName};
use crate::component::occupant_ids::OccupantId;
use crate::component::occupant_presence::LeaveReason;
use crate::component::service::Service;
use crate::component::task::{Dispatch, Task};
use crate::component::wire::{SerializedStanza, body, stanza};
use crate::xml::{Build, Element, element};

pub(in crate::component) fn dispatch(
    service: &Arc<Service>,
    room: &RoomName,
    to: &Peer,
    parcel: &Parcel,
) -> Dispatch {
    let event = &parcel.event;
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
        (Some(NoticeKind::NotCarried { .. }), true) => {
            let line = stanza("message", &room.jid(&service.domain), to)
                .with("type", "groupchat")
                .with("id", event.id.to_string());
            Dispatch::of([line.with_child(body(&event.content.text))])
        }
        (_, false) => Dispatch::with_task([], Some(clean_up(service, room, to))),
        (None, true) if event.is_broadcast() && event.amendment().is_none() => {
            show(service, room, to, parcel)
        }
        (_, true) => Dispatch::of([]),
    }
}

/// What all occupants are sent for one event.
struct Written {
    /// The author whom they may not have been shown yet.
    author: Option<(String, Option<Party>, OccupantId)>,
    stanzas: Vec<SerializedStanza>,
}

fn show(service: &Service, room: &RoomName, to: &Peer, parcel: &Parcel) -> Dispatch {
    let written = parcel.encode_once(&room.localpart, || {
        let showing = Showing::new(service, room, &parcel.event, parcel.relations.as_deref());
        let author = showing.author_from_elsewhere();
        Written {
            author: author.map(|author| (author.nick, author.sender.party(), author.id)),
            stanzas: showing
                .write(to)
                .into_iter()
                .map(SerializedStanza::unaddressed)
                .collect(),
        }
    });
    let mut stanzas = Vec::new();
    if let Some((nick, party, id)) = &written.author {
        let presences = service
            .rooms
            .lock()
            .introduce_author(room, to, nick, party.clone(), *id);
        stanzas.extend(presences.iter().map(SerializedStanza::of));
    }
    let to = to.to_string();
    stanzas.extend(
        written
            .stanzas
            .iter()
            .map(|stanza| stanza.addressed_to(&to)),
    );
    Dispatch::Send {
        stanzas,
        task: None,
    }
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
