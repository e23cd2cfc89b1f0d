//! An adapter's table, copied into memory.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::port::Port;
use crate::log::store::{Change, Observer, StoreError};
use crate::log::stored::Table;
use crate::log::{Log, Records, await_everywhere};

/// A table that can be read without waiting for the store.
///
/// - The copy changes only after the store has, so it never shows what a crash would undo.
/// - It follows what other gateways write, and what other mirrors of the table do. An adapter that
///   restarts thus sees what its predecessor's last requests store.
/// - Its user must let writes to one key take turns.
pub struct Mirror<K: 'static, V: 'static> {
    records: Records,
    log: Arc<Log>,
    table: &'static Table<K, V>,
    key_of: fn(&V) -> &K,
    copy: Arc<RwLock<Contents<K, V>>>,
    /// It alone changes the copy once that is loaded, and is told of changes while this lives.
    _observer: Arc<Observer>,
}

struct Contents<K, V> {
    values: HashMap<K, Arc<V>>,
    /// The keys that have changed while the earlier records are not loaded yet. What is being
    /// loaded may be older than those changes.
    changed_before_load: Option<HashSet<K>>,
}

impl<K: Clone + Eq + Hash, V> Contents<K, V> {
    fn set(&mut self, key: K, value: Option<V>) {
        if let Some(changed) = &mut self.changed_before_load {
            changed.insert(key.clone());
        }
        match value {
            Some(value) => self.values.insert(key, Arc::new(value)),
            None => self.values.remove(&key),
        };
    }
}

impl<K, V> Mirror<K, V>
where
    K: Clone + Eq + Hash + Send + Sync,
    V: Serialize + DeserializeOwned + Send + Sync,
{
    /// It lacks the earlier records until [`Self::load`] has ended.
    pub fn new(port: &Port, table: &'static Table<K, V>, key_of: fn(&V) -> &K) -> Self {
        let copy = Arc::new(RwLock::new(Contents {
            values: HashMap::new(),
            changed_before_load: Some(HashSet::new()),
        }));
        let changed = Arc::clone(&copy);
        let observer: Arc<Observer> = Arc::new(Box::new(move |change| {
            let [old, new] = change.decoded::<V>()?;
            if let Some(value) = new.as_ref().or(old.as_ref()) {
                let key = key_of(value).clone();
                changed.write().set(key, new);
            }
            Ok(())
        }));
        let records = port.records();
        let log = Arc::clone(&port.control.services.log);
        log.observers
            .add(records.qualify(table.prefix()), &observer);
        Self {
            records,
            log,
            table,
            key_of,
            copy,
            _observer: observer,
        }
    }

    pub async fn load(&self) -> Result<(), StoreError> {
        let stored = self.records.list(&self.table.all()).await?;
        let mut copy = self.copy.write();
        let changed = copy.changed_before_load.take().unwrap_or_default();
        for value in stored {
            let key = (self.key_of)(&value);
            if !changed.contains(key) {
                copy.values.insert(key.clone(), Arc::new(value));
            }
        }
        Ok(())
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.copy.read().values.get(key).cloned()
    }

    pub fn count(&self) -> usize {
        self.copy.read().values.len()
    }

    pub fn keys_where(&self, is_wanted: impl Fn(&V) -> bool) -> Vec<K> {
        let copy = self.copy.read();
        let wanted = copy.values.iter().filter(|(_, value)| is_wanted(value));
        wanted.map(|(key, _)| key.clone()).collect()
    }

    pub async fn put(&self, value: V) -> Result<(), StoreError> {
        self.change((self.key_of)(&value), Some(&value)).await
    }

    pub async fn delete(&self, key: &K) -> Result<(), StoreError> {
        self.change(key, None).await
    }

    async fn change(&self, key: &K, new: Option<&V>) -> Result<(), StoreError> {
        let encode = |value: &V| serde_json::to_vec(value).map_err(StoreError::failed);
        let old = self.get(key).as_deref().map(encode).transpose()?;
        let new = new.map(encode).transpose()?;
        let key = self.records.qualify(self.table.key(key).as_str());
        let store = &*self.log.store;
        let written = self
            .log
            .fence
            .write(store, key.clone(), new.clone())
            .await?;
        // The store reports only what other gateways change.
        let change = Change {
            key: &key,
            old: old.as_deref(),
            new: new.as_deref(),
        };
        let told = self.log.observers.tell(change);
        await_everywhere(store, [written]).await;
        told.map_err(|cause| StoreError::undecodable_record(&key, cause))
    }
}
