//! How each adapter and link is doing.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Answer, Desk, PAGE};
use crate::adapter_state::AdapterState;
use crate::delivery::{Destination, Target};
use crate::gateway::Core;
use crate::health::{Noted, Troubles};
use crate::state::State;
use crate::store::Entry;
use crate::{Channel, Direction, Leg, LegHealth, MemberStatus, Minute, Name};

/// A backlog is counted by reading it, so the count stops here.
const COUNT_UP_TO: usize = 10_000;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Status {
    pub adapters: Vec<AdapterStatus>,
    pub links: Vec<LinkStatus>,
    pub dead_letters: usize,
    /// New events are refused for lack of space.
    pub store_full: bool,
    /// This gateway has refused its settings file as it was then, and runs on earlier settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_reload: Option<Noted>,
    /// The gateways that share the store.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AdapterStatus {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub state: Condition,
    /// Endpoints for which events wait.
    pub endpoints_waiting: usize,
    pub backlog_oldest_seconds: u64,
    #[serde(flatten)]
    pub troubles: Troubles,
    #[serde(skip)]
    pub last_hour: Vec<Minute>,
}

/// One for each class, room or node.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LinkStatus {
    pub name: Name,
    pub adapter: Name,
    pub remote: String,
    pub direction: Direction,
    pub state: Condition,
    pub backlog: usize,
    pub backlog_oldest_seconds: u64,
    #[serde(flatten)]
    pub troubles: Troubles,
    #[serde(skip)]
    pub last_hour: Vec<Minute>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Up,
    /// Connected, but some link is not up.
    Degraded,
    SendOnly,
    /// It refuses events, which are held.
    Broken,
    /// Its room or node is open to more people than its channel, so its events are held.
    Held,
    /// An administrator holds its events.
    Paused,
    Down,
}

impl Desk {
    pub async fn status(&self) -> Answer<Status> {
        let dead_letters = self.count_dead().await?;
        let (setup, mut links) = (self.core.setup(), Vec::new());
        for leg in &setup.legs {
            if let Some(adapter) = setup.adapters.get(&leg.adapter) {
                links.push(self.link_status(leg, adapter).await?);
            }
        }
        let adapters = setup.adapters.values().map(|adapter| self.adapter_status(adapter)).collect();
        let store_full = self.core.store.usage().await?.is_full;
        let failed_reload = self.core.failed_reload.lock().clone();
        Ok(Status { adapters, links, dead_letters, store_full, failed_reload, members: self.core.members() })
    }

    fn adapter_status(&self, adapter: &Arc<AdapterState>) -> AdapterStatus {
        let backlog = self.core.backlog_of(adapter);
        AdapterStatus {
            name: adapter.name.clone(),
            kind: adapter.kind,
            state: match (adapter.health.is_up(), adapter.health.is_connected()) {
                (true, _) => Condition::Up,
                (false, true) => Condition::Degraded,
                (false, false) => Condition::Down,
            },
            endpoints_waiting: backlog.endpoints,
            backlog_oldest_seconds: backlog.oldest.as_secs(),
            last_hour: adapter.traffic.last_hour(backlog.oldest.as_secs()),
            troubles: adapter.health.troubles(None),
        }
    }

    async fn link_status(&self, leg: &Leg, adapter: &AdapterState) -> Answer<LinkStatus> {
        let destination = self.core.destination(&Target::Leg(leg.id.clone()));
        let (backlog, oldest) = match &destination {
            Some(destination) => self.core.count_waiting(destination).await?,
            None => (0, None),
        };
        let state = match *adapter.health.watch(&Target::Leg(leg.id.clone())).borrow() {
            LegHealth::Waiting | LegHealth::Down(_) => Condition::Down,
            LegHealth::Held(_) => Condition::Held,
            _ if self.core.state.read().is_paused(&Target::Leg(leg.id.clone())) => Condition::Paused,
            _ if destination.as_ref().is_some_and(|destination| destination.progress.lock().is_broken()) => {
                Condition::Broken
            }
            LegHealth::SendOnly(_) => Condition::SendOnly,
            LegHealth::Up => Condition::Up,
        };
        Ok(LinkStatus {
            name: leg.link.clone(),
            adapter: leg.adapter.clone(),
            remote: leg.remote(Channel::to_string),
            direction: leg.direction,
            state,
            backlog,
            backlog_oldest_seconds: age(oldest),
            last_hour: adapter.health.traffic_of(&leg.id).unwrap_or_default().last_hour(age(oldest)),
            troubles: adapter.health.troubles(Some(&leg.id)),
        })
    }
}

impl Core {
    pub(super) async fn count_waiting(&self, destination: &Destination) -> Answer<(usize, Option<Timestamp>)> {
        self.count_waiting_where(destination, |_, _| true).await
    }

    pub(super) async fn count_waiting_where(
        &self,
        destination: &Destination,
        counts: impl Fn(&State, &Entry) -> bool,
    ) -> Answer<(usize, Option<Timestamp>)> {
        let scopes = self.state.read().scopes_of(destination);
        let (mut after, mut count, mut oldest) = (destination.progress.lock().cursor, 0, None);
        while count < COUNT_UP_TO && after < self.head() {
            let page = self.store.read(Arc::clone(&scopes), after, PAGE).await?;
            let state = self.state.read();
            for entry in
                page.entries.iter().filter(|entry| counts(&state, entry) && state.is_wanted(destination, entry))
            {
                oldest.get_or_insert(entry.event.time);
                count += 1;
            }
            after = page.next;
        }
        Ok((count.min(COUNT_UP_TO), oldest))
    }
}

pub(super) fn age(since: Option<Timestamp>) -> u64 {
    since.map_or(0, |since| Timestamp::now().duration_since(since).unsigned_abs().as_secs())
}
