//! An adapter's table, copied into memory.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::port::Port;
use crate::log::store::{Change, Observer, StoreError};
use crate::log::stored::Table;
use crate::log::{RecordObservers, Records};

/// A table that can be read without waiting for the store.
///
/// - The copy changes only after the store has, so it never shows what a crash would undo.
/// - It follows what other gateways write, and what other mirrors of the table do. An adapter that
///   restarts thus sees what its predecessor's last requests store.
/// - Its user must let writes to one key take turns.
pub struct Mirror<K: 'static, V: 'static> {
    records: Records,
    observers: Arc<RecordObservers>,
    table: &'static Table<K, V>,
    key_of: fn(&V) -> &K,
    copy: Arc<RwLock<HashMap<K, Arc<V>>>>,
    /// It alone changes the copy once that is loaded, and is told of changes while this lives.
    _observer: Arc<Observer>,
}

impl<K, V> Mirror<K, V>
where
    K: Clone + Eq + Hash + Send + Sync,
    V: Serialize + DeserializeOwned + Send + Sync,
{
    /// It lacks the earlier records until [`Self::load`] has ended.
    pub fn new(port: &Port, table: &'static Table<K, V>, key_of: fn(&V) -> &K) -> Self {
        let copy: Arc<RwLock<HashMap<K, Arc<V>>>> = Arc::default();
        let changed = Arc::clone(&copy);
        let observer: Arc<Observer> = Arc::new(Box::new(move |change| {
            match change.decoded::<V>()? {
                [_, Some(new)] => changed.write().insert(key_of(&new).clone(), Arc::new(new)),
                [Some(old), None] => changed.write().remove(key_of(&old)),
                [None, None] => None,
            };
            Ok(())
        }));
        let records = port.records();
        let observers = Arc::clone(&port.control.services.log.observers);
        observers.add(records.qualify(table.prefix()), &observer);
        Self {
            records,
            observers,
            table,
            key_of,
            copy,
            _observer: observer,
        }
    }

    pub async fn load(&self) -> Result<(), StoreError> {
        let stored = self.records.list(&self.table.all()).await?;
        let mut copy = self.copy.write();
        for value in stored {
            // A value that is there already came as a change, and so is at least as new.
            let key = (self.key_of)(&value).clone();
            copy.entry(key).or_insert_with(|| Arc::new(value));
        }
        Ok(())
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.copy.read().get(key).cloned()
    }

    pub fn count(&self) -> usize {
        self.copy.read().len()
    }

    pub fn keys_where(&self, is_wanted: impl Fn(&V) -> bool) -> Vec<K> {
        let copy = self.copy.read();
        let wanted = copy.iter().filter(|(_, value)| is_wanted(value));
        wanted.map(|(key, _)| key.clone()).collect()
    }

    pub async fn put(&self, value: V) -> Result<(), StoreError> {
        let key = (self.key_of)(&value);
        self.records.put(&self.table.key(key), &value).await?;
        self.announce(key, None, Some(&value))
    }

    pub async fn delete(&self, key: &K) -> Result<(), StoreError> {
        self.records.delete(&self.table.key(key)).await?;
        self.announce(key, self.get(key).as_deref(), None)
    }

    /// The store reports only what other gateways change.
    fn announce(&self, key: &K, old: Option<&V>, new: Option<&V>) -> Result<(), StoreError> {
        let encode = |value: &V| serde_json::to_vec(value).map_err(StoreError::failed);
        let old = old.map(encode).transpose()?;
        let new = new.map(encode).transpose()?;
        let key = self.records.qualify(self.table.key(key).as_str());
        let change = Change {
            key: &key,
            old: old.as_deref(),
            new: new.as_deref(),
        };
        self.observers
            .tell(change)
            .map_err(|cause| StoreError::undecodable_record(&key, cause))
    }
}
