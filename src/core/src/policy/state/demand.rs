//! Which classes a link's `*` is to carry just now.
//!
//! A class is in demand while an active subscription names a covered channel at or below it. Subscriptions are in the
//! store, so each gateway of a cluster gives the same answer, and so does the next run. A read is no subscription: looking
//! at a channel must not start sending it somewhere.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;

use super::PolicyState;
use crate::model::{Audience, Channel, Name, Party};
use crate::policy::OnDemandLink;
use crate::policy::subscription::{Subscription, SubscriptionState, Terms};

/// The gateway reads all of its subscriptions back from each server every two seconds.
pub(crate) const MAX_CLASSES: usize = 1000;
/// One person must not be able to take them all.
const MAX_CLASSES_OF_ONE_HOLDER: usize = 200;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ClassLimit {
    #[error(
        "this gateway already follows {MAX_CLASSES} classes on demand; ask the operator to name this one in a link"
    )]
    Gateway,
    #[error(
        "one person can have the gateway follow {MAX_CLASSES_OF_ONE_HOLDER} classes; leave one, or ask the operator to \
         name this one in a link"
    )]
    Holder,
}

impl PolicyState {
    /// The subscriptions for whose sake a link carries the class that `channel` is in.
    pub(crate) fn demand_for<'a>(
        &'a self,
        link: &'a OnDemandLink,
        channel: &Channel,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> + use<'a> {
        let class = channel.truncated(1);
        let candidates = link
            .covers(&self.rules, &class)
            .then(|| self.subscriptions.under(&class));
        candidates
            .into_iter()
            .flatten()
            .filter(|held| self.demands(link, held))
    }

    pub(crate) fn is_in_demand(&self, link: &OnDemandLink, channel: &Channel) -> bool {
        self.demand_for(link, channel).next().is_some()
    }

    /// The links whose `*` carries what is said on a channel now.
    pub(crate) fn links_demanding(&self, channel: &Channel) -> Vec<Name> {
        let carries = |link: &&OnDemandLink| {
            link.covers(&self.rules, channel) && self.is_in_demand(link, channel)
        };
        let links = self.setup.on_demand.iter().filter(carries);
        links.map(|link| link.leg.link.clone()).collect()
    }

    /// If there are more than [`MAX_CLASSES`], those with the oldest subscriptions come first. That can follow from a
    /// change of the rules, or from subscriptions that are older than the link.
    pub(crate) fn classes_in_demand(&self, link: &OnDemandLink) -> Vec<Channel> {
        let subscribed = self.subscriptions.one_for_each_top().into_iter();
        let mut classes: Vec<Channel> = subscribed.map(|channel| channel.truncated(1)).collect();
        classes.retain(|class| self.is_in_demand(link, class));
        if classes.len() > MAX_CLASSES {
            classes.sort_by_cached_key(|class| {
                self.demand_for(link, class).map(|held| held.changed).min()
            });
        }
        classes
    }

    /// Refuses a new subscription that would have the gateway follow one class too many.
    pub(crate) fn require_room_for_class(&self, terms: &Terms) -> Result<(), ClassLimit> {
        let channel = &terms.scope.channel;
        for link in &self.setup.on_demand {
            let adds_class = link.leg.direction.takes_in()
                && terms.audience == Audience::Broadcast
                && link.covers(&self.rules, channel)
                && !self.is_in_demand(link, channel);
            if !adds_class {
                continue;
            }
            if self.has_used_share(link, terms.holder.as_ref()) {
                return Err(ClassLimit::Holder);
            }
            // The first count asks no rules, and is far cheaper.
            if self.subscriptions.one_for_each_top().len() >= MAX_CLASSES
                && self.classes_in_demand(link).len() >= MAX_CLASSES
            {
                return Err(ClassLimit::Gateway);
            }
        }
        Ok(())
    }

    /// All who have proved no name count as one holder. What is paused counts too, since it can be resumed.
    fn has_used_share(&self, link: &OnDemandLink, holder: Option<&Party>) -> bool {
        let theirs: Vec<&Arc<Subscription>> = match holder {
            Some(holder) => self.subscriptions.held_by(holder).collect(),
            None => self
                .subscriptions
                .all()
                .filter(|held| held.terms.holder.is_none())
                .collect(),
        };
        if theirs.len() < MAX_CLASSES_OF_ONE_HOLDER {
            return false;
        }
        let classes: HashSet<&str> = theirs
            .into_iter()
            .filter(|held| self.could_demand(link, held))
            .map(|held| held.terms.scope.channel.folded_top())
            .collect();
        classes.len() >= MAX_CLASSES_OF_ONE_HOLDER
    }

    fn demands(&self, link: &OnDemandLink, held: &Subscription) -> bool {
        held.state == SubscriptionState::Active && self.could_demand(link, held)
    }

    fn could_demand(&self, link: &OnDemandLink, held: &Subscription) -> bool {
        // Most subscriptions have no lease, and are spared a look at the clock.
        let has_ended = held.ends.is_some() && held.has_ended(Timestamp::now());
        held.terms.audience == Audience::Broadcast
            && !held.delivery_options.takes_relayed
            && !has_ended
            && link.covers(&self.rules, &held.terms.scope.channel)
    }
}
