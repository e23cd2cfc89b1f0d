//! What the gateway's notices say, in a form that adapters can translate. The serde form is the stored format.

use serde::{Deserialize, Serialize};

use crate::{Address, Channel, Event, EventId, Party, SubscriptionId};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tidings {
    /// To an owner: somebody awaits approval.
    Application { subscription: SubscriptionId, channel: Channel, applicant: Option<Party>, endpoint: Option<Address> },
    /// To an outlet: somebody else has changed its subscription.
    Change { subscription: SubscriptionId, channel: Channel, turn: Turn },
    /// To the sender of a personal event.
    Undelivered { event: EventId },
    /// To somebody who wrote to a service. Both fields are in that service's own terms.
    Answer { request: Option<String>, reply_to: Option<String> },
}

/// What became of a subscription.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Turn {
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

/// What a notice holds that asks an endpoint to agree to a subscription.
#[derive(Debug, Deserialize)]
pub struct Challenge {
    pub subscription: SubscriptionId,
    pub code: String,
}

impl Challenge {
    pub fn asked_by(event: &Event) -> Option<Self> {
        serde_json::from_slice(&event.content.payload.as_ref().filter(|_| event.is_notice())?.bytes).ok()
    }
}
