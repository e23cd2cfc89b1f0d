//! Telling people where a channel is found in each protocol.

use std::fmt;
use std::sync::Arc;

use crate::model::{Channel, Leg};

/// What a sign is asked for.
pub struct LocationQuery<'a> {
    pub channel: &'a Channel,
    /// Where people reach the gateway's HTTP server, with no slash at its end.
    pub base_url: &'a str,
    /// Set when it is asked of a link that carries the channel, with the part of the path that
    /// travels along.
    pub linked: Option<(&'a Leg, Channel)>,
}

/// Every reader of the channel may see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    pub label: &'static str,
    pub address: String,
}

type Lister = dyn Fn(&LocationQuery<'_>) -> Vec<Location> + Send + Sync;

/// One adapter's.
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
        f.debug_struct("Signs").finish_non_exhaustive()
    }
}
