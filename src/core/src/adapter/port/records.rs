//! What an adapter keeps in the store beside events.

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Port;
use crate::cluster::Exclusive;
use crate::log::store::{Expect, Observer, StoreError, StoreFuture};
use crate::log::{ADAPTER_RECORDS, SigningKey, bookmark_key};
use crate::model::Leg;

impl Port {
    /// Keeps other gateways from what `name` stands for. The adapter's own tasks need a lock of
    /// their own first.
    pub async fn exclude_others(&self, name: &str) -> Result<Exclusive, StoreError> {
        self.control
            .services
            .locks
            .exclude_others(&self.record_key(name))
            .await
    }

    /// Tells `observe` the old and the new value, when another gateway remembers or forgets a name
    /// with this prefix.
    pub fn observe<T: DeserializeOwned>(
        &self,
        prefix: &str,
        observe: impl Fn([Option<T>; 2]) + Send + Sync + 'static,
    ) {
        let observer: Observer = Box::new(move |change| change.decoded().map(&observe));
        self.adapter
            .observers
            .lock()
            .push((self.record_key(prefix), observer));
    }

    /// What the adapter last gave to [`Self::remember`].
    pub async fn recall<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        self.control
            .services
            .log
            .records
            .get(&self.record_key(name))
            .await
    }

    /// Made on the first call, and the same ever after.
    pub async fn signing_key(&self) -> Result<SigningKey, StoreError> {
        SigningKey::open(
            &self.control.services.log.records,
            &self.record_key("secret-key"),
        )
        .await
    }

    /// Keeps a small value across restarts.
    pub fn remember<T: Serialize>(&self, name: &str, value: &T) -> StoreFuture<()> {
        self.put(&self.record_key(name), value)
    }

    /// All that is remembered under names that start with `prefix`.
    pub async fn recall_all<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<T>, StoreError> {
        self.control
            .services
            .log
            .records
            .list(&self.record_key(prefix))
            .await
    }

    pub fn forget(&self, name: &str) -> StoreFuture<()> {
        self.control
            .services
            .log
            .records
            .delete(&self.record_key(name))
            .map(|deleted| deleted.map(drop))
            .boxed()
    }

    /// What the adapter last gave to [`Self::set_bookmark`].
    pub async fn bookmark<T: DeserializeOwned>(&self, leg: &Leg) -> Result<Option<T>, StoreError> {
        self.control
            .services
            .log
            .records
            .get(&bookmark_key(leg))
            .await
    }

    /// Keeps how far a leg's remote has been read, for as long as the link goes there.
    pub fn set_bookmark<T: Serialize>(&self, leg: &Leg, value: &T) -> StoreFuture<()> {
        match self.adapter.monitor.health.traffic_of(&leg.id) {
            Some(_) => self.put(&bookmark_key(leg), value),
            // A reload has just removed it.
            None => futures::future::ok(()).boxed(),
        }
    }

    fn put<T: Serialize>(&self, key: &str, value: &T) -> StoreFuture<()> {
        self.control
            .services
            .log
            .records
            .put(key, Expect::Anything, value)
            .map(|put| put.map(drop))
            .boxed()
    }

    fn record_key(&self, name: &str) -> String {
        format!("{ADAPTER_RECORDS}{}/{name}", self.adapter.id)
    }
}
