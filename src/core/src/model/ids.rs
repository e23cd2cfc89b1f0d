//! The ids of events, subscriptions and adapters.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::digest::Digest;
use super::parse_error::ParseError;
use super::setting::Name;

/// An event's id. It is unique, ordered by time, and the same on every repeat of a delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EventId(Uuid);

impl EventId {
    pub fn generate() -> Self {
        Self(Uuid::now_v7())
    }

    pub fn as_bytes(&self) -> &[u8; 16] {
        self.0.as_bytes()
    }
}

impl FromStr for EventId {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        written.parse().map(Self).map_err(|_| ParseError::EventId)
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

crate::schema_of!(EventId, String);

/// A subscription's id. It is derived from what is asked for, so that asking twice changes nothing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubscriptionId(pub(crate) Digest);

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

crate::schema_of!(SubscriptionId, String);

/// An adapter's id, which is usually the first name that the adapter had. No two adapters of a
/// store share one.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct AdapterId(pub(crate) Name);

impl AdapterId {
    pub(crate) fn of_console() -> Self {
        Self(Name::of_console())
    }

    pub(crate) fn as_name(&self) -> &Name {
        &self.0
    }
}

impl fmt::Display for AdapterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
