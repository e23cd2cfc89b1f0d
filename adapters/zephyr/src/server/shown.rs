//! What the server has said of who is there.

use std::collections::{BTreeSet, HashMap};

use jiff::Timestamp;
use windrose_core::adapter::{Port, PresenceReporter};
use windrose_core::model::{Address, PrincipalName};
use windrose_core::policy::{self, Availability, Presence};

use super::locations::{Exposure, Locations};
use crate::SCHEME;

pub(super) struct Shown {
    reporter: PresenceReporter,
    /// The user name and the location under which each person from another protocol was announced.
    pub(super) visitors: HashMap<PrincipalName, (String, Vec<u8>)>,
    /// These users were announced as gone when they were disabled.
    pub(super) disabled: BTreeSet<String>,
    pub(super) last_uid_time: Timestamp,
}

impl Shown {
    pub(super) fn new(port: &Port) -> Self {
        Self {
            reporter: PresenceReporter::new(port),
            visitors: HashMap::new(),
            disabled: BTreeSet::new(),
            last_uid_time: Timestamp::UNIX_EPOCH,
        }
    }

    /// Tells the gateway of a user's most public location. One that is for the operations staff stays in Zephyr.
    pub(super) fn report(&mut self, locations: &Locations, user: &str) {
        let exposures = locations.of_user(user).map(|location| location.exposure);
        let exposure = match exposures.max() {
            None | Some(Exposure::Opstaff) => None,
            Some(Exposure::RealmVisible | Exposure::RealmAnnounced) => Some(policy::Exposure::Site),
            Some(Exposure::NetVisible | Exposure::NetAnnounced) => Some(policy::Exposure::Outside),
        };
        let presence = exposure.map(|exposure| Presence {
            availability: Availability::Online,
            exposure,
        });
        self.reporter.report(&Address::new(SCHEME, user), presence);
        if locations.of_user(user).next().is_none() {
            self.disabled.remove(user);
        }
    }
}
