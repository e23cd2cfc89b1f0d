//! Where an event went. Worked out from cursors, dead letters and the history, so that it costs a delivery nothing.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ControlResult, Objection};
use super::services::Services;
use super::session::Desk;
use super::subscriptions;
use crate::delivery::{Cause, DeadLetter, DeadLetters, EndedTerms, Fate, LinkTerms, Omissions, Spans, Taker, TakerId};
use crate::log::store::{Lookup, StoreError};
use crate::model::{Address, Channel, Digest, Entry, EventId, Name, Party, Sender, SubscriptionId, Target};
use crate::policy::{Caller, Ending, Filtered, Miss, Ruling, Standing, State, Subscription};

const UNSURE: &str = "so it seems by today's rules; nothing is on record from that time";

/// It never holds what the event says.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Trace {
    pub id: EventId,
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// Left out, like the destinations' names, if the caller may not know them.
    #[serde(flatten)]
    pub about: Option<About>,
    pub destinations: Vec<Stop>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct About {
    pub channel: Channel,
    pub sender: Sender,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient: Option<Party>,
    /// The link that it came in by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Name>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Stop {
    #[serde(flatten)]
    pub place: Option<Place>,
    pub state: Passage,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Place {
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
pub enum Passage {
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

type Hop = (Passage, Option<String>);

struct Inquiry<'a> {
    desk: &'a Desk,
    state: &'a State,
    entry: &'a Entry,
    letters: Vec<DeadLetter>,
    /// By the keys of their records.
    unread: HashMap<String, Spans>,
    omissions: HashMap<Target, Omissions>,
}

/// For its sender, those who may read it, and administrators. Others' subscriptions are shown
/// only to administrators and owners.
pub async fn get(desk: &Desk, id: EventId) -> ControlResult<Trace> {
    let party = desk.party()?;
    let unknown = Objection::NotFound("event, or it has passed its `retain` time, or it is not yours to see");
    let entry = desk.services.log.store.find(Lookup::Id(id)).await?.ok_or(unknown.clone())?;
    let event = &entry.event;
    let is_known = event.sender.party() == Some(party) || desk.services.policy.read().may_read(&desk.caller, &entry);
    if !is_known && !desk.caller.admin {
        return Err(unknown);
    }
    // The cursors are read first. All that explains a cursor is stored before it moves.
    let mut omissions: HashMap<Target, Omissions> = HashMap::new();
    for target in targets_past(&desk.services, &entry).await? {
        let stored = desk.services.log.records.get(&Omissions::key(&target)).await?;
        omissions.insert(target, stored.unwrap_or_default());
    }
    let letters = DeadLetters(&desk.services.log.records).of_event(entry.cursor).await?;
    let unread = desk.services.log.records.list_with_keys(Spans::PREFIX).await?.into_iter().collect();
    let ended = EndedTerms::above(&desk.services.log.records, &event.channel).await?;

    let state = desk.services.policy.read();
    let inquiry = Inquiry { desk, state: &state, entry: &entry, letters, unread, omissions };
    let stop = |(place, (passage, reason)): (Place, Hop)| Stop {
        place: is_known.then_some(place),
        state: passage,
        reason: reason.filter(|_| is_known || passage != Passage::Denied),
    };
    let about = || About {
        channel: event.channel.clone(),
        sender: event.sender.clone(),
        recipient: event.recipient.clone(),
        via: event.origin.link.clone(),
    };
    let destinations = inquiry.stops(ended).into_iter().map(stop).collect();
    Ok(Trace { id, time: event.time, about: is_known.then(about), destinations })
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

impl Inquiry<'_> {
    /// Each link and subscription is told of once, by the terms that it had when the event reached it.
    fn stops(&self, mut ended: Vec<EndedTerms>) -> Vec<(Place, Hop)> {
        let covering = self.state.subscriptions.covering(&self.entry.event.channel);
        ended.extend(covering.filter_map(|held| EndedTerms::of_format_1(held)));
        ended.retain(|ended| ended.taker.covers(self.entry) && self.entry.cursor <= ended.head);
        let (reached, cancelled): (Vec<EndedTerms>, Vec<EndedTerms>) =
            ended.into_iter().partition(|ended| self.entry.cursor <= ended.reached);

        let mut told: HashSet<TakerId> = HashSet::new();
        let mut stops: Vec<(Taker, Hop)> = Vec::new();
        for ended in reached {
            if told.insert(ended.taker.id()) {
                let finding = self.unless_filtered(&ended.taker, || self.passed(&ended.target, &ended.omissions, None));
                stops.push((ended.taker, finding));
            }
            if let Ending::Replaced(successor) = ended.ending {
                told.insert(TakerId::Subscription(successor));
            }
        }
        let present: Vec<(Taker, Hop)> = self.links().chain(self.subscriptions()).collect();
        let goes_on = |id: &TakerId| present.iter().any(|(taker, _)| taker.id() == *id && self.is_open_to(taker));
        for ended in cancelled.into_iter().filter(|ended| !matches!(ended.ending, Ending::Replaced(_))) {
            if !goes_on(&ended.taker.id()) && told.insert(ended.taker.id()) {
                let finding = self.unless_filtered(&ended.taker, || self.cancelled(&ended));
                stops.push((ended.taker, finding));
            }
        }
        stops.extend(present.into_iter().filter(|(taker, _)| !told.contains(&taker.id())));
        stops.sort_by_key(|(taker, _)| matches!(taker, Taker::Subscription(_)));
        let shown = stops.into_iter().filter_map(|(taker, finding)| Some((self.place_of(&taker)?, finding)));
        shown.chain(self.notified()).collect()
    }

    fn is_open_to(&self, taker: &Taker) -> bool {
        let is_inactive = matches!(taker, Taker::Subscription(held) if held.standing != Standing::Active);
        !is_inactive && taker.covers(self.entry)
    }

    /// There is none if the caller may not know of it.
    fn place_of(&self, taker: &Taker) -> Option<Place> {
        let Self { desk, state, .. } = self;
        match taker {
            Taker::Link(terms) => {
                let LinkTerms { leg, link, remote, remote_digest, .. } = &**terms;
                let leg = state.legs.get(leg).map(|route| &route.leg);
                let in_full =
                    leg.filter(|leg| desk.caller.admin && Digest::of(&[leg.remote.as_bytes()]) == *remote_digest);
                let remote = in_full.map_or_else(|| remote.clone(), |leg| leg.remote(Channel::to_string));
                Some(Place::Link { link: link.clone(), remote })
            }
            Taker::Subscription(held) => (desk.caller.admin || subscriptions::may_see(desk, state, held)).then(|| {
                let (principal, endpoint) = (held.terms.holder.clone(), held.terms.endpoint.clone());
                Place::Subscription { subscription: held.id, principal, endpoint }
            }),
        }
    }

    fn links(&self) -> impl Iterator<Item = (Taker, Hop)> {
        let above = self.state.legs.above(&self.entry.event.channel);
        let once_each: BTreeMap<_, _> = above.filter_map(|to| Some((to.target.leg()?, to))).collect();
        once_each.into_values().filter_map(|route| {
            let destination = &*self.desk.services.delivery.destination(&route.target)?;
            let leg = &route.leg;
            let taker = Taker::Link(LinkTerms::of(route, &destination.adapter.id).into());
            let finding = if taker.covers(self.entry) {
                let today = self.state.fits_leg(leg, self.entry).err();
                let objection = today.map(|miss| self.missed(&miss, &Caller::link(&leg.link)));
                self.unless_filtered(&taker, || self.progress(&route.target, objection))
            } else {
                (Passage::Filtered, Some("the link was added after it".into()))
            };
            Some((taker, finding))
        })
    }

    fn subscriptions(&self) -> impl Iterator<Item = (Taker, Hop)> {
        let event = &self.entry.event;
        let matched = self.state.subscriptions.covering(&event.channel).filter(|held| held.is_for(event));
        matched.map(|held| (Taker::Subscription(Arc::clone(held)), self.subscription(held)))
    }

    fn subscription(&self, held: &Arc<Subscription>) -> Hop {
        let today = self.state.fits_subscription(held, self.entry).err();
        let objection = today.map(|miss| self.missed(&miss, &self.state.caller_of(held)));
        let taker = Taker::Subscription(Arc::clone(held));
        match &held.terms.endpoint {
            Some(address) if self.is_open_to(&taker) => {
                self.unless_filtered(&taker, || self.progress(&Target::Endpoint(address.clone()), objection))
            }
            _ => objection.unwrap_or((Passage::Readable, None)),
        }
    }

    /// A notice needs no subscription.
    fn notified(&self) -> impl Iterator<Item = (Place, Hop)> {
        let parties = self.entry.event.handling.notice_to.iter();
        parties.flat_map(|party| self.state.directory.caller_for(party).addresses).filter_map(|endpoint| {
            let destination =
                self.desk.services.delivery.destinations.at(&endpoint).filter(|to| to.start < self.entry.cursor)?;
            Some((Place::Endpoint { endpoint }, self.progress(&destination.target, None)))
        })
    }

    fn unless_filtered(&self, taker: &Taker, otherwise: impl FnOnce() -> Hop) -> Hop {
        match taker.selects(self.entry) {
            Err(Filtered(why)) => (Passage::Filtered, Some(why.into())),
            _ => otherwise(),
        }
    }

    /// `objection` is what today's rules have against the delivery.
    fn progress(&self, target: &Target, objection: Option<Hop>) -> Hop {
        if !self.state.can_carry(target, &self.entry.event) {
            return (Passage::Filtered, Some("its protocol cannot carry this kind of event".into()));
        }
        if let Some(omissions) = self.omissions.get(target) {
            return self.passed(target, omissions, objection);
        }
        let obstacle = match self.desk.services.delivery.destination(target) {
            Some(destination) => destination.obstacle().unwrap_or_else(|| "it is on its way".into()),
            None => "no adapter delivers to this kind of address".into(),
        };
        let skipped = self.state.has_skipped(target, self.entry).then(|| omitted(Cause::Skipped));
        self.dead_letter(target).or(objection).or(skipped).unwrap_or((Passage::Waiting, Some(obstacle)))
    }

    /// For a destination whose cursor has passed the event, which it had asked for.
    fn passed(&self, target: &Target, omissions: &Omissions, objection: Option<Hop>) -> Hop {
        let Entry { cursor, event } = self.entry;
        if let Some(finding) = self.dead_letter(target) {
            return finding;
        }
        match omissions.cause_for(&event.channel, *cursor) {
            Some(Cause::Rules) => return objection.unwrap_or_else(|| omitted(Cause::Rules)),
            Some(cause) => return omitted(cause),
            None => {}
        }
        let spans = self.unread.get(&Spans::key(target)).filter(|_| event.is_broadcast());
        let passage =
            if spans.is_some_and(|spans| spans.is_unread(self.entry)) { Passage::Unread } else { Passage::Delivered };
        if *cursor > self.desk.services.delivery.history_start && !omissions.has_forgotten(*cursor) {
            return (passage, None);
        }
        let is_skipped = self.state.steering.get(target).is_some_and(|steering| steering.skips(*cursor));
        objection.or(is_skipped.then(|| omitted(Cause::Skipped))).unwrap_or((passage, Some(UNSURE.into())))
    }

    fn cancelled(&self, ended: &EndedTerms) -> Hop {
        let (passage, why) = match (&ended.taker, ended.ending) {
            (Taker::Link(_), _) => (Passage::Cancelled, "the link was taken away before the peer confirmed it"),
            (_, Ending::Revoked) => {
                (Passage::Denied, "its subscriber lost the right to it before the peer confirmed it")
            }
            _ => (Passage::Cancelled, "the subscription stopped before the peer confirmed it"),
        };
        let letter = self.dead_letter(&ended.target).filter(|(passage, _)| *passage == Passage::Dead);
        letter.unwrap_or((passage, Some(why.into())))
    }

    fn dead_letter(&self, target: &Target) -> Option<Hop> {
        let letter = self.letters.iter().find(|letter| letter.target == *target)?;
        if letter.fate != Fate::Replaying {
            return Some((Passage::Dead, Some(letter.reason.clone())));
        }
        let obstacle = self.desk.services.delivery.destination(target).and_then(|destination| destination.obstacle());
        Some((Passage::Waiting, Some(obstacle.unwrap_or_else(|| "it is being replayed".into()))))
    }

    fn missed(&self, miss: &Miss, receiver: &Caller) -> Hop {
        let (passage, reason) = match miss {
            Miss::Filtered(why) => (Passage::Filtered, (*why).into()),
            Miss::Inactive(Standing::Paused | Standing::Active) => {
                (Passage::Filtered, "the subscription is paused".into())
            }
            Miss::Inactive(Standing::Pending) => (Passage::Denied, "the subscription is pending".into()),
            Miss::Inactive(Standing::Denied) => (Passage::Denied, "an owner denied the subscription".into()),
            // A sender may not be one who can see that the channel is secure.
            Miss::Withheld(_)
                if !self.desk.caller.admin
                    && self.desk.access_to(self.state, &self.entry.event.channel) == Ruling::Deny =>
            {
                (Passage::Denied, "the rules do not let it go there".into())
            }
            Miss::Withheld(withheld) => {
                (Passage::Denied, withheld.explain(Some(receiver).filter(|_| self.desk.caller.admin)))
            }
        };
        (passage, Some(reason))
    }
}

fn omitted(cause: Cause) -> Hop {
    let (passage, reason) = match cause {
        Cause::Rules => (Passage::Denied, "the rules did not let it go there at the time"),
        Cause::Skipped => (Passage::Dead, "an administrator skipped it"),
        Cause::LeaseEnded => (Passage::Filtered, "the lease had ended"),
    };
    (passage, Some(reason.into()))
}
