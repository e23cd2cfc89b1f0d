//! Where a site's people and groups come from, if not from its settings alone.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::model::{Address, Reason};

/// A directory, such as an LDAP server.
pub trait DirectorySource: fmt::Debug + Send + Sync {
    /// Gives all of its people and groups, or fails. It never gives some.
    fn fetch(&self) -> BoxFuture<'_, Result<DirectoryEntries, Reason>>;
}

#[derive(Debug, Clone)]
pub struct DirectorySettings {
    pub source: Arc<dyn DirectorySource>,
    pub refresh: Duration,
    /// The scheme of the addresses that it gives to people.
    pub address_scheme: &'static str,
}

/// All that a directory has said. The serde form is the stored format.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DirectoryEntries {
    pub people: Vec<PersonEntry>,
    pub groups: Vec<GroupEntry>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PersonEntry {
    /// It is spelled as the directory has it.
    pub name: String,
    /// Each is spelled as its protocol would.
    pub addresses: Vec<Address>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GroupEntry {
    pub name: String,
    /// Its direct members, by their places in [`DirectoryEntries::people`].
    pub people: Vec<u32>,
    /// The groups that are its members, by their places in [`DirectoryEntries::groups`].
    pub groups: Vec<u32>,
}
