//! Telling people where a channel is found in each protocol.

use std::fmt;
use std::sync::Arc;

use crate::model::{Channel, Leg};

/// What an adapter is told when it is asked for a channel's locations.
pub struct LocationQuery<'a> {
    pub channel: &'a Channel,
    /// Where people reach the gateway's HTTP server, with no slash at its end.
    pub base_url: &'a str,
    /// The link that is asked about, if any, with the part of the channel's path that travels
    /// along.
    pub linked: Option<(&'a Leg, Channel)>,
}

/// One place where a channel is found. Every reader of the channel may see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub label: &'static str,
    pub address: String,
}

type Lister = dyn Fn(&LocationQuery<'_>) -> Vec<Location> + Send + Sync;

/// How one adapter lists a channel's locations.
#[derive(Clone, Default)]
pub struct Locations(Option<Arc<Lister>>);

impl Locations {
    pub fn new(list: impl Fn(&LocationQuery<'_>) -> Vec<Location> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(list)))
    }

    pub(crate) fn at(&self, query: &LocationQuery<'_>) -> Vec<Location> {
        self.0.as_ref().map(|list| list(query)).unwrap_or_default()
    }
}

impl fmt::Debug for Locations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Locations").finish_non_exhaustive()
    }
}
