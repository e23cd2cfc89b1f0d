//! What the gateway's notices say, in a form that adapters can translate. The serde form is the
//! stored format.

use serde::{Deserialize, Serialize};

use super::Alias;
use super::address::Address;
use super::channel::Channel;
use super::ids::{EventId, SubscriptionId};
use super::party::Party;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NoticeKind {
    /// An owner is told that somebody awaits approval.
    Application {
        subscription: SubscriptionId,
        channel: Channel,
        applicant: Option<Party>,
        endpoint: Option<Address>,
    },
    /// An outlet is told that somebody else has changed its subscription.
    Change {
        subscription: SubscriptionId,
        channel: Channel,
        turn: SubscriptionChange,
    },
    /// The sender of a personal event is told that it was not delivered.
    Undelivered { event: EventId },
    /// The sender of a personal event is told that it has arrived. The aliases are those that it came with.
    Receipt {
        recipient: Party,
        aliases: Vec<Alias>,
    },
    /// A subscriber or a sender is told that a link's `*` does not carry something on this channel.
    NotCarried { channel: Channel },
    /// An address is asked to show the gateway its presence.
    PresenceWanted,
    /// Somebody who wrote to a service is answered. Both fields are in that service's own terms.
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
    /// It was denied, removed, or shut out by the rules.
    Ended,
    /// It went with its channel, whose owner may have said where to go instead.
    Deleted {
        announced: bool,
        successor: Option<String>,
    },
}
