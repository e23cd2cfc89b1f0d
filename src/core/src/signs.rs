//! Telling people where a channel is found in each protocol.

use std::fmt;
use std::sync::Arc;

use crate::{Action, Channel, Depth, Desk, Leg};

/// What a sign is asked for.
pub struct Spot<'a> {
    pub channel: &'a Channel,
    /// Where people reach the gateway's HTTP server, with no slash at its end.
    pub base_url: &'a str,
    /// Set when it is asked of a link that carries the channel, with the part of the path that travels along.
    pub linked: Option<(&'a Leg, Channel)>,
}

/// Every reader of the channel may see it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sign {
    pub label: &'static str,
    pub address: String,
}

type Painter = dyn Fn(&Spot<'_>) -> Vec<Sign> + Send + Sync;

/// One adapter's.
#[derive(Clone, Default)]
pub struct Signs(Option<Arc<Painter>>);

impl Signs {
    pub fn new(paint: impl Fn(&Spot<'_>) -> Vec<Sign> + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(paint)))
    }

    fn at(&self, spot: &Spot<'_>) -> Vec<Sign> {
        self.0.as_ref().map(|paint| paint(spot)).unwrap_or_default()
    }
}

impl fmt::Debug for Signs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signs").finish_non_exhaustive()
    }
}

impl Desk {
    /// None for a caller who may not read the channel.
    pub fn signs(&self, channel: &Channel, base_url: &str) -> Vec<Sign> {
        let (setup, mut signs) = (self.core.setup(), Vec::new());
        for adapter in setup.adapters.values().filter(|_| self.may(Action::Subscribe(Depth::Exact), channel)) {
            let rises = |linked: &Channel| self.core.state.read().rules.rises_to_link(channel, linked).is_ok();
            let legs = setup
                .legs
                .iter()
                .filter(|leg| leg.adapter == adapter.name && leg.nearest_above(channel).is_some_and(rises));
            for linked in [None].into_iter().chain(legs.map(|leg| channel.below(&leg.base).map(|path| (&**leg, path))))
            {
                signs.extend(adapter.signs.lock().at(&Spot { channel, base_url, linked }));
            }
        }
        signs.sort_by_key(|sign| sign.label);
        signs.dedup();
        signs
    }
}
