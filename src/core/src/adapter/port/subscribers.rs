//! The subscriptions that an adapter delivers to.

use std::sync::Arc;

use jiff::Timestamp;

use super::Port;
use crate::control::{ControlError, ReplyRecipient, SubscriptionView, hosting, subscription_views};
use crate::model::{Address, Channel, SubscriptionId};
use crate::policy::{Subscription, SubscriptionState};

impl Port {
    pub fn subscription(&self, id: SubscriptionId) -> Option<SubscriptionView> {
        let state = self.control.services.policy.read();
        subscription_views(&state, state.subscriptions.get(id).into_iter()).pop()
    }

    /// The subscriptions that go to a person's address or to any outlet of theirs, whoever holds
    /// them.
    pub fn subscriptions_of(&self, person: &Address) -> Vec<SubscriptionView> {
        let state = self.control.services.policy.read();
        subscription_views(&state, state.reaching(person))
    }

    /// Whether [`Self::relay`] would reach anybody.
    pub fn is_relaying(&self, channel: &Channel) -> bool {
        let state = self.control.services.policy.read();
        let now = Timestamp::now();
        let mut all = state.subscriptions.to(channel);
        all.any(|held| {
            held.delivery_options.takes_relayed
                && held.state == SubscriptionState::Active
                && !held.has_ended(now)
        })
    }

    /// Ends all subscriptions of an outlet whose program has gone.
    pub async fn close_outlet(&self, outlet: &Address) -> Result<(), ControlError> {
        let outlet = outlet.clone();
        hosting::end_subscriptions(&self.control.services, move |all| {
            all.delivered_to(&outlet).cloned().collect()
        })
        .await
    }

    /// Ends subscriptions that were made through this adapter, as its protocol demands.
    pub async fn end_subscriptions(&self, ids: Vec<SubscriptionId>) -> Result<(), ControlError> {
        hosting::end_subscriptions(&self.control.services, move |all| {
            ids.iter().filter_map(|id| all.get(*id)).cloned().collect()
        })
        .await
    }

    /// The subscriptions that go to an endpoint of this adapter, or to all of them.
    pub fn subscriptions(&self, endpoint: Option<&Address>) -> Vec<SubscriptionView> {
        let state = self.control.services.policy.read();
        let is_ours = |held: &&Arc<Subscription>| {
            let Some(address) = &held.terms.endpoint else {
                return false;
            };
            let destination = self.control.services.delivery.destinations.at(address);
            destination.is_some_and(|destination| Arc::ptr_eq(&destination.adapter, &self.adapter))
        };
        match endpoint {
            Some(endpoint) => subscription_views(
                &state,
                state.subscriptions.delivered_to(endpoint).filter(is_ours),
            ),
            None => subscription_views(&state, state.subscriptions.all().filter(is_ours)),
        }
    }

    /// Pauses all that goes to a person who cannot be reached. Each subscription shows the reason.
    pub async fn suspend(&self, person: Address, reason: String) -> Result<(), ControlError> {
        hosting::suspend(&self.control.services, person, reason).await
    }

    pub fn reply_recipient(&self, to: &Address) -> Result<ReplyRecipient, ControlError> {
        ReplyRecipient::new(&self.control.services, to)
    }
}
