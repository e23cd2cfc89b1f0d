//! Where people are logged in, and who may know.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::Digest;

pub(super) const LOCATIONS: Table<Location, Location> =
    Table::new("location/", Format::V1, |location| {
        let user = Digest::of(&[location.user.as_bytes()]);
        format!("{}/{user}", location.at)
    });
const MAX_LOCATIONS: usize = 20_000;
const MAX_FOR_ONE_USER: usize = 200;

/// The variants run from the most private to the least, and are compared in that order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Exposure {
    Opstaff,
    RealmVisible,
    RealmAnnounced,
    NetVisible,
    NetAnnounced,
}

impl Exposure {
    pub(super) fn named(opcode: &[u8]) -> Option<Self> {
        Some(match opcode {
            b"OPSTAFF" => Self::Opstaff,
            b"REALM-VISIBLE" => Self::RealmVisible,
            b"REALM-ANNOUNCED" => Self::RealmAnnounced,
            b"NET-VISIBLE" => Self::NetVisible,
            b"NET-ANNOUNCED" => Self::NetAnnounced,
            _ => return None,
        })
    }

    pub(super) fn is_announced(self) -> bool {
        self >= Self::RealmAnnounced
    }
}

/// The serde form is the stored format.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Location {
    pub(super) user: String,
    pub(super) at: SocketAddr,
    pub(super) exposure: Exposure,
    /// The fields are host, time and terminal, each with its NUL.
    #[serde(with = "hex")]
    pub(super) fields: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Locations {
    by_user: BTreeMap<(String, SocketAddr), Location>,
    by_port: BTreeSet<(SocketAddr, String)>,
}

impl Locations {
    pub(super) fn count(&self) -> usize {
        self.by_user.len()
    }

    pub(super) fn of_user(&self, name: &str) -> impl Iterator<Item = &Location> {
        let from_first = self
            .by_user
            .range((name.to_owned(), (Ipv4Addr::UNSPECIFIED, 0).into())..);
        from_first
            .map(|(_, location)| location)
            .take_while(move |location| location.user == name)
    }

    pub(super) fn users(&self) -> BTreeSet<String> {
        self.by_user.keys().map(|(user, _)| user.clone()).collect()
    }

    /// Returns false if there is no room for the location.
    pub(super) fn set(&mut self, location: Location) -> bool {
        let key = (location.user.clone(), location.at);
        let has_room =
            self.count() < MAX_LOCATIONS && self.of_user(&location.user).count() < MAX_FOR_ONE_USER;
        if !has_room && !self.by_user.contains_key(&key) {
            return false;
        }
        self.by_port.insert((location.at, location.user.clone()));
        self.by_user.insert(key, location);
        true
    }

    pub(super) fn remove(&mut self, user: &str, at: SocketAddr) -> Option<Location> {
        self.by_port.remove(&(at, user.to_owned()));
        self.by_user.remove(&(user.to_owned(), at))
    }

    pub(super) fn remove_user(&mut self, user: &str) -> Vec<Location> {
        let ports: Vec<SocketAddr> = self.of_user(user).map(|location| location.at).collect();
        ports
            .into_iter()
            .filter_map(|at| self.remove(user, at))
            .collect()
    }

    pub(super) fn remove_ports(
        &mut self,
        host: IpAddr,
        ports: RangeInclusive<u16>,
    ) -> Vec<Location> {
        let from_first = self
            .by_port
            .range((SocketAddr::new(host, *ports.start()), String::new())..);
        let there: Vec<_> = from_first
            .take_while(|(at, _)| at.ip() == host && ports.contains(&at.port()))
            .cloned()
            .collect();
        there
            .iter()
            .filter_map(|(at, user)| self.remove(user, *at))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    fn location(user: &str, host: u8, port: u16) -> Location {
        Location {
            user: user.into(),
            at: ([10, 0, 0, host], port).into(),
            exposure: Exposure::NetVisible,
            fields: Vec::new(),
        }
    }

    #[test]
    fn a_host_takes_only_its_own_locations_with_it() {
        let mut locations = Locations::default();
        for (user, host, port) in [
            ("al", 1, 9),
            ("al", 2, 0),
            ("alice", 2, u16::MAX),
            ("alice", 3, 0),
        ] {
            assert!(locations.set(location(user, host, port)));
        }
        assert_eq!(
            locations
                .remove_ports([10, 0, 0, 2].into(), 0..=u16::MAX)
                .len(),
            2
        );
        assert_eq!(
            (
                locations.remove_user("al").len(),
                locations.count(),
                locations.by_port.len()
            ),
            (1, 1, 1)
        );
    }

    #[test]
    fn a_user_at_the_limit_can_still_change_a_location() {
        let mut locations = Locations::default();
        let taken = (0..1000)
            .filter(|port| locations.set(location("alice", 1, *port)))
            .count();
        assert_eq!(taken, MAX_FOR_ONE_USER);
        assert!(locations.set(location("alice", 1, 0)) && locations.set(location("bob", 1, 0)));
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(LOCATIONS.all().as_str(), "location/");
        assert_golden("locations", &LOCATIONS);
    }
}
