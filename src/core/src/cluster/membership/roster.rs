//! What each gateway tells the others about itself.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::delivery::Backlog;
use crate::log::store::{Expect, StoreError};
use crate::model::{AdapterId, Digest, Leg, Name};
use crate::monitoring::Snapshot;

const PREFIX: &str = "member/";
/// Less than a lease lasts, so that its work is not left for one who is gone.
const GONE_AFTER: Duration = Duration::from_secs(8);

/// New for each run of the process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct MemberId(u64);

impl MemberId {
    pub(crate) fn generate() -> Self {
        Self(rand::random())
    }

    fn key(self) -> String {
        format!("{PREFIX}{:016x}", self.0)
    }
}

/// Gateways of different versions read this during an upgrade, so new fields need defaults.
#[derive(Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: MemberId,
    name: String,
    version: String,
    started: Timestamp,
    /// Those that it could hold. None, once it is stopping.
    pub(crate) adapters: Vec<AdapterId>,
    pub(crate) links: Digest,
    pub(crate) held: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Held {
    adapter: AdapterId,
    health: Snapshot,
    backlog: Backlog,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct MemberStatus {
    pub name: String,
    pub version: String,
    #[schemars(with = "String")]
    pub started: Timestamp,
    /// The adapters whose work it does.
    pub holds: Vec<Name>,
    /// It is the one that was asked.
    pub answering: bool,
}

impl Cluster {
    /// Tells the others how this gateway is, and takes their word for the adapters that they hold.
    pub(crate) async fn exchange_reports(&self, started: Timestamp) -> Result<(), StoreError> {
        self.log
            .records
            .put(&self.id.key(), Expect::Anything, &self.own_report(started))
            .await?;
        let mut alive = Vec::new();
        for (key, member) in self
            .log
            .records
            .list_with_keys::<Arc<Member>>(PREFIX)
            .await?
        {
            match self
                .log
                .store
                .shared()
                .and_then(|shared| shared.age_of(&key))
            {
                Some(age) if age > GONE_AFTER => drop(self.log.records.delete(&key).await?),
                _ => alive.push(member),
            }
        }
        for adapter in self
            .delivery
            .adapters()
            .all()
            .filter(|adapter| !adapter.ownership.is_ours())
        {
            let held = alive
                .iter()
                .flat_map(|member| &member.held)
                .find(|held| held.adapter == adapter.id);
            adapter.monitor.health.mirror(held.map(|held| &held.health));
            *adapter.backlog_elsewhere.lock() =
                held.map(|held| held.backlog.clone()).unwrap_or_default();
        }
        *self.members.lock() = alive;
        Ok(())
    }

    pub(crate) async fn remove_own_report(&self) -> Result<(), StoreError> {
        self.log.records.delete(&self.id.key()).await.map(drop)
    }

    fn own_report(&self, started: Timestamp) -> Member {
        let adapters = self.delivery.adapters();
        let ids = Vec::from_iter(self.held_leases.lock().keys().cloned());
        let held = ids
            .iter()
            .filter_map(|id| adapters.with_id(id))
            .map(|adapter| Held {
                adapter: adapter.id.clone(),
                health: adapter.monitor.health.snapshot(),
                backlog: self.delivery.backlog_of(adapter),
            });
        Member {
            id: self.id,
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started,
            adapters: adapters
                .all()
                .map(|adapter| &adapter.id)
                .filter(|it| !self.is_stopping() && !self.has_failed(it))
                .cloned()
                .collect(),
            links: Leg::fingerprint_of(&self.policy.setup().legs),
            held: held.collect(),
        }
    }

    /// None for a gateway that is alone.
    pub(crate) fn members(&self) -> Vec<MemberStatus> {
        let adapters = self.delivery.adapters();
        let status = |member: &Arc<Member>| {
            let mut holds = Vec::from_iter(
                member
                    .held
                    .iter()
                    .map(|held| adapters.name_of(&held.adapter)),
            );
            holds.sort();
            let name = member.name.clone();
            let version = member.version.clone();
            let answering = member.id == self.id;
            MemberStatus {
                name,
                version,
                started: member.started,
                holds,
                answering,
            }
        };
        let mut members: Vec<_> = self.members.lock().iter().map(status).collect();
        members.sort_by_key(|member| member.started);
        members
    }
}
