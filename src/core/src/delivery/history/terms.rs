//! What a destination asks for. Unlike the rules' verdict, it depends on the event alone, so it can be worked out later.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{AdapterId, Channel, Digest, Entry, Filter, LegId, Name, SubscriptionId};
use crate::policy::{Filtered, LinkRoute, Starts, Subscription, link_selects};

/// The serde form is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consumer {
    Link(Box<LinkTerms>),
    Subscription(Arc<Subscription>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum ConsumerId {
    Leg(LegId),
    Subscription(SubscriptionId),
}

/// The serde form is the stored format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LinkTerms {
    pub(crate) leg: LegId,
    pub(crate) link: Name,
    pub(crate) adapter: AdapterId,
    /// It has no secrets, since it outlasts the settings.
    pub(crate) remote: String,
    /// It tells one remote from another that differs only in its secrets.
    pub(crate) remote_digest: Digest,
    base: Channel,
    starts: Starts,
    filter: Filter,
}

impl LinkTerms {
    pub(crate) fn of(LinkRoute { leg, starts, .. }: &LinkRoute, adapter: &AdapterId) -> Self {
        Self {
            leg: leg.id.clone(),
            link: leg.link.clone(),
            adapter: adapter.clone(),
            remote: leg.remote_without_secrets(),
            remote_digest: Digest::of(&[leg.remote.as_bytes()]),
            base: leg.base.clone(),
            starts: starts.clone(),
            filter: leg.filter.clone(),
        }
    }
}

impl Consumer {
    pub(crate) fn id(&self) -> ConsumerId {
        match self {
            Self::Link(terms) => ConsumerId::Leg(terms.leg.clone()),
            Self::Subscription(subscription) => ConsumerId::Subscription(subscription.id),
        }
    }

    /// All that it takes is at or below this channel.
    pub(crate) fn top(&self) -> &Channel {
        match self {
            Self::Link(terms) => &terms.base,
            Self::Subscription(subscription) => &subscription.terms.scope.channel,
        }
    }

    /// Whether the event is on its channels, and came after its terms began.
    pub(crate) fn covers(&self, Entry { cursor, event }: &Entry) -> bool {
        match self {
            Self::Link(terms) => terms.starts.iter().any(|(top, start)| cursor > start && top.contains(&event.channel)),
            Self::Subscription(subscription) => *cursor > subscription.since && subscription.is_for(event),
        }
    }

    pub(crate) fn selects(&self, entry: &Entry) -> Result<(), Filtered> {
        match self {
            Self::Link(terms) => link_selects(&terms.link, &terms.filter, &entry.event),
            Self::Subscription(subscription) => subscription.selects(&entry.event),
        }
    }
}
