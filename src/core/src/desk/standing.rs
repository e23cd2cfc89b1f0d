//! Where a subscription stands under the rules, and how that is shown.

use std::sync::Arc;

use jiff::Timestamp;

use crate::state::State;
use crate::store::Cursor;
use crate::subscription::Subscription;
use crate::{Action, Awaited, Ruling, Scope, Standing, SubscriptionView};

impl Subscription {
    pub(super) fn moved(&self, to: Standing, head: Cursor) -> Self {
        if self.standing == to {
            return self.clone();
        }
        let since = if to == Standing::Active { head } else { self.since };
        Self { standing: to, since, changed: Timestamp::now(), reason: None, ..self.clone() }
    }
}

impl State {
    pub(super) fn ruling_on(&self, subscription: &Subscription) -> Ruling {
        let Scope { channel, depth } = &subscription.terms.scope;
        self.rules.decide(&self.caller_of(subscription), Action::Subscribe(*depth), channel).ruling
    }

    pub(super) fn awaited_by(&self, subscription: &Subscription) -> Vec<Awaited> {
        let approval = (self.ruling_on(subscription) != Ruling::Allow).then_some(Awaited::Approval);
        let confirmation =
            self.awaits_confirmation(subscription, &self.caller_of(subscription)).then_some(Awaited::Confirmation);
        approval.into_iter().chain(confirmation).collect()
    }

    /// The subscription as it should now be, if that differs: active once it awaits nothing, and
    /// pending again when it does.
    pub(super) fn settled(&self, subscription: &Subscription, head: Cursor) -> Option<Subscription> {
        match (subscription.standing, self.awaited_by(subscription).is_empty()) {
            (Standing::Pending, true) => Some(subscription.moved(Standing::Active, head)),
            (Standing::Active, false) => Some(subscription.moved(Standing::Pending, head)),
            _ => None,
        }
    }

    pub(super) fn is_shut_out(&self, subscription: &Subscription) -> bool {
        match subscription.standing {
            Standing::Pending | Standing::Paused => self.ruling_on(subscription) == Ruling::Deny,
            standing => standing == Standing::Denied,
        }
    }

    pub(crate) fn views_of<'a>(&self, held: impl Iterator<Item = &'a Arc<Subscription>>) -> Vec<SubscriptionView> {
        let now = Timestamp::now();
        held.filter(|held| !held.has_ended(now)).map(|held| self.view_of(held)).collect()
    }

    pub(super) fn view_of(&self, subscription: &Subscription) -> SubscriptionView {
        let Subscription { id, terms, manner, standing, since, ends, reason, .. } = subscription.clone();
        SubscriptionView {
            id,
            state: standing,
            version: subscription.version(),
            awaiting: if standing == Standing::Pending { self.awaited_by(subscription) } else { Vec::new() },
            principal: terms.holder,
            scope: terms.scope,
            audience: terms.audience,
            filter: terms.filter,
            endpoint: terms.endpoint,
            manner,
            is_shut_out: self.is_shut_out(subscription),
            cursor: (standing == Standing::Active).then_some(since),
            expires: ends,
            reason,
        }
    }
}
