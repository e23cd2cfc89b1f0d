//! What each gateway tells the others about itself.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::adapter_state::Backlog;
use crate::gateway::Core;
use crate::health::Snapshot;
use crate::store::{Expect, StoreError};
use crate::{AdapterId, Digest, Name};

const PREFIX: &str = "member/";
/// Less than a lease lasts, so that its work is not left for one who is gone.
const GONE_AFTER: Duration = Duration::from_secs(8);

/// New for each run of the process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct MemberId(u64);

impl MemberId {
    pub(super) fn generate() -> Self {
        Self(rand::random())
    }

    fn key(self) -> String {
        format!("{PREFIX}{:016x}", self.0)
    }
}

/// Gateways of different versions read this during an upgrade, so new fields need defaults.
#[derive(Serialize, Deserialize)]
pub(super) struct Member {
    pub(super) id: MemberId,
    name: String,
    version: String,
    started: Timestamp,
    /// Those that it could hold. None, once it is stopping.
    pub(super) adapters: Vec<AdapterId>,
    pub(super) links: Digest,
    pub(super) held: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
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

impl Core {
    /// Tells the others how this gateway is, and takes their word for the adapters that they hold.
    pub(super) async fn exchange_reports(&self, started: Timestamp) -> Result<(), StoreError> {
        self.records.put(&self.cluster.id.key(), Expect::Anything, &self.own_report(started)).await?;
        let mut alive = Vec::new();
        for (key, member) in self.records.list_with_keys::<Arc<Member>>(PREFIX).await? {
            match self.store.shared().and_then(|shared| shared.age_of(&key)) {
                Some(age) if age > GONE_AFTER => drop(self.records.delete(&key).await?),
                _ => alive.push(member),
            }
        }
        for adapter in self.setup().adapters.values().filter(|adapter| !adapter.duty.is_ours()) {
            let held = alive.iter().flat_map(|member| &member.held).find(|held| held.adapter == adapter.id);
            adapter.health.mirror(held.map(|held| &held.health));
            *adapter.backlog_elsewhere.lock() = held.map(|held| held.backlog.clone()).unwrap_or_default();
        }
        *self.cluster.members.lock() = alive;
        Ok(())
    }

    pub(super) async fn strike_off(&self) -> Result<(), StoreError> {
        self.records.delete(&self.cluster.id.key()).await.map(drop)
    }

    fn own_report(&self, started: Timestamp) -> Member {
        let setup = self.setup();
        let ids = Vec::from_iter(self.cluster.tenures.lock().keys().cloned());
        let held = ids.iter().filter_map(|id| setup.adapter_with(id)).map(|adapter| Held {
            adapter: adapter.id.clone(),
            health: adapter.health.snapshot(),
            backlog: self.backlog_of(adapter),
        });
        Member {
            id: self.cluster.id,
            name: self.cluster.name.clone(),
            version: env!("CARGO_PKG_VERSION").into(),
            started,
            adapters: setup
                .adapters
                .values()
                .map(|adapter| &adapter.id)
                .filter(|it| !self.is_stopping() && !self.cluster.has_failed(it))
                .cloned()
                .collect(),
            links: Digest::of(&[format!("{:?}", setup.legs).as_bytes()]),
            held: held.collect(),
        }
    }

    /// None for a gateway that is alone.
    pub(crate) fn members(&self) -> Vec<MemberStatus> {
        let setup = self.setup();
        let status = |member: &Arc<Member>| {
            let mut holds = Vec::from_iter(member.held.iter().map(|held| setup.name_of(&held.adapter)));
            holds.sort();
            let (name, version, answering) =
                (member.name.clone(), member.version.clone(), member.id == self.cluster.id);
            MemberStatus { name, version, started: member.started, holds, answering }
        };
        let mut members: Vec<_> = self.cluster.members.lock().iter().map(status).collect();
        members.sort_by_key(|member| member.started);
        members
    }
}
