//! Leases. One is a record that its holder keeps writing. No two clocks are compared.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::log::Log;
use crate::log::store::{Expect, StoreError};

const PREFIX: &str = "lease/";

pub(crate) struct Lease {
    key: String,
    holder: Holder,
    term: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
struct Holder(u64);

impl Lease {
    pub(crate) fn new(name: &str, term: Duration) -> Self {
        Self { key: format!("{PREFIX}{name}"), holder: Holder(rand::random()), term }
    }

    pub(crate) fn is_named_by(key: &str) -> bool {
        key.starts_with(PREFIX)
    }

    /// Whether nobody else holds it.
    pub(crate) async fn is_open(&self, log: &Log) -> Result<bool, StoreError> {
        Ok(self.opening(log).await?.is_some())
    }

    /// Takes or renews it, and tells until when no other can. Nothing, if another has it.
    pub(crate) async fn take(&self, log: &Log) -> Result<Option<Instant>, StoreError> {
        let began = Instant::now();
        let Some(expected) = self.opening(log).await? else { return Ok(None) };
        // Others count from later. The rest allows for clocks that run at different rates.
        Ok(log.records.put(&self.key, expected, &self.holder).await?.then(|| began + self.term.mul_f32(0.95)))
    }

    /// If this fails, it runs out.
    pub(crate) async fn give_up(&self, log: &Log) {
        if let Ok(Some(expected @ Expect::Revision(_))) = self.opening(log).await {
            drop(log.store.swap(self.key.clone(), expected, None).await);
        }
    }

    async fn opening(&self, log: &Log) -> Result<Option<Expect>, StoreError> {
        let Some(record) = log.store.record(self.key.clone()).await? else { return Ok(Some(Expect::Absent)) };
        let is_ours = serde_json::from_slice(&record.value).is_ok_and(|holder: Holder| holder == self.holder);
        let has_run_out = log.store.shared().and_then(|shared| shared.age_of(&self.key)) > Some(self.term);
        Ok((is_ours || has_run_out).then_some(Expect::Revision(record.revision)))
    }
}
