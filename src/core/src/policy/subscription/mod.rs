//! Somebody's standing request for the events of a channel.

mod index;

use std::net::IpAddr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::index::Subscriptions;
use super::selection::{Filtered, require_that};
use crate::model::{
    Address, Audience, Channel, Cursor, Depth, Digest, Entry, Event, EventKind, Filter,
    FloodControl, Party, Scope, SubscriptionId, Version,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SubscriptionState {
    /// It awaits an owner's approval, or its endpoint's confirmation.
    Pending,
    Active,
    Paused,
    Denied,
}

/// How events are to be shown. Changing it does not make another subscription.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeliveryOptions {
    /// Events come with their text beside any payload.
    pub with_text: bool,
    /// Events come from no more than this many levels below its channel.
    pub levels: Option<usize>,
    /// What the holder is called, where others see who listens.
    pub nick: Option<String>,
    /// The holder was told that those others see their address too.
    pub shows_address: bool,
    /// It takes what [`crate::Port::relay`] is given, in place of broadcasts.
    pub takes_relayed: bool,
    pub flood_control: Option<Box<FloodControl>>,
}

/// What is asked for.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Terms {
    /// The holder, who is absent for a subscriber who has proved nothing.
    pub(crate) holder: Option<Party>,
    pub(crate) scope: Scope,
    pub(crate) audience: Audience,
    pub(crate) filter: Filter,
    /// Where events go. It is absent if the holder polls.
    pub(crate) endpoint: Option<Address>,
}

impl Terms {
    pub(crate) fn holder_in_words(&self) -> String {
        self.holder
            .as_ref()
            .map_or("Somebody".into(), Party::to_string)
    }

    /// People keep these ids, so what goes into one never changes.
    pub(crate) fn id(&self) -> SubscriptionId {
        let Self {
            holder,
            scope,
            audience,
            filter,
            endpoint,
        } = self;
        let depth = match scope.depth {
            Depth::Tree => "tree",
            Depth::Exact => "exact",
        };
        let audience = match audience {
            Audience::Broadcast => "broadcast",
            Audience::Personal => "personal",
        };
        let holder = holder.as_ref().map(Party::to_string);
        let endpoint = endpoint.as_ref().map(Address::as_str);
        let terms = serde_json::json!([
            holder,
            scope.channel.key(),
            depth,
            audience,
            filter.identity(),
            endpoint
        ]);
        SubscriptionId(Digest::of(&[terms.to_string().as_bytes()]))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) terms: Terms,
    pub(crate) delivery_options: DeliveryOptions,
    /// Where the holder asked from, for `net:` rules.
    pub(crate) network_address: Option<IpAddr>,
    /// Its holder's name was taken on trust.
    pub(crate) is_on_trust: bool,
    /// The endpoint has agreed, although it is not the holder's own.
    pub(crate) confirmed: bool,
    pub(crate) state: SubscriptionState,
    /// When its state last changed.
    pub(crate) changed: Timestamp,
    /// It takes the events after this.
    pub(crate) since: Cursor,
    /// Format 1 noted here what its endpoint had got through when it last stopped: after one, up to
    /// the other.
    pub(crate) last_run: (Cursor, Cursor),
    /// The end of its lease.
    pub(crate) ends: Option<Timestamp>,
    /// An owner's reason for a denial, or the gateway's for a pause.
    pub(crate) reason: Option<String>,
}

impl Subscription {
    pub(crate) fn pending(terms: Terms) -> Self {
        Self {
            id: terms.id(),
            terms,
            delivery_options: DeliveryOptions::default(),
            network_address: None,
            is_on_trust: false,
            confirmed: false,
            state: SubscriptionState::Pending,
            changed: Timestamp::now(),
            since: Cursor::START,
            last_run: Default::default(),
            ends: None,
            reason: None,
        }
    }

    pub(crate) fn version(&self) -> Version {
        Version::of(&self.changed.as_nanosecond().to_be_bytes())
    }

    pub(crate) fn has_ended(&self, now: Timestamp) -> bool {
        self.ends.is_some_and(|ends| ends <= now)
    }

    pub(crate) fn moved(&self, to: SubscriptionState, head: Cursor) -> Self {
        if self.state == to {
            return self.clone();
        }
        let since = if to == SubscriptionState::Active {
            head
        } else {
            self.since
        };
        Self {
            state: to,
            since,
            changed: Timestamp::now(),
            reason: None,
            ..self.clone()
        }
    }

    /// Whether the event is on its channels and for its audience.
    pub(crate) fn is_for(&self, event: &Event) -> bool {
        let takes_relayed = self.delivery_options.takes_relayed;
        let is_for_audience = match (&event.kind, self.terms.audience) {
            (EventKind::Aliases { .. } | EventKind::Audit(_), _) => false,
            (EventKind::Relayed, _) => takes_relayed,
            (
                EventKind::Message
                | EventKind::Change(_)
                | EventKind::Amendment(_)
                | EventKind::Notice { .. },
                Audience::Broadcast,
            ) => !takes_relayed && event.is_broadcast(),
            (
                EventKind::Message
                | EventKind::Change(_)
                | EventKind::Amendment(_)
                | EventKind::Notice { .. },
                Audience::Personal,
            ) => {
                !takes_relayed && event.recipient.is_some() && event.recipient == self.terms.holder
            }
        };
        is_for_audience && self.terms.scope.covers(&event.channel)
    }

    /// Whether its holder's own choices let the event through.
    pub(crate) fn selects(&self, event: &Event) -> Result<(), Filtered> {
        let top = &self.terms.scope.channel;
        let below = event.channel.depth().saturating_sub(top.depth());
        let levels = self.delivery_options.levels;
        let is_in_reach = levels.is_none_or(|levels| below <= levels);
        require_that(is_in_reach, "it lies deeper than was asked for")?;
        let passes = self.terms.filter.selects(event);
        require_that(passes, "the subscription's filter leaves it out")
    }

    pub(crate) fn selects_as(&self, other: &Self) -> bool {
        self.terms == other.terms
            && self.delivery_options.levels == other.delivery_options.levels
            && self.delivery_options.takes_relayed == other.delivery_options.takes_relayed
    }

    pub(crate) fn asks_for(&self, Entry { cursor, event }: &Entry) -> bool {
        self.state == SubscriptionState::Active
            && *cursor > self.since
            && self.is_for(event)
            && self.selects(event).is_ok()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Awaited {
    Approval,
    Confirmation,
}

/// The subscription for whose sake an event is delivered.
#[derive(Debug, Clone)]
pub struct Interest {
    pub subscription: SubscriptionId,
    pub channel: Channel,
    pub delivery_options: DeliveryOptions,
}

impl Interest {
    pub(crate) fn of(subscription: &Subscription) -> Self {
        Self {
            subscription: subscription.id,
            channel: subscription.terms.scope.channel.clone(),
            delivery_options: subscription.delivery_options.clone(),
        }
    }
}
