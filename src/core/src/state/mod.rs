//! All that decisions rest on: the settings, and the facts decided since, in memory.
//!
//! A fact is synced before it takes effect, so nobody is told of a grant that a crash could undo.

mod fact;

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use parking_lot::RwLock;
use tokio::sync::watch;

pub(crate) use self::fact::{Endpoint, FACTS, Fact};
use crate::adapter_state::AdapterState;
use crate::delivery::history::EndedTerms;
use crate::delivery::{Destination, Position, Steering, Target};
use crate::gateway::Core;
use crate::items::Withdrawals;
use crate::routing::LegRoutes;
use crate::rules::Known;
use crate::setup::Setup;
use crate::store::{Cursor, Expect, Store, StoreError};
use crate::subscription::{Subscription, Subscriptions};
use crate::{Address, Caller, Channel, Directory, Leg, Name, Reach, Rules, Standing};

const AT_ONCE: usize = 256;
const LOADED_AT_ONCE: usize = 4096;

#[derive(Default)]
pub(crate) struct State {
    pub(crate) directory: Directory,
    pub(crate) rules: Rules,
    pub(crate) setup: Arc<Setup>,
    pub(crate) steering: HashMap<Target, Steering>,
    pub(crate) links: Vec<Name>,
    pub(crate) legs: LegRoutes,
    /// The adapter that delivers to each scheme of address.
    pub(crate) carriers: HashMap<&'static str, Arc<AdapterState>>,
    pub(crate) subscriptions: Subscriptions,
    pub(crate) withdrawals: Withdrawals,
    pub(crate) trimmed: HashMap<Channel, Cursor>,
    /// Marks each change of who may read what.
    pub(crate) readers_changed: watch::Sender<()>,
    /// One has no destination while no adapter reaches it.
    endpoints: HashMap<Address, (Endpoint, Option<Arc<Destination>>)>,
}

impl State {
    /// Adds the stored facts, a page at a time, so that a large site's records are not all in memory twice.
    pub(crate) async fn load(state: &RwLock<Self>, store: &dyn Store) -> Result<(), StoreError> {
        let mut after = String::new();
        loop {
            let records = store.records_after(FACTS.into(), after, LOADED_AT_ONCE).await?;
            let Some(last) = records.last() else { return Ok(()) };
            after = last.key.clone();
            let mut state = state.write();
            for record in &records {
                let fact = Fact::of_record(record, &state.directory)?;
                state.add(fact);
            }
        }
    }

    /// Keeps all that was decided at run time. Returns the endpoints' destinations that had to be made anew.
    pub(crate) fn take_settings(&mut self, directory: Directory, rules: Rules, setup: Setup) -> Vec<Arc<Destination>> {
        self.directory.take_settings(directory);
        self.links = Leg::links_of(&setup.legs);
        self.rules.take_settings(rules);
        self.readers_changed.send_replace(());
        self.legs = LegRoutes::default();
        setup.outward_legs.values().for_each(|destination| self.legs.add(destination));
        (self.carriers, self.setup) = (setup.carriers(), Arc::new(setup));

        let (mut endpoints, mut fresh) = (std::mem::take(&mut self.endpoints), Vec::new());
        for (Endpoint { address, start, .. }, destination) in endpoints.values_mut() {
            let carrier = self.carrier_of(address);
            if destination.as_ref().zip(carrier).is_some_and(|(to, carrier)| to.is_served_by(carrier)) {
                continue;
            }
            destination.iter().for_each(|earlier| earlier.retire());
            *destination =
                carrier.map(|carrier| Destination::of_endpoint(address.clone(), Arc::clone(carrier), *start));
            fresh.extend(destination.clone());
        }
        self.endpoints = endpoints;
        fresh
    }

    /// What was said about legs that have left the settings.
    pub(crate) fn steering_of_none(&self) -> Vec<Fact> {
        let is_gone = |it: &&Steering| it.target.leg().is_some_and(|leg| !self.setup.outward_legs.contains_key(leg));
        self.steering.values().filter(is_gone).cloned().map(Fact::Steering).collect()
    }

    /// Those of legs and endpoints.
    pub(crate) fn all_destinations(&self) -> impl Iterator<Item = &Arc<Destination>> {
        self.setup.outward_legs.values().chain(self.destinations())
    }

    pub(crate) fn destination(&self, target: &Target) -> Option<&Arc<Destination>> {
        match target {
            Target::Leg(leg) => self.setup.outward_legs.get(leg),
            Target::Endpoint(address) => self.destination_at(address),
        }
    }

    pub(crate) fn known(&self) -> Known<'_> {
        Known { directory: &self.directory, links: &self.links }
    }

    pub(crate) fn endpoint(&self, address: &Address) -> Option<&Endpoint> {
        self.endpoints.get(address).map(|(endpoint, _)| endpoint)
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.endpoints.values().map(|(endpoint, _)| endpoint)
    }

    pub(crate) fn destination_at(&self, address: &Address) -> Option<&Arc<Destination>> {
        self.endpoints.get(address)?.1.as_ref()
    }

    /// Those of all endpoints.
    pub(crate) fn destinations(&self) -> impl Iterator<Item = &Arc<Destination>> {
        self.endpoints.values().filter_map(|(_, destination)| destination.as_ref())
    }

    pub(crate) fn reach_of(&self, address: &Address) -> Option<Reach> {
        self.carriers.get(address.scheme())?.reach
    }

    /// An outlet is left without one when its host leaves the settings.
    fn carrier_of(&self, address: &Address) -> Option<&Arc<AdapterState>> {
        let is_spelled = (self.reach_of(address)?.spell)(address.name()).is_ok();
        self.carriers.get(address.scheme()).filter(|_| is_spelled)
    }

    /// A subscription's holder, as the rules see them today.
    pub(crate) fn caller_of(&self, subscription: &Subscription) -> Caller {
        let holder = subscription.terms.holder.as_ref();
        let caller = holder.map_or_else(Caller::anonymous, |party| self.directory.caller_for(party));
        let endpoint = subscription.terms.endpoint.as_ref();
        let via = endpoint.and_then(|endpoint| self.directory.scheme_of(endpoint)).map(|scheme| scheme.name);
        Caller { network_address: subscription.network_address, via, is_on_trust: subscription.is_on_trust, ..caller }
    }

    /// Events that came while a subscription was being synced were not routed to it, so it starts after them.
    fn starting_now(&self, fact: &Fact, head: Cursor) -> Option<Fact> {
        let Fact::Subscription(new) = fact else { return None };
        let is_active = |subscription: &Arc<Subscription>| subscription.standing == Standing::Active;
        (is_active(new) && !self.subscriptions.get(new.id).is_some_and(is_active) && new.since < head)
            .then(|| Fact::Subscription(Subscription { since: head, ..(**new).clone() }.into()))
    }

    pub(crate) fn add(&mut self, fact: Fact) {
        self.mark_change(&fact);
        match fact {
            Fact::Channel(channel, settings) => self.rules.set_made(&channel, settings, &self.directory),
            Fact::Deletion(deletion) => drop(self.rules.deletions.insert(deletion.channel.clone(), deletion)),
            Fact::Endpoint(endpoint) => {
                let Endpoint { address, start, .. } = endpoint.clone();
                let open = |carrier| Destination::of_endpoint(address.clone(), Arc::clone(carrier), start);
                let destination =
                    self.destination_at(&address).cloned().or_else(|| self.carrier_of(&address).map(open));
                self.endpoints.insert(address, (endpoint, destination));
            }
            Fact::Grant(grant) => self.rules.grants.add(grant),
            Fact::Proof(address, principal) => self.directory.set_prover(&address, Some(principal)),
            Fact::Steering(steering) => {
                self.destination(&steering.target).iter().for_each(|to| to.steered.notify_one());
                self.steering.insert(steering.target.clone(), steering);
            }
            Fact::Subscription(subscription) => {
                self.subscriptions.insert(&subscription);
                if let Some(destination) = subscription.terms.endpoint.as_ref().and_then(|at| self.destination_at(at)) {
                    destination.progress.lock().revision += 1;
                }
            }
            Fact::Token(issued) => drop(self.directory.issued.insert(issued.digest, issued)),
            Fact::Tombstone(tombstone) => self.rules.add_tombstone(tombstone, &self.directory),
            Fact::Trimmed(top, through) => drop(self.trimmed.insert(top, through)),
            Fact::Withdrawal(withdrawal) => self.withdrawals.add(withdrawal),
        }
    }

    fn mark_change(&self, fact: &Fact) {
        if matches!(fact, Fact::Channel(..) | Fact::Grant(_) | Fact::Proof(..) | Fact::Tombstone(_)) {
            self.readers_changed.send_replace(());
        }
    }

    pub(crate) fn remove(&mut self, fact: &Fact) {
        self.mark_change(fact);
        match fact {
            Fact::Channel(channel, _) => self.rules.remove_made(channel),
            Fact::Deletion(deletion) => drop(self.rules.deletions.remove(&deletion.channel)),
            Fact::Endpoint(endpoint) => drop(self.endpoints.remove(&endpoint.address)),
            Fact::Grant(grant) => self.rules.grants.remove(&grant.channel, &grant.principal),
            Fact::Proof(address, _) => self.directory.set_prover(address, None),
            Fact::Steering(steering) => drop(self.steering.remove(&steering.target)),
            Fact::Subscription(subscription) => self.subscriptions.remove(subscription.id),
            Fact::Token(issued) => drop(self.directory.issued.remove(&issued.digest)),
            Fact::Tombstone(tombstone) => self.rules.remove_tombstone(&tombstone.channel),
            Fact::Trimmed(top, _) => drop(self.trimmed.remove(top)),
            Fact::Withdrawal(withdrawal) => self.withdrawals.remove(withdrawal),
        }
    }
}

impl Core {
    pub(crate) async fn load_state(&self) -> Result<(), StoreError> {
        State::load(&self.state, &*self.store).await?;
        let cursors = Position::of_endpoints(&self.records).await?;
        self.state.read().destinations().for_each(|destination| destination.start_from(&cursors));
        Ok(())
    }

    /// Facts that are given together share a sync, but a crash may keep only some of them.
    pub(crate) async fn record(&self, facts: Vec<Fact>) -> Result<(), StoreError> {
        for group in facts.chunks(AT_ONCE) {
            let corrected = self.write_and_add(group).await?;
            self.write_and_add(&corrected).await?;
        }
        Ok(())
    }

    /// Returns the facts that had to be corrected on the way, and so need writing again.
    async fn write_and_add(&self, facts: &[Fact]) -> Result<Vec<Fact>, StoreError> {
        let written = join_all(facts.iter().map(|fact| self.records.put(&fact.key(), Expect::Anything, fact))).await;
        let (mut corrected, mut ended) = (Vec::new(), Vec::new());
        {
            let mut state = self.state.write();
            for (fact, _) in facts.iter().zip(&written).filter(|(_, written)| written.is_ok()) {
                if let Fact::Subscription(new) = fact {
                    ended.extend(state.terms_ended_by(new.id, Some(new), self.head()));
                }
                let correction = state.starting_now(fact, self.head());
                state.add(correction.as_ref().unwrap_or(fact).clone());
                corrected.extend(correction);
            }
        }
        self.changes.send_replace(());
        self.keep_history(ended).await;
        written.into_iter().try_for_each(|written| written.map(drop)).map(|()| corrected)
    }

    /// The change itself has been made, so a failure here is not its caller's.
    async fn keep_history(&self, ended: impl IntoIterator<Item = EndedTerms>) {
        let saves: Vec<_> = ended.into_iter().map(|ended| ended.save(&self.records)).collect();
        if let Err(error) = try_join_all(saves).await {
            tracing::error!(%error, "cannot note the end of a subscription, so traces will leave it out");
        }
    }

    /// No event falls between the two. A crash may leave both, and an endpoint gets an event once anyway.
    pub(crate) async fn replace_subscription(
        &self,
        old: Arc<Subscription>,
        new: Arc<Subscription>,
    ) -> Result<(), StoreError> {
        let fact = Fact::Subscription(Arc::clone(&new));
        self.records.put(&fact.key(), Expect::Anything, &fact).await?;
        let ended = {
            let mut state = self.state.write();
            let ended = state.terms_ended_by(old.id, Some(&new), self.head());
            state.subscriptions.remove(old.id);
            state.add(fact);
            ended
        };
        self.keep_history(ended).await;
        if old.id == new.id { Ok(()) } else { self.erase(vec![Fact::Subscription(old)]).await }
    }

    pub(crate) async fn erase(&self, facts: Vec<Fact>) -> Result<(), StoreError> {
        for group in facts.chunks(AT_ONCE) {
            let erased = join_all(group.iter().map(|fact| self.records.delete(&fact.key()))).await;
            let mut ended = Vec::new();
            {
                let mut state = self.state.write();
                for (fact, _) in group.iter().zip(&erased).filter(|(_, erased)| erased.is_ok()) {
                    if let Fact::Subscription(old) = fact {
                        ended.extend(state.terms_ended_by(old.id, None, self.head()));
                    }
                    state.remove(fact);
                }
            }
            self.changes.send_replace(());
            self.keep_history(ended).await;
            erased.into_iter().try_for_each(|erased| erased.map(drop))?;
        }
        Ok(())
    }
}
