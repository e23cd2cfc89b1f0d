//! What must follow a change of the policy.

use std::sync::Arc;

use super::subscription::Subscription;
use crate::model::{Address, SubscriptionId, Target};

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    /// Somebody may have gained or lost the right to read.
    ReadersChanged,
    /// A channel's `retain` may be another.
    RetentionChanged,
    EndpointAdded(Address),
    EndpointRemoved(Address),
    /// An endpoint may want other parts of the log.
    SubscriptionsChanged(Address),
    /// An administrator has paused, resumed or skipped a backlog.
    BacklogChanged(Target),
    /// An active subscription no longer delivers to its endpoint under these terms.
    TermsEnded {
        endpoint: Address,
        subscription: Arc<Subscription>,
        /// The subscription that goes on where it had got to.
        successor: Option<SubscriptionId>,
    },
}
