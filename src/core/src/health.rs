//! What adapters say about their peers and links.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::watch;

use crate::{Leg, LegId, Name, Target};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum LegHealth {
    /// Not set up yet. Events wait.
    Waiting,
    Up,
    /// Events can go out, but none come in, for this reason.
    SendOnly(String),
    /// Events wait, for this reason.
    Down(String),
}

impl LegHealth {
    pub fn can_send(&self) -> bool {
        matches!(self, Self::Up | Self::SendOnly(_))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Connection {
    Starting,
    Connected,
    Lost(String),
}

/// One adapter's state. Changes are logged here, so that a lasting fault is one line.
pub(crate) struct Health {
    adapter: Name,
    connection: Mutex<Connection>,
    legs: HashMap<LegId, watch::Sender<LegHealth>>,
    /// Endpoints need no setting up, so they follow the connection.
    endpoints: watch::Sender<LegHealth>,
    /// The adapter's own are under `None`.
    troubles: Mutex<HashMap<Option<LegId>, Troubles>>,
}

/// What has gone wrong since the gateway started, even if it has been mended.
#[derive(Debug, Clone, Default, Serialize, JsonSchema)]
pub struct Troubles {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_error: Option<Noted>,
    /// Messages that came in and were refused.
    #[serde(skip_serializing_if = "is_zero")]
    pub refused: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_refusal: Option<Noted>,
}

#[derive(Debug, Clone, Serialize, JsonSchema)]
pub struct Noted {
    #[schemars(with = "String")]
    pub time: Timestamp,
    pub reason: String,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Health {
    pub(crate) fn new(adapter: Name, legs: &[Arc<Leg>]) -> Self {
        let legs = legs.iter().map(|leg| (leg.id.clone(), watch::Sender::new(LegHealth::Waiting)));
        Self {
            adapter,
            connection: Mutex::new(Connection::Starting),
            legs: legs.collect(),
            endpoints: watch::Sender::new(LegHealth::Waiting),
            troubles: Mutex::default(),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.is_connected() && self.legs.values().all(|leg| *leg.borrow() == LegHealth::Up)
    }

    pub(crate) fn watch(&self, target: &Target) -> watch::Receiver<LegHealth> {
        target.leg().and_then(|leg| self.legs.get(leg)).unwrap_or(&self.endpoints).subscribe()
    }

    /// Why nothing can go to a target just now.
    pub(crate) fn obstacle(&self, target: &Target) -> Option<String> {
        let health = self.watch(target).borrow().clone();
        match (health, &*self.connection.lock()) {
            (LegHealth::Up | LegHealth::SendOnly(_), _) => None,
            (LegHealth::Down(reason), _) => Some(reason),
            (LegHealth::Waiting, Connection::Lost(reason)) => Some(reason.clone()),
            (LegHealth::Waiting, _) => Some("it is still connecting".into()),
        }
    }

    pub(crate) fn is_connected(&self) -> bool {
        *self.connection.lock() == Connection::Connected
    }

    pub(crate) fn troubles(&self, leg: Option<&LegId>) -> Troubles {
        self.troubles.lock().get(&leg.cloned()).cloned().unwrap_or_default()
    }

    pub(crate) fn note_error(&self, leg: Option<&LegId>, reason: String) {
        self.troubles.lock().entry(leg.cloned()).or_default().last_error =
            Some(Noted { time: Timestamp::now(), reason });
    }

    pub(crate) fn note_refusal(&self, leg: &Leg, reason: String) {
        tracing::warn!(link = %leg, reason, "message refused");
        let mut troubles = self.troubles.lock();
        let troubles = troubles.entry(Some(leg.id.clone())).or_default();
        troubles.refused += 1;
        troubles.last_refusal = Some(Noted { time: Timestamp::now(), reason });
    }

    pub(crate) fn connected(&self) {
        set_if_changed(&self.endpoints, &LegHealth::Up);
        if self.change_to(Connection::Connected) {
            self.announce_if_up();
        }
    }

    pub(crate) fn disconnected(&self, reason: String) {
        if self.change_to(Connection::Lost(reason.clone())) {
            tracing::warn!(adapter = %self.adapter, reason, "adapter is down; it keeps trying");
            self.note_error(None, reason);
        }
        for leg in self.legs.values().chain([&self.endpoints]) {
            set_if_changed(leg, &LegHealth::Waiting);
        }
    }

    pub(crate) fn set_leg(&self, leg: &Leg, health: &LegHealth) {
        if !self.legs.get(&leg.id).is_some_and(|state| set_if_changed(state, health)) {
            return;
        }
        match health {
            LegHealth::Waiting => {}
            LegHealth::Up => self.announce_if_up(),
            LegHealth::SendOnly(reason) | LegHealth::Down(reason) => {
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
