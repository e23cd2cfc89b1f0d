//! Who may answer, correct or delete a message.

use jiff::Timestamp;

use super::PolicyState;
use crate::model::{Channel, Digest, Entry, Event, Leg};
use crate::policy::{Action, Caller};

/// Somebody who refers to a message.
#[derive(Debug, Clone)]
pub(crate) struct Actor {
    pub(crate) caller: Caller,
    /// The leg that they write by. They can see what that carries, whatever the rules say of them.
    pub(crate) leg: Option<Leg>,
    /// See [`crate::model::Origin::occupant`].
    pub(crate) occupant: Option<Digest>,
}

impl Actor {
    pub(crate) fn direct(caller: Caller) -> Self {
        Self {
            caller,
            leg: None,
            occupant: None,
        }
    }

    /// Whether they are the same verified sender, or the same occupant of the same linked place.
    pub(crate) fn has_written(&self, event: &Event) -> bool {
        let has_same_name = self.caller.is_proved() && self.caller.party() == event.sender.party();
        let is_same_occupant = self.occupant.is_some()
            && self.occupant == event.origin.occupant
            && self.is_where_it_came_from(event);
        has_same_name || is_same_occupant
    }

    pub(crate) fn is_where_it_came_from(&self, event: &Event) -> bool {
        self.leg.as_ref().is_some_and(|leg| {
            event.origin.link.as_ref() == Some(&leg.link)
                && leg.nearest_above(&event.channel).is_some()
        })
    }
}

impl PolicyState {
    /// Whether an actor can see a message, and so may answer it. A personal one is seen by its sender too.
    pub(crate) fn may_see(&self, actor: &Actor, entry: &Entry) -> bool {
        let event = &entry.event;
        if !self.is_current(entry) || self.rules.is_disabled(&actor.caller) {
            return false;
        }
        match &actor.leg {
            Some(leg) => actor.is_where_it_came_from(event) || self.fits_leg(leg, entry).is_ok(),
            None if event.recipient.is_some() && actor.has_written(event) => true,
            None => self.may_read(&actor.caller, entry),
        }
    }

    /// Whether a message has been neither taken back nor deleted, and has not expired.
    pub(crate) fn is_current(&self, entry: &Entry) -> bool {
        self.stands(entry)
            && !entry.event.has_expired(Timestamp::now())
            && entry.cursor > self.rules.hidden_through(&entry.event.channel)
    }

    /// Whether `other` may have readers from whom the rules keep what is said on `channel`.
    pub(crate) fn is_kept_from_readers_of(&self, channel: &Channel, other: &Channel) -> bool {
        let top = channel.common_ancestor(other);
        self.rules.rises_to_link(channel, &top).is_err()
    }

    /// Whether an actor may delete somebody else's message. No owner has a say over personal ones.
    pub(crate) fn may_moderate(&self, actor: &Actor, event: &Event) -> bool {
        let owns_channel = || {
            self.rules
                .decide(&actor.caller, Action::Own, &event.channel)
                .allows()
        };
        let is_administrator = actor.caller.admin && actor.leg.is_none();
        is_administrator || (event.is_broadcast() && owns_channel())
    }
}
