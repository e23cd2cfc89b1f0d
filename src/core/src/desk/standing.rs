//! Where a subscription stands under the rules, and how that is shown.

use std::sync::Arc;

use jiff::Timestamp;

use crate::state::State;
use crate::store::Cursor;
use crate::subscription::Subscription;
use crate::{Action, Awaited, Ruling, Scope, Standing, SubscriptionView};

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
            (Standing::Pending, true) => Some(self.moved(subscription, Standing::Active, head)),
            (Standing::Active, false) => Some(self.moved(subscription, Standing::Pending, head)),
            _ => None,
        }
    }

    pub(super) fn moved(&self, subscription: &Subscription, to: Standing, head: Cursor) -> Subscription {
        let mut moved = subscription.clone();
        if subscription.standing == to {
            return moved;
        }
        if to == Standing::Active {
            moved.since = head;
        } else if subscription.standing == Standing::Active {
            let destination = subscription.terms.endpoint.as_ref().and_then(|address| self.destination_at(address));
            moved.last_run = (moved.since, destination.map_or(head, |destination| destination.progress.lock().cursor));
        }
        Subscription { standing: to, changed: Timestamp::now(), reason: None, ..moved }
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
