//! What must follow a change of the policy.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::subscription::Subscription;
use crate::model::{Address, Channel, SubscriptionId, Target};

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    /// Somebody may have gained or lost the right to read.
    ReadersChanged,
    /// The `retain` of a channel, or of those below it, may be another.
    RetentionChanged(Channel),
    EndpointAdded(Address),
    EndpointRemoved(Endpoint),
    /// An endpoint may want other parts of the log.
    SubscriptionsChanged(Address),
    /// An administrator has paused, resumed or skipped a backlog.
    BacklogChanged(Target),
    /// An active subscription no longer delivers to its endpoint under these terms.
    TermsEnded {
        endpoint: Address,
        subscription: Arc<Subscription>,
        ending: Ending,
    },
}

/// Why a link or a subscription no longer has the terms that it had. The serde form is the stored
/// format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Ending {
    /// This subscription goes on where it had got to.
    Replaced(SubscriptionId),
    Paused,
    /// An owner or the rules have shut it out.
    Revoked,
    Removed,
}
