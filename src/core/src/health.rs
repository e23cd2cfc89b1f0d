//! What adapters say about their peers and links.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{Leg, LegId, Name};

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
}

impl Health {
    pub(crate) fn new(adapter: Name, legs: &[Arc<Leg>]) -> Self {
        let legs = legs.iter().map(|leg| (leg.id.clone(), watch::Sender::new(LegHealth::Waiting)));
        Self { adapter, connection: Mutex::new(Connection::Starting), legs: legs.collect() }
    }

    pub(crate) fn is_up(&self) -> bool {
        *self.connection.lock() == Connection::Connected && self.legs.values().all(|leg| *leg.borrow() == LegHealth::Up)
    }

    pub(crate) fn watch(&self, leg: &LegId) -> Option<watch::Receiver<LegHealth>> {
        self.legs.get(leg).map(watch::Sender::subscribe)
    }

    pub(crate) fn connected(&self) {
        if self.change_to(Connection::Connected) {
            self.announce_if_up();
        }
    }

    pub(crate) fn disconnected(&self, reason: String) {
        if self.change_to(Connection::Lost(reason.clone())) {
            tracing::warn!(adapter = %self.adapter, reason, "adapter is down; it keeps trying");
        }
        for leg in self.legs.values() {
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
