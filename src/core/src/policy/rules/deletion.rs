//! What is left of a deleted channel. The serde forms are the stored format.

use std::sync::Arc;

use jiff::Timestamp;

use super::Rules;
use super::table::{ChannelSettings, Key, Rule, Table};
use crate::model::{Channel, Cursor};
use crate::policy::directory::Directory;

/// Hides a deleted channel's events for as long as they are stored.
#[derive(Debug, Clone)]
pub(crate) struct Deletion {
    pub(crate) channel: Channel,
    /// Events up to here are hidden from readers.
    pub(crate) through: Cursor,
    /// Events up to here had rules that are gone. They are not delivered either, and are erased.
    pub(crate) private_through: Cursor,
    /// When the channel was deleted. Format 1 did not record this.
    pub(crate) time: Option<Timestamp>,
}

/// Closes the name of a deleted private channel. What its members still sent there would reach the
/// readers above.
#[derive(Debug, Clone)]
pub(crate) struct Tombstone {
    pub(crate) channel: Channel,
    /// The entries of the `owners` lists that were deleted with it.
    pub(crate) owners: Vec<String>,
}

impl Rules {
    /// What deleting `top` must leave behind. The deletion hides all events to come until it is
    /// given its end.
    pub(crate) fn plan_deletion(
        &self,
        top: &Channel,
        now: Timestamp,
    ) -> (Deletion, Vec<Tombstone>) {
        let private = self
            .made_under(top)
            .filter(|(_, settings)| settings.is_private());
        let tombstones: Vec<Tombstone> = private
            .map(|(channel, _)| self.tombstone_for(channel, top))
            .collect();
        let sets_retain = self
            .made_under(top)
            .any(|(_, settings)| settings.sets_retain());
        let loses_rules = !tombstones.is_empty() || sets_retain;
        let earlier = self
            .deletions
            .get(top)
            .map(|earlier| earlier.private_through)
            .unwrap_or_default();
        let private_through = if loses_rules { Cursor::END } else { earlier };
        let deletion = Deletion {
            channel: top.clone(),
            through: Cursor::END,
            private_through,
            time: Some(now),
        };
        (deletion, tombstones)
    }

    pub(crate) fn add_tombstone(
        &mut self,
        Tombstone { channel, owners }: Tombstone,
        directory: &Directory,
    ) {
        let settings = ChannelSettings::owned_by(owners);
        let table = Table::new(&channel, settings, directory, None);
        self.tombstones.insert(channel, table);
    }

    pub(crate) fn remove_tombstone(&mut self, channel: &Channel) {
        self.tombstones.remove(channel);
    }

    pub(crate) fn tombstone(&self, channel: &Channel) -> Option<Tombstone> {
        let table = self.tombstones.get(channel)?;
        let owners = table.settings.owners.clone().unwrap_or_default();
        Some(Tombstone {
            channel: channel.clone(),
            owners,
        })
    }

    pub(crate) fn tombstones_under(&self, top: &Channel) -> impl Iterator<Item = &Channel> {
        top.subtree_in(&self.tombstones).map(|(channel, _)| channel)
    }

    /// The former owners of the closed name that `channel` has or lies below. A table from there
    /// down opens it again.
    pub(super) fn closed_name(&self, channel: &Channel) -> Option<&Arc<Rule>> {
        if self.tombstones.is_empty() {
            return None;
        }
        let has_table = |key: &str| self.in_file.contains_key(key) || self.made.contains_key(key);
        let mut without_rules = channel.lineage().take_while(|key| !has_table(key));
        let tombstone = without_rules.find_map(|key| self.tombstones.get(key))?;
        tombstone.rule(Key::Owners)
    }

    /// The events on a channel up to this cursor are hidden from readers.
    pub(crate) fn hidden_through(&self, channel: &Channel) -> Cursor {
        self.deletions_above(channel)
            .map(|deletion| deletion.through)
            .max()
            .unwrap_or_default()
    }

    pub(super) fn deletions_above<'a>(
        &'a self,
        channel: &Channel,
    ) -> impl Iterator<Item = &'a Deletion> {
        channel.lineage().filter_map(|key| self.deletions.get(key))
    }

    fn tombstone_for(&self, channel: &Channel, top: &Channel) -> Tombstone {
        let deleted = self
            .above(channel)
            .take_while(|table| table.depth >= top.depth());
        let owners = deleted
            .flat_map(|table| table.settings.owners.iter().flatten())
            .cloned()
            .collect();
        Tombstone {
            channel: channel.clone(),
            owners,
        }
    }
}
