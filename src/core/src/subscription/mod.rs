//! Somebody's standing wish for the events of a channel.

mod index;

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use self::index::Subscriptions;
use crate::store::Cursor;
use crate::{Address, Audience, Digest, Filter, Party, Scope, Version};

/// Derived from what is asked for, so that asking twice changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubscriptionId(Digest);

crate::schema_of!(SubscriptionId, String);

impl fmt::Display for SubscriptionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for SubscriptionId {
    type Err = hex::FromHexError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        written.parse().map(Self)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    /// It awaits an owner's approval, or its endpoint's confirmation.
    Pending,
    Active,
    Paused,
    Denied,
}

/// How events are to be shown. Changing it does not make another subscription.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manner {
    /// With their text beside any payload.
    pub with_text: bool,
    /// From no more than this many levels below its channel.
    pub levels: Option<usize>,
    /// What the holder is called, where others see who listens.
    pub nick: Option<String>,
    /// The holder was told that those others see their address too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shows_address: bool,
    /// It takes what [`crate::Port::relay`] is given, in place of broadcasts.
    pub takes_relayed: bool,
}

impl Manner {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// What is asked for.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// Absent for a subscriber who has proved nothing.
    pub(crate) holder: Option<Party>,
    pub(crate) scope: Scope,
    pub(crate) audience: Audience,
    pub(crate) filter: Filter,
    /// Absent if the holder polls.
    pub(crate) endpoint: Option<Address>,
}

impl Terms {
    pub(crate) fn holder_in_words(&self) -> String {
        self.holder.as_ref().map_or("Somebody".into(), Party::to_string)
    }

    pub(crate) fn id(&self) -> SubscriptionId {
        let Self { holder, scope, audience, filter, endpoint } = self;
        let terms = serde_json::json!([holder, scope.channel.key(), scope.depth, audience, filter, endpoint]);
        SubscriptionId(Digest::of(&[terms.to_string().as_bytes()]))
    }
}

/// The serde form is the stored format: new fields need defaults.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) terms: Terms,
    #[serde(default, skip_serializing_if = "Manner::is_plain")]
    pub(crate) manner: Manner,
    /// Where the holder asked from, for `net:` rules.
    pub(crate) network_address: Option<IpAddr>,
    /// Its holder's name was taken on trust.
    #[serde(default)]
    pub(crate) is_on_trust: bool,
    /// The endpoint has agreed, although it is not the holder's own.
    pub(crate) confirmed: bool,
    pub(crate) standing: Standing,
    /// When its standing last changed.
    pub(crate) changed: Timestamp,
    /// It takes the events after this.
    pub(crate) since: Cursor,
    /// Format 1 noted here what its endpoint had got through when it last stopped: after one, up to the other.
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
            manner: Manner::default(),
            network_address: None,
            is_on_trust: false,
            confirmed: false,
            standing: Standing::Pending,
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
}
