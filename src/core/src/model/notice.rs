//! What the gateway's notices say, in a form that adapters can translate. The serde form is the
//! stored format.

use serde::{Deserialize, Serialize};

use super::address::Address;
use super::channel::Channel;
use super::ids::{EventId, SubscriptionId};
use super::party::Party;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NoticeKind {
    /// To an owner: somebody awaits approval.
    Application {
        subscription: SubscriptionId,
        channel: Channel,
        applicant: Option<Party>,
        endpoint: Option<Address>,
    },
    /// To an outlet: somebody else has changed its subscription.
    Change {
        subscription: SubscriptionId,
        channel: Channel,
        turn: SubscriptionChange,
    },
    /// To the sender of a personal event.
    Undelivered { event: EventId },
    /// To somebody who wrote to a service. Both fields are in that service's own terms.
    Answer {
        request: Option<String>,
        reply_to: Option<String>,
    },
}

/// What became of a subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SubscriptionChange {
    Active,
    Pending,
    /// Denied, removed, or shut out by the rules.
    Ended,
    /// It went with its channel, whose owner may have said where to go instead.
    Deleted {
        announced: bool,
        successor: Option<String>,
    },
}
