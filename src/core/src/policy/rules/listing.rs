//! Unlisted channels, which only their names reach.
//!
//! Such a channel's readers are whoever the rules admit and knows its name. It is therefore absent
//! from all that is listed or read from above it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Rules;
use crate::model::{Channel, Event, Leg};

/// What the settings say of listing, beside their tables.
#[derive(Debug, Default)]
pub(crate) struct Listing {
    hides_undeclared: bool,
    linked: BTreeSet<Channel>,
}

impl Listing {
    pub(crate) fn new(hides_undeclared: bool, legs: &[Arc<Leg>]) -> Self {
        let linked = legs
            .iter()
            .flat_map(|leg| leg.channels())
            .cloned()
            .collect();
        Self {
            hides_undeclared,
            linked,
        }
    }
}

/// Why a channel is or is not listed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Visibility {
    Listed,
    /// The ancestor at this depth sets `listed = false`.
    Unlisted(usize),
    Undeclared,
}

impl Rules {
    /// The name that one who looks down from `top` must know to be shown `channel`, if any.
    pub(crate) fn unlisted_name(&self, channel: &Channel, top: &Channel) -> Option<Channel> {
        self.name_to_know(channel, top, self.listing.hides_undeclared)
    }

    /// Like [`Self::unlisted_name`], for an event. Taking an adapter out of the settings does not
    /// list what came while it was there.
    pub(crate) fn unlisted_name_of(&self, event: &Event, top: &Channel) -> Option<Channel> {
        let hides_undeclared = self.listing.hides_undeclared || event.metadata.was_undeclared;
        self.name_to_know(&event.channel, top, hides_undeclared)
    }

    pub(super) fn is_hidden_as_undeclared(&self, channel: &Channel) -> bool {
        self.listing.hides_undeclared && self.visibility(channel) == Visibility::Undeclared
    }

    fn name_to_know(
        &self,
        channel: &Channel,
        top: &Channel,
        hides_undeclared: bool,
    ) -> Option<Channel> {
        if channel == top {
            return None;
        }
        let depth = match self.visibility(channel) {
            // Everybody knows the root's name, so there the key stands for each top-level channel.
            Visibility::Unlisted(depth) => depth.max(1),
            Visibility::Undeclared if hides_undeclared => 1,
            Visibility::Undeclared | Visibility::Listed => return None,
        };
        (depth > top.depth()).then(|| channel.truncated(depth))
    }

    fn visibility(&self, channel: &Channel) -> Visibility {
        let mut is_declared = false;
        for table in self.above(channel) {
            match table.settings.listed {
                Some(false) => return Visibility::Unlisted(table.depth),
                Some(true) if table.is_in_file => return Visibility::Listed,
                // A channel made at run time can only narrow what it inherits.
                _ => is_declared |= table.depth > 0,
            }
        }
        let is_linked = || {
            channel
                .lineage()
                .any(|key| !key.is_empty() && self.listing.linked.contains(key))
        };
        if is_declared || is_linked() {
            Visibility::Listed
        } else {
            Visibility::Undeclared
        }
    }
}
