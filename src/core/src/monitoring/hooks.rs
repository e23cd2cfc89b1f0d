//! The requests that hooks have refused, since a tool seldom shows anybody its answer.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::health::TimedError;
use crate::model::Name;

/// Anybody can send a wrong secret, so one refusal must not mark a quiet hook for good.
const FAILING_FOR: SignedDuration = SignedDuration::from_hours(24);

/// What one hook has refused on this gateway.
#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct HookStatus {
    pub name: Name,
    pub refused: u64,
    pub last_refusal: TimedError,
    /// It has taken a request since its last refusal.
    pub recovered: bool,
}

impl HookStatus {
    /// Whether it has refused its last request, and did so lately.
    pub fn is_failing(&self, now: Timestamp) -> bool {
        !self.recovered && now.duration_since(self.last_refusal.time) < FAILING_FOR
    }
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
            recovered: false,
            last_refusal: TimedError {
                time: Timestamp::now(),
                reason,
            },
        };
        all.insert(hook.clone(), status);
    }

    pub(crate) fn note_success(&self, hook: &Name) {
        if let Some(status) = self.0.lock().get_mut(hook) {
            status.recovered = true;
        }
    }

    pub(crate) fn retain(&self, is_kept: impl Fn(&Name) -> bool) {
        self.0.lock().retain(|hook, _| is_kept(hook));
    }

    pub(crate) fn all(&self) -> Vec<HookStatus> {
        self.0.lock().values().cloned().collect()
    }
}
