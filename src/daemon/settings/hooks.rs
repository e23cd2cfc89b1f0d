//! The `[hook.NAME]` tables.

use std::collections::BTreeMap;

use windrose_core::model::Name;
use windrose_queue::ConfiguredHook;

use crate::adapters::Configured;
use crate::document::{InvalidSetting, Table};

pub(crate) type Hooks = BTreeMap<Name, ConfiguredHook>;

/// Reads the tables, and gives them to the adapter that serves hooks.
pub(super) fn read_hooks(
    tables: &Table<'_>,
    adapters: &mut BTreeMap<Name, Box<dyn Configured>>,
) -> Result<Hooks, InvalidSetting> {
    let mut queue = adapters.values_mut().find_map(|adapter| adapter.as_queue());
    let mut hooks = Hooks::new();
    for (name, table) in tables.named::<Name>()? {
        let hook = table.check(ConfiguredHook::new(table.read()?))?;
        let Some(queue) = &mut queue else {
            return Err(
                table.invalid("a hook needs an adapter; add [adapter.api] with type = \"queue\"")
            );
        };
        queue.add_hook(name.clone(), hook.clone());
        hooks.insert(name, hook);
    }
    Ok(hooks)
}
