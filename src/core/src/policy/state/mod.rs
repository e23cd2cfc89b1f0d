//! All that decisions rest on: the settings, and the records that have been decided since.

mod conversations;
mod demand;
mod endpoints;
mod files;
mod gaps;
mod matching;
mod personals;
mod presence;
mod publishing;
mod subscriptions;
mod visibility;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

pub(crate) use self::conversations::Actor;
pub(crate) use self::demand::MAX_CLASSES;
pub(crate) use self::matching::{Due, Mismatch};
pub(crate) use self::personals::Unlisted;
use super::adapter_info::AdapterInfo;
use super::backlog_control::BacklogControl;
use super::directory::{Caller, Directory, DirectoryCopy};
use super::effect::{Effect, Ending};
use super::endpoint::Endpoint;
use super::reach::Reach;
use super::record::PolicyRecord;
use super::routes::LinkRoutes;
use super::rules::{Known, Rules};
use super::site::SiteSettings;
use super::subscription::{Subscription, SubscriptionState, Subscriptions};
use super::withdrawal::Withdrawals;
use crate::model::{Address, Channel, Cursor, Leg, Name, SubscriptionId, Target};
use crate::policy::erasure::Erasures;

/// Differs after each change of the policy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Generation(u64);

impl Generation {
    pub(crate) fn advance(&mut self) {
        self.0 += 1;
    }
}

/// The policy in memory. It changes only by [`Self::take_settings`], [`Self::take_copy`], [`Self::add`],
/// [`Self::replace`] and [`Self::remove`]. The caller must act on the effects that those return
/// before anybody else sees the new state.
#[derive(Default)]
pub(crate) struct PolicyState {
    pub(crate) generation: Generation,
    pub(crate) directory: Directory,
    pub(crate) rules: Rules,
    pub(crate) setup: Arc<SiteSettings>,
    pub(crate) backlog_control: HashMap<Target, BacklogControl>,
    links: Vec<Name>,
    pub(crate) legs: LinkRoutes,
    /// The adapter that delivers to each scheme of address.
    pub(crate) carriers: HashMap<&'static str, Arc<AdapterInfo>>,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) withdrawals: Withdrawals,
    pub(crate) erasures: Erasures,
    pub(crate) trimmed: BTreeMap<Channel, Cursor>,
    endpoints: HashMap<Address, Endpoint>,
    /// The person at each of those, as its adapter read it. Each delivery asks for this.
    people: HashMap<Address, Address>,
}

impl PolicyState {
    /// Keeps all that was decided at run time.
    pub(crate) fn take_settings(
        &mut self,
        directory: Directory,
        rules: Rules,
        setup: SiteSettings,
        legs: LinkRoutes,
    ) -> Vec<Effect> {
        self.directory.take_settings(directory);
        self.rules.take_settings(rules);
        self.links = Leg::links_of(&setup.legs);
        self.legs = legs;
        self.carriers = setup.carriers();
        self.setup = Arc::new(setup);
        let person = |address: &Address| (address.clone(), self.parse_person(address));
        self.people = self.endpoints.keys().map(person).collect();
        vec![
            Effect::ReadersChanged,
            Effect::RetentionChanged(Channel::root()),
        ]
    }

    pub(crate) fn take_copy(&mut self, copy: Option<Arc<DirectoryCopy>>) -> Vec<Effect> {
        self.directory.set_copy(copy);
        vec![Effect::ReadersChanged]
    }

    /// Adds a record, in place of any record with the same key.
    pub(crate) fn add(&mut self, policy_record: PolicyRecord) -> Vec<Effect> {
        let mut effects = effects_on_rules(&policy_record);
        match policy_record {
            PolicyRecord::Channel(channel, settings) => {
                self.rules.set_made(&channel, settings, &self.directory)
            }
            PolicyRecord::Deletion(deletion) => {
                self.rules
                    .deletions
                    .insert(deletion.channel.clone(), deletion);
            }
            PolicyRecord::Disabled(disabled) => {
                self.rules.disabled.insert(disabled.principal.clone());
                self.directory.disable(disabled);
            }
            PolicyRecord::Endpoint(endpoint) => {
                let address = endpoint.address.clone();
                if self.endpoints.insert(address.clone(), endpoint).is_none() {
                    self.people
                        .insert(address.clone(), self.parse_person(&address));
                    effects.push(Effect::EndpointAdded(address));
                }
            }
            PolicyRecord::Erasure(erasure) => self.erasures.add(erasure),
            PolicyRecord::Grant(grant) => self.rules.grants.add(grant),
            PolicyRecord::Proof(address, principal) => {
                self.directory.set_prover(&address, Some(principal))
            }
            PolicyRecord::BacklogControl(backlog_control) => {
                effects.push(Effect::BacklogChanged(backlog_control.target.clone()));
                self.backlog_control
                    .insert(backlog_control.target.clone(), backlog_control);
            }
            PolicyRecord::Subscription(subscription) => {
                effects = self.replace(subscription.id, &subscription)
            }
            PolicyRecord::Token(issued) => {
                self.directory.issued.insert(issued.digest, issued);
            }
            PolicyRecord::Tombstone(tombstone) => {
                self.rules.add_tombstone(tombstone, &self.directory)
            }
            PolicyRecord::Trimmed(top, through) => {
                self.trimmed.insert(top, through);
            }
            PolicyRecord::Withdrawal(withdrawal) => self.withdrawals.add(withdrawal),
        }
        effects
    }

    /// Puts one subscription in the place of another, so that no event falls between the two.
    pub(crate) fn replace(&mut self, old: SubscriptionId, new: &Arc<Subscription>) -> Vec<Effect> {
        let mut effects: Vec<Effect> = self.end_of_terms(old, Some(new)).into_iter().collect();
        self.subscriptions.remove(old);
        self.subscriptions.insert(new);
        if let Some(endpoint) = &new.terms.endpoint {
            effects.push(Effect::SubscriptionsChanged(endpoint.clone()));
        }
        effects
    }

    pub(crate) fn remove(&mut self, policy_record: &PolicyRecord) -> Vec<Effect> {
        let mut effects = effects_on_rules(policy_record);
        match policy_record {
            PolicyRecord::Channel(channel, _) => self.rules.remove_made(channel),
            PolicyRecord::Deletion(deletion) => {
                self.rules.deletions.remove(&deletion.channel);
            }
            PolicyRecord::Disabled(disabled) => {
                self.rules.disabled.remove(&disabled.principal);
                self.directory.enable(&disabled.principal);
            }
            PolicyRecord::Endpoint(endpoint) => {
                self.endpoints.remove(&endpoint.address);
                self.people.remove(&endpoint.address);
                effects.push(Effect::EndpointRemoved(endpoint.clone()));
            }
            PolicyRecord::Grant(grant) => {
                self.rules.grants.remove(&grant.channel, &grant.principal)
            }
            PolicyRecord::Erasure(erasure) => self.erasures.remove(erasure.message),
            PolicyRecord::Proof(address, _) => self.directory.set_prover(address, None),
            PolicyRecord::BacklogControl(backlog_control) => {
                self.backlog_control.remove(&backlog_control.target);
                effects.push(Effect::BacklogChanged(backlog_control.target.clone()));
            }
            PolicyRecord::Subscription(subscription) => {
                effects.extend(self.end_of_terms(subscription.id, None));
                self.subscriptions.remove(subscription.id);
            }
            PolicyRecord::Token(issued) => {
                self.directory.issued.remove(&issued.digest);
            }
            PolicyRecord::Tombstone(tombstone) => self.rules.remove_tombstone(&tombstone.channel),
            PolicyRecord::Trimmed(top, _) => {
                self.trimmed.remove(top);
            }
            PolicyRecord::Withdrawal(withdrawal) => self.withdrawals.remove(withdrawal),
        }
        effects
    }

    fn end_of_terms(&self, id: SubscriptionId, new: Option<&Subscription>) -> Option<Effect> {
        let old = self
            .subscriptions
            .get(id)
            .filter(|old| old.state == SubscriptionState::Active)?;
        let endpoint = old.terms.endpoint.clone()?;
        let ending = match new.map(|new| (new, new.state)) {
            Some((new, SubscriptionState::Active))
                if new.since == old.since && new.selects_as(old) =>
            {
                return None;
            }
            Some((new, SubscriptionState::Active)) if new.since == old.since => {
                Ending::Replaced(new.id)
            }
            Some((_, SubscriptionState::Paused)) => Ending::Paused,
            Some((_, SubscriptionState::Pending | SubscriptionState::Denied)) => Ending::Revoked,
            Some((_, SubscriptionState::Active)) | None => Ending::Removed,
        };
        Some(Effect::TermsEnded {
            endpoint,
            subscription: Arc::clone(old),
            ending,
        })
    }

    /// The pauses and skips of legs that have left the settings.
    pub(crate) fn orphaned_backlog_controls(&self) -> Vec<PolicyRecord> {
        let is_gone = |backlog_control: &&BacklogControl| {
            backlog_control
                .target
                .leg()
                .is_some_and(|leg| self.legs.get(leg).is_none())
        };
        let gone = self.backlog_control.values().filter(is_gone);
        gone.cloned().map(PolicyRecord::BacklogControl).collect()
    }

    pub(crate) fn endpoint(&self, address: &Address) -> Option<&Endpoint> {
        self.endpoints.get(address)
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values()
    }

    /// The adapter that delivers to an address. An outlet is left without one when its host leaves
    /// the settings.
    pub(crate) fn carrier_of(&self, address: &Address) -> Option<&Arc<AdapterInfo>> {
        let reach = self.reach_of(address)?;
        if (reach.parse)(address.name()).is_err() {
            return None;
        }
        self.carriers.get(address.scheme())
    }

    pub(crate) fn known(&self) -> Known<'_> {
        Known {
            directory: &self.directory,
            links: &self.links,
            // A group that has become empty must not keep a channel from being changed.
            may_be_undefined: Box::new(|group| {
                self.directory.awaits_copy() || self.rules.groups_in_use().contains(group)
            }),
        }
    }

    pub(crate) fn reach_of(&self, address: &Address) -> Option<Reach> {
        self.carriers.get(address.scheme())?.reach
    }

    /// A subscription's holder, as the rules see them today.
    pub(crate) fn caller_of(&self, subscription: &Subscription) -> Caller {
        let holder = subscription.terms.holder.as_ref();
        let caller =
            holder.map_or_else(Caller::anonymous, |party| self.directory.caller_for(party));
        let endpoint = subscription.terms.endpoint.as_ref();
        let via = endpoint
            .and_then(|endpoint| self.directory.scheme_of(endpoint))
            .map(|scheme| scheme.name);
        Caller {
            network_address: subscription.network_address,
            via,
            is_on_trust: subscription.is_on_trust,
            ..caller
        }
    }

    /// Events that came while a subscription was being synced were not routed to it, so it starts
    /// after them.
    pub(crate) fn starting_now(
        &self,
        policy_record: &PolicyRecord,
        head: Cursor,
    ) -> Option<PolicyRecord> {
        let PolicyRecord::Subscription(new) = policy_record else {
            return None;
        };
        let is_active =
            |subscription: &Arc<Subscription>| subscription.state == SubscriptionState::Active;
        let becomes_active =
            is_active(new) && !self.subscriptions.get(new.id).is_some_and(is_active);
        if !becomes_active || new.since >= head {
            return None;
        }
        let corrected = Subscription {
            since: head,
            ..Subscription::clone(new)
        };
        Some(PolicyRecord::Subscription(corrected.into()))
    }
}

fn effects_on_rules(policy_record: &PolicyRecord) -> Vec<Effect> {
    match policy_record {
        PolicyRecord::Channel(channel, _) => vec![
            Effect::ReadersChanged,
            Effect::RetentionChanged(channel.clone()),
        ],
        PolicyRecord::Disabled(_)
        | PolicyRecord::Grant(_)
        | PolicyRecord::Proof(..)
        | PolicyRecord::Tombstone(_) => {
            vec![Effect::ReadersChanged]
        }
        _ => Vec::new(),
    }
}
