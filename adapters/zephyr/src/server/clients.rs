//! The subscribed ports: whose each is, and the key to sign for it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use serde::{Deserialize, Serialize};
use windrose_core::log::stored::{Format, Table};

use crate::kerberos::{Key, SessionKey};

pub(super) const CLIENTS: Table<SocketAddr, Client> =
    Table::new("port/", Format::V1, SocketAddr::to_string);
const MAX_PORTS: usize = 20_000;
const MAX_PORTS_ON_A_HOST: usize = 2000;

/// The serde form is the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Client {
    pub(super) at: SocketAddr,
    pub(super) owner: String,
    pub(super) key: Option<SessionKey>,
}

#[derive(Default)]
pub(super) struct Clients {
    by_port: BTreeMap<SocketAddr, (Client, Option<Key>)>,
    by_owner: BTreeSet<(String, SocketAddr)>,
}

impl Clients {
    pub(super) fn count(&self) -> usize {
        self.by_port.len()
    }

    pub(super) fn owner_of(&self, port: SocketAddr) -> Option<&str> {
        self.by_port
            .get(&port)
            .map(|(client, _)| client.owner.as_str())
    }

    pub(super) fn key_of(&self, port: SocketAddr) -> Option<&Key> {
        self.by_port.get(&port)?.1.as_ref()
    }

    pub(super) fn hosts(&self) -> impl Iterator<Item = IpAddr> {
        self.by_port.keys().map(SocketAddr::ip)
    }

    pub(super) fn on_host(&self, host: IpAddr) -> impl Iterator<Item = SocketAddr> {
        self.by_port
            .range(SocketAddr::new(host, 0)..=SocketAddr::new(host, u16::MAX))
            .map(|(port, _)| *port)
    }

    pub(super) fn of_owner(&self, name: &str) -> impl Iterator<Item = SocketAddr> {
        let from_first = self
            .by_owner
            .range((name.to_owned(), (Ipv4Addr::UNSPECIFIED, 0).into())..);
        from_first
            .take_while(move |(owner, _)| owner == name)
            .map(|(_, port)| *port)
    }

    pub(super) fn has_room_on(&self, host: IpAddr) -> bool {
        self.count() < MAX_PORTS && self.on_host(host).count() < MAX_PORTS_ON_A_HOST
    }

    /// The port must be free, or the same owner's.
    pub(super) fn add(&mut self, client: Client, key: Option<Key>) {
        self.by_owner.insert((client.owner.clone(), client.at));
        self.by_port.insert(client.at, (client, key));
    }

    pub(super) fn remove(&mut self, port: SocketAddr) -> Option<Client> {
        let (client, _) = self.by_port.remove(&port)?;
        self.by_owner.remove(&(client.owner.clone(), port));
        Some(client)
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            CLIENTS.key(&"10.77.0.1:52388".parse().unwrap()).as_str(),
            "port/10.77.0.1:52388"
        );
        assert_golden("server-ports", &CLIENTS);
    }
}
