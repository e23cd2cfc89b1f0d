//! Who may publish.

use std::sync::Arc;

use jiff::Timestamp;

use super::PolicyState;
use crate::model::{Audience, Channel, Depth, Metadata};
use crate::policy::directory::Caller;
use crate::policy::rules::{Action, Decision};
use crate::policy::subscription::{Subscription, SubscriptionState};

impl PolicyState {
    pub(crate) fn authorize(
        &self,
        caller: &Caller,
        channel: &Channel,
    ) -> Result<Metadata, Decision> {
        let decide = |caller: &Caller| {
            self.rules
                .decide(caller, Action::Publish, channel)
                .required()
        };
        if let Err(refusal) = decide(caller) {
            if !self.is_subscriber(caller, channel) {
                return Err(refusal);
            }
            let subscriber = Caller {
                is_subscriber: true,
                ..caller.clone()
            };
            decide(&subscriber)?;
        }
        Ok(self.rules.metadata_on(channel))
    }

    /// Refuses a channel that an adapter keeps for the documents that it relays.
    pub(crate) fn require_no_relay(&self, channel: &Channel) -> Result<(), Decision> {
        let adapters = self.setup.adapters.values();
        let mut tops = adapters.filter_map(|adapter| adapter.relay_channel.as_ref());
        if tops.any(|top| top.contains(channel)) {
            return Err(Decision::reserved());
        }
        Ok(())
    }

    fn is_subscriber(&self, caller: &Caller, channel: &Channel) -> bool {
        let party = caller.party();
        let now = Timestamp::now();
        let is_live = |held: &Arc<Subscription>| {
            matches!(
                held.state,
                SubscriptionState::Active | SubscriptionState::Paused
            ) && held.terms.audience == Audience::Broadcast
                && held.terms.scope.covers(channel)
                && !held.has_ended(now)
        };
        let subscribes = party.is_some_and(|party| self.subscriptions.held_by(&party).any(is_live));
        let action = Action::Subscribe(Depth::Exact);
        subscribes && self.rules.decide(caller, action, channel).allows()
    }
}
