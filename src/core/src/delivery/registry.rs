//! The running adapters and the destinations of this moment.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::adapter::{AdapterState, Adapters};
use super::cursors::saved_cursor_of_endpoint;
use super::destination::Destination;
use super::history::{count_selected, save_ended_terms};
use crate::log::store::StoreError;
use crate::log::stored::{Checkpoint, Consumer, EndedTerms, EndpointKey, Omissions};
use crate::log::{EffectHandler, FollowUp, Log};
use crate::model::{Address, Cursor, Event, Target};
use crate::policy::{Effect, Ending, Endpoint, PolicyState, Subscription};

/// The destinations, by their targets. They follow the policy, and change only while it is locked
/// for writing. So lock the policy first.
pub(crate) struct Destinations {
    log: Arc<Log>,
    adapters: RwLock<Arc<Adapters>>,
    /// An endpoint has none while no adapter reaches it.
    by_target: RwLock<HashMap<Target, Arc<Destination>>>,
    /// The addresses of those that another gateway serves, by what its checkpoints call them.
    served_elsewhere: RwLock<HashMap<EndpointKey, Address>>,
}

impl Destinations {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self {
            log,
            adapters: RwLock::default(),
            by_target: RwLock::default(),
            served_elsewhere: RwLock::default(),
        }
    }

    pub(crate) fn adapters(&self) -> Arc<Adapters> {
        Arc::clone(&self.adapters.read())
    }

    pub(crate) fn get(&self, target: &Target) -> Option<Arc<Destination>> {
        self.by_target.read().get(target).cloned()
    }

    pub(crate) fn at(&self, endpoint: &Address) -> Option<Arc<Destination>> {
        self.get(&Target::Endpoint(endpoint.clone()))
    }

    pub(crate) fn select(&self, is_wanted: impl Fn(&Destination) -> bool) -> Vec<Arc<Destination>> {
        self.by_target
            .read()
            .values()
            .filter(|destination| is_wanted(destination))
            .cloned()
            .collect()
    }

    /// Gives each destination that may want an event, perhaps more than once.
    pub(crate) fn route(
        &self,
        state: &PolicyState,
        event: &Event,
        mut each: impl FnMut(&Arc<Destination>),
    ) {
        let by_target = self.by_target.read();
        state.route(event, |target| {
            if let Some(destination) = by_target.get(target) {
                each(destination);
            }
        });
    }

    /// Takes new adapters and legs, and gives the endpoints' destinations that had to be made anew.
    pub(super) fn replace(
        &self,
        state: &PolicyState,
        adapters: Adapters,
        legs: Vec<Arc<Destination>>,
    ) -> Vec<Arc<Destination>> {
        let mut by_target = self.by_target.write();
        let mut earlier = std::mem::take(&mut *by_target);
        by_target.extend(legs.into_iter().map(|leg| (leg.target.clone(), leg)));
        let mut fresh = Vec::new();
        self.served_elsewhere.write().clear();
        for endpoint in state.endpoints() {
            let target = Target::Endpoint(endpoint.address.clone());
            let carrier = state
                .carrier_of(&endpoint.address)
                .and_then(|carrier| adapters.named(&carrier.name));
            if let Some(carrier) = carrier {
                self.note_carrier(endpoint, carrier);
            }
            match earlier.remove(&target) {
                Some(destination)
                    if carrier.is_some_and(|carrier| destination.is_served_by(carrier)) =>
                {
                    by_target.insert(target, destination);
                    continue;
                }
                Some(destination) => destination.retire(),
                None => {}
            }
            if let Some(carrier) = carrier {
                let destination = Destination::of_endpoint(
                    endpoint.address.clone(),
                    Arc::clone(carrier),
                    endpoint.start,
                );
                fresh.push(Arc::clone(&destination));
                by_target.insert(target, destination);
            }
        }
        *self.adapters.write() = Arc::new(adapters);
        fresh
    }

    fn add_endpoint(&self, state: &PolicyState, address: Address) -> Option<()> {
        let endpoint = state.endpoint(&address)?;
        let name = &state.carrier_of(&address)?.name;
        let carrier = Arc::clone(self.adapters().named(name)?);
        self.note_carrier(endpoint, &carrier);
        let destination = Destination::of_endpoint(address, carrier, endpoint.start);
        self.by_target
            .write()
            .insert(destination.target.clone(), destination);
        Some(())
    }

    fn note_carrier(&self, endpoint: &Endpoint, carrier: &AdapterState) {
        if !carrier.ownership.is_ours() {
            let key = EndpointKey::of(endpoint);
            self.served_elsewhere
                .write()
                .insert(key, endpoint.address.clone());
        }
    }

    /// Takes a cursor that another gateway has stored.
    pub(crate) fn follow_cursor(&self, target: &Target, cursor: Cursor) {
        if let Some(destination) = self.get(target)
            && !destination.adapter.ownership.is_ours()
        {
            let mut progress = destination.progress.lock();
            progress.cursor = progress.cursor.max(cursor);
        }
    }

    pub(crate) fn follow_checkpoint(&self, checkpoint: &Checkpoint) {
        for (key, cursor) in checkpoint.entries() {
            let address = self.served_elsewhere.read().get(&key).cloned();
            if let Some(address) = address {
                self.follow_cursor(&Target::Endpoint(address), cursor);
            }
        }
    }

    /// The cursor is read now, since it soon passes what is cancelled.
    fn end_terms(
        &self,
        state: &PolicyState,
        endpoint: Address,
        subscription: Arc<Subscription>,
        ending: Ending,
    ) -> FollowUp {
        let destination = self.at(&endpoint);
        let reached = destination
            .as_ref()
            .map(|destination| destination.progress.lock().cursor);
        let unserved = state
            .endpoint(&endpoint)
            .filter(|_| reached.is_none())
            .cloned();
        let ended = EndedTerms {
            target: Target::Endpoint(endpoint),
            consumer: Consumer::Subscription(subscription),
            reached: reached.unwrap_or_default(),
            head: self.log.head(),
            ending,
            omissions: Omissions::default(),
        };
        // Whoever removes a subscription means to lose its backlog.
        let deprived = match ending {
            Ending::Paused | Ending::Revoked => destination,
            Ending::Replaced(_) | Ending::Removed => None,
        };
        let log = Arc::clone(&self.log);
        Box::pin(async move {
            if let Err(error) = note_ending(&log, ended, unserved, deprived).await {
                tracing::error!(
                    %error,
                    "cannot note the end of a subscription, so traces will leave it out"
                );
            }
        })
    }
}

impl EffectHandler for Destinations {
    fn handle(&self, state: &PolicyState, effect: Effect) -> Option<FollowUp> {
        match effect {
            Effect::EndpointAdded(address) => self.add_endpoint(state, address)?,
            Effect::EndpointRemoved(endpoint) => {
                self.served_elsewhere
                    .write()
                    .remove(&EndpointKey::of(&endpoint));
                self.by_target
                    .write()
                    .remove(&Target::Endpoint(endpoint.address));
            }
            Effect::SubscriptionsChanged(address) => {
                self.at(&address)?.progress.lock().revision += 1
            }
            Effect::BacklogChanged(target) => self.get(&target)?.backlog_changed.notify_one(),
            Effect::TermsEnded {
                endpoint,
                subscription,
                ending,
            } => {
                return Some(self.end_terms(state, endpoint, subscription, ending));
            }
            Effect::ReadersChanged | Effect::RetentionChanged(_) => {}
        }
        None
    }
}

/// `unserved` is the endpoint if no adapter reaches it. It stands where its last one left it.
async fn note_ending(
    log: &Log,
    mut ended: EndedTerms,
    unserved: Option<Endpoint>,
    deprived: Option<Arc<Destination>>,
) -> Result<(), StoreError> {
    if let Some(endpoint) = unserved {
        ended.reached = saved_cursor_of_endpoint(&log.records, &endpoint).await?;
    }
    if let Some(to) = deprived {
        let backlog = count_selected(log, &ended.consumer, ended.reached, ended.head).await?;
        if backlog > 0 {
            let counts = &to.adapter.monitor.metrics.deliveries;
            counts.skipped.increment(backlog as u64);
            tracing::warn!(
                %to,
                backlog,
                "a subscription was paused or shut out, and what waited for it is given up"
            );
        }
    }
    save_ended_terms(&log.records, ended).await
}
