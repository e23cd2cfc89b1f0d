//! An adapter's table, copied into memory.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::RwLock;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::port::Port;
use crate::log::store::{Observer, StoreError};
use crate::log::stored::Table;

/// A table that can be read without waiting for the store.
///
/// - The copy changes only after the store has, so it never shows what a crash would undo.
/// - Once it is loaded, it also follows what other gateways write.
/// - Its user must let writes to one key take turns. Clones share one copy.
pub struct Mirror<K: 'static, V: 'static> {
    port: Port,
    table: &'static Table<K, V>,
    key_of: fn(&V) -> &K,
    copy: Arc<RwLock<HashMap<K, Arc<V>>>>,
}

impl<K, V> Mirror<K, V>
where
    K: Clone + Eq + Hash + Send + Sync,
    V: Serialize + DeserializeOwned + Send + Sync,
{
    /// It is empty until [`Self::load`] has ended.
    pub fn new(port: Port, table: &'static Table<K, V>, key_of: fn(&V) -> &K) -> Self {
        Self {
            port,
            table,
            key_of,
            copy: Arc::default(),
        }
    }

    pub async fn load(&self) -> Result<(), StoreError> {
        self.follow_other_gateways();
        let stored = self.port.records().list(&self.table.all()).await?;
        let mut copy = self.copy.write();
        for value in stored {
            // A value that is there already came from another gateway meanwhile, and is newer.
            copy.entry((self.key_of)(&value).clone())
                .or_insert_with(|| Arc::new(value));
        }
        Ok(())
    }

    fn follow_other_gateways(&self) {
        let copy = Arc::clone(&self.copy);
        let key_of = self.key_of;
        let observer: Observer = Box::new(move |change| {
            match change.decoded::<V>()? {
                [_, Some(new)] => copy.write().insert(key_of(&new).clone(), Arc::new(new)),
                [Some(old), None] => copy.write().remove(key_of(&old)),
                [None, None] => None,
            };
            Ok(())
        });
        let prefix = self.port.records().qualify(self.table.prefix());
        self.port.adapter.observers.lock().push((prefix, observer));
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
        let key = (self.key_of)(&value).clone();
        let records = self.port.records();
        records.put(&self.table.key(&key), &value).await?;
        self.copy.write().insert(key, Arc::new(value));
        Ok(())
    }

    pub async fn delete(&self, key: &K) -> Result<(), StoreError> {
        self.port.records().delete(&self.table.key(key)).await?;
        self.copy.write().remove(key);
        Ok(())
    }
}

impl<K, V> Clone for Mirror<K, V> {
    fn clone(&self) -> Self {
        Self {
            port: self.port.clone(),
            table: self.table,
            key_of: self.key_of,
            copy: Arc::clone(&self.copy),
        }
    }
}
