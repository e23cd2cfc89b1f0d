//! Where an event went. Worked out from cursors, dead letters and the history, so that it costs a
//! delivery nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ControlError, ControlResult};
use super::services::Services;
use super::session::Session;
use super::subscriptions;
use crate::delivery::DeadLetters;
use crate::delivery::ended_terms_above;
use crate::log::store::{Lookup, StoreError};
use crate::log::stored::tables::{OMISSIONS, UNREAD};
use crate::log::stored::{
    Cause, Consumer, ConsumerId, DeadLetter, DeadLetterState, EndedTerms, LinkTerms, Omissions,
    UnreadSpans,
};
use crate::model::{
    Address, Channel, Digest, Entry, EventId, EventKind, Name, Party, Sender, SubscriptionId,
    Target,
};
use crate::policy::{
    Caller, Ending, Filtered, Mismatch, PolicyState, Ruling, Subscription, SubscriptionState,
};

const UNSURE: &str = "so it seems by today's rules; nothing is on record from that time";

/// It never holds what the event says.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Trace {
    pub id: EventId,
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// Left out, like the destinations' names, if the caller may not know them.
    #[serde(flatten)]
    pub about: Option<TraceSubject>,
    pub destinations: Vec<TraceHop>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TraceSubject {
    pub channel: Channel,
    pub sender: Sender,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<Party>,
    /// The link that it came in by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Name>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct TraceHop {
    #[serde(flatten)]
    pub place: Option<TraceDestination>,
    pub state: TraceState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum TraceDestination {
    Link {
        link: Name,
        remote: String,
    },
    Subscription {
        subscription: SubscriptionId,
        principal: Option<Party>,
        #[serde(skip_serializing_if = "Option::is_none")]
        endpoint: Option<Address>,
    },
    Endpoint {
        endpoint: Address,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TraceState {
    Delivered,
    Waiting,
    /// It is kept until its reader asks.
    Unread,
    /// Its subscriber polls, and may read it.
    Readable,
    Filtered,
    Denied,
    Dead,
    /// Its link or subscription ended while it waited.
    Cancelled,
}

type Outcome = (TraceState, Option<String>);

struct Tracer<'a> {
    session: &'a Session,
    state: &'a PolicyState,
    entry: &'a Entry,
    letters: Vec<DeadLetter>,
    /// By the keys of their records.
    unread: HashMap<String, UnreadSpans>,
    omissions: HashMap<Target, Omissions>,
}

/// For its sender, those who may read it, and administrators. Others' subscriptions are shown
/// only to administrators and owners.
pub async fn get(session: &Session, id: EventId) -> ControlResult<Trace> {
    let party = session.party()?;
    let unknown = ControlError::NotFound(
        "event, or it has passed its `retain` time, or it is not yours to see",
    );
    let entry = session
        .services
        .log
        .store
        .find(Lookup::Id(id))
        .await?
        .ok_or(unknown.clone())?;
    let event = &entry.event;
    let is_known = event.sender.party() == Some(party)
        || session
            .services
            .policy
            .read()
            .may_read(&session.caller, &entry);
    if !is_known && !session.caller.admin {
        return Err(unknown);
    }
    // The cursors are read first. All that explains a cursor is stored before it moves.
    let mut omissions: HashMap<Target, Omissions> = HashMap::new();
    for target in targets_past(&session.services, &entry).await? {
        let stored = session
            .services
            .log
            .records
            .get(&OMISSIONS.key(&target))
            .await?;
        omissions.insert(target, stored.unwrap_or_default());
    }
    let letters = DeadLetters(&session.services.log.records)
        .of_event(entry.cursor)
        .await?;
    let unread = session
        .services
        .log
        .records
        .list_with_keys(&UNREAD.all())
        .await?
        .into_iter()
        .collect();
    let ended = ended_terms_above(&session.services.log.records, &event.channel).await?;

    let state = session.services.policy.read();
    let tracer = Tracer {
        session,
        state: &state,
        entry: &entry,
        letters,
        unread,
        omissions,
    };
    let hop = |(place, (trace_state, reason)): (TraceDestination, Outcome)| TraceHop {
        place: is_known.then_some(place),
        state: trace_state,
        reason: reason.filter(|_| is_known || trace_state != TraceState::Denied),
    };
    let about = || TraceSubject {
        channel: event.channel.clone(),
        sender: event.sender.clone(),
        recipient: event.recipient.clone(),
        via: event.origin.link.clone(),
    };
    let destinations = tracer.hops(ended).into_iter().map(hop).collect();
    Ok(Trace {
        id,
        time: event.time,
        about: is_known.then(about),
        destinations,
    })
}

/// The destinations that may want an event, and whose cursors have passed it.
async fn targets_past(services: &Services, entry: &Entry) -> Result<Vec<Target>, StoreError> {
    let mut targets: HashSet<Target> = HashSet::new();
    services.policy.read().route(&entry.event, |target| {
        targets.insert(target.clone());
    });
    let mut past = Vec::new();
    for target in targets {
        if services.delivery.cursor_of(&target).await? >= entry.cursor {
            past.push(target);
        }
    }
    Ok(past)
}

impl Tracer<'_> {
    /// Each link and subscription is told of once, by the terms that it had when the event reached
    /// it.
    fn hops(&self, mut ended: Vec<EndedTerms>) -> Vec<(TraceDestination, Outcome)> {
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
                let finding = self.unless_filtered(&ended.consumer, || {
                    self.passed(&ended.target, &ended.omissions, None)
                });
                hops.push((ended.consumer, finding));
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
        for ended in cancelled
            .into_iter()
            .filter(|ended| !matches!(ended.ending, Ending::Replaced(_)))
        {
            if !goes_on(&ended.consumer.id()) && told.insert(ended.consumer.id()) {
                let finding = self.unless_filtered(&ended.consumer, || self.cancelled(&ended));
                hops.push((ended.consumer, finding));
            }
        }
        hops.extend(
            present
                .into_iter()
                .filter(|(consumer, _)| !told.contains(&consumer.id())),
        );
        hops.sort_by_key(|(consumer, _)| matches!(consumer, Consumer::Subscription(_)));
        let shown = hops
            .into_iter()
            .filter_map(|(consumer, finding)| Some((self.place_of(&consumer)?, finding)));
        shown.chain(self.notified()).collect()
    }

    fn is_open_to(&self, consumer: &Consumer) -> bool {
        let is_inactive = matches!(consumer, Consumer::Subscription(held) if held.state != SubscriptionState::Active);
        !is_inactive && consumer.covers(self.entry)
    }

    /// There is none if the caller may not know of it.
    fn place_of(&self, consumer: &Consumer) -> Option<TraceDestination> {
        let Self { session, state, .. } = self;
        match consumer {
            Consumer::Link(terms) => {
                let LinkTerms {
                    leg,
                    link,
                    remote,
                    remote_digest,
                    ..
                } = &**terms;
                let leg = state.legs.get(leg).map(|route| &route.leg);
                let in_full = leg.filter(|leg| {
                    session.caller.admin && Digest::of(&[leg.remote.as_bytes()]) == *remote_digest
                });
                let remote =
                    in_full.map_or_else(|| remote.clone(), |leg| leg.remote(Channel::to_string));
                Some(TraceDestination::Link {
                    link: link.clone(),
                    remote,
                })
            }
            Consumer::Subscription(held) => {
                (session.caller.admin || subscriptions::may_see(session, state, held)).then(|| {
                    let principal = held.terms.holder.clone();
                    let endpoint = held.terms.endpoint.clone();
                    TraceDestination::Subscription {
                        subscription: held.id,
                        principal,
                        endpoint,
                    }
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
            let finding = if consumer.covers(self.entry) {
                let today = self.state.fits_leg(leg, self.entry).err();
                let refusal_today = today.map(|miss| self.missed(&miss, &Caller::link(&leg.link)));
                self.unless_filtered(&consumer, || self.progress(&route.target, refusal_today))
            } else {
                (
                    TraceState::Filtered,
                    Some("the link was added after it".into()),
                )
            };
            Some((consumer, finding))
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
            (
                Consumer::Subscription(Arc::clone(held)),
                self.subscription(held),
            )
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
    fn notified(&self) -> impl Iterator<Item = (TraceDestination, Outcome)> {
        let notified = match &self.entry.event.kind {
            EventKind::Notice { to, .. } => Some(to),
            _ => None,
        };
        let parties = notified.into_iter();
        parties
            .flat_map(|party| self.state.directory.caller_for(party).addresses)
            .filter_map(|endpoint| {
                let destination = self
                    .session
                    .services
                    .delivery
                    .destinations
                    .at(&endpoint)
                    .filter(|to| to.start < self.entry.cursor)?;
                Some((
                    TraceDestination::Endpoint { endpoint },
                    self.progress(&destination.target, None),
                ))
            })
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

    /// For a destination whose cursor has passed the event, which it had asked for.
    fn passed(
        &self,
        target: &Target,
        omissions: &Omissions,
        refusal_today: Option<Outcome>,
    ) -> Outcome {
        let Entry { cursor, event } = self.entry;
        if let Some(finding) = self.dead_letter(target) {
            return finding;
        }
        match omissions.cause_for(&event.channel, *cursor) {
            Some(Cause::Rules) => return refusal_today.unwrap_or_else(|| omitted(Cause::Rules)),
            Some(cause) => return omitted(cause),
            None => {}
        }
        let spans = self
            .unread
            .get(UNREAD.key(target).as_str())
            .filter(|_| event.is_broadcast());
        let trace_state = if spans.is_some_and(|spans| spans.is_unread(self.entry)) {
            TraceState::Unread
        } else {
            TraceState::Delivered
        };
        if *cursor > self.session.services.delivery.history_start
            && !omissions.has_forgotten(*cursor)
        {
            return (trace_state, None);
        }
        let is_skipped = self
            .state
            .backlog_control
            .get(target)
            .is_some_and(|backlog_control| backlog_control.skips(*cursor));
        refusal_today
            .or(is_skipped.then(|| omitted(Cause::Skipped)))
            .unwrap_or((trace_state, Some(UNSURE.into())))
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
        let obstacle = self
            .session
            .services
            .delivery
            .destination(target)
            .and_then(|destination| destination.obstacle());
        Some((
            TraceState::Waiting,
            Some(obstacle.unwrap_or_else(|| "it is being replayed".into())),
        ))
    }

    fn missed(&self, miss: &Mismatch, receiver: &Caller) -> Outcome {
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
            Mismatch::Withheld(_)
                if !self.session.caller.admin
                    && self
                        .session
                        .access_to(self.state, &self.entry.event.channel)
                        == Ruling::Deny =>
            {
                (
                    TraceState::Denied,
                    "the rules do not let it go there".into(),
                )
            }
            Mismatch::Withheld(withheld) => (
                TraceState::Denied,
                withheld.explain(Some(receiver).filter(|_| self.session.caller.admin)),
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
        Cause::LeaseEnded => (TraceState::Filtered, "the lease had ended"),
    };
    (trace_state, Some(reason.into()))
}
