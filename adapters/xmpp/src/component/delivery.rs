//! Routes each parcel to the part of the component that writes its stanzas.

use std::sync::Arc;

use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::policy::{Abilities, Support};

use super::address::{Form, Outlet};
use super::service::Service;
use super::task::Dispatch;
use super::{chat, pubsub, room};
use crate::stanza_error::StanzaError;
use crate::xml::Element;

pub(super) fn abilities(form: &Form) -> Abilities {
    match form {
        Form::Chat => Abilities::CHAT,
        Form::Room(_) => Abilities {
            has_history: true,
            ..Abilities::CHAT
        },
        // A subscriber may have fetched an item that they were never notified of.
        Form::Notification => Abilities {
            deletions: Support::Native,
            has_history: true,
            ..Abilities::EVENTS
        },
    }
}

pub(super) fn dispatch(service: &Arc<Service>, outlet: &Outlet, parcel: &Parcel) -> Dispatch {
    match &outlet.form {
        Form::Chat => chat::dispatch(service, &outlet.peer, parcel),
        Form::Notification => pubsub::dispatch(service, &outlet.peer, parcel),
        Form::Room(room) => room::dispatch(service, room, &outlet.peer, parcel),
    }
}

/// An occupant who bounces for good has left, and so is owed nothing.
pub(super) fn outcome_of_bounce(bounce: &Element, failure: &StanzaError) -> Outcome {
    let why = format!("it bounced: {failure}");
    if failure.is_temporary() {
        Outcome::Retry(why)
    } else if room::is_addressee(bounce) {
        Outcome::Done
    } else {
        Outcome::Undeliverable(why)
    }
}
