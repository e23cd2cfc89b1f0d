//! What adapters say about their peers and links.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::traffic::Traffic;
use crate::model::{Leg, LegId, Name, Target};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LegHealth {
    /// Not set up yet. Events wait.
    Waiting,
    Up,
    /// Events can go out, but none come in, for this reason.
    SendOnly(String),
    /// Events come in. Those that would go out wait, since the wrong people could read them there.
    Held(String),
    /// Events wait, for this reason.
    Down(String),
}

impl LegHealth {
    pub fn can_send(&self) -> bool {
        matches!(self, Self::Up | Self::SendOnly(_))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
enum Connection {
    Starting,
    Connected,
    Lost(String),
}

/// One adapter's state. Changes are logged here, so that a lasting fault is one line.
pub(crate) struct Health {
    adapter: Name,
    /// If not, it is only what another gateway reports.
    is_ours: bool,
    connection: Mutex<Connection>,
    legs: RwLock<HashMap<LegId, LegState>>,
    /// Endpoints need no setting up, so they follow the connection.
    endpoints: watch::Sender<LegHealth>,
    /// The adapter's own are under `None`.
    recent_errors: Mutex<HashMap<Option<LegId>, RecentErrors>>,
}

/// One adapter's state, for other gateways.
#[derive(Serialize, Deserialize)]
pub(crate) struct Snapshot {
    connection: Connection,
    legs: HashMap<LegId, LegHealth>,
    #[serde(rename = "troubles")]
    recent_errors: Vec<(Option<LegId>, RecentErrors)>,
}

#[derive(Clone)]
struct LegState {
    leg: Arc<Leg>,
    health: watch::Sender<LegHealth>,
    traffic: Arc<Traffic>,
}

/// What has gone wrong since the gateway started, even if it has been mended.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct RecentErrors {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<TimedError>,
    /// Messages that came in and were refused.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub refused: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<TimedError>,
    /// What is amiss just now, and stops nothing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TimedError {
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub reason: String,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Health {
    pub(crate) fn new(adapter: Name, is_ours: bool) -> Self {
        Self {
            adapter,
            is_ours,
            connection: Mutex::new(Connection::Starting),
            legs: RwLock::default(),
            endpoints: watch::Sender::new(LegHealth::Waiting),
            recent_errors: Mutex::default(),
        }
    }

    /// A leg that is new or has changed waits until the adapter has set it up.
    pub(crate) fn set_legs<'a>(&self, wanted: impl Iterator<Item = &'a Arc<Leg>>) {
        let mut legs = self.legs.write();
        let leg_state = |leg: &Arc<Leg>| {
            let new = || LegState {
                leg: Arc::clone(leg),
                health: watch::Sender::new(LegHealth::Waiting),
                traffic: Arc::default(),
            };
            (
                leg.id.clone(),
                legs.get(&leg.id)
                    .filter(|known| known.leg == *leg)
                    .cloned()
                    .unwrap_or_else(new),
            )
        };
        *legs = wanted.map(leg_state).collect();
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let connection = self.connection.lock().clone();
        let legs = self
            .legs
            .read()
            .iter()
            .map(|(id, leg)| (id.clone(), leg.health.borrow().clone()))
            .collect();
        Snapshot {
            connection,
            legs,
            recent_errors: self.recent_errors.lock().clone().into_iter().collect(),
        }
    }

    pub(crate) fn mirror(&self, reported: Option<&Snapshot>) {
        let unheld = || Connection::Lost("no gateway holds its adapter just now".into());
        self.change_to(reported.map_or_else(unheld, |it| it.connection.clone()));
        set_if_changed(
            &self.endpoints,
            if self.is_connected() {
                &LegHealth::Up
            } else {
                &LegHealth::Waiting
            },
        );
        for (id, leg) in &*self.legs.read() {
            set_if_changed(
                &leg.health,
                reported
                    .and_then(|it| it.legs.get(id))
                    .unwrap_or(&LegHealth::Waiting),
            );
        }
        self.recent_errors
            .lock()
            .extend(reported.into_iter().flat_map(|it| it.recent_errors.clone()));
    }

    pub(crate) fn traffic_of(&self, leg: &LegId) -> Option<Arc<Traffic>> {
        self.legs
            .read()
            .get(leg)
            .map(|leg| Arc::clone(&leg.traffic))
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_connected()
            && self
                .legs
                .read()
                .values()
                .all(|leg| *leg.health.borrow() == LegHealth::Up)
    }

    pub(crate) fn watch(&self, target: &Target) -> watch::Receiver<LegHealth> {
        let legs = self.legs.read();
        target
            .leg()
            .and_then(|leg| legs.get(leg))
            .map_or(&self.endpoints, |leg| &leg.health)
            .subscribe()
    }

    /// Why nothing can go to a target just now.
    pub(crate) fn obstacle(&self, target: &Target) -> Option<String> {
        let health = self.watch(target).borrow().clone();
        match (health, &*self.connection.lock()) {
            (LegHealth::Up | LegHealth::SendOnly(_), _) => None,
            (LegHealth::Held(reason) | LegHealth::Down(reason), _) => Some(reason),
            (LegHealth::Waiting, Connection::Lost(reason)) => Some(reason.clone()),
            (LegHealth::Waiting, _) => Some("it is still connecting".into()),
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        *self.connection.lock() == Connection::Connected
    }

    pub(crate) fn recent_errors(&self, leg: Option<&LegId>) -> RecentErrors {
        self.recent_errors
            .lock()
            .get(&leg.cloned())
            .cloned()
            .unwrap_or_default()
    }

    pub(crate) fn note_error(&self, leg: Option<&LegId>, reason: String) {
        self.recent_errors
            .lock()
            .entry(leg.cloned())
            .or_default()
            .last_error = Some(TimedError {
            time: Timestamp::now(),
            reason,
        });
    }

    pub(crate) fn set_warnings(&self, leg: &Leg, warnings: Vec<String>) {
        let mut recent_errors = self.recent_errors.lock();
        let recent_errors = recent_errors.entry(Some(leg.id.clone())).or_default();
        for warning in warnings
            .iter()
            .filter(|warning| !recent_errors.warnings.contains(warning))
        {
            tracing::warn!(link = %leg, warning, "a link needs attention, and goes on");
        }
        recent_errors.warnings = warnings;
    }

    pub(crate) fn note_refusal(&self, leg: &Leg, reason: String) {
        tracing::warn!(link = %leg, reason, "message refused");
        let mut recent_errors = self.recent_errors.lock();
        let recent_errors = recent_errors.entry(Some(leg.id.clone())).or_default();
        recent_errors.refused += 1;
        recent_errors.last_refusal = Some(TimedError {
            time: Timestamp::now(),
            reason,
        });
    }

    pub(crate) fn connected(&self) {
        if !self.is_ours {
            return;
        }
        set_if_changed(&self.endpoints, &LegHealth::Up);
        if self.change_to(Connection::Connected) {
            self.announce_if_up();
        }
    }

    pub(crate) fn disconnected(&self, reason: String) {
        if !self.is_ours {
            return;
        }
        if self.change_to(Connection::Lost(reason.clone())) {
            tracing::warn!(adapter = %self.adapter, reason, "adapter is down; it keeps trying");
            self.note_error(None, reason);
        }
        for leg in self
            .legs
            .read()
            .values()
            .map(|leg| &leg.health)
            .chain([&self.endpoints])
        {
            set_if_changed(leg, &LegHealth::Waiting);
        }
    }

    pub(crate) fn set_leg(&self, leg: &Leg, health: &LegHealth) {
        let changes =
            |known: &LegState| *known.leg == *leg && set_if_changed(&known.health, health);
        if !self.is_ours || !self.legs.read().get(&leg.id).is_some_and(changes) {
            return;
        }
        match health {
            LegHealth::Waiting => {}
            LegHealth::Up => self.announce_if_up(),
            LegHealth::SendOnly(reason) | LegHealth::Held(reason) | LegHealth::Down(reason) => {
                tracing::warn!(link = %leg, reason, "link is not working; it keeps trying");
                self.note_error(Some(&leg.id), reason.clone());
            }
        }
    }

    fn change_to(&self, connection: Connection) -> bool {
        std::mem::replace(&mut *self.connection.lock(), connection.clone()) != connection
    }

    fn announce_if_up(&self) {
        if self.is_up() {
            tracing::info!(adapter = %self.adapter, "adapter is up");
        }
    }
}

fn set_if_changed(state: &watch::Sender<LegHealth>, health: &LegHealth) -> bool {
    state.send_if_modified(|old| std::mem::replace(old, health.clone()) != *health)
}
