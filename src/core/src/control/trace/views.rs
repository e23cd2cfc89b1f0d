//! How a trace is shown.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Address, Channel, EventId, Name, Party, Sender, SubscriptionId};

/// Where an event went. It never holds what the event says.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Trace {
    pub id: EventId,
    #[schemars(with = "String")]
    pub time: Timestamp,
    /// These are left out, like the destinations' names, if the caller may not know them.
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
    /// Flood control held it back, and counted it in a summary.
    Summarized,
    Filtered,
    Denied,
    Dead,
    /// Its link or subscription ended while it waited.
    Cancelled,
}
