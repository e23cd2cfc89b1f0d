//! The ids under which adapters keep their state. An adapter keeps its id when the settings give it
//! another name.

mod format_1;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::log::store::Expect;
use crate::log::{Records, decode_record};
use crate::model::{AdapterId, Name};
use crate::policy::AdapterInfo;
use crate::runtime::StartError;

const RECORD: &str = "adapter-ids";

/// An adapter as the settings last described it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Known {
    name: Name,
    kind: String,
    account: Option<String>,
}

impl Known {
    fn of(adapter: &AdapterInfo) -> Self {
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
struct Register(BTreeMap<AdapterId, Known>);

/// The ids of a site's adapters, by their present names.
pub(crate) type AdapterIds = BTreeMap<Name, AdapterId>;

impl Register {
    /// Recognises each adapter by what has stayed the same, and enters those that are new.
    fn assign(&mut self, adapters: &[Known]) -> AdapterIds {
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

/// It writes only if an adapter is new or has changed.
pub(crate) async fn assign_adapter_ids(
    records: &Records,
    adapters: &[AdapterInfo],
) -> Result<AdapterIds, StartError> {
    let adapters: Vec<Known> = adapters.iter().map(Known::of).collect();
    loop {
        let record = records.0.record(RECORD.to_owned()).await?;
        let stored: Option<Register> = record.as_ref().map(decode_record).transpose()?;
        let mut register = match &stored {
            Some(register) => register.clone(),
            None => format_1::register_of(records, &adapters).await?,
        };
        let ids = register.assign(&adapters);
        let expected = record.map_or(Expect::Absent, |record| Expect::Revision(record.revision));
        if stored.as_ref() == Some(&register) || records.put(RECORD, expected, &register).await? {
            return Ok(ids);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is `NAME:TYPE` or `NAME:TYPE:ACCOUNT`.
    pub(crate) fn adapters(written: &str) -> Vec<Known> {
        let read = |adapter: &str| {
            let mut parts = adapter.split(':').map(str::to_owned);
            Known {
                name: parts.next().unwrap().parse().unwrap(),
                kind: parts.next().unwrap(),
                account: parts.next(),
            }
        };
        written.split(' ').map(read).collect()
    }

    pub(crate) fn assigned(register: &mut Register, written: &str) -> Vec<String> {
        let adapters = adapters(written);
        let ids = register.assign(&adapters);
        adapters
            .iter()
            .map(|adapter| ids[&adapter.name].to_string())
            .collect()
    }

    #[test]
    fn an_adapter_is_recognised_by_its_account_or_else_by_its_name() {
        for (later, ids) in [
            ("rest:queue push:websub a:bot:1 b:bot:2", "api hub a b"),
            ("hub:queue api:websub b:bot:1 a:bot:2", "api hub a b"),
            ("x:bot:2 y:bot:1", "b a"),
            ("a:bot:3 c:bot:4", "a c"),
            ("a:bot:1 second:bot:1", "a second"),
            ("x:bot:1 y:bot:1", "x y"),
        ] {
            let mut register = Register::default();
            assigned(&mut register, "api:queue hub:websub a:bot:1 b:bot:2");
            assert_eq!(assigned(&mut register, later).join(" "), ids, "{later}");
            assert_eq!(
                assigned(&mut register, later).join(" "),
                ids,
                "{later} again"
            );
        }
    }

    #[test]
    fn a_new_adapter_gets_nothing_of_the_one_whose_name_it_takes() {
        let mut register = Register::default();
        assigned(&mut register, "api:queue");
        let ids = assigned(&mut register, "rest:queue api:email");
        assert!(ids[0] == "api" && ids[1] != "api");
        assert_eq!(assigned(&mut register, "rest:queue api:email"), ids);
    }
}
