//! What adapters say about their peers and links.

use std::collections::{BTreeMap, HashMap};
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
    /// The leg is not set up yet, so events wait.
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
    /// Whether this gateway runs the adapter. If not, the state mirrors another gateway's report.
    is_ours: bool,
    connection: Mutex<Connection>,
    legs: RwLock<HashMap<LegId, LegState>>,
    /// Endpoints need no setting up, so they follow the connection.
    endpoints: watch::Sender<LegHealth>,
    /// The errors of each leg. The adapter's own are under `None`.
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
    /// The templates that failed on the last event that they were given.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failing_templates: BTreeMap<TemplateKind, TimedError>,
}

#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum TemplateKind {
    /// A link's `template` or `subject_template`.
    Text,
    /// A plain webhook's `body_template`.
    Body,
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
        let mut updated = HashMap::new();
        for leg in wanted {
            let state = match legs.get(&leg.id) {
                Some(known) if known.leg == *leg => known.clone(),
                _ => LegState {
                    leg: Arc::clone(leg),
                    health: watch::Sender::new(LegHealth::Waiting),
                    traffic: Arc::default(),
                },
            };
            let is_changed = legs.get(&leg.id).is_none_or(|known| known.leg != *leg);
            if is_changed
                && let Some(errors) = self.recent_errors.lock().get_mut(&Some(leg.id.clone()))
            {
                errors.failing_templates.clear();
            }
            updated.insert(leg.id.clone(), state);
        }
        *legs = updated;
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
        let connection = match reported {
            Some(snapshot) => snapshot.connection.clone(),
            None => Connection::Lost("no gateway holds its adapter just now".into()),
        };
        self.change_to(connection);
        let endpoints = if self.is_connected() {
            LegHealth::Up
        } else {
            LegHealth::Waiting
        };
        set_if_changed(&self.endpoints, &endpoints);
        for (id, leg) in &*self.legs.read() {
            let health = reported.and_then(|snapshot| snapshot.legs.get(id));
            set_if_changed(&leg.health, health.unwrap_or(&LegHealth::Waiting));
        }
        if let Some(snapshot) = reported {
            self.recent_errors
                .lock()
                .extend(snapshot.recent_errors.clone());
        }
    }

    pub(crate) fn traffic_of(&self, leg: &LegId) -> Option<Arc<Traffic>> {
        self.legs
            .read()
            .get(leg)
            .map(|leg| Arc::clone(&leg.traffic))
    }

    pub(crate) fn is_up(&self) -> bool {
        if !self.is_connected() {
            return false;
        }
        let legs = self.legs.read();
        legs.values()
            .all(|leg| *leg.health.borrow() == LegHealth::Up)
    }

    pub(crate) fn watch(&self, target: &Target) -> watch::Receiver<LegHealth> {
        let legs = self.legs.read();
        match target.leg().and_then(|leg| legs.get(leg)) {
            Some(leg) => leg.health.subscribe(),
            None => self.endpoints.subscribe(),
        }
    }

    pub(crate) fn reaches_endpoints(&self) -> bool {
        self.endpoints.borrow().can_send()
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
        let error = TimedError {
            time: Timestamp::now(),
            reason,
        };
        let mut recent_errors = self.recent_errors.lock();
        recent_errors.entry(leg.cloned()).or_default().last_error = Some(error);
    }

    /// Notes how a template has done with one event.
    pub(crate) fn note_template(&self, leg: &LegId, kind: TemplateKind, failure: Option<String>) {
        let mut recent_errors = self.recent_errors.lock();
        let recent_errors = recent_errors.entry(Some(leg.clone())).or_default();
        let Some(reason) = failure else {
            recent_errors.failing_templates.remove(&kind);
            return;
        };
        let error = TimedError {
            time: Timestamp::now(),
            reason,
        };
        recent_errors.last_error = Some(error.clone());
        recent_errors.failing_templates.insert(kind, error);
    }

    pub(crate) fn set_warnings(&self, leg: &Leg, warnings: Vec<String>) {
        let mut recent_errors = self.recent_errors.lock();
        let recent_errors = recent_errors.entry(Some(leg.id.clone())).or_default();
        for warning in &warnings {
            if !recent_errors.warnings.contains(warning) {
                tracing::warn!(link = %leg, warning, "a link needs attention, and goes on");
            }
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
        let legs = self.legs.read();
        for leg in legs.values() {
            set_if_changed(&leg.health, &LegHealth::Waiting);
        }
        set_if_changed(&self.endpoints, &LegHealth::Waiting);
    }

    pub(crate) fn set_leg(&self, leg: &Leg, health: &LegHealth) {
        if !self.is_ours {
            return;
        }
        let has_changed = match self.legs.read().get(&leg.id) {
            Some(known) if *known.leg == *leg => set_if_changed(&known.health, health),
            _ => false,
        };
        if !has_changed {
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

    /// Returns whether the state of the connection was another before.
    fn change_to(&self, connection: Connection) -> bool {
        let mut current = self.connection.lock();
        let has_changed = *current != connection;
        *current = connection;
        has_changed
    }

    fn announce_if_up(&self) {
        if self.is_up() {
            tracing::info!(adapter = %self.adapter, "adapter is up");
        }
    }
}

fn set_if_changed(state: &watch::Sender<LegHealth>, health: &LegHealth) -> bool {
    state.send_if_modified(|current| {
        let has_changed = current != health;
        if has_changed {
            *current = health.clone();
        }
        has_changed
    })
}
