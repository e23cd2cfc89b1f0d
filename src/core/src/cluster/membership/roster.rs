//! What each gateway tells the others about itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::Cluster;
use crate::log::store::StoreError;
use crate::log::stored::tables::MEMBERS;
use crate::log::stored::{Held, Member, MemberId};
use crate::model::{AdapterId, Leg, Name};

/// A silent gateway counts as gone before a lease runs out, so that no work is left for it.
const GONE_AFTER: Duration = Duration::from_secs(8);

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
        let report = Arc::new(self.own_report(started));
        let key = MEMBERS.key(&self.id);
        self.log.records.put(&key, &report).await?;
        let mut alive = Vec::new();
        for member in self.log.records.list(&MEMBERS.all()).await? {
            let key = MEMBERS.key(&member.id);
            let shared = self.log.store.shared();
            let age = shared.and_then(|shared| shared.age_of(key.as_str()));
            if age > Some(GONE_AFTER) {
                self.log.records.delete(&key).await?;
            } else {
                alive.push(member);
            }
        }
        for adapter in self.delivery.adapters().all() {
            if adapter.ownership.is_ours() {
                continue;
            }
            let held = alive
                .iter()
                .flat_map(|member| &member.held)
                .find(|held| held.adapter == adapter.id);
            adapter.monitor.health.mirror(held.map(|held| &held.health));
            let backlog = held.map(|held| held.backlog.clone()).unwrap_or_default();
            *adapter.backlog_elsewhere.lock() = backlog;
        }
        *self.members.lock() = alive;
        Ok(())
    }

    pub(crate) async fn remove_own_report(&self) -> Result<(), StoreError> {
        self.log.records.delete(&MEMBERS.key(&self.id)).await
    }

    fn own_report(&self, started: Timestamp) -> Member {
        let adapters = self.delivery.adapters();
        let ids: Vec<AdapterId> = self.held_leases.lock().keys().cloned().collect();
        let held = ids
            .iter()
            .filter_map(|id| adapters.with_id(id))
            .map(|adapter| Held {
                adapter: adapter.id.clone(),
                health: adapter.monitor.health.snapshot(),
                backlog: self.delivery.backlog_of(adapter),
            });
        let available = adapters
            .all()
            .map(|adapter| &adapter.id)
            .filter(|id| !self.is_stopping() && !self.has_failed(id));
        Member {
            id: self.id,
            name: self.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started,
            adapters: available.cloned().collect(),
            links: Leg::fingerprint_of(&self.policy.setup().legs),
            held: held.collect(),
        }
    }

    pub(crate) fn own_id(&self) -> MemberId {
        self.id
    }

    /// The gateways that are alive, this one included.
    pub(crate) fn member_ids(&self) -> BTreeSet<MemberId> {
        self.members.lock().iter().map(|member| member.id).collect()
    }

    /// Lists the gateways, the oldest first. The list is empty for a gateway that is alone.
    pub(crate) fn members(&self) -> Vec<MemberStatus> {
        let adapters = self.delivery.adapters();
        let status = |member: &Arc<Member>| {
            let held = member.held.iter();
            let mut holds: Vec<Name> = held.map(|held| adapters.name_of(&held.adapter)).collect();
            holds.sort();
            MemberStatus {
                name: member.name.clone(),
                version: member.version.clone(),
                started: member.started,
                holds,
                answering: member.id == self.id,
            }
        };
        let mut members: Vec<_> = self.members.lock().iter().map(status).collect();
        members.sort_by_key(|member| member.started);
        members
    }
}
