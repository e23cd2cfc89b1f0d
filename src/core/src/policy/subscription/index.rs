//! All subscriptions, found by id, channel, holder or endpoint without a scan.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::{Subscription, SubscriptionState};
use crate::model::{Address, Audience, Channel, Depth, Party, SubscriptionId};

/// Some subscriptions, sorted by id. Most groups have one member, for which a map would take ten
/// times the memory.
#[derive(Default)]
struct Group(Vec<Arc<Subscription>>);

impl Group {
    fn values(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.0.iter()
    }

    fn add(&mut self, subscription: &Arc<Subscription>) {
        let place = self.0.partition_point(|member| member.id < subscription.id);
        self.0.insert(place, Arc::clone(subscription));
    }

    /// Removes a member, and tells whether that leaves the group empty.
    fn remove(&mut self, id: SubscriptionId) -> bool {
        if let Ok(place) = self.0.binary_search_by_key(&id, |member| member.id) {
            self.0.remove(place);
        }
        self.0.is_empty()
    }
}

/// All subscriptions, with their indexes. Only [`Self::insert`] and [`Self::remove`] change them,
/// so the indexes agree and hold no empty group.
#[derive(Default)]
pub(crate) struct Subscriptions {
    by_id: BTreeMap<SubscriptionId, Arc<Subscription>>,
    by_channel: BTreeMap<Channel, Group>,
    by_holder: BTreeMap<Party, Group>,
    by_endpoint: BTreeMap<Address, Group>,
    pending: BTreeSet<SubscriptionId>,
    /// These two hold only the active subscriptions to broadcasts that have an endpoint. They are
    /// hashed, since each event looks here.
    on_trees: HashMap<Channel, Group>,
    on_exact: HashMap<Channel, Group>,
}

impl Subscriptions {
    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(crate) fn get(&self, id: SubscriptionId) -> Option<&Arc<Subscription>> {
        self.by_id.get(&id)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.by_id.values()
    }

    pub(crate) fn pending(&self) -> impl Iterator<Item = &Arc<Subscription>> {
        self.pending.iter().filter_map(|id| self.by_id.get(id))
    }

    pub(crate) fn under(
        &self,
        top: &Channel,
    ) -> impl Iterator<Item = &Arc<Subscription>> + use<'_> {
        top.subtree_in(&self.by_channel)
            .flat_map(|(_, group)| group.values())
    }

    /// One channel that has subscriptions for each first segment that any has, in order.
    pub(crate) fn one_for_each_top(&self) -> Vec<&Channel> {
        let mut channels: Vec<&Channel> = self.by_channel.keys().collect();
        channels.dedup_by_key(|channel| channel.folded_top());
        channels
    }

    pub(crate) fn to(
        &self,
        channel: &Channel,
    ) -> impl Iterator<Item = &Arc<Subscription>> + use<'_> {
        self.by_channel
            .get(channel)
            .into_iter()
            .flat_map(Group::values)
    }

    /// The subscriptions that cover a channel, whatever their state.
    pub(crate) fn covering<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let above = channel
            .lineage()
            .filter_map(|key| self.by_channel.get(key))
            .flat_map(Group::values);
        above.filter(|subscription| subscription.terms.scope.covers(channel))
    }

    pub(crate) fn held_by(
        &self,
        holder: &Party,
    ) -> impl Iterator<Item = &Arc<Subscription>> + use<'_> {
        self.by_holder
            .get(holder)
            .into_iter()
            .flat_map(Group::values)
    }

    pub(crate) fn holders(&self) -> impl Iterator<Item = &Party> {
        self.by_holder.keys()
    }

    pub(crate) fn count_held_by(&self, holder: &Party) -> usize {
        self.by_holder.get(holder).map_or(0, |group| group.0.len())
    }

    pub(crate) fn count_delivered_to(&self, endpoint: &Address) -> usize {
        self.by_endpoint
            .get(endpoint)
            .map_or(0, |group| group.0.len())
    }

    pub(crate) fn delivered_to(
        &self,
        endpoint: &Address,
    ) -> impl Iterator<Item = &Arc<Subscription>> + use<'_> {
        self.by_endpoint
            .get(endpoint)
            .into_iter()
            .flat_map(Group::values)
    }

    /// The subscriptions whose endpoints start as `start` does.
    pub(crate) fn delivered_under<'a>(
        &'a self,
        start: &'a Address,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let groups = self.by_endpoint.range(start..);
        groups
            .take_while(|(endpoint, _)| endpoint.as_str().starts_with(start.as_str()))
            .flat_map(|(_, group)| group.values())
    }

    /// The subscriptions that may want a broadcast on a channel. The cost depends on its depth and
    /// on them alone.
    pub(crate) fn routes<'a>(
        &'a self,
        channel: &'a Channel,
    ) -> impl Iterator<Item = &'a Arc<Subscription>> {
        let trees = channel.lineage().filter_map(|key| self.on_trees.get(key));
        trees
            .chain(self.on_exact.get(channel))
            .flat_map(Group::values)
    }

    pub(crate) fn insert(&mut self, subscription: &Arc<Subscription>) {
        self.remove(subscription.id);
        let terms = &subscription.terms;
        let channel = &terms.scope.channel;
        let is_routed = subscription.state == SubscriptionState::Active
            && terms.audience == Audience::Broadcast;
        let routes = if terms.scope.depth == Depth::Tree {
            &mut self.on_trees
        } else {
            &mut self.on_exact
        };
        let add_to = |group: &mut Group| group.add(subscription);
        add_to(self.by_channel.entry(channel.clone()).or_default());
        if let Some(holder) = &terms.holder {
            add_to(self.by_holder.entry(holder.clone()).or_default());
        }
        if let Some(endpoint) = &terms.endpoint {
            add_to(self.by_endpoint.entry(endpoint.clone()).or_default());
            if is_routed {
                add_to(routes.entry(channel.clone()).or_default());
            }
        }
        if subscription.state == SubscriptionState::Pending {
            self.pending.insert(subscription.id);
        }
        self.by_id.insert(subscription.id, Arc::clone(subscription));
    }

    pub(crate) fn remove(&mut self, id: SubscriptionId) {
        let Some(subscription) = self.by_id.remove(&id) else {
            return;
        };
        let terms = &subscription.terms;
        let channel = &terms.scope.channel;
        self.pending.remove(&id);
        remove_from_group(&mut self.by_channel, Some(channel), id);
        remove_from_group(&mut self.by_holder, terms.holder.as_ref(), id);
        remove_from_group(&mut self.by_endpoint, terms.endpoint.as_ref(), id);
        for routes in [&mut self.on_trees, &mut self.on_exact] {
            if let Some(group) = routes.get_mut(channel)
                && group.remove(id)
            {
                routes.remove(channel);
            }
        }
    }
}

fn remove_from_group<K: Ord>(groups: &mut BTreeMap<K, Group>, key: Option<&K>, id: SubscriptionId) {
    if let Some(key) = key
        && let Some(group) = groups.get_mut(key)
        && group.remove(id)
    {
        groups.remove(key);
    }
}
