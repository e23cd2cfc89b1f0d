//! Where subscriptions stand under the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::PolicyState;
use crate::model::{Address, Channel, Cursor, Party, Scope};
use crate::policy::rules::{Action, Role, Ruling};
use crate::policy::subscription::{Awaited, Subscription, SubscriptionState};

impl PolicyState {
    pub(crate) fn ruling_on(&self, subscription: &Subscription) -> Ruling {
        if self.concerns_disabled_person(subscription) {
            return Ruling::Deny;
        }
        let Scope { channel, depth } = &subscription.terms.scope;
        let holder = self.caller_of(subscription);
        let action = Action::Subscribe(*depth);
        self.rules.decide(&holder, action, channel).ruling
    }

    /// Somebody else may hold a subscription to their address, and they may have made one before it was known as theirs.
    fn concerns_disabled_person(&self, subscription: &Subscription) -> bool {
        let terms = &subscription.terms;
        let goes_to_one =
            |endpoint: &Address| self.directory.is_disabled_at(&self.person_at(endpoint));
        terms
            .holder
            .as_ref()
            .is_some_and(|holder| self.directory.is_disabled(holder))
            || terms.endpoint.as_ref().is_some_and(goes_to_one)
    }

    pub(crate) fn awaited_by(&self, subscription: &Subscription) -> Vec<Awaited> {
        let mut awaited = Vec::new();
        if self.ruling_on(subscription) != Ruling::Allow {
            awaited.push(Awaited::Approval);
        }
        if self.awaits_confirmation(subscription, &self.caller_of(subscription)) {
            awaited.push(Awaited::Confirmation);
        }
        awaited
    }

    /// The subscription as it should now be, if that differs: active once it awaits nothing, and
    /// pending again when it does.
    pub(crate) fn settled(
        &self,
        subscription: &Subscription,
        head: Cursor,
    ) -> Option<Subscription> {
        match (subscription.state, self.awaited_by(subscription).is_empty()) {
            (SubscriptionState::Pending, true) => {
                Some(subscription.moved(SubscriptionState::Active, head))
            }
            (SubscriptionState::Active, false) if self.has_surely_lapsed(subscription) => {
                Some(subscription.moved(SubscriptionState::Pending, head))
            }
            _ => None,
        }
    }

    /// Nothing is revoked on a guess.
    fn has_surely_lapsed(&self, subscription: &Subscription) -> bool {
        let is_refused = || self.ruling_on(subscription) != Ruling::Allow;
        !self.directory.awaits_copy()
            && (is_refused() || self.surely_awaits_confirmation(subscription))
    }

    pub(crate) fn is_shut_out(&self, subscription: &Subscription) -> bool {
        match subscription.state {
            SubscriptionState::Pending | SubscriptionState::Paused => {
                self.ruling_on(subscription) == Ruling::Deny && !self.directory.awaits_copy()
            }
            state => state == SubscriptionState::Denied,
        }
    }

    pub(crate) fn reaching<'a>(
        &'a self,
        person: &'a Address,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let is_theirs = |endpoint: &Address| self.person_at(endpoint) == *person;
        self.subscriptions
            .delivered_under(person)
            .filter(move |held| held.terms.endpoint.iter().any(is_theirs))
    }

    pub(crate) fn roles_on(&self, channel: &Channel) -> BTreeMap<Party, Role> {
        let granted: BTreeSet<Party> = self.rules.grants.on(channel).cloned().collect();
        self.rules
            .settings(channel)
            .map(|settings| settings.roles(granted, &self.directory))
            .unwrap_or_default()
    }
}
