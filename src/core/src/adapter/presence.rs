//! How an adapter reports who is there, and learns of changes.

use std::collections::{HashMap, HashSet};
use std::future::pending;

use jiff::Timestamp;
use tokio::sync::{broadcast, watch};

use super::port::Port;
use crate::cluster::PresenceChange;
use crate::model::{Address, PrincipalName};
use crate::policy::{Presence, PresenceReport};

/// One adapter may report so many addresses, and watch so many people. Any more count as offline.
const MAX_PEOPLE: usize = 100_000;

/// One adapter's word on who is there, and on whom its users follow. All of it ends when this is dropped.
///
/// Report everybody again on [`PresenceChange::All`], since an address may then stand for somebody else.
pub struct PresenceReporter {
    port: Port,
    reported: HashMap<Address, (PrincipalName, Presence)>,
    watched: HashSet<PrincipalName>,
}

impl PresenceReporter {
    pub fn new(port: &Port) -> Self {
        Self {
            port: port.clone(),
            reported: HashMap::new(),
            watched: HashSet::new(),
        }
    }

    /// Reports only what the person lets be known. `None` means that they are gone, hidden, or not known to be there.
    pub fn report(&mut self, address: &Address, presence: Option<Presence>) {
        let services = &self.port.control.services;
        let name = {
            let state = services.policy.read();
            let name = state.directory.principal_at(address);
            name.filter(|name| state.is_active(name))
        };
        let new = name.zip(presence);
        if self.reported.get(address) == new.as_ref() {
            return;
        }
        let key = format!("{} {address}", self.port.adapter_id());
        if let Some((earlier, _)) = self.reported.remove(address)
            && new.as_ref().is_none_or(|(name, _)| *name != earlier)
        {
            services.presences.change(&earlier, |entry| {
                entry.reports.remove(&key);
            });
        }
        let Some((name, presence)) = new.filter(|_| self.reported.len() < MAX_PEOPLE) else {
            return;
        };
        let first = PresenceReport {
            protocol: self.port.adapter.info.protocol.into(),
            presence,
            since: Timestamp::now(),
        };
        services.presences.change(&name, |entry| {
            entry.reports.entry(key).or_insert(first).presence = presence;
        });
        self.reported.insert(address.clone(), (name, presence));
    }

    /// Withdraws the reports on the addresses that `keep` does not accept.
    pub fn retain(&mut self, keep: impl Fn(&Address) -> bool) {
        let addresses = self.reported.keys();
        let withdrawn: Vec<Address> = addresses.filter(|it| !keep(it)).cloned().collect();
        for address in withdrawn {
            self.report(&address, None);
        }
    }

    /// Withdraws every report, as when the adapter has lost its peer.
    pub fn clear(&mut self) {
        self.retain(|_| false);
    }

    /// Has the adapters that must ask their network keep asking after somebody.
    pub fn watch(&mut self, name: &PrincipalName) {
        if self.watched.len() < MAX_PEOPLE && self.watched.insert(name.clone()) {
            let presences = &self.port.control.services.presences;
            presences.change(name, |entry| entry.watchers += 1);
        }
    }

    pub fn unwatch(&mut self, name: &PrincipalName) {
        if self.watched.remove(name) {
            let presences = &self.port.control.services.presences;
            presences.change(name, |entry| entry.watchers -= 1);
        }
    }
}

impl Drop for PresenceReporter {
    fn drop(&mut self) {
        self.clear();
        for name in self.watched.clone() {
            self.unwatch(&name);
        }
    }
}

/// The changes of presence. The first is [`PresenceChange::All`].
pub struct PresenceChanges {
    people: broadcast::Receiver<PresenceChange>,
    rules: watch::Receiver<()>,
}

impl PresenceChanges {
    pub fn new(port: &Port) -> Self {
        let mut rules = port.readership_changes();
        rules.mark_changed();
        Self {
            people: port.control.services.presences.changes.subscribe(),
            rules,
        }
    }

    /// It may be cancelled and called again.
    pub async fn next(&mut self) -> PresenceChange {
        tokio::select! {
            Ok(()) = self.rules.changed() => PresenceChange::All,
            change = self.people.recv() => match change {
                Ok(change) => change,
                Err(broadcast::error::RecvError::Lagged(_)) => {
                    self.people = self.people.resubscribe();
                    PresenceChange::All
                }
                Err(broadcast::error::RecvError::Closed) => pending().await,
            },
        }
    }
}
