//! Recognising the adapters of a store in format 1, which kept their records under their names and
//! noted no types.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::Records;
use crate::log::stored::tables::{ADAPTER_KEY, ADAPTER_RECORDS, split_adapter_key};
use crate::log::stored::{Known, Register};
use crate::model::{AdapterId, Name};
use crate::runtime::StartError;

/// Each adapter of these types had a key for signing, and some had no other record.
const SIGNING_TYPES: [&str; 3] = ["queue", "websub", "email"];

/// The names of each adapter's records.
type Stored = BTreeMap<Name, BTreeSet<String>>;

/// Works out the register that format 1 did not keep. It is empty for a new store.
pub(crate) async fn register_of(
    records: &Records,
    adapters: &[Known],
) -> Result<Register, StartError> {
    let mut stored = Stored::new();
    for record in records.store.records(ADAPTER_RECORDS.to_owned()).await? {
        if let Some((adapter, name)) = split_adapter_key(&record.key) {
            stored.entry(adapter).or_default().insert(name.to_owned());
        }
    }
    recognise(stored, adapters)
}

fn recognise(mut stored: Stored, adapters: &[Known]) -> Result<Register, StartError> {
    let mut register = Register::default();
    let mut enter =
        |name: &Name, adapter: &Known| register.0.insert(AdapterId(name.clone()), adapter.clone());
    let mut signers: Vec<&Known> = Vec::new();
    let (named_alike, others): (Vec<&Known>, Vec<&Known>) = adapters
        .iter()
        .partition(|adapter| stored.contains_key(&adapter.name));
    for adapter in named_alike {
        stored.remove(&adapter.name);
        enter(&adapter.name, adapter);
    }
    for adapter in others {
        let earlier = names_where(&stored, |records| {
            records.iter().any(|record| is_written_by(record, adapter))
        });
        match (&earlier[..], SIGNING_TYPES.contains(&adapter.kind.as_str())) {
            ([name], _) => {
                stored.remove(name);
                enter(name, adapter);
            }
            ([], true) => signers.push(adapter),
            (_, true) => return Err(unclear(&earlier)),
            (_, false) => {}
        }
    }
    let earlier = names_where(&stored, |records| records.iter().eq([ADAPTER_KEY]));
    match (&earlier[..], &signers[..]) {
        ([], _) | (_, []) => {}
        ([name], [adapter]) => {
            enter(name, adapter);
        }
        _ => return Err(unclear(&earlier)),
    }
    Ok(register)
}

fn names_where(stored: &Stored, fits: impl Fn(&BTreeSet<String>) -> bool) -> Vec<Name> {
    stored
        .iter()
        .filter(|(_, records)| fits(records))
        .map(|(name, _)| name.clone())
        .collect()
}

fn is_written_by(record: &str, adapter: &Known) -> bool {
    let (folder, rest) = record.split_once('/').unwrap_or((record, ""));
    match adapter.kind.as_str() {
        "queue" => ["queue", "holding"].contains(&folder),
        "websub" => ["callback", "ping", "entries"].contains(&folder),
        "email" => ["bounces", "errand", "posting"].contains(&folder),
        "xmpp-component" => folder == "contact",
        "zephyr-client" => folder == "port" && adapter.account.as_deref() == Some(rest),
        "zephyr-server" => {
            ["hosts", "location"].contains(&folder) || (folder == "port" && !rest.contains('@'))
        }
        _ => false,
    }
}

/// A wrong guess would change the secrets that an adapter has given out.
fn unclear(earlier: &[Name]) -> StartError {
    let names: Vec<&str> = earlier.iter().map(Name::as_str).collect();
    StartError::new(format!(
        "Windrose 0.1 had adapters that the settings no longer name ({}), and it is unclear what they are now; \
         start once with the adapters that 0.1 last ran with, and rename or add adapters after that",
        names.join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::super::tests::{adapters, assigned};
    use super::*;

    fn ids(keys: &str, settings: &str) -> Option<String> {
        let mut stored = Stored::new();
        for (adapter, record) in keys.split(' ').filter_map(|key| key.split_once('/')) {
            stored
                .entry(adapter.parse().unwrap())
                .or_default()
                .insert(record.to_owned());
        }
        let mut register = recognise(stored, &adapters(settings)).ok()?;
        Some(assigned(&mut register, settings).join(" "))
    }

    #[test]
    fn adapters_that_are_renamed_with_the_upgrade_are_found_by_their_records() {
        let signers = "api/secret-key hub/secret-key";
        let zephyr = "one/port/a@R two/port/b@R server/port/127.0.0.1:9";
        for (keys, settings, expected) in [
            (
                signers,
                "api:queue hub:websub mail:email",
                Some("api hub mail"),
            ),
            (signers, "api:queue", Some("api")),
            (signers, "rest:queue hub:websub", Some("api hub")),
            (signers, "rest:queue push:websub", None),
            (
                &format!("{signers} hub/callback/1"),
                "rest:queue push:websub",
                Some("api hub"),
            ),
            (
                &format!("{signers} hub/callback/1 old/callback/1"),
                "api:queue push:websub",
                None,
            ),
            (
                zephyr,
                "x:zephyr-client:b@R y:zephyr-server z:zephyr-client:c@R",
                Some("two server z"),
            ),
        ] {
            assert_eq!(
                ids(keys, settings).as_deref(),
                expected,
                "{keys} as {settings}"
            );
        }
    }
}
