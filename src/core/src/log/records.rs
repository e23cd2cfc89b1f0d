//! Typed values in the store's records.

use std::sync::Arc;

use futures::TryFutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{Expect, Record, Store, StoreError, StoreFuture, decode};
use super::stored::tables::ADAPTER_RECORDS;
use super::stored::{Key, Prefix};
use crate::model::{AdapterId, Channel, Cursor, Entry, Scope};

/// The records of the core, or those of one adapter.
///
/// A write is queued by the call itself, and is synced when its future completes. Writes that are
/// queued together thus share a sync.
#[derive(Clone)]
pub struct Records {
    pub(crate) store: Arc<dyn Store>,
    /// It comes before each key, and is empty for the core.
    namespace: Arc<str>,
}

impl Records {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            namespace: Arc::default(),
        }
    }

    pub(crate) fn of_adapter(&self, adapter: &AdapterId) -> Self {
        Self {
            store: Arc::clone(&self.store),
            namespace: format!("{ADAPTER_RECORDS}{adapter}/").into(),
        }
    }

    /// Gives a key or a prefix as the store has it.
    pub(crate) fn qualify(&self, key: &str) -> String {
        [&self.namespace, key].concat()
    }

    pub async fn get<V: DeserializeOwned>(&self, key: &Key<V>) -> Result<Option<V>, StoreError> {
        let (value, _) = self.get_for_update(key).await?;
        Ok(value)
    }

    /// Gives a value, and what a write must expect, so that it fails if the record changes
    /// meanwhile.
    pub(crate) async fn get_for_update<V: DeserializeOwned>(
        &self,
        key: &Key<V>,
    ) -> Result<(Option<V>, Expect), StoreError> {
        let Some(record) = self.store.record(self.qualify(key.as_str())).await? else {
            return Ok((None, Expect::Absent));
        };
        let value = decode_record(&record)?;
        Ok((Some(value), Expect::Revision(record.revision)))
    }

    pub async fn list<V: DeserializeOwned>(
        &self,
        prefix: &Prefix<V>,
    ) -> Result<Vec<V>, StoreError> {
        let records = self.store.records(self.qualify(prefix.as_str())).await?;
        records.iter().map(decode_record).collect()
    }

    pub(crate) async fn list_with_keys<V: DeserializeOwned>(
        &self,
        prefix: &Prefix<V>,
    ) -> Result<Vec<(String, V)>, StoreError> {
        let records = self.store.records(self.qualify(prefix.as_str())).await?;
        records
            .into_iter()
            .map(|record| decode_record(&record).map(|value| (record.key, value)))
            .collect()
    }

    /// Lists in the order of the keys, from the first or from the one behind `after`.
    pub(crate) async fn page<V: DeserializeOwned>(
        &self,
        prefix: &Prefix<V>,
        after: Option<&Key<V>>,
        limit: usize,
    ) -> Result<Vec<V>, StoreError> {
        let prefix = self.qualify(prefix.as_str());
        let after = after
            .map(|key| self.qualify(key.as_str()))
            .unwrap_or_default();
        let records = self.store.records_after(prefix, after, limit).await?;
        records.iter().map(decode_record).collect()
    }

    pub fn put<V: Serialize>(&self, key: &Key<V>, value: &V) -> StoreFuture<()> {
        Box::pin(self.put_if(key, Expect::Anything, value).map_ok(drop))
    }

    /// Tells whether the record was as expected, and so was written.
    pub(crate) fn put_if<V: Serialize>(
        &self,
        key: &Key<V>,
        expected: Expect,
        value: &V,
    ) -> StoreFuture<bool> {
        match serde_json::to_vec(value) {
            Ok(value) => self
                .store
                .swap(self.qualify(key.as_str()), expected, Some(value)),
            Err(error) => Box::pin(std::future::ready(Err(StoreError::failed(error)))),
        }
    }

    pub fn delete<V>(&self, key: &Key<V>) -> StoreFuture<()> {
        Box::pin(self.delete_if(key, Expect::Anything).map_ok(drop))
    }

    /// Tells whether the record was as expected, and so was deleted.
    pub(crate) fn delete_if<V>(&self, key: &Key<V>, expected: Expect) -> StoreFuture<bool> {
        self.store.swap(self.qualify(key.as_str()), expected, None)
    }

    /// The record's value, which becomes `first` if it has none yet.
    pub(crate) async fn get_or_put<V>(&self, key: &Key<V>, first: V) -> Result<V, StoreError>
    where
        V: Serialize + DeserializeOwned,
    {
        loop {
            if let Some(value) = self.get(key).await? {
                return Ok(value);
            }
            if self.put_if(key, Expect::Absent, &first).await? {
                return Ok(first);
            }
        }
    }

    /// Changes a record that others may be changing too. One that holds the default is absent.
    pub(crate) async fn update<V>(
        &self,
        key: &Key<V>,
        change: impl Fn(&mut V),
    ) -> Result<(), StoreError>
    where
        V: Default + PartialEq + Serialize + DeserializeOwned,
    {
        loop {
            let (value, expected) = self.get_for_update(key).await?;
            let mut value = value.unwrap_or_default();
            change(&mut value);
            let written = if value == V::default() {
                self.delete_if(key, expected)
            } else {
                self.put_if(key, expected, &value)
            };
            if written.await? {
                return Ok(());
            }
        }
    }

    /// Finds the event at a cursor. For some stores this is cheaper than looking for the event by
    /// its id.
    pub(crate) async fn event_at(&self, cursor: Cursor) -> Result<Option<Entry>, StoreError> {
        event_at(&*self.store, cursor).await
    }

    /// Gives the cursor of a scope's oldest event, or the end of the log if there is none.
    pub(crate) async fn oldest_event_in(&self, scope: Scope) -> Result<Cursor, StoreError> {
        let page = self.store.read([scope].into(), Cursor::START, 1).await?;
        let oldest = page.entries.first();
        Ok(oldest.map_or(Cursor::END, |oldest| oldest.cursor))
    }
}

pub(crate) async fn event_at(
    store: &dyn Store,
    cursor: Cursor,
) -> Result<Option<Entry>, StoreError> {
    let everything = [Scope::tree(Channel::root())].into();
    let page = store.read(everything, cursor.just_before(), 1).await?;
    let mut entries = page.entries.into_iter();
    Ok(entries.find(|entry| entry.cursor == cursor))
}

pub(crate) fn decode_record<T: DeserializeOwned>(record: &Record) -> Result<T, StoreError> {
    decode(&record.value).map_err(|cause| StoreError::undecodable_record(&record.key, cause))
}
