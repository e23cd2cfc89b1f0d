//! Who has been let into which secure channel.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::model::{Channel, Party};

/// An owner's leave to read a secure channel, by any protocol, until it is revoked.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct Grant {
    pub channel: Channel,
    pub principal: Party,
    pub by: Party,
    #[schemars(with = "String")]
    pub time: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Grants(BTreeMap<Channel, BTreeMap<Party, Grant>>);

impl Grants {
    pub(crate) fn get(&self, channel: &Channel, party: &Party) -> Option<&Grant> {
        self.0.get(channel)?.get(party)
    }

    /// The parties that hold a grant for exactly this channel.
    pub(crate) fn on(&self, channel: &Channel) -> impl Iterator<Item = &Party> {
        self.0.get(channel).into_iter().flat_map(BTreeMap::keys)
    }

    pub(crate) fn under(&self, top: &Channel) -> impl Iterator<Item = &Grant> {
        top.subtree_in(&self.0)
            .flat_map(|(_, grants)| grants.values())
    }

    pub(crate) fn add(&mut self, grant: Grant) {
        self.0
            .entry(grant.channel.clone())
            .or_default()
            .insert(grant.principal.clone(), grant);
    }

    /// Takes over those that `other` has for exactly this channel.
    pub(super) fn copy_from(&mut self, other: &Self, channel: &Channel) {
        if let Some(grants) = other.0.get(channel) {
            self.0.insert(channel.clone(), grants.clone());
        }
    }

    pub(crate) fn remove(&mut self, channel: &Channel, party: &Party) {
        let Some(grants) = self.0.get_mut(channel) else {
            return;
        };
        grants.remove(party);
        if grants.is_empty() {
            self.0.remove(channel);
        }
    }
}
