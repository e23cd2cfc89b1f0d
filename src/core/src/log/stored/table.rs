//! Typed keys for the store's records.

use std::marker::PhantomData;

/// A version of the store's format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    V1 = 1,
    V2 = 2,
}

/// One kind of record, whose key is made of a `K` and whose value is a `V`.
///
/// - The keys and the serde form of `V` are part of the store's format. A change to either raises
///   the table's `version`, and what an earlier version wrote must still be read.
/// - Each table has a golden file for its version, and one for each earlier version that was
///   released. The file of a released version never changes.
pub struct Table<K: ?Sized, V> {
    prefix: &'static str,
    version: Format,
    name_of: fn(&K) -> String,
    value: PhantomData<fn() -> V>,
}

/// The key of one record.
pub struct Key<V>(String, PhantomData<fn() -> V>);

/// The start that the keys of some of a table's records share.
pub struct Prefix<V>(String, PhantomData<fn() -> V>);

impl<K: ?Sized, V> Table<K, V> {
    /// A record's key is `prefix`, followed by what `name_of` gives.
    pub const fn new(prefix: &'static str, version: Format, name_of: fn(&K) -> String) -> Self {
        Self {
            prefix,
            version,
            name_of,
            value: PhantomData,
        }
    }

    pub const fn prefix(&self) -> &'static str {
        self.prefix
    }

    /// The format that gave its records their present shape.
    pub fn version(&self) -> Format {
        self.version
    }

    pub fn key(&self, of: &K) -> Key<V> {
        Key([self.prefix, &(self.name_of)(of)].concat(), PhantomData)
    }

    pub fn all(&self) -> Prefix<V> {
        self.starting_with("")
    }

    /// Selects the records whose names start so.
    pub fn starting_with(&self, start: &str) -> Prefix<V> {
        Prefix([self.prefix, start].concat(), PhantomData)
    }
}

impl<V> Table<(), V> {
    /// Makes a table of one record, whose key is `key`.
    pub const fn single(key: &'static str, version: Format) -> Self {
        Self::new(key, version, |()| String::new())
    }

    pub fn only(&self) -> Key<V> {
        self.key(&())
    }
}

impl<V> Key<V> {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<V> Prefix<V> {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}
