//! The subscriptions that stand for an occupant, or for somebody who has applied to become one.

use std::sync::Arc;

use windrose_core::control;
use windrose_core::control::{ControlError, SubscriptionView};
use windrose_core::model::Address;

use crate::component::address::{Form, Outlet, Peer, RoomName};
use crate::component::service::Service;

pub(super) fn endpoint_of(room: &RoomName, peer: &Peer) -> Address {
    Outlet {
        peer: peer.clone(),
        form: Form::Room(room.clone()),
    }
    .address()
}

pub(super) fn subscriptions_of(
    service: &Service,
    room: &RoomName,
    peer: &Peer,
) -> Vec<SubscriptionView> {
    service.port.subscriptions(Some(&endpoint_of(room, peer)))
}

pub(super) async fn unsubscribe(
    service: &Arc<Service>,
    room: &RoomName,
    peer: &Peer,
    is_meant: impl Fn(&SubscriptionView) -> bool,
) -> Result<(), ControlError> {
    let mut meant = subscriptions_of(service, room, peer);
    meant.retain(is_meant);
    for subscription in meant {
        match control::subscriptions::unsubscribe(&service.session(peer), subscription.id).await {
            Ok(()) | Err(ControlError::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
