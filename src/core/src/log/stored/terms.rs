//! What a destination asks for. Unlike the rules' verdict, it depends on the event alone, so it can
//! be worked out later.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::omissions::Omissions;
use super::policy::{FilterFields, SharedSubscription};
use crate::model::{
    AdapterId, Channel, Cursor, Digest, Entry, Filter, LegId, Name, SubscriptionId, Target,
};
use crate::policy::{
    Ending, Filtered, LinkRoute, Starts, Subscription, demand_selects, link_selects,
};

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Consumer {
    Link(Box<LinkTerms>),
    Subscription(#[serde(with = "SharedSubscription")] Arc<Subscription>),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum ConsumerId {
    Leg(LegId),
    Subscription(SubscriptionId),
}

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
    #[serde(with = "FilterFields")]
    filter: Filter,
    #[serde(default, skip_serializing_if = "super::is_default")]
    is_on_demand: bool,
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
            is_on_demand: leg.is_on_demand,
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
            Self::Link(terms) => terms
                .starts
                .iter()
                .any(|(top, start)| cursor > start && top.contains(&event.channel)),
            Self::Subscription(subscription) => {
                *cursor > subscription.since && subscription.is_for(event)
            }
        }
    }

    pub(crate) fn selects(&self, entry: &Entry) -> Result<(), Filtered> {
        match self {
            Self::Link(terms) => {
                link_selects(&terms.link, &terms.filter, &entry.event)?;
                if terms.is_on_demand {
                    demand_selects(&terms.link, &entry.event)?;
                }
                Ok(())
            }
            Self::Subscription(subscription) => subscription.selects(&entry.event),
        }
    }

    pub(crate) fn filter(&self) -> &Filter {
        match self {
            Self::Link(terms) => &terms.filter,
            Self::Subscription(subscription) => &subscription.terms.filter,
        }
    }

    /// It differs between any two periods of one destination.
    fn digest(&self) -> Digest {
        let parts: Vec<String> = match self {
            Self::Link(terms) => {
                let mut parts = vec![
                    terms.adapter.to_string(),
                    terms.remote_digest.to_string(),
                    terms.base.key().into(),
                    terms.filter.identity().to_string(),
                ];
                for (channel, start) in &terms.starts {
                    parts.push(format!("{start}{}", channel.key()));
                }
                parts
            }
            Self::Subscription(subscription) => {
                let levels = subscription.delivery_options.levels;
                vec![
                    subscription.id.to_string(),
                    subscription.since.to_string(),
                    subscription.changed.to_string(),
                    levels.map(|levels| levels.to_string()).unwrap_or_default(),
                ]
            }
        };
        let parts: Vec<&[u8]> = parts.iter().map(String::as_bytes).collect();
        Digest::of(&parts)
    }
}

/// Terms that no longer hold, with the stretch of the log for which they did.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct EndedTerms {
    pub(crate) target: Target,
    pub(crate) consumer: Consumer,
    /// The destination's cursor when they ended.
    pub(crate) reached: Cursor,
    /// The head of the log then. What lay between the two was cancelled, unless other terms took
    /// over.
    pub(crate) head: Cursor,
    pub(crate) ending: Ending,
    pub(crate) omissions: Omissions,
}

impl EndedTerms {
    /// The one earlier period that format 1 noted in a subscription.
    pub(crate) fn of_format_1(subscription: &Subscription) -> Option<Self> {
        let (since, reached) = subscription.last_run;
        if since >= reached {
            return None;
        }
        let target = Target::Endpoint(subscription.terms.endpoint.clone()?);
        let consumer = Consumer::Subscription(Arc::new(Subscription {
            since,
            ..subscription.clone()
        }));
        Some(Self {
            target,
            consumer,
            reached,
            head: reached,
            ending: Ending::Removed,
            omissions: Omissions::default(),
        })
    }

    /// Names sort by channel and then by destination, so that either can be listed.
    pub(super) fn name(&self) -> String {
        let start = Self::name_start(self.consumer.top().key(), Some(&self.target));
        format!("{start}{}-{}", self.reached, self.consumer.digest())
    }

    /// How the names of a channel's terms start, or those of one destination on it.
    pub(crate) fn name_start(channel_key: &str, target: Option<&Target>) -> String {
        let channel = Digest::of(&[channel_key.as_bytes()]);
        match target {
            Some(target) => format!("{channel}/{}/", target.key()),
            None => format!("{channel}/"),
        }
    }
}
