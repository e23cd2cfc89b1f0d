//! The requests that hooks have refused, since a tool seldom shows anybody its answer.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::health::TimedError;
use crate::model::Name;

/// What one hook has refused on this gateway.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct HookStatus {
    pub name: Name,
    pub refused: u64,
    pub last_refusal: TimedError,
}

#[derive(Default)]
pub(crate) struct HookRefusals(Mutex<BTreeMap<Name, HookStatus>>);

impl HookRefusals {
    pub(crate) fn note(&self, hook: &Name, reason: String) {
        let mut all = self.0.lock();
        let earlier = all.get(hook).map_or(0, |status| status.refused);
        let status = HookStatus {
            name: hook.clone(),
            refused: earlier + 1,
            last_refusal: TimedError {
                time: Timestamp::now(),
                reason,
            },
        };
        all.insert(hook.clone(), status);
    }

    pub(crate) fn retain(&self, is_kept: impl Fn(&Name) -> bool) {
        self.0.lock().retain(|hook, _| is_kept(hook));
    }

    pub(crate) fn all(&self) -> Vec<HookStatus> {
        self.0.lock().values().cloned().collect()
    }
}
