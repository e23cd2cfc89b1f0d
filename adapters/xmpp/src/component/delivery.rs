//! Routes each parcel to the part of the component that writes its stanzas.

use std::sync::Arc;

use windrose_core::delivery::{Outcome, Parcel};

use super::address::{Form, Outlet};
use super::service::Service;
use super::task::Dispatch;
use super::{people, pubsub, room};
use crate::failure::Failure;
use crate::xml::Element;

pub(super) fn dispatch(service: &Arc<Service>, outlet: &Outlet, parcel: &Parcel) -> Dispatch {
    match &outlet.form {
        Form::Chat => people::dispatch(service, &outlet.peer, parcel),
        Form::Notification => pubsub::dispatch(service, &outlet.peer, parcel),
        Form::Room(room) => room::dispatch(service, room, &outlet.peer, parcel),
    }
}

/// An occupant who bounces for good has left, and so is owed nothing.
pub(super) fn outcome_of_bounce(bounce: &Element, failure: &Failure) -> Outcome {
    let why = format!("it bounced: {failure}");
    if failure.is_passing() {
        Outcome::Retry(why)
    } else if room::is_addressee(bounce) {
        Outcome::Done
    } else {
        Outcome::Undeliverable(why)
    }
}
