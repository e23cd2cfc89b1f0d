//! What flood control has let through to one destination, and what it has held back.

use std::collections::VecDeque;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Channel, Cursor, EventId, SubscriptionId, Target};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FloodRecord {
    pub(crate) target: Target,
    /// The events up to here have been counted.
    pub(crate) judged_through: Cursor,
    /// The events up to here have been delivered or held back.
    pub(crate) held_through: Cursor,
    pub(crate) flows: Vec<Flow>,
}

/// The messages that count against one limit.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FlowId {
    /// A leg has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) subscription: Option<SubscriptionId>,
    /// They are all at or below this.
    pub(crate) top: Channel,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Flow {
    pub(crate) id: FlowId,
    pub(crate) window: Option<RateWindow>,
    pub(crate) recent: Vec<RecentMessage>,
    /// The matters of the last messages that went, and whose resolution has not followed.
    pub(crate) unresolved: VecDeque<u64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RateWindow {
    pub(crate) ends: Timestamp,
    pub(crate) sent: u32,
    pub(crate) held: Option<HeldMessages>,
}

/// A message that went, and whose repeats are only counted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RecentMessage {
    pub(crate) ends: Timestamp,
    pub(crate) marks: MessageMarks,
    pub(crate) held: Option<HeldMessages>,
}

/// Short digests by which one message is compared with another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct MessageMarks {
    /// A repeat has the same.
    pub(crate) content: u64,
    pub(crate) channel: u64,
    /// Messages about one alert have the same. Without a key or a thread, it is that of the channel.
    pub(crate) matter: u64,
    pub(crate) is_resolution: bool,
}

/// What one summary counts.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct HeldMessages {
    /// The summary has this id at each attempt.
    pub(crate) summary: EventId,
    pub(crate) count: u64,
    pub(crate) first: Cursor,
    pub(crate) last: Cursor,
    /// They are all at or below this.
    pub(crate) channel: Channel,
}
