//! Who may do what on which channel.

mod decide;
mod decision;
mod deletion;
mod effective;
mod grants;
mod item_rules;
mod list;
mod listing;
mod policy;
mod readership;
mod table;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub(crate) use self::decide::is_named_after;
pub(crate) use self::decision::Decision;
pub use self::decision::{Access, Action, Ruling};
pub(crate) use self::deletion::{Deletion, Tombstone};
pub(crate) use self::effective::Owners;
pub use self::effective::{Caveat, Posting, Rights, Subject};
pub use self::grants::Grant;
use self::grants::Grants;
pub use self::item_rules::{ItemRules, SendLast};
pub(crate) use self::list::Known;
pub(crate) use self::listing::Listing;
pub use self::policy::{Policy, Publishers, Readers, Role};
pub use self::readership::{Discovery, Privacy, Readership};
pub use self::table::ChannelSettings;
use self::table::{Key, Rule, Setting, Table};
use super::directory::{Caller, Directory};
use crate::model::{
    Channel, Entry, GroupName, Metadata, Name, Party, PrincipalName, SettingError,
    is_in_audit_channel,
};

#[cfg(test)]
mod tests;

const DEFAULT_RETAIN: Duration = Duration::from_secs(7 * 24 * 3600);

/// Why an event does not reach a reader, a subscription or a link above its channel.
#[derive(Debug, Clone)]
pub(crate) enum Withheld {
    /// It stopped rising at a channel that is secure, or was.
    Secure,
    /// It was written while its channel was secure.
    WasSecure,
    /// A channel on the way chooses its own readers, and a link is not a reader.
    OwnReaders,
    Unlisted,
    Deleted,
    Refused(Decision),
}

impl Withheld {
    /// Words the reason. It names the rule only if it is given the caller who was refused.
    pub(crate) fn explain(&self, refused: Option<&Caller>) -> String {
        match self {
            Self::Secure => "a secure channel passes no events to the channels above it".into(),
            Self::WasSecure => "it was written while its channel was secure".into(),
            Self::OwnReaders => "its channel has its own `subscribe` or `subscribe_tree`".into(),
            Self::Unlisted => "its channel is unlisted, so only its own name reaches it".into(),
            Self::Deleted => "its channel was deleted".into(),
            Self::Refused(decision) => match refused {
                Some(caller) => decision.in_full(caller).to_string(),
                None => "the rules do not let its subscriber read it".into(),
            },
        }
    }
}

/// The rules of all channels.
///
/// - What no rule allows is denied.
/// - For each key, the nearest list in the settings file counts, together with the lists that were
///   set at run time on the way up to it.
/// - A secure channel is called a gate. A reader must be let into every gate on a channel's path.
#[derive(Debug, Default)]
pub struct Rules {
    in_file: BTreeMap<Channel, Table>,
    made: BTreeMap<Channel, Table>,
    pub(crate) grants: Grants,
    /// The rules keep these themselves, so that they hold for a caller who was identified earlier.
    pub(crate) disabled: HashSet<PrincipalName>,
    pub(crate) deletions: BTreeMap<Channel, Deletion>,
    /// The closed names of deleted private channels. Each table sets only `owners`.
    tombstones: BTreeMap<Channel, Table>,
    pub(crate) listing: Listing,
    /// All tables' folded names and titles in one piece, which is quick to search. It is made when first needed.
    names_and_titles: OnceLock<String>,
}

impl Rules {
    /// Adds a table of the settings file. `place_of` tells where one of its keys stands.
    pub fn add(
        &mut self,
        channel: Channel,
        settings: ChannelSettings,
        directory: &Directory,
        links: &[Name],
        place_of: impl Fn(&str) -> String,
    ) -> Result<(), SettingError> {
        // A tool may write the file, and an empty group must not keep its other changes from taking effect.
        let may_be_undefined = Box::new(|_: &GroupName| true);
        settings.check(&Known {
            directory,
            links,
            may_be_undefined,
        })?;
        let table = Table::new(&channel, settings, directory, Some(&place_of));
        self.in_file.insert(channel, table);
        self.names_and_titles.take();
        Ok(())
    }

    /// Takes the file's rules from `loaded`, and keeps what was decided at run time.
    pub(crate) fn take_settings(&mut self, loaded: Self) {
        self.in_file = loaded.in_file;
        self.names_and_titles.take();
        self.listing = loaded.listing;
    }

    pub(crate) fn set_made(
        &mut self,
        channel: &Channel,
        settings: ChannelSettings,
        directory: &Directory,
    ) {
        // Format 1 let users create the audit channel, and so choose how long its records are kept.
        if is_in_audit_channel(channel) {
            return;
        }
        // The map would keep the spelling of a key that it already has.
        self.made.remove(channel);
        let table = Table::new(channel, settings, directory, None);
        self.made.insert(channel.clone(), table);
        self.names_and_titles.take();
    }

    pub(crate) fn remove_made(&mut self, channel: &Channel) {
        self.made.remove(channel);
        self.names_and_titles.take();
    }

    pub(crate) fn file_settings(&self, channel: &Channel) -> Option<&ChannelSettings> {
        self.in_file.get(channel).map(|table| &table.settings)
    }

    pub(crate) fn made_settings(&self, channel: &Channel) -> Option<&ChannelSettings> {
        self.made.get(channel).map(|table| &table.settings)
    }

    /// The created channels whose lists have certain entries, each as it is without them.
    pub(crate) fn made_without(
        &self,
        is_unwanted: impl Fn(&str) -> bool,
    ) -> Vec<(Channel, ChannelSettings)> {
        let without = |(channel, table): (&Channel, &Table)| {
            Some((
                channel.clone(),
                table.settings.without_entries(&is_unwanted)?,
            ))
        };
        self.made.iter().filter_map(without).collect()
    }

    /// Whether a list in the settings file has a certain entry.
    pub(crate) fn file_lists(&self, is_wanted: impl Fn(&str) -> bool) -> bool {
        self.in_file
            .values()
            .any(|table| table.settings.without_entries(&is_wanted).is_some())
    }

    /// The keys that a channel sets itself.
    pub(crate) fn settings(&self, channel: &Channel) -> Option<&ChannelSettings> {
        self.file_settings(channel)
            .or_else(|| self.made_settings(channel))
    }

    /// Returns the policy that is in effect. A channel that sets nothing shows who may read and
    /// publish above it.
    pub(crate) fn policy(&self, channel: &Channel) -> Policy {
        if let Some(own) = self.settings(channel).map(ChannelSettings::policy) {
            return Policy {
                retain: own.retain.map(|_| self.retain(channel)),
                ..own
            };
        }
        let mut policy = ChannelSettings::default().policy();
        let narrowing = self
            .above(channel)
            .filter(|table| !table.is_in_file || table.secure.is_some());
        for above in narrowing.map(|table| table.settings.policy()) {
            if policy.readers == Readers::Open {
                policy.readers = above.readers;
            }
            if policy.publishers == Publishers::Open {
                policy.publishers = above.publishers;
            }
        }
        policy
    }

    pub(crate) fn item_rules(&self, channel: &Channel) -> ItemRules {
        self.settings(channel)
            .map(|settings| settings.items.clone())
            .unwrap_or_default()
    }

    pub(crate) fn item_limit(&self, channel: &Channel) -> Option<usize> {
        self.settings(channel)?.items.limit()
    }

    pub(crate) fn in_file_under(&self, top: &Channel) -> impl Iterator<Item = &Channel> {
        top.subtree_in(&self.in_file).map(|(channel, _)| channel)
    }

    pub(crate) fn made_under(
        &self,
        top: &Channel,
    ) -> impl Iterator<Item = (&Channel, &ChannelSettings)> {
        top.subtree_in(&self.made)
            .map(|(channel, table)| (channel, &table.settings))
    }

    /// The channels at or below `top` that have rules, each with its folded title. Those made at run time come first,
    /// and those of the file second, each in order.
    pub(crate) fn titles_under(
        &self,
        top: &Channel,
    ) -> [impl Iterator<Item = (&Channel, Option<&str>)>; 2] {
        [&self.made, &self.in_file].map(|tables| {
            top.subtree_in(tables)
                .map(|(channel, table)| (channel, table.folded_title.as_deref()))
        })
    }

    /// What is not in this is in no table's folded name or title.
    pub(crate) fn names_and_titles(&self) -> &str {
        self.names_and_titles.get_or_init(|| {
            let tables = self.made.iter().chain(&self.in_file);
            let parts = tables
                .flat_map(|(channel, table)| [Some(channel.key()), table.folded_title.as_deref()]);
            parts.flatten().collect()
        })
    }

    pub(crate) fn has_secure_ancestor(&self, channel: &Channel) -> bool {
        self.gates(channel).any(|gate| gate.channel != *channel)
    }

    /// A closed name counts, so that deleting a channel never meets a limit.
    pub(crate) fn count_made(&self) -> usize {
        self.made.len() + self.tombstones.len()
    }

    pub(crate) fn is_secure(&self, channel: &Channel) -> bool {
        self.gates(channel)
            .next()
            .is_some_and(|gate| gate.channel == *channel)
    }

    pub(crate) fn secure_in_file(&self) -> impl Iterator<Item = &Channel> {
        self.in_file
            .iter()
            .filter(|(_, table)| table.secure.is_some())
            .map(|(channel, _)| channel)
    }

    /// What an event that is written now must remember of these rules.
    pub(crate) fn metadata_on(&self, channel: &Channel) -> Metadata {
        let gates = self.gates(channel);
        Metadata {
            secure_depths: gates.map(|gate| gate.channel.depth()).collect(),
            was_undeclared: self.is_hidden_as_undeclared(channel),
            ..Metadata::default()
        }
    }

    /// The tops of the subtrees in which a caller may own something.
    pub(crate) fn listing_as_owner<'a>(
        &'a self,
        caller: &'a Caller,
    ) -> impl Iterator<Item = &'a Channel> {
        let lists_caller = |table: &Table| {
            table
                .rule(Key::Owners)
                .is_some_and(|rule| rule.admits(caller))
        };
        self.tables()
            .filter(move |(_, table)| lists_caller(table))
            .map(|(channel, _)| channel)
    }

    /// Whether a channel's own `owners` makes the caller one.
    pub(crate) fn listing_as_owner_on(&self, caller: &Caller, channel: &Channel) -> bool {
        self.names_owner(caller, channel) && self.decide(caller, Action::Own, channel).allows()
    }

    /// Whether a channel's own `owners` lists the caller, whatever that gains them.
    pub(crate) fn names_owner(&self, caller: &Caller, channel: &Channel) -> bool {
        self.chain(Key::Owners, channel)
            .any(|rule| rule.set_on.channel == *channel && rule.admits(caller))
    }

    /// The channels that have a grant for the caller, or a list that says something of them.
    pub(crate) fn mentioning<'a>(
        &'a self,
        caller: &'a Caller,
    ) -> impl Iterator<Item = &'a Channel> {
        let party = caller.party();
        let mentions = move |(channel, table): &(&Channel, &Table)| {
            let mut rules = [Key::Owners, Key::Publish, Key::Subscribe]
                .into_iter()
                .filter_map(|key| table.rule(key));
            rules.any(|rule| rule.list.deciding(caller).is_some())
                || party
                    .as_ref()
                    .is_some_and(|party| self.grants.get(channel, party).is_some())
        };
        self.tables().filter(mentions).map(|(channel, _)| channel)
    }

    pub(crate) fn is_disabled(&self, caller: &Caller) -> bool {
        caller
            .principal()
            .is_some_and(|name| self.disabled.contains(name))
    }

    /// The groups that any list names.
    pub(crate) fn groups_in_use(&self) -> BTreeSet<&GroupName> {
        let rules = self.tables().flat_map(|(_, table)| table.rules());
        rules
            .flat_map(|rule| rule.list.entries())
            .filter_map(|entry| entry.group())
            .collect()
    }

    /// Says, for the operator, which groups are named by a rule and defined not at all or twice.
    pub(crate) fn group_problems(&self, directory: &Directory) -> Vec<String> {
        if directory.awaits_copy() {
            return Vec::new();
        }
        let problem = |group: &GroupName| match directory.count_groups_called(group) {
            0 => Some(format!(
                "a rule names `group:{group}`, which nobody defines; check its spelling"
            )),
            1 => None,
            _ => Some(format!(
                "a rule names `group:{group}`, which the directory has twice, so it admits nobody; rename one, or narrow `directory.groups`"
            )),
        };
        self.groups_in_use()
            .into_iter()
            .filter_map(problem)
            .collect()
    }

    pub(crate) fn has_owners(&self, channel: &Channel) -> bool {
        self.chain(Key::Owners, channel).next().is_some()
    }

    /// The owners that can be named: those listed one by one, and those that the settings know. A
    /// pattern may stand for a whole directory, which is not to be told of each application.
    pub(crate) fn owners_of(&self, channel: &Channel, directory: &Directory) -> BTreeSet<Party> {
        let entries = self
            .chain(Key::Owners, channel)
            .flat_map(|rule| rule.list.entries());
        let mut candidates = Vec::new();
        for entry in entries.filter(|entry| !entry.denies) {
            match entry.parties(directory) {
                Some(named) => candidates.extend(named),
                None => candidates.extend(directory.listed().cloned().map(Party::Member)),
            }
        }
        let owns = |party: &Party| {
            let caller = directory.caller_for(party);
            self.decide(&caller, Action::Own, channel).allows()
        };
        candidates.into_iter().filter(owns).collect()
    }

    /// Whether a link to `linked` takes what is said on `channel` below it today.
    pub(crate) fn rises_to_link(
        &self,
        channel: &Channel,
        linked: &Channel,
    ) -> Result<(), Withheld> {
        if self.has_gate_between(channel, linked) {
            return Err(Withheld::Secure);
        }
        let mut below_link = self
            .above(channel)
            .take_while(|table| table.depth > linked.depth());
        if below_link.any(Table::chooses_readers) {
            return Err(Withheld::OwnReaders);
        }
        if self.unlisted_name(channel, linked).is_some() {
            Err(Withheld::Unlisted)
        } else {
            Ok(())
        }
    }

    /// Whether a link's `*` may join a channel to the class that is named like its first segment.
    ///
    /// Any list of readers below the root counts, whomever it names. So the answer never rests on the directory, and a
    /// class whose imported ACL admits the whole realm is left out too.
    pub(crate) fn rises_to_class(&self, channel: &Channel) -> Result<(), Withheld> {
        if self.gates(channel).next().is_some() {
            return Err(Withheld::Secure);
        }
        if self.closed_name(channel).is_some() {
            return Err(Withheld::Deleted);
        }
        let mut below_root = self.above(channel).take_while(|table| table.depth > 0);
        if below_root.any(Table::chooses_readers) {
            return Err(Withheld::OwnReaders);
        }
        self.rises_to_link(channel, &channel.truncated(1))
    }

    /// Whether an event gets up to the ancestor `top`, past all that is secure or was.
    pub(crate) fn rises(&self, entry: &Entry, top: &Channel) -> Result<(), Withheld> {
        let Entry { cursor, event } = entry;
        let was_secure_below = event
            .metadata
            .secure_depths
            .iter()
            .any(|depth| *depth > top.depth());
        if was_secure_below || self.has_gate_between(&event.channel, top) {
            return Err(Withheld::Secure);
        }
        let mut deletions = self.deletions_above(&event.channel);
        if deletions.any(|deletion| *cursor <= deletion.private_through) {
            return Err(Withheld::Deleted);
        }
        Ok(())
    }

    /// Whether a secure channel keeps the events of `channel` from its ancestor `top`.
    fn has_gate_between(&self, channel: &Channel, top: &Channel) -> bool {
        self.gates(channel).any(|gate| !gate.channel.contains(top))
    }

    /// The channel itself or the nearest above it that has a table, and else its first segment.
    pub(crate) fn nearest_with_rules(&self, channel: &Channel) -> Channel {
        let depth = self.above(channel).next().map_or(0, |table| table.depth);
        channel.truncated(depth.max(1))
    }

    /// How long a channel's events are kept. A channel made at run time can only shorten that time.
    pub(crate) fn retain(&self, channel: &Channel) -> Duration {
        let mut shortest = Duration::MAX;
        for table in self.above(channel) {
            let Some(retain) = table.retain else {
                continue;
            };
            shortest = shortest.min(retain);
            if table.is_in_file {
                return shortest;
            }
        }
        shortest.min(DEFAULT_RETAIN)
    }

    pub(crate) fn chosen_retain(&self, channel: &Channel) -> Option<Duration> {
        let is_chosen = self.above(channel).any(|table| table.retain.is_some());
        is_chosen.then(|| self.retain(channel))
    }

    /// Whether the owner of a channel made at run time has chosen to keep its events for less than
    /// the operator would.
    pub(crate) fn has_shortened_retain(&self, channel: &Channel) -> bool {
        let in_file = self
            .above(channel)
            .filter(|table| table.is_in_file)
            .find_map(|table| table.retain);
        self.retain(channel) < in_file.unwrap_or(DEFAULT_RETAIN)
    }

    pub(crate) fn sets_retain(&self, channel: &Channel) -> bool {
        let mut tables = [&self.in_file, &self.made]
            .into_iter()
            .filter_map(|tables| tables.get(channel));
        channel.is_root() || tables.any(|table| table.retain.is_some())
    }

    /// The channels at or below `top` that set `retain`, each with the time that holds there. The root always does.
    pub(crate) fn retain_times_under(&self, top: &Channel) -> BTreeMap<Channel, Duration> {
        let tables = top
            .subtree_in(&self.in_file)
            .chain(top.subtree_in(&self.made));
        let channels = tables.map(|(channel, _)| channel).chain([top]);
        channels
            .filter(|channel| self.sets_retain(channel))
            .map(|channel| (channel.clone(), self.retain(channel)))
            .collect()
    }

    /// Every table, with those of the file first.
    fn tables(&self) -> impl Iterator<Item = (&Channel, &Table)> {
        self.in_file.iter().chain(&self.made)
    }

    /// The tables of a channel and its ancestors, nearest first.
    fn above<'a>(&'a self, channel: &Channel) -> impl Iterator<Item = &'a Table> {
        channel
            .lineage()
            .flat_map(|key| [self.made.get(key), self.in_file.get(key)])
            .flatten()
    }

    /// The lists that count for a key: those set at run time, up to the nearest in the file.
    fn chain<'a>(&'a self, key: Key, channel: &Channel) -> impl Iterator<Item = &'a Arc<Rule>> {
        let mut is_past_file = false;
        let rules = self.above(channel).filter_map(move |table| table.rule(key));
        rules.take_while(move |rule| {
            let counts = !is_past_file;
            is_past_file = rule.is_in_file();
            counts
        })
    }

    /// The secure channels on a path, innermost first.
    fn gates<'a>(&'a self, channel: &Channel) -> impl Iterator<Item = &'a Setting> {
        self.above(channel)
            .filter_map(|table| table.secure.as_ref())
    }
}
