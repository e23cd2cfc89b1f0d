//! Whether an event goes to a destination and, if not, why.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Actor, PolicyState};
use crate::model::{
    Address, Audience, Channel, Entry, Event, EventKind, Leg, Party, Scope, Target, notice_channel,
};
use crate::policy::rules::Withheld;
use crate::policy::selection::{Filtered, leg_selects, require_that};
use crate::policy::subscription::{Interest, Subscription, SubscriptionState, Terms};
use crate::policy::{Abilities, AdapterInfo, Support};

#[derive(Debug, Clone)]
pub(crate) enum Mismatch {
    /// It does not want the event.
    Filtered(&'static str),
    /// It may not have the event.
    Withheld(Withheld),
    Inactive(SubscriptionState),
}

/// An event that is to go to a destination.
#[derive(Clone)]
pub(crate) struct Due {
    pub(crate) entry: Entry,
    pub(crate) interest: Option<Interest>,
}

impl From<Filtered> for Mismatch {
    fn from(Filtered(why): Filtered) -> Self {
        Self::Filtered(why)
    }
}

impl PolicyState {
    /// Gives each destination that may want an event, perhaps more than once.
    pub(crate) fn route(&self, event: &Event, mut each: impl FnMut(&Target)) {
        match &event.kind {
            EventKind::Message | EventKind::Change(_) | EventKind::Amendment(_)
                if event.recipient.is_some() =>
            {
                self.route_to_recipient(event, &mut each);
            }
            EventKind::Message
            | EventKind::Change(_)
            | EventKind::Amendment(_)
            | EventKind::Relayed => {
                self.route_to_channel(&event.channel, &mut each);
            }
            EventKind::Notice { to, .. } => {
                self.route_to_recipient(event, &mut each);
                for address in self.directory.caller_for(to).addresses {
                    each(&Target::Endpoint(address));
                }
            }
            EventKind::Aliases { .. } | EventKind::Audit(_) => {}
        }
    }

    fn route_to_channel(&self, channel: &Channel, each: &mut impl FnMut(&Target)) {
        let subscribed = self.subscriptions.routes(channel);
        for endpoint in subscribed.filter_map(|held| held.terms.endpoint.clone()) {
            each(&Target::Endpoint(endpoint));
        }
        for route in self.legs.above(channel) {
            each(&route.target);
        }
    }

    fn route_to_recipient(&self, event: &Event, each: &mut impl FnMut(&Target)) {
        let Some(recipient) = &event.recipient else {
            return;
        };
        let subscribed = self
            .subscriptions
            .held_by(recipient)
            .filter(|held| held.is_for(event));
        for endpoint in subscribed.filter_map(|held| held.terms.endpoint.clone()) {
            each(&Target::Endpoint(endpoint));
        }
    }

    /// The parts of the log that may hold something for a destination.
    pub(crate) fn scopes_of(&self, target: &Target) -> Arc<[Scope]> {
        match target {
            Target::Leg(leg) => {
                let channels = self
                    .legs
                    .get(leg)
                    .into_iter()
                    .flat_map(|route| &route.leg.channels);
                channels.cloned().map(Scope::tree).collect()
            }
            Target::Endpoint(address) => {
                let active = self
                    .subscriptions
                    .delivered_to(address)
                    .filter(|held| held.state == SubscriptionState::Active);
                let notices = Scope::exact(notice_channel());
                active
                    .map(|subscription| subscription.terms.scope.clone())
                    .chain([notices])
                    .collect()
            }
        }
    }

    /// An endpoint gets an event once, however many of its subscriptions match.
    pub(crate) fn due_at(&self, target: &Target, entry: &Entry) -> Option<Due> {
        if !self.can_carry(target, &entry.event) || self.has_skipped(target, entry) {
            return None;
        }
        let interest = match target {
            Target::Leg(leg) => {
                let route = self.legs.get(leg)?;
                if self.fits_leg(&route.leg, entry).is_err() || !route.was_linked_for(entry) {
                    return None;
                }
                None
            }
            Target::Endpoint(address) => {
                let interest = self.interest_in(entry, address);
                if interest.is_none() && !self.is_notice_for(address, &entry.event) {
                    return None;
                }
                interest
            }
        };
        Some(Due {
            entry: entry.clone(),
            interest,
        })
    }

    /// Whether a destination's protocol has a form for an event, and the event has not been deleted.
    pub(crate) fn can_carry(&self, target: &Target, event: &Event) -> bool {
        let has_form = match &event.kind {
            EventKind::Amendment(_) => self
                .adapter_of(target)
                .is_some_and(|(adapter, _)| adapter.amends),
            EventKind::Change(change) => {
                self.abilities_of(target).support_for(change) != Support::None
            }
            _ => true,
        };
        has_form && !self.erasures.hide(event)
    }

    pub(crate) fn abilities_of(&self, target: &Target) -> Abilities {
        if let Some(abilities) = target.leg().and_then(|leg| self.legs.get(leg)?.leg.webhook) {
            return abilities;
        }
        match self.adapter_of(target) {
            Some((adapter, remote)) => (adapter.abilities)(remote),
            None => Abilities::EVENTS,
        }
    }

    /// Gives a destination's adapter, and what that adapter calls the destination.
    fn adapter_of<'a>(&'a self, target: &'a Target) -> Option<(&'a AdapterInfo, &'a str)> {
        match target {
            Target::Leg(leg) => {
                let leg = &self.legs.get(leg)?.leg;
                Some((self.setup.adapters.get(&leg.adapter)?, &leg.remote))
            }
            Target::Endpoint(address) => {
                Some((self.carriers.get(address.scheme())?, address.name()))
            }
        }
    }

    /// Whether the people at a destination may read an earlier entry, and so may be shown a quotation of it.
    pub(crate) fn may_quote_at(&self, target: &Target, entry: &Entry) -> bool {
        if !self.is_current(entry) {
            return false;
        }
        match target {
            Target::Leg(leg) => self.legs.get(leg).is_some_and(|route| {
                let came_from_there = entry.event.origin.link.as_ref() == Some(&route.leg.link);
                came_from_there
                    || (self.fits_leg(&route.leg, entry).is_ok() && route.was_linked_for(entry))
            }),
            Target::Endpoint(address) => self.subscriptions.delivered_to(address).any(|held| {
                let holder = self.caller_of(held);
                held.state == SubscriptionState::Active
                    && !self.awaits_confirmation(held, &holder)
                    && self.may_see(&Actor::direct(holder), entry)
            }),
        }
    }

    pub(crate) fn has_skipped(&self, target: &Target, entry: &Entry) -> bool {
        self.backlog_control
            .get(target)
            .is_some_and(|backlog_control| backlog_control.skips(entry.cursor))
    }

    pub(crate) fn is_wanted(&self, target: &Target, entry: &Entry) -> bool {
        self.due_at(target, entry).is_some()
    }

    /// Whether a destination would want an event without its subscriptions at and below `top`.
    pub(crate) fn is_wanted_from_above(
        &self,
        target: &Target,
        entry: &Entry,
        top: &Channel,
    ) -> bool {
        let Target::Endpoint(address) = target else {
            return self.is_wanted(target, entry);
        };
        let mut above = self
            .subscriptions
            .delivered_to(address)
            .filter(|held| !top.contains(&held.terms.scope.channel));
        above.any(|held| held.is_for(&entry.event) && self.fits_subscription(held, entry).is_ok())
    }

    pub(crate) fn is_paused(&self, target: &Target) -> bool {
        self.backlog_control
            .get(target)
            .is_some_and(|backlog_control| backlog_control.is_paused)
    }

    fn interest_in(&self, entry: &Entry, endpoint: &Address) -> Option<Interest> {
        let asking = self
            .subscriptions
            .delivered_to(endpoint)
            .filter(|held| held.is_for(&entry.event));
        let fitting = asking.filter(|held| self.fits_subscription(held, entry).is_ok());
        let nearest = fitting.max_by_key(|held| held.terms.scope.channel.depth())?;
        Some(Interest::of(nearest))
    }

    /// Gives the active subscriptions of an endpoint that cover a broadcast, the nearest first, if the rules admit each
    /// of them in a way that only a change of the policy can end. Their own terms are still to be asked.
    pub(crate) fn lastingly_admitted(
        &self,
        endpoint: &Address,
        entry: &Entry,
    ) -> Option<Vec<Arc<Subscription>>> {
        let control = self
            .backlog_control
            .get(&Target::Endpoint(endpoint.clone()));
        if control.is_some_and(|control| control.is_paused || entry.cursor <= control.skipped.1) {
            return None;
        }
        let mut admitted = Vec::new();
        for held in self.subscriptions.delivered_to(endpoint) {
            if held.state != SubscriptionState::Active || !held.is_for(&entry.event) {
                continue;
            }
            let Scope { channel, depth } = &held.terms.scope;
            let caller = self.caller_of(held);
            self.rules.rises(entry, channel).ok()?;
            self.rules.admits_reader(&caller, *depth, entry).ok()?;
            // The subscription by which its holder knows an unlisted name may run out.
            let is_unlisted = self.rules.unlisted_name_of(&entry.event, channel).is_some();
            if is_unlisted || self.awaits_confirmation(held, &caller) {
                return None;
            }
            admitted.push(Arc::clone(held));
        }
        admitted.sort_by_key(|held| held.terms.scope.channel.depth());
        admitted.reverse();
        Some(admitted)
    }

    /// The active subscriptions that take somebody's personal events on a channel.
    pub(crate) fn personal_subscriptions<'a>(
        &'a self,
        party: &Party,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> + use<'a> {
        self.subscriptions.held_by(party).filter(|held| {
            let Terms {
                audience, scope, ..
            } = &held.terms;
            held.state == SubscriptionState::Active
                && *audience == Audience::Personal
                && scope.covers(channel)
        })
    }

    /// The subscriptions that would get an event, those that poll included.
    pub(crate) fn consumers_of<'a>(
        &'a self,
        entry: &'a Entry,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let event = &entry.event;
        let personal = event
            .recipient
            .iter()
            .flat_map(|party| self.subscriptions.held_by(party));
        let broadcast = event
            .is_broadcast()
            .then(|| self.subscriptions.covering(&event.channel));
        let candidates = personal.chain(broadcast.into_iter().flatten());
        candidates.filter(|held| held.is_for(event) && self.fits_subscription(held, entry).is_ok())
    }

    /// Whether any subscription or link would get an event.
    pub(crate) fn is_awaited(&self, entry: &Entry) -> bool {
        let mut legs = self
            .legs
            .above(&entry.event.channel)
            .map(|route| &route.leg);
        self.consumers_of(entry).next().is_some()
            || legs.any(|leg| self.fits_leg(leg, entry).is_ok())
    }

    pub(crate) fn fits_leg(&self, leg: &Leg, entry: &Entry) -> Result<(), Mismatch> {
        let event = &entry.event;
        let linked = leg
            .nearest_above(&event.channel)
            .ok_or(Mismatch::Filtered("it is on another channel"))?;
        leg_selects(leg, event)?;
        if leg.is_on_demand {
            self.rules
                .rises(entry, linked)
                .map_err(Mismatch::Withheld)?;
            return self
                .rules
                .rises_to_class(&event.channel)
                .map_err(Mismatch::Withheld);
        }
        self.rules
            .rises(entry, linked)
            .map_err(Mismatch::Withheld)?;
        self.rules
            .rises_to_link(&event.channel, linked)
            .map_err(Mismatch::Withheld)?;
        if self.rules.unlisted_name_of(event, linked).is_some() {
            return Err(Mismatch::Withheld(Withheld::Unlisted));
        }
        if self.rules.has_lost_a_gate(event) && self.follows_readers(leg) {
            return Err(Mismatch::Withheld(Withheld::WasSecure));
        }
        Ok(())
    }

    /// Whether a leg's place need be no more closed than its channels are today.
    fn follows_readers(&self, leg: &Leg) -> bool {
        let adapter = self.setup.adapters.get(&leg.adapter);
        !leg.wider_audience && adapter.is_some_and(|adapter| adapter.checks_audience)
    }

    /// Tells why a subscription does not get an event, given that it [`Subscription::is_for`] the
    /// event.
    pub(crate) fn fits_subscription(
        &self,
        subscription: &Subscription,
        entry: &Entry,
    ) -> Result<(), Mismatch> {
        let Subscription {
            terms,
            state,
            since,
            ..
        } = subscription;
        let caller = self.caller_of(subscription);
        self.rules
            .rises(entry, &terms.scope.channel)
            .map_err(Mismatch::Withheld)?;
        if *state != SubscriptionState::Active {
            return Err(Mismatch::Inactive(*state));
        }
        if self.awaits_confirmation(subscription, &caller) {
            return Err(Mismatch::Inactive(SubscriptionState::Pending));
        }
        require_that(
            entry.cursor > *since,
            "the subscription became active after it",
        )?;
        // Most subscriptions have no lease, and are spared a look at the clock.
        let has_ended = subscription.ends.is_some() && subscription.has_ended(Timestamp::now());
        require_that(!has_ended, "the lease has ended")?;
        if !entry.event.is_notice() {
            self.rules
                .admits_reader(&caller, terms.scope.depth, entry)
                .map_err(Mismatch::Withheld)?;
        }
        if !self.lists_event(&caller, &terms.scope.channel, &entry.event) {
            return Err(Mismatch::Withheld(Withheld::Unlisted));
        }
        Ok(subscription.selects(&entry.event)?)
    }

    pub(crate) fn is_notice_for(&self, endpoint: &Address, event: &Event) -> bool {
        let EventKind::Notice { to, .. } = &event.kind else {
            return false;
        };
        match to {
            Party::Member(name) => self.directory.principal_at(endpoint).as_ref() == Some(name),
            Party::Outsider(address) => address == endpoint,
        }
    }
}
