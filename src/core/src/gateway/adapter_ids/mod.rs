//! The ids under which adapters keep their state. An adapter keeps its id when the settings give it
//! another name.

mod format_1;

use crate::log::Records;
use crate::log::stored::tables::ADAPTER_IDS;
use crate::log::stored::{AdapterIds, Known};
use crate::policy::AdapterInfo;
use crate::runtime::StartError;

/// Gives each adapter its id. It writes only if an adapter is new or has changed.
pub(crate) async fn assign_adapter_ids(
    records: &Records,
    adapters: &[AdapterInfo],
) -> Result<AdapterIds, StartError> {
    let adapters: Vec<Known> = adapters.iter().map(Known::of).collect();
    let key = ADAPTER_IDS.only();
    loop {
        let (stored, expected) = records.get_for_update(&key).await?;
        let mut register = match &stored {
            Some(register) => register.clone(),
            None => format_1::register_of(records, &adapters).await?,
        };
        let ids = register.assign(&adapters);

        if stored.as_ref() == Some(&register) || records.put_if(&key, expected, &register).await? {
            return Ok(ids);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::log::stored::Register;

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
