//! What a reader is shown.

use jiff::Timestamp;

use super::PolicyState;
use crate::model::{Channel, Entry, Event, EventKind, Scope};
use crate::policy::directory::Caller;

impl PolicyState {
    /// Whether one who reads `scope` is shown an event in it.
    pub(crate) fn shows(&self, caller: &Caller, scope: &Scope, entry: &Entry) -> bool {
        self.stands(entry)
            && !entry.event.has_expired(Timestamp::now())
            && self.clears(caller, scope, entry)
    }

    /// Whether one who reads `scope`, and has asked for such entries, is shown a reaction or a deletion in it.
    pub(crate) fn shows_change(&self, caller: &Caller, scope: &Scope, entry: &Entry) -> bool {
        let event = &entry.event;
        event.change().is_some()
            && !event.has_words()
            && !self.erasures.hide(event)
            && !event.has_expired(Timestamp::now())
            && self.clears(caller, scope, entry)
    }

    /// Whether it says something that has not been taken back.
    pub(crate) fn stands(&self, entry: &Entry) -> bool {
        entry.event.has_words()
            && !self.erasures.hide(&entry.event)
            && !(entry.event.is_broadcast() && self.withdrawals.hide(entry))
    }

    /// Whether an entry shows one who looks down from `top` that its channel exists.
    pub(crate) fn reveals(&self, caller: &Caller, top: &Channel, entry: &Entry) -> bool {
        !entry.event.has_expired(Timestamp::now())
            && self.lists_event(caller, top, &entry.event)
            && self.clears(caller, &Scope::exact(entry.event.channel.clone()), entry)
    }

    /// Whether the rules let one who reads `scope` have an entry, even if it has expired or been
    /// taken back.
    pub(crate) fn clears(&self, caller: &Caller, scope: &Scope, entry: &Entry) -> bool {
        let event = &entry.event;
        match &event.kind {
            EventKind::Aliases { .. } | EventKind::Audit(_) | EventKind::Relayed => false,
            EventKind::Notice { to, .. } => caller.party().as_ref() == Some(to),
            EventKind::Message | EventKind::Change(_) | EventKind::Amendment(_) => {
                let is_for_caller = event.recipient.is_none() || event.recipient == caller.party();
                is_for_caller
                    && entry.cursor > self.rules.hidden_through(&event.channel)
                    && self.rules.lets_through(caller, scope, entry).is_ok()
                    && self.lists_event(caller, &scope.channel, event)
            }
        }
    }

    /// Whether one who looks down from `top` may be shown a channel's name.
    pub(crate) fn lists_channel(&self, caller: &Caller, top: &Channel, channel: &Channel) -> bool {
        self.rules
            .unlisted_name(channel, top)
            .is_none_or(|name| self.knows_name(caller, &name))
    }

    /// Whether one who looks down from `top` may be shown the name of an event's channel. A
    /// personal event is for its recipient, whatever its channel.
    pub(crate) fn lists_event(&self, caller: &Caller, top: &Channel, event: &Event) -> bool {
        if !event.is_broadcast() {
            return true;
        }
        let unlisted = self.rules.unlisted_name_of(event, top);
        unlisted.is_none_or(|name| self.knows_name(caller, &name))
    }

    /// Subscribing at or below an unlisted channel takes its name.
    fn knows_name(&self, caller: &Caller, name: &Channel) -> bool {
        let Some(party) = caller.party() else {
            return false;
        };
        let mut own = self.subscriptions.held_by(&party);
        own.any(|held| {
            name.contains(&held.terms.scope.channel) && !held.has_ended(Timestamp::now())
        })
    }

    /// Whether a caller could read an event on its own channel.
    pub(crate) fn may_read(&self, caller: &Caller, entry: &Entry) -> bool {
        self.shows(caller, &Scope::exact(entry.event.channel.clone()), entry)
    }

    /// Whether a message stands, and is no more private than its channel is today.
    pub(crate) fn can_be_cited(&self, entry: &Entry) -> bool {
        let event = &entry.event;
        let is_still_secure =
            |depth: &usize| self.rules.is_secure(&event.channel.truncated(*depth));
        self.is_current(entry) && event.metadata.secure_depths.iter().all(is_still_secure)
    }

    pub(crate) fn linked_under<'a>(
        &'a self,
        top: &'a Channel,
    ) -> impl Iterator<Item = &'a Channel> {
        self.setup
            .legs
            .iter()
            .filter(|leg| !leg.is_on_demand)
            .flat_map(|leg| &leg.channels)
            .filter(|linked| top.contains(linked))
    }

    /// The channels at or below `top` that have rules or a link.
    pub(crate) fn named_under<'a>(&'a self, top: &'a Channel) -> impl Iterator<Item = &'a Channel> {
        let made = self.rules.made_under(top).map(|(channel, _)| channel);
        self.linked_under(top)
            .chain(made)
            .chain(self.rules.in_file_under(top))
    }
}
