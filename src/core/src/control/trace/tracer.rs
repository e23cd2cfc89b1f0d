//! Working out what became of an event at each destination.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::views::{TraceDestination, TraceState};
use crate::control::session::Session;
use crate::control::subscriptions;
use crate::log::stored::tables::UNREAD;
use crate::log::stored::{
    Cause, Consumer, ConsumerId, DeadLetter, DeadLetterState, EndedTerms, LinkTerms, Omissions,
    UnreadSpans,
};
use crate::model::{Digest, Entry, EventKind, Leg, Target};
use crate::policy::{
    Caller, Ending, Filtered, Mismatch, PolicyState, Ruling, Subscription, SubscriptionState,
};

const UNSURE: &str = "so it seems by today's rules; nothing is on record from that time";

const MAY_BE_SUMMARIZED: &str = "or it was counted in a summary; the record of that time is gone";

pub(super) type Outcome = (TraceState, Option<String>);

/// Works out what became of one event at each link and subscription.
///
/// - It does no I/O, since the policy is locked while it exists.
/// - The cursors must have been read before `letters`, `unread` and `omissions`.
pub(super) struct Tracer<'a> {
    pub(super) session: &'a Session,
    pub(super) state: &'a PolicyState,
    pub(super) entry: &'a Entry,
    pub(super) letters: Vec<DeadLetter>,
    /// The endpoints' unread spans, by the keys of their records.
    pub(super) unread: HashMap<String, UnreadSpans>,
    /// A destination is here only if its cursor has passed the event.
    pub(super) omissions: HashMap<Target, Omissions>,
}

impl Tracer<'_> {
    /// Each link and subscription is told of once, by the terms that it had when the event reached
    /// it.
    pub(super) fn hops(
        &self,
        mut ended: Vec<EndedTerms>,
    ) -> Vec<(Option<TraceDestination>, Outcome)> {
        let covering = self.state.subscriptions.covering(&self.entry.event.channel);
        ended.extend(covering.filter_map(|held| EndedTerms::of_format_1(held)));
        ended.retain(|ended| ended.consumer.covers(self.entry) && self.entry.cursor <= ended.head);
        let (reached, cancelled): (Vec<EndedTerms>, Vec<EndedTerms>) = ended
            .into_iter()
            .partition(|ended| self.entry.cursor <= ended.reached);

        let mut told: HashSet<ConsumerId> = HashSet::new();
        let mut hops: Vec<(Consumer, Outcome)> = Vec::new();
        for ended in reached {
            if told.insert(ended.consumer.id()) {
                let outcome = self.unless_filtered(&ended.consumer, || {
                    self.passed(&ended.target, &ended.omissions, None)
                });
                hops.push((ended.consumer, outcome));
            }
            if let Ending::Replaced(successor) = ended.ending {
                told.insert(ConsumerId::Subscription(successor));
            }
        }
        let present: Vec<(Consumer, Outcome)> = self.links().chain(self.subscriptions()).collect();
        let goes_on = |id: &ConsumerId| {
            present
                .iter()
                .any(|(consumer, _)| consumer.id() == *id && self.is_open_to(consumer))
        };
        for ended in cancelled {
            if matches!(ended.ending, Ending::Replaced(_)) {
                continue;
            }
            if !goes_on(&ended.consumer.id()) && told.insert(ended.consumer.id()) {
                let outcome = self.unless_filtered(&ended.consumer, || self.cancelled(&ended));
                hops.push((ended.consumer, outcome));
            }
        }
        for (consumer, outcome) in present {
            if !told.contains(&consumer.id()) {
                hops.push((consumer, outcome));
            }
        }
        hops.sort_by_key(|(consumer, _)| matches!(consumer, Consumer::Subscription(_)));
        let shown = hops
            .into_iter()
            .map(|(consumer, outcome)| (self.place_of(&consumer), outcome));
        shown.chain(self.notified()).collect()
    }

    fn is_open_to(&self, consumer: &Consumer) -> bool {
        let is_active = match consumer {
            Consumer::Link(_) => true,
            Consumer::Subscription(held) => held.state == SubscriptionState::Active,
        };
        is_active && consumer.covers(self.entry)
    }

    /// Names a link or a subscription, unless the caller may not know of it.
    fn place_of(&self, consumer: &Consumer) -> Option<TraceDestination> {
        let Self { session, state, .. } = self;
        match consumer {
            Consumer::Link(terms) => {
                let leg = state.legs.get(&terms.leg).map(|route| &route.leg);
                let is_unchanged =
                    |leg: &Leg| Digest::of(&[leg.remote.as_bytes()]) == terms.remote_digest;
                // Only an administrator sees the secrets in a remote.
                let remote = match leg {
                    Some(leg) if session.caller.admin && is_unchanged(leg) => leg.shown_remote(),
                    _ => terms.remote.clone(),
                };
                Some(TraceDestination::Link {
                    link: terms.link.clone(),
                    remote,
                })
            }
            Consumer::Subscription(held) => {
                if !session.caller.admin && !subscriptions::may_see(session, state, held) {
                    return None;
                }
                Some(TraceDestination::Subscription {
                    subscription: held.id,
                    principal: held.terms.holder.clone(),
                    endpoint: held.terms.endpoint.clone(),
                })
            }
        }
    }

    fn links(&self) -> impl Iterator<Item = (Consumer, Outcome)> {
        let above = self.state.legs.above(&self.entry.event.channel);
        let once_each: BTreeMap<_, _> = above
            .filter_map(|to| Some((to.target.leg()?, to)))
            .collect();
        once_each.into_values().filter_map(|route| {
            let destination = &*self.session.services.delivery.destination(&route.target)?;
            let leg = &route.leg;
            let consumer = Consumer::Link(LinkTerms::of(route, &destination.adapter.id).into());
            let outcome = if consumer.covers(self.entry) {
                let today = self.state.fits_leg(leg, self.entry).err();
                let refusal_today = today.map(|miss| self.missed(&miss, &Caller::link(&leg.link)));
                self.unless_filtered(&consumer, || self.progress(&route.target, refusal_today))
            } else {
                (
                    TraceState::Filtered,
                    Some("the link was added after it".into()),
                )
            };
            Some((consumer, outcome))
        })
    }

    fn subscriptions(&self) -> impl Iterator<Item = (Consumer, Outcome)> {
        let event = &self.entry.event;
        let matched = self
            .state
            .subscriptions
            .covering(&event.channel)
            .filter(|held| held.is_for(event));
        matched.map(|held| {
            let consumer = Consumer::Subscription(Arc::clone(held));
            (consumer, self.subscription(held))
        })
    }

    fn subscription(&self, held: &Arc<Subscription>) -> Outcome {
        let today = self.state.fits_subscription(held, self.entry).err();
        let refusal_today = today.map(|miss| self.missed(&miss, &self.state.caller_of(held)));
        let consumer = Consumer::Subscription(Arc::clone(held));
        match &held.terms.endpoint {
            Some(address) if self.is_open_to(&consumer) => self.unless_filtered(&consumer, || {
                self.progress(&Target::Endpoint(address.clone()), refusal_today)
            }),
            _ => refusal_today.unwrap_or((TraceState::Readable, None)),
        }
    }

    /// A notice needs no subscription.
    fn notified(&self) -> Vec<(Option<TraceDestination>, Outcome)> {
        let EventKind::Notice { to: party, .. } = &self.entry.event.kind else {
            return Vec::new();
        };
        let destinations = &self.session.services.delivery.destinations;
        let mut hops = Vec::new();
        for endpoint in self.state.directory.caller_for(party).addresses {
            if let Some(destination) = destinations.at(&endpoint)
                && destination.start < self.entry.cursor
            {
                let outcome = self.progress(&destination.target, None);
                hops.push((Some(TraceDestination::Endpoint { endpoint }), outcome));
            }
        }
        hops
    }

    fn unless_filtered(&self, consumer: &Consumer, otherwise: impl FnOnce() -> Outcome) -> Outcome {
        match consumer.selects(self.entry) {
            Err(Filtered(why)) => (TraceState::Filtered, Some(why.into())),
            _ => otherwise(),
        }
    }

    /// `refusal_today` is what today's rules have against the delivery.
    fn progress(&self, target: &Target, refusal_today: Option<Outcome>) -> Outcome {
        if !self.state.can_carry(target, &self.entry.event) {
            return (
                TraceState::Filtered,
                Some("its protocol cannot carry this kind of event".into()),
            );
        }
        if let Some(omissions) = self.omissions.get(target) {
            return self.passed(target, omissions, refusal_today);
        }
        let obstacle = match self.session.services.delivery.destination(target) {
            Some(destination) => destination
                .obstacle()
                .unwrap_or_else(|| "it is on its way".into()),
            None => "no adapter delivers to this kind of address".into(),
        };
        let skipped = self
            .state
            .has_skipped(target, self.entry)
            .then(|| omitted(Cause::Skipped));
        self.dead_letter(target)
            .or(refusal_today)
            .or(skipped)
            .unwrap_or((TraceState::Waiting, Some(obstacle)))
    }

    /// Gives the outcome at a destination whose cursor has passed the event, which it had asked
    /// for.
    fn passed(
        &self,
        target: &Target,
        omissions: &Omissions,
        refusal_today: Option<Outcome>,
    ) -> Outcome {
        let Entry { cursor, event } = self.entry;
        if let Some(outcome) = self.dead_letter(target) {
            return outcome;
        }
        match omissions.cause_for(&event.channel, *cursor) {
            Some(Cause::Rules) => return refusal_today.unwrap_or_else(|| omitted(Cause::Rules)),
            Some(cause) => return omitted(cause),
            None => {}
        }
        let spans = self.unread.get(UNREAD.key(target).as_str());
        let is_unread =
            event.is_broadcast() && spans.is_some_and(|spans| spans.is_unread(self.entry));
        let trace_state = if is_unread {
            TraceState::Unread
        } else {
            TraceState::Delivered
        };
        if *cursor > self.session.services.delivery.history_start
            && !omissions.has_forgotten(*cursor)
        {
            return (trace_state, None);
        }
        let is_skipped = self.state.has_skipped(target, self.entry);
        let doubt = if omissions.has_forgotten_flood {
            MAY_BE_SUMMARIZED
        } else {
            UNSURE
        };
        refusal_today
            .or(is_skipped.then(|| omitted(Cause::Skipped)))
            .unwrap_or((trace_state, Some(doubt.into())))
    }

    fn cancelled(&self, ended: &EndedTerms) -> Outcome {
        let (trace_state, why) = match (&ended.consumer, ended.ending) {
            (Consumer::Link(_), _) => (
                TraceState::Cancelled,
                "the link was taken away before the peer confirmed it",
            ),
            (_, Ending::Revoked) => (
                TraceState::Denied,
                "its subscriber lost the right to it before the peer confirmed it",
            ),
            _ => (
                TraceState::Cancelled,
                "the subscription stopped before the peer confirmed it",
            ),
        };
        let letter = self
            .dead_letter(&ended.target)
            .filter(|(trace_state, _)| *trace_state == TraceState::Dead);
        letter.unwrap_or((trace_state, Some(why.into())))
    }

    fn dead_letter(&self, target: &Target) -> Option<Outcome> {
        let letter = self
            .letters
            .iter()
            .find(|letter| letter.target == *target)?;
        if letter.state != DeadLetterState::Replaying {
            return Some((TraceState::Dead, Some(letter.reason.clone())));
        }
        let destination = self.session.services.delivery.destination(target);
        let obstacle = destination.and_then(|destination| destination.obstacle());
        let reason = obstacle.unwrap_or_else(|| "it is being replayed".into());
        Some((TraceState::Waiting, Some(reason)))
    }

    fn is_channel_hidden(&self) -> bool {
        let channel = &self.entry.event.channel;
        self.session.access_to(self.state, channel) == Ruling::Deny
    }

    fn missed(&self, miss: &Mismatch, receiver: &Caller) -> Outcome {
        let is_admin = self.session.caller.admin;
        let (trace_state, reason) = match miss {
            Mismatch::Filtered(why) => (TraceState::Filtered, (*why).into()),
            Mismatch::Inactive(SubscriptionState::Paused | SubscriptionState::Active) => {
                (TraceState::Filtered, "the subscription is paused".into())
            }
            Mismatch::Inactive(SubscriptionState::Pending) => {
                (TraceState::Denied, "the subscription is pending".into())
            }
            Mismatch::Inactive(SubscriptionState::Denied) => (
                TraceState::Denied,
                "an owner denied the subscription".into(),
            ),
            // A sender may not be one who can see that the channel is secure.
            Mismatch::Withheld(_) if !is_admin && self.is_channel_hidden() => (
                TraceState::Denied,
                "the rules do not let it go there".into(),
            ),
            Mismatch::Withheld(withheld) => (
                TraceState::Denied,
                withheld.explain(is_admin.then_some(receiver)),
            ),
        };
        (trace_state, Some(reason))
    }
}

fn omitted(cause: Cause) -> Outcome {
    let (trace_state, reason) = match cause {
        Cause::Rules => (
            TraceState::Denied,
            "the rules did not let it go there at the time",
        ),
        Cause::Skipped => (TraceState::Dead, "an administrator skipped it"),
        Cause::Flood => (
            TraceState::Summarized,
            "flood control held it back, and counts it in a summary",
        ),
        Cause::LeaseEnded => (TraceState::Filtered, "the lease had ended"),
        Cause::MessageNotSent => (
            TraceState::Filtered,
            "the message that it corrects did not go there",
        ),
    };
    (trace_state, Some(reason.into()))
}
