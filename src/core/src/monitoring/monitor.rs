//! All that is observed of one adapter.

use std::sync::Arc;

use super::health::Health;
use super::hooks::HookRefusals;
use super::metrics::AdapterMetrics;
use super::traffic::Traffic;
use crate::model::{Leg, Name};

pub(crate) struct AdapterMonitor {
    pub(crate) health: Health,
    pub(crate) hook_refusals: HookRefusals,
    pub(crate) metrics: AdapterMetrics,
    pub(crate) traffic: Arc<Traffic>,
}

impl AdapterMonitor {
    /// `is_ours` says that this gateway does the adapter's work.
    pub(crate) fn new(name: &Name, is_ours: bool, metrics: AdapterMetrics) -> Self {
        Self {
            health: Health::new(name.clone(), is_ours),
            hook_refusals: HookRefusals::default(),
            metrics,
            traffic: Arc::default(),
        }
    }

    pub(crate) fn note_link_refusal(&self, leg: &Leg, reason: String) {
        self.health.note_refusal(leg, reason);
        self.metrics.link_refusals.increment(1);
    }
}
