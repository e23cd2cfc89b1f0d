//! Whether an event goes to a destination and, if not, why.

use std::sync::Arc;

use jiff::Timestamp;

use super::history::{Cause, Verdict};
use super::{Destination, Interest, Target};
use crate::reserved::notice_channel;
use crate::rules::Withheld;
use crate::state::State;
use crate::store::Entry;
use crate::subscription::{Subscription, Terms};
use crate::{Address, Audience, Channel, Event, Filter, Leg, Name, Party, Scope, Standing};

#[derive(Debug, Clone)]
pub(crate) enum Miss {
    /// It does not want the event.
    Filtered(&'static str),
    /// It may not have the event.
    Withheld(Withheld),
    Inactive(Standing),
}

/// An event that is to go to a destination.
pub(super) struct Due {
    pub(super) entry: Entry,
    pub(super) interest: Option<Interest>,
}

impl State {
    /// The parts of the log that may hold something for a destination.
    pub(crate) fn scopes_of(&self, destination: &Destination) -> Arc<[Scope]> {
        let Target::Endpoint(address) = &destination.target else {
            return destination.leg.iter().flat_map(|leg| leg.channels.iter().cloned().map(Scope::tree)).collect();
        };
        let active = self.subscriptions.delivered_to(address).filter(|held| held.standing == Standing::Active);
        let notices = Scope::exact(notice_channel());
        active.map(|subscription| subscription.terms.scope.clone()).chain([notices]).collect()
    }

    pub(crate) fn is_wanted(&self, destination: &Destination, entry: &Entry) -> bool {
        self.due_at(destination, entry).is_some()
    }

    /// An endpoint gets an event once, however many of its subscriptions match.
    pub(super) fn due_at(&self, destination: &Destination, entry: &Entry) -> Option<Due> {
        if (entry.event.amendment().is_some() && !destination.adapter.amends) || self.has_skipped(destination, entry) {
            return None;
        }
        let (is_due, interest) = match &destination.target {
            Target::Leg(_) => {
                let fits = destination.leg.as_ref().is_some_and(|leg| self.fits_leg(leg, entry).is_ok());
                (fits && destination.was_linked_for(entry), None)
            }
            Target::Endpoint(address) => (self.is_notice_for(address, &entry.event), self.interest_in(entry, address)),
        };
        (is_due || interest.is_some()).then(|| Due { entry: entry.clone(), interest })
    }

    /// For an event that is not due at a destination.
    pub(super) fn why_not_due(&self, destination: &Destination, entry: &Entry) -> Verdict {
        let event = &entry.event;
        let cause = match &destination.target {
            _ if event.amendment().is_some() && !destination.adapter.amends => None,
            Target::Leg(_) => {
                let selects = destination.leg.iter().any(|leg| link_selects(&leg.link, &leg.filter, event).is_ok());
                (selects && destination.was_linked_for(entry)).then_some(Cause::Rules)
            }
            Target::Endpoint(address) if self.is_notice_for(address, event) => Some(Cause::Rules),
            Target::Endpoint(address) => {
                let asking = self.subscriptions.delivered_to(address).find(|held| held.asks_for(entry));
                asking.map(|held| if held.has_ended(Timestamp::now()) { Cause::LeaseEnded } else { Cause::Rules })
            }
        };
        match cause {
            None => Verdict::NotAskedFor,
            Some(_) if self.has_skipped(destination, entry) => Verdict::Omitted(Cause::Skipped, Channel::root()),
            Some(cause) => Verdict::Omitted(cause, self.rules.nearest_with_rules(&event.channel)),
        }
    }

    /// Whether a destination would want an event without its subscriptions at and below `top`.
    pub(crate) fn is_wanted_from_above(&self, destination: &Destination, entry: &Entry, top: &Channel) -> bool {
        let Target::Endpoint(address) = &destination.target else { return self.is_wanted(destination, entry) };
        let mut above =
            self.subscriptions.delivered_to(address).filter(|held| !top.contains(&held.terms.scope.channel));
        above.any(|held| held.is_for(&entry.event) && self.fits_subscription(held, entry).is_ok())
    }

    pub(crate) fn is_paused(&self, target: &Target) -> bool {
        self.steering.get(target).is_some_and(|steering| steering.is_paused)
    }

    pub(crate) fn has_skipped(&self, destination: &Destination, entry: &Entry) -> bool {
        self.steering.get(&destination.target).is_some_and(|steering| steering.skips(entry.cursor))
    }

    fn interest_in(&self, entry: &Entry, endpoint: &Address) -> Option<Interest> {
        let asking = self.subscriptions.delivered_to(endpoint).filter(|held| held.is_for(&entry.event));
        let fitting = asking.filter(|held| self.fits_subscription(held, entry).is_ok());
        let nearest = fitting.max_by_key(|held| held.terms.scope.channel.depth())?;
        Some(Interest {
            subscription: nearest.id,
            channel: nearest.terms.scope.channel.clone(),
            manner: nearest.manner.clone(),
        })
    }

    /// The active ones that take somebody's personal events on a channel.
    pub(crate) fn personal_subscriptions<'a>(
        &'a self,
        party: &Party,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> + use<'a> {
        self.subscriptions.held_by(party).filter(|held| {
            let Terms { audience, scope, .. } = &held.terms;
            held.standing == Standing::Active && *audience == Audience::Personal && scope.covers(channel)
        })
    }

    /// The subscriptions that would get an event, those that poll included.
    pub(crate) fn takers_of<'a>(&'a self, entry: &'a Entry) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let event = &entry.event;
        let personal = event.recipient.iter().flat_map(|party| self.subscriptions.held_by(party));
        let broadcast = event.is_broadcast().then(|| self.subscriptions.covering(&event.channel));
        (personal.chain(broadcast.into_iter().flatten()))
            .filter(|held| held.is_for(event) && self.fits_subscription(held, entry).is_ok())
    }

    /// Whether any subscription or link would get an event.
    pub(crate) fn is_awaited(&self, entry: &Entry) -> bool {
        let mut legs = self.legs.above(&entry.event.channel).flat_map(|destination| &destination.leg);
        self.takers_of(entry).next().is_some() || legs.any(|leg| self.fits_leg(leg, entry).is_ok())
    }

    pub(crate) fn fits_leg(&self, leg: &Leg, entry: &Entry) -> Result<(), Miss> {
        let event = &entry.event;
        let linked = leg.nearest_above(&event.channel).ok_or(Miss::Filtered("it is on another channel"))?;
        link_selects(&leg.link, &leg.filter, event)?;
        self.rules.rises(entry, linked).map_err(Miss::Withheld)?;
        self.rules.rises_to_link(&event.channel, linked).map_err(Miss::Withheld)?;
        if self.rules.unlisted_name_of(event, linked).is_some() {
            return Err(Miss::Withheld(Withheld::Unlisted));
        }
        if self.rules.has_lost_a_gate(event) && self.follows_readers(leg) {
            return Err(Miss::Withheld(Withheld::Sealed));
        }
        Ok(())
    }

    /// Whether a leg's place need be no more closed than its channels are today.
    fn follows_readers(&self, leg: &Leg) -> bool {
        !leg.wider_audience && self.setup.adapters.get(&leg.adapter).is_some_and(|adapter| adapter.checks_audience)
    }

    /// For a subscription that [`Subscription::is_for`] the event.
    pub(crate) fn fits_subscription(&self, subscription: &Subscription, entry: &Entry) -> Result<(), Miss> {
        let Subscription { terms, standing, since, .. } = subscription;
        let caller = self.caller_of(subscription);
        self.rules.rises(entry, &terms.scope.channel).map_err(Miss::Withheld)?;
        if *standing != Standing::Active {
            return Err(Miss::Inactive(*standing));
        }
        if self.awaits_confirmation(subscription, &caller) {
            return Err(Miss::Inactive(Standing::Pending));
        }
        require(entry.cursor > *since, "the subscription became active after it")?;
        require(subscription.ends.is_none() || !subscription.has_ended(Timestamp::now()), "the lease has ended")?;
        if entry.event.handling.notice_to.is_none() {
            self.rules.admits_reader(&caller, terms.scope.depth, entry).map_err(Miss::Withheld)?;
        }
        if !self.lists_event(&caller, &terms.scope.channel, &entry.event) {
            return Err(Miss::Withheld(Withheld::Unlisted));
        }
        subscription.selects(&entry.event)
    }

    fn is_notice_for(&self, endpoint: &Address, event: &Event) -> bool {
        match &event.handling.notice_to {
            Some(Party::Member(name)) => self.directory.principal_at(endpoint).as_ref() == Some(name),
            Some(Party::Outsider(address)) => address == endpoint,
            None => false,
        }
    }
}

impl Subscription {
    /// Whether the event is on its channels and for its audience.
    pub(crate) fn is_for(&self, event: &Event) -> bool {
        let is_for_audience = match self.terms.audience {
            _ if self.manner.takes_relayed => event.handling.is_relayed,
            Audience::Broadcast => event.is_broadcast(),
            Audience::Personal => event.recipient.is_some() && event.recipient == self.terms.holder,
        };
        is_for_audience && self.terms.scope.covers(&event.channel)
    }

    /// Whether its holder's own choices let the event through.
    pub(super) fn selects(&self, event: &Event) -> Result<(), Miss> {
        let below = event.channel.depth().saturating_sub(self.terms.scope.channel.depth());
        require(self.manner.levels.is_none_or(|levels| below <= levels), "it lies deeper than was asked for")?;
        require(self.terms.filter.passes(event), "the subscription's filter leaves it out")
    }

    pub(super) fn selects_as(&self, other: &Self) -> bool {
        self.terms == other.terms
            && self.manner.levels == other.manner.levels
            && self.manner.takes_relayed == other.manner.takes_relayed
    }

    fn asks_for(&self, Entry { cursor, event }: &Entry) -> bool {
        self.standing == Standing::Active && *cursor > self.since && self.is_for(event) && self.selects(event).is_ok()
    }
}

pub(super) fn link_selects(link: &Name, filter: &Filter, event: &Event) -> Result<(), Miss> {
    require(event.is_broadcast(), "it is personal")?;
    require(event.origin.link.as_ref() != Some(link), "it came in by this link")?;
    require(filter.passes(event), "the link's filter leaves it out")
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), Miss> {
    if holds { Ok(()) } else { Err(Miss::Filtered(otherwise)) }
}
