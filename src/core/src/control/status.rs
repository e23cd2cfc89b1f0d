//! How each adapter and link is doing.

use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::dead_letters;
use super::directory::{self, DirectoryStatus};
use super::error::ControlResult;
use super::session::Session;
use crate::cluster::MemberStatus;
use crate::delivery::AdapterState;
use crate::model::{Direction, Leg, Name, Target};
use crate::monitoring::{HookStatus, LegHealth, Minute, RecentErrors, TimedError};
use crate::policy::people_warnings;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Status {
    pub adapters: Vec<AdapterStatus>,
    pub links: Vec<LinkStatus>,
    /// The hooks that have refused a request on this gateway.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookStatus>,
    pub dead_letters: usize,
    /// New events are refused for lack of space.
    pub store_full: bool,
    /// This gateway has refused its settings file as it was then, and runs on earlier settings.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_reload: Option<TimedError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directory: Option<DirectoryStatus>,
    /// What the operator should know of groups and of tokens' holders.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The gateways that share the store.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberStatus>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct AdapterStatus {
    pub name: Name,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub state: HealthState,
    /// Endpoints for which events wait.
    pub endpoints_waiting: usize,
    pub backlog_oldest_seconds: u64,
    #[serde(flatten)]
    pub recent_errors: RecentErrors,
    #[serde(skip)]
    pub last_hour: Vec<Minute>,
}

/// The status of one class, room or node of a link.
#[derive(Debug, Serialize, JsonSchema)]
pub struct LinkStatus {
    pub name: Name,
    pub adapter: Name,
    pub remote: String,
    pub direction: Direction,
    pub state: HealthState,
    /// For `*`: how many classes have a subscriber.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub classes: Option<usize>,
    /// Why its events wait, if that is a fault. A link that is up can have one.
    #[serde(skip)]
    pub failure: Option<String>,
    pub backlog: usize,
    pub backlog_oldest_seconds: u64,
    #[serde(flatten)]
    pub recent_errors: RecentErrors,
    #[serde(skip)]
    pub last_hour: Vec<Minute>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HealthState {
    Up,
    /// It is connected, but some link is not up.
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

pub async fn get(session: &Session) -> ControlResult<Status> {
    let services = &session.services;
    let dead_letters = dead_letters::count_dead(session).await?;
    let setup = services.policy.setup();
    let adapters = services.delivery.adapters();
    let mut links = Vec::new();
    for leg in &setup.legs {
        if let Some(adapter) = adapters.named(&leg.adapter) {
            links.push(link_status(session, leg, adapter).await?);
        }
    }
    let hooks = adapters
        .all()
        .flat_map(|adapter| adapter.monitor.hook_refusals.all())
        .collect();
    let adapters = adapters
        .all()
        .map(|adapter| adapter_status(session, adapter))
        .collect();
    let store_full = services.log.store.usage().await?.is_full;
    let failed_reload = services.failed_reload.lock().clone();
    let directory = directory::status(services).await?;
    let warnings = {
        let state = services.policy.read();
        people_warnings(&state.directory, &state.rules)
    };
    Ok(Status {
        directory,
        warnings,
        adapters,
        links,
        hooks,
        dead_letters,
        store_full,
        failed_reload,
        members: services.cluster.members(),
    })
}

fn adapter_status(session: &Session, adapter: &Arc<AdapterState>) -> AdapterStatus {
    let backlog = session.services.delivery.backlog_of(adapter);
    let health = &adapter.monitor.health;
    let state = if health.is_up() {
        HealthState::Up
    } else if health.is_connected() {
        HealthState::Degraded
    } else {
        HealthState::Down
    };
    AdapterStatus {
        name: adapter.info.name.clone(),
        kind: adapter.info.kind,
        state,
        endpoints_waiting: backlog.endpoints,
        backlog_oldest_seconds: backlog.oldest.as_secs(),
        last_hour: adapter.monitor.traffic.last_hour(backlog.oldest.as_secs()),
        recent_errors: health.recent_errors(None),
    }
}

async fn link_status(
    session: &Session,
    leg: &Leg,
    adapter: &AdapterState,
) -> ControlResult<LinkStatus> {
    let services = &session.services;
    let target = Target::Leg(leg.id.clone());
    let destination = services.delivery.destination(&target);
    let (backlog, oldest) = match &destination {
        Some(destination) => services.delivery.count_waiting(destination).await?,
        None => (0, None),
    };
    let health = &adapter.monitor.health;
    let is_broken = || {
        destination
            .as_ref()
            .is_some_and(|to| to.progress.lock().is_broken())
    };
    let state = match *health.watch(&target).borrow() {
        LegHealth::Waiting | LegHealth::Down(_) => HealthState::Down,
        LegHealth::Held(_) => HealthState::Held,
        _ if services.policy.read().is_paused(&target) => HealthState::Paused,
        _ if is_broken() => HealthState::Broken,
        LegHealth::SendOnly(_) => HealthState::SendOnly,
        LegHealth::Up => HealthState::Up,
    };
    let traffic = health.traffic_of(&leg.id).unwrap_or_default();
    let classes = {
        let state = services.policy.read();
        let link = state.setup.on_demand_link(&leg.adapter);
        link.filter(|_| leg.is_on_demand)
            .map(|link| state.classes_in_demand(link).len())
    };
    Ok(LinkStatus {
        classes,
        failure: destination.and_then(|to| to.failure()),
        name: leg.link.clone(),
        adapter: leg.adapter.clone(),
        remote: leg.shown_remote(),
        direction: leg.direction,
        state,
        backlog,
        backlog_oldest_seconds: age(oldest),
        last_hour: traffic.last_hour(age(oldest)),
        recent_errors: health.recent_errors(Some(&leg.id)),
    })
}

pub(crate) fn age(since: Option<Timestamp>) -> u64 {
    let Some(since) = since else {
        return 0;
    };
    let age = Timestamp::now().duration_since(since);
    age.unsigned_abs().as_secs()
}
