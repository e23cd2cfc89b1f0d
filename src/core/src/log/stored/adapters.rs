//! The adapters that a store has had, by which each is recognised when it is renamed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{AdapterId, Name};
use crate::policy::AdapterInfo;

/// An adapter as the settings last described it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Known {
    pub(crate) name: Name,
    pub(crate) kind: String,
    pub(crate) account: Option<String>,
}

impl Known {
    pub(crate) fn of(adapter: &AdapterInfo) -> Self {
        Self {
            name: adapter.name.clone(),
            kind: adapter.kind.to_owned(),
            account: adapter.account.clone(),
        }
    }

    fn has_account_of(&self, other: &Self) -> bool {
        self.kind == other.kind && self.account == other.account
    }

    fn has_name_of(&self, other: &Self) -> bool {
        self.kind == other.kind && self.name == other.name
    }
}

/// Every adapter that a store has had.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Register(pub(crate) BTreeMap<AdapterId, Known>);

/// The ids of a site's adapters, by their present names.
pub(crate) type AdapterIds = BTreeMap<Name, AdapterId>;

impl Register {
    /// Recognises each adapter by what has stayed the same, and enters those that are new.
    pub(crate) fn assign(&mut self, adapters: &[Known]) -> AdapterIds {
        let mut ids = AdapterIds::new();
        for is_same in [Known::eq, Known::has_account_of, Known::has_name_of] {
            for adapter in adapters {
                let unplaced = adapters
                    .iter()
                    .filter(|other| !ids.contains_key(&other.name));
                let rivals: Vec<&Known> =
                    unplaced.filter(|other| is_same(other, adapter)).collect();
                let free = self
                    .0
                    .iter()
                    .filter(|(id, _)| !ids.values().any(|taken| taken == *id));
                let candidates: Vec<_> =
                    free.filter(|(_, known)| is_same(known, adapter)).collect();
                if let [(id, _)] = candidates[..]
                    && rivals == [adapter]
                {
                    ids.insert(adapter.name.clone(), id.clone());
                }
            }
        }
        for adapter in adapters {
            let id = ids
                .entry(adapter.name.clone())
                .or_insert_with(|| self.unused_id(&adapter.name));
            self.0.insert(id.clone(), adapter.clone());
        }
        ids
    }

    fn unused_id(&self, name: &Name) -> AdapterId {
        let mut id = AdapterId(name.clone());
        while self.0.contains_key(&id) {
            id = AdapterId(Name::generate());
        }
        id
    }
}
