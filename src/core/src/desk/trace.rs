//! Where an event went. Worked out from cursors and dead letters, so that it costs a delivery nothing.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Desk, Objection};
use crate::delivery::{DeadLetter, DeadLetters, Destination, Fate, Miss, Spans};
use crate::state::State;
use crate::store::{Entry, Lookup};
use crate::subscription::Subscription;
use crate::{Address, Caller, Channel, EventId, Name, Party, Ruling, Sender, Standing, SubscriptionId};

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
}

type Finding = (Passage, Option<String>);

struct Inquiry<'a> {
    desk: &'a Desk,
    state: &'a State,
    entry: &'a Entry,
    letters: Vec<DeadLetter>,
    /// By the keys of their records.
    unread: HashMap<String, Spans>,
}

impl Desk {
    /// For its sender, those who may read it, and administrators. Others' subscriptions are shown
    /// only to administrators and owners.
    pub async fn trace(&self, id: EventId) -> Answer<Trace> {
        let party = self.party()?;
        let unknown = Objection::NotFound("event, or it has passed its `retain` time, or it is not yours to see");
        let entry = self.core.store.find(Lookup::Id(id)).await?.ok_or(unknown.clone())?;
        let letters = DeadLetters(&self.core.records).of_event(entry.cursor).await?;
        let unread = self.core.records.list_with_keys(Spans::PREFIX).await?.into_iter().collect();
        let (state, event) = (self.core.state.read(), &entry.event);
        let is_known = event.sender.party() == Some(party) || state.may_read(&self.caller, &entry);
        if !is_known && !self.caller.admin {
            return Err(unknown);
        }
        let inquiry = Inquiry { desk: self, state: &state, entry: &entry, letters, unread };
        let stops = inquiry.links().chain(inquiry.subscriptions()).chain(inquiry.notified());
        let stop = |(place, (passage, reason)): (Place, Finding)| Stop {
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
        Ok(Trace { id, time: event.time, about: is_known.then(about), destinations: stops.map(stop).collect() })
    }
}

impl Inquiry<'_> {
    fn links(&self) -> impl Iterator<Item = (Place, Finding)> {
        let above = self.state.legs.above(&self.entry.event.channel);
        let once_each: BTreeMap<_, _> =
            above.filter_map(|to| Some((to.target.leg()?, (to, to.leg.as_ref()?)))).collect();
        once_each.into_values().map(|(destination, leg)| {
            let finding = match self.state.fits_leg(leg, self.entry) {
                _ if !destination.was_linked_for(self.entry) => {
                    (Passage::Filtered, Some("the link was added after it".into()))
                }
                Err(miss) => self.missed(&miss, &Caller::link(&leg.link)),
                Ok(()) => self.progress(Some(destination)),
            };
            let remote =
                if self.desk.caller.admin { leg.remote(Channel::to_string) } else { leg.remote_without_secrets() };
            (Place::Link { link: leg.link.clone(), remote }, finding)
        })
    }

    fn subscriptions(&self) -> impl Iterator<Item = (Place, Finding)> {
        let Self { desk, state, entry, .. } = self;
        let matched = state.subscriptions.covering(&entry.event.channel).filter(|held| held.is_for(&entry.event));
        matched.filter(|held| desk.caller.admin || desk.may_see(state, held)).map(|held| {
            let (principal, endpoint) = (held.terms.holder.clone(), held.terms.endpoint.clone());
            (Place::Subscription { subscription: held.id, principal, endpoint }, self.subscription(held))
        })
    }

    fn subscription(&self, held: &Subscription) -> Finding {
        let Self { state, entry, .. } = self;
        let destination = held.terms.endpoint.as_ref().map(|address| state.destination_at(address).map(|to| &**to));
        let went_before_it_stopped = (held.last_run.0 < entry.cursor && entry.cursor <= held.last_run.1)
            && state.rules.lists_as_reader(&state.caller_of(held), held.terms.scope.depth, &entry.event.channel)
            && state.rules.rises(entry, &held.terms.scope.channel).is_ok()
            && state.lists_event(&state.caller_of(held), &held.terms.scope.channel, &entry.event)
            && held.terms.filter.passes(&entry.event);
        match (state.fits_subscription(held, entry), destination) {
            (Ok(()), None) => (Passage::Readable, None),
            (Ok(()), Some(destination)) => self.progress(destination),
            (Err(_), Some(destination)) if went_before_it_stopped => self.progress(destination),
            (Err(miss), _) => self.missed(&miss, &state.caller_of(held)),
        }
    }

    /// A notice needs no subscription.
    fn notified(&self) -> impl Iterator<Item = (Place, Finding)> {
        let parties = self.entry.event.handling.notice_to.iter();
        parties.flat_map(|party| self.state.directory.caller_for(party).addresses).filter_map(|endpoint| {
            let destination = self.state.destination_at(&endpoint).filter(|to| to.start < self.entry.cursor)?;
            Some((Place::Endpoint { endpoint }, self.progress(Some(destination))))
        })
    }

    fn progress(&self, destination: Option<&Destination>) -> Finding {
        let Some(destination) = destination else {
            return (Passage::Waiting, Some("no adapter delivers to this kind of address".into()));
        };
        let has_passed = destination.progress.lock().cursor >= self.entry.cursor;
        let spans = self.unread.get(&Spans::key(&destination.target)).filter(|_| self.entry.event.is_broadcast());
        let is_unread = spans.is_some_and(|spans| spans.is_unread(self.entry));
        match self.letters.iter().find(|letter| letter.target == destination.target) {
            Some(letter) if letter.fate != Fate::Replaying => (Passage::Dead, Some(letter.reason.clone())),
            None if self.state.has_skipped(destination, self.entry) => {
                (Passage::Dead, Some("an administrator skipped it".into()))
            }
            None if is_unread => (Passage::Unread, None),
            None if has_passed => (Passage::Delivered, None),
            _ => (Passage::Waiting, Some(destination.obstacle().unwrap_or_else(|| "it is on its way".into()))),
        }
    }

    fn missed(&self, miss: &Miss, receiver: &Caller) -> Finding {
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
