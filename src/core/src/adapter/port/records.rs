//! What an adapter keeps in the store beside events.

use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Port;
use crate::cluster::Exclusive;
use crate::log::store::{StoreError, StoreFuture};
use crate::log::stored::Prefix;
use crate::log::stored::tables::{ADAPTER_KEY, bookmarks};
use crate::log::{Records, SigningKey};
use crate::model::Leg;

impl Port {
    /// The adapter's own records. No other adapter sees them, and they outlast a new name.
    pub fn records(&self) -> Records {
        let records = &self.control.services.log.records;
        records.of_adapter(&self.adapter.id)
    }

    /// Keeps other gateways from some of the adapter's records. The adapter's own tasks need a lock
    /// of their own first.
    pub async fn exclude_others<V>(&self, from: &Prefix<V>) -> Result<Exclusive, StoreError> {
        let name = self.records().qualify(from.as_str());
        self.control.services.locks.exclude_others(&name).await
    }

    /// The key is made on the first call, and is the same ever after.
    pub async fn signing_key(&self) -> Result<SigningKey, StoreError> {
        SigningKey::open(&self.records(), ADAPTER_KEY).await
    }

    /// What the adapter last gave to [`Self::set_bookmark`].
    pub async fn bookmark<T: DeserializeOwned>(&self, leg: &Leg) -> Result<Option<T>, StoreError> {
        let key = bookmarks().key(leg);
        self.control.services.log.records.get(&key).await
    }

    /// Erases what the store's files still hold of earlier bookmarks, after a deleted message was taken out of one.
    pub fn erase_earlier_bookmarks(&self) -> StoreFuture<()> {
        self.control.services.log.store.erase_earlier_values()
    }

    /// Keeps how far a leg's remote has been read, for as long as the link goes there.
    pub fn set_bookmark<T: Serialize>(&self, leg: &Leg, value: &T) -> StoreFuture<()> {
        let records = &self.control.services.log.records;
        match self.adapter.monitor.health.traffic_of(&leg.id) {
            Some(_) => records.put(&bookmarks().key(leg), value),
            // A reload has just removed the leg.
            None => futures::future::ok(()).boxed(),
        }
    }
}
