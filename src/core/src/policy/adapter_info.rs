//! What is known of an adapter before it runs.

use std::fmt;
use std::sync::{Arc, OnceLock};

use super::Abilities;
use super::locations::Locations;
use super::reach::{EndpointError, Reach};
use crate::model::{Address, Channel, Name};

/// What the core knows of an adapter before it runs.
#[derive(Debug, Clone)]
pub struct AdapterInfo {
    pub name: Name,
    pub kind: &'static str,
    pub account: Option<String>,
    pub protocol: &'static str,
    pub locations: Locations,
    pub reach: Option<Reach>,
    pub relay_channel: Option<Channel>,
    pub amends: bool,
    /// It is given a link's `remote`, or the name of an endpoint.
    pub abilities: fn(&str) -> Abilities,
    pub hard_wraps: bool,
    pub window: usize,
    pub stays: bool,
    pub has_secret_names: bool,
    pub checks_audience: bool,
    pub on_demand: Option<fn(&str) -> bool>,
    pub credentials: &'static [Credential],
    pub personal_tables: &'static [PersonalTable],
    /// The running adapter sets it, so it is kept for as long as that runs.
    pub(crate) endpoint_check: EndpointCheck,
}

/// A kind of record that gives a right for as long as it is stored.
#[derive(Debug, Clone, Copy)]
pub struct Credential {
    /// The prefix of their table.
    pub prefix: &'static str,
    /// What people call one.
    pub noun: &'static str,
}

/// A kind of record that is about one person, and so is exported and erased with them.
#[derive(Debug, Clone, Copy)]
pub struct PersonalTable {
    /// The prefix of their table.
    pub prefix: &'static str,
    /// What people call one.
    pub noun: &'static str,
    /// The JSON pointer to the principal's name, or to the name of one of their addresses.
    pub person: &'static str,
    /// The fields that no export shows.
    pub secrets: &'static [&'static str],
}

type Check = dyn Fn(&Address) -> Result<(), EndpointError> + Send + Sync;

/// An adapter's own test of each endpoint that somebody wants to subscribe.
#[derive(Clone, Default)]
pub(crate) struct EndpointCheck(Arc<OnceLock<Box<Check>>>);

impl EndpointCheck {
    /// Only the first call counts.
    pub(crate) fn set(&self, check: Box<Check>) {
        self.0.get_or_init(|| check);
    }

    pub(crate) fn run(&self, endpoint: &Address) -> Result<(), EndpointError> {
        self.0.get().map_or(Ok(()), |check| check(endpoint))
    }
}

impl fmt::Debug for EndpointCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EndpointCheck").finish_non_exhaustive()
    }
}
