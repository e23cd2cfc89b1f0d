//! All that an adapter can ask of the gateway.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::adapter_state::AdapterState;
use crate::intake::Intake;
use crate::store::{Answer, Expect, StoreError};
use crate::subscription::Subscription;
use crate::{
    Adapter, Address, Caller, Channel, Digest, Draft, Durability, Exclusive, GatewayId, Inbound, Leg, LegHealth,
    Listeners, Name, Objection, Office, Payload, Query, ReadError, Reading, Refusal, Standing, StartError,
    SubscriptionId, SubscriptionView, Verdict,
};

/// One adapter's handle on the gateway.
#[derive(Clone)]
pub struct Port {
    pub(crate) office: Office,
    pub(crate) adapter: Arc<AdapterState>,
}

impl AsRef<Office> for Port {
    fn as_ref(&self) -> &Office {
        &self.office
    }
}

impl Port {
    pub fn adapter_name(&self) -> &Name {
        &self.adapter.name
    }

    pub fn gateway_id(&self) -> GatewayId {
        self.office.core.id
    }

    /// Whether this gateway polls and delivers for the adapter. One with routes runs on all that share the store, and
    /// others only where this is so. It does not change while the adapter runs.
    pub fn is_on_duty(&self) -> bool {
        self.adapter.duty.is_ours()
    }

    /// Keeps other gateways from what `name` stands for. The adapter's own tasks need a lock of their own first.
    pub async fn exclude_others(&self, name: &str) -> Result<Exclusive, StoreError> {
        self.office.core.exclude_others(&self.note_key(name)).await
    }

    /// Tells `observe` the old and the new value, when another gateway remembers or forgets a name with this prefix.
    pub fn observe<T: DeserializeOwned>(&self, prefix: &str, observe: impl Fn([Option<T>; 2]) + Send + Sync + 'static) {
        self.adapter.observers.lock().push((self.note_key(prefix), Box::new(move |change| observe(change.decoded()))));
    }

    /// Completes when the adapter's task should end.
    pub async fn stopping(&self) {
        self.adapter.workers.stop.cancelled().await;
    }

    /// For an adapter with [`Adapter::RELINKS`]: gives itself with other links, when a reload has changed them.
    /// It then reports each leg's health anew. It may be cancelled and called again.
    pub async fn relinked<A: Adapter>(&self) -> A {
        loop {
            if let Some(Ok(successor)) = self.adapter.successor.lock().take().map(|any| any.downcast()) {
                return *successor;
            }
            self.adapter.relinked.notified().await;
        }
    }

    /// For links from [`Self::relinked`] that cannot be used.
    pub fn report_stale_links(&self, error: &StartError) {
        tracing::error!(adapter = %self.adapter.name, %error, "the adapter keeps its earlier links");
        self.adapter.health.note_error(None, error.to_string());
    }

    /// Publishes all of `drafts` or none. A repeated key is answered as its first use was.
    pub fn publish(
        &self,
        caller: &Caller,
        channel: &Channel,
        drafts: Vec<Draft>,
        idempotency_key: Option<&[u8]>,
        durability: Durability,
    ) -> Verdict {
        self.intake().publish(caller, channel, drafts, idempotency_key, durability)
    }

    /// Sends a person's words to the draft's recipient, if they have any way to get them.
    pub fn chat(&self, caller: &Caller, draft: Draft) -> Verdict {
        self.intake().chat(caller, draft)
    }

    /// Publishes for a protocol that tells its sender whether anybody was listening, and says
    /// whether anybody is. A personal event that nobody would get is refused.
    pub fn post(&self, caller: &Caller, channel: &Channel, draft: Draft, native_id: Digest) -> (Verdict, bool) {
        self.intake().post(caller, channel, draft, native_id)
    }

    /// Asks all that publishing would, and stores nothing.
    pub fn listeners(&self, caller: &Caller, channel: &Channel, draft: Draft) -> Result<Listeners, Refusal> {
        self.intake().listeners(caller, channel, draft)
    }

    /// Stores somebody else's document for the subscriptions whose [`crate::Manner`] takes such. Nobody else sees it.
    pub fn relay(&self, channel: &Channel, document: Payload) -> Verdict {
        self.intake().relay(channel, document)
    }

    /// Whether [`Self::relay`] would reach anybody.
    pub fn is_relaying(&self, channel: &Channel) -> bool {
        let (state, now) = (self.office.core.state.read(), Timestamp::now());
        let mut all = state.subscriptions.to(channel);
        all.any(|held| held.manner.takes_relayed && held.standing == Standing::Active && !held.has_ended(now))
    }

    /// Ends all subscriptions of an outlet whose program has gone.
    pub async fn close_outlet(&self, outlet: &Address) -> Result<(), Objection> {
        let outlet = outlet.clone();
        self.office.end(move |all| all.delivered_to(&outlet).cloned().collect()).await
    }

    /// Ends subscriptions that were made through this adapter, as its protocol demands.
    pub async fn end_subscriptions(&self, ids: Vec<SubscriptionId>) -> Result<(), Objection> {
        self.office.end(move |all| ids.iter().filter_map(|id| all.get(*id)).cloned().collect()).await
    }

    /// Publishes what came in by a link. Acknowledge it to the peer only after the verdict, and
    /// not if that is retryable.
    pub fn take_in(&self, leg: &Leg, inbound: Inbound) -> Verdict {
        self.intake().take_in(leg, inbound)
    }

    /// Retracts one item that came in by a link, or all that did. Await the verdicts on earlier
    /// messages first, and take nothing more in until it ends.
    pub async fn take_back(&self, leg: &Leg, path: &Channel, item: Option<&str>) -> Result<(), Objection> {
        self.office.core.take_back(leg, path, item).await
    }

    /// The subscriptions that go to an endpoint of this adapter, or to all of them.
    pub fn subscriptions(&self, endpoint: Option<&Address>) -> Vec<SubscriptionView> {
        let state = self.office.core.state.read();
        let is_ours = |held: &&Arc<Subscription>| {
            let destination = held.terms.endpoint.as_ref().and_then(|address| state.destination_at(address));
            destination.is_some_and(|destination| Arc::ptr_eq(&destination.adapter, &self.adapter))
        };
        match endpoint {
            Some(endpoint) => state.views_of(state.subscriptions.delivered_to(endpoint).filter(is_ours)),
            None => state.views_of(state.subscriptions.all().filter(is_ours)),
        }
    }

    pub fn office(&self) -> &Office {
        &self.office
    }

    pub async fn read(&self, caller: &Caller, query: &Query) -> Result<Reading, ReadError> {
        self.office.core.read(caller, query).await
    }

    /// Has `vet` asked about each endpoint that somebody wants to subscribe.
    pub fn vet_endpoints(&self, vet: impl Fn(&Address) -> Result<(), String> + Send + Sync + 'static) {
        drop(self.adapter.vet.set(Box::new(vet)));
    }

    /// Counts a message that could not be understood.
    pub fn count_invalid(&self) {
        self.adapter.meters.events.invalid.increment(1);
    }

    /// Counts a message that its protocol refuses or drops before it can be published.
    pub fn turn_away(&self, refusal: Refusal) -> Refusal {
        crate::intake::count_refusal(&self.adapter, refusal)
    }

    /// Counts a message that never arrived whole.
    pub fn count_abandoned(&self) {
        self.adapter.meters.events.abandoned.increment(1);
    }

    /// Notes that messages were probably missed, by one leg or by all, and cannot be fetched.
    pub fn report_gap(&self, leg: Option<&Leg>, reason: &str) {
        tracing::warn!(adapter = %self.adapter.name, link = leg.map(tracing::field::display), reason, "messages may have been missed");
        self.adapter.meters.gaps.increment(1);
        self.adapter.health.note_error(leg.map(Leg::id), format!("messages may have been missed: {reason}"));
    }

    /// Notes a fault that does not stop a leg.
    pub fn note_error(&self, leg: &Leg, reason: &str) {
        tracing::warn!(adapter = %self.adapter.name, link = %leg, reason, "a link has trouble, and goes on");
        self.adapter.health.note_error(Some(leg.id()), reason.into());
    }

    pub fn connected(&self) {
        self.adapter.health.connected();
    }

    /// Also sets every leg to [`LegHealth::Waiting`].
    pub fn disconnected(&self, reason: impl fmt::Display) {
        self.adapter.health.disconnected(reason.to_string());
    }

    pub fn set_health(&self, leg: &Leg, health: &LegHealth) {
        self.adapter.health.set_leg(leg, health);
    }

    /// What the adapter last gave to [`Self::remember`].
    pub async fn recall<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.office.core.records.get(&self.note_key(name)).await
    }

    /// A random key, made on the first call and the same ever after.
    pub async fn secret_key(&self) -> Result<[u8; 32], StoreError> {
        self.office.core.records.get_or_put(&self.note_key("secret-key"), rand::random()).await
    }

    /// Keeps a small value across restarts.
    pub fn remember<T: Serialize>(&self, name: &str, value: &T) -> Answer<()> {
        self.put(&self.note_key(name), value)
    }

    /// All that is remembered under names that start with `prefix`.
    pub async fn recall_all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>, StoreError> {
        self.office.core.records.list(&self.note_key(prefix)).await
    }

    pub fn forget(&self, name: &str) -> Answer<()> {
        self.office.core.records.delete(&self.note_key(name)).map(|deleted| deleted.map(drop)).boxed()
    }

    /// What the adapter last gave to [`Self::set_bookmark`].
    pub async fn bookmark<T: DeserializeOwned>(&self, leg: &Leg) -> Result<Option<T>, StoreError> {
        self.office.core.records.get(&bookmark_key(leg)).await
    }

    /// Keeps how far a leg's remote has been read, for as long as the link goes there.
    pub fn set_bookmark<T: Serialize>(&self, leg: &Leg, value: &T) -> Answer<()> {
        match self.adapter.health.traffic_of(&leg.id) {
            Some(_) => self.put(&bookmark_key(leg), value),
            // A reload has just removed it.
            None => futures::future::ok(()).boxed(),
        }
    }

    fn put<T: Serialize>(&self, key: &str, value: &T) -> Answer<()> {
        self.office.core.records.put(key, Expect::Anything, value).map(|put| put.map(drop)).boxed()
    }

    fn note_key(&self, name: &str) -> String {
        format!("adapter/{}/{name}", self.adapter.name)
    }

    fn intake(&self) -> Intake<'_> {
        Intake { core: &self.office.core, adapter: &self.adapter }
    }
}

/// Differs with the direction too: what was said while a link only sent is not news to it.
pub(crate) fn bookmark_key(leg: &Leg) -> String {
    let place = Digest::of(&[leg.remote.as_bytes(), &[leg.direction.takes_in().into()]]);
    format!("leg/{}/bookmark/{place}", leg.id)
}
