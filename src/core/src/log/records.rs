//! Typed values in the store's records.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::{Expect, Record, Store, StoreError, StoreFuture, decode};
use crate::model::{Channel, Cursor, Entry, Scope};

#[derive(Clone)]
pub(crate) struct Records(pub(crate) Arc<dyn Store>);

impl Records {
    pub(crate) async fn get<T: DeserializeOwned>(
        &self,
        key: &str,
    ) -> Result<Option<T>, StoreError> {
        self.0
            .record(key.to_owned())
            .await?
            .as_ref()
            .map(decode_record)
            .transpose()
    }

    pub(crate) async fn list<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<T>, StoreError> {
        self.0
            .records(prefix.to_owned())
            .await?
            .iter()
            .map(decode_record)
            .collect()
    }

    pub(crate) async fn page<T: DeserializeOwned>(
        &self,
        prefix: &str,
        after: String,
        limit: usize,
    ) -> Result<Vec<T>, StoreError> {
        self.0
            .records_after(prefix.to_owned(), after, limit)
            .await?
            .iter()
            .map(decode_record)
            .collect()
    }

    pub(crate) async fn list_with_keys<T: DeserializeOwned>(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, T)>, StoreError> {
        let records = self.0.records(prefix.to_owned()).await?;
        records
            .into_iter()
            .map(|record| decode_record(&record).map(|value| (record.key, value)))
            .collect()
    }

    pub(crate) fn put<T: Serialize>(
        &self,
        key: &str,
        expected: Expect,
        value: &T,
    ) -> StoreFuture<bool> {
        match serde_json::to_vec(value) {
            Ok(value) => self.0.swap(key.to_owned(), expected, Some(value)),
            Err(error) => Box::pin(std::future::ready(Err(StoreError::failed(error)))),
        }
    }

    /// The record's value, which becomes `first` if it has none yet.
    pub(crate) async fn get_or_put<T>(&self, key: &str, first: T) -> Result<T, StoreError>
    where
        T: Serialize + DeserializeOwned,
    {
        loop {
            if let Some(value) = self.get(key).await? {
                return Ok(value);
            }
            if self.put(key, Expect::Absent, &first).await? {
                return Ok(first);
            }
        }
    }

    /// Changes a record that others may be changing too. One that holds the default is absent.
    pub(crate) async fn update<T>(
        &self,
        key: &str,
        change: impl Fn(&mut T),
    ) -> Result<(), StoreError>
    where
        T: Default + PartialEq + Serialize + DeserializeOwned,
    {
        loop {
            let record = self.0.record(key.to_owned()).await?;
            let mut value: T = record
                .as_ref()
                .map(decode_record)
                .transpose()?
                .unwrap_or_default();
            change(&mut value);
            let expected =
                record.map_or(Expect::Absent, |record| Expect::Revision(record.revision));
            let is_default = value == T::default();
            let written = if is_default {
                self.0.swap(key.to_owned(), expected, None)
            } else {
                self.put(key, expected, &value)
            };
            if written.await? {
                return Ok(());
            }
        }
    }

    /// Cheaper for some stores than looking for its id.
    pub(crate) async fn event_at(&self, cursor: Cursor) -> Result<Option<Entry>, StoreError> {
        let page = self
            .0
            .read(
                [Scope::tree(Channel::root())].into(),
                cursor.just_before(),
                1,
            )
            .await?;
        Ok(page
            .entries
            .into_iter()
            .find(|entry| entry.cursor == cursor))
    }

    /// The end of the log, if there is none.
    pub(crate) async fn oldest_event_in(&self, scope: Scope) -> Result<Cursor, StoreError> {
        let page = self.0.read([scope].into(), Cursor::START, 1).await?;
        Ok(page
            .entries
            .first()
            .map_or(Cursor::END, |oldest| oldest.cursor))
    }

    pub(crate) fn delete(&self, key: &str) -> StoreFuture<bool> {
        self.0.swap(key.to_owned(), Expect::Anything, None)
    }
}

pub(crate) fn decode_record<T: DeserializeOwned>(record: &Record) -> Result<T, StoreError> {
    decode(&record.value).map_err(|cause| StoreError::undecodable_record(&record.key, cause))
}
