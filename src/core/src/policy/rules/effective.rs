//! What a channel's rules come to, together with those that it inherits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use super::Rules;
use super::decision::{Action, Ruling};
use super::list::ListEntry;
use super::table::{ChannelSettings, Key, Rule, Table};
use crate::model::{Channel, Depth, GroupName, Party};
use crate::policy::directory::{Caller, Directory};

/// Whom a row of [`Rights`] is about.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Person(Party),
    /// A member of this group whom no rule names otherwise.
    Group(GroupName),
    /// One of the site's people whom no rule names.
    OtherPeople,
    /// Somebody who has proved no name.
    Visitors,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Posting {
    Allowed,
    WhileSubscribed,
    Denied,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rights {
    pub reading: Ruling,
    pub posting: Posting,
    pub owns: bool,
}

/// Something that a channel's keys seem to say, and that does not hold.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Caveat {
    /// The list under this key has `!` entries and no other.
    OnlyDenials(&'static str),
    /// The channel above keeps events for less, namely this long.
    RetainTooLong(Duration),
    /// The gateway has no sign that there is such a person.
    UnknownOwner(Party),
    IneffectiveOwner(Party),
    DeniedOwnerReads(Party),
    DeniedOwnerOwns(Party),
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::OnlyDenials(key) => write!(
                f,
                "`{key}` has only `!` entries, so it admits nobody; to shut out only those, add `anyone`"
            ),
            Self::RetainTooLong(time) => write!(
                f,
                "messages are kept for only {}, since `retain` cannot be longer than on the channel above",
                humantime::format_duration(*time)
            ),
            Self::UnknownOwner(party) => write!(
                f,
                "the gateway knows nobody called {party}; check the spelling in `owners`"
            ),
            Self::IneffectiveOwner(party) => write!(
                f,
                "{party} is in `owners` and is no owner, since they are disabled, denied, or kept out of the channel above"
            ),
            Self::DeniedOwnerReads(party) => write!(
                f,
                "{party} reads in spite of the `!` in `subscribe`, since they are an owner"
            ),
            Self::DeniedOwnerOwns(party) => write!(
                f,
                "{party} is an owner in spite of the `!` in `owners`, since they own a channel above"
            ),
        }
    }
}

/// Which owners a channel has.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Owners {
    Known,
    /// Its only owners are these, of whom the gateway has no sign.
    OnlyUnknown(Vec<Party>),
    None,
}

impl Rules {
    /// Gives the rules on a created channel's path as they would be with other keys. They answer only for that channel.
    pub(crate) fn supposing(
        &self,
        channel: &Channel,
        settings: ChannelSettings,
        directory: &Directory,
    ) -> Self {
        let mut supposed = self.supposing_new(channel, settings, directory);
        supposed.grants.copy_from(&self.grants, channel);
        supposed
    }

    /// Like [`Self::supposing`], for a channel that is yet to be created. They hold nothing of one that has its name.
    pub(crate) fn supposing_new(
        &self,
        channel: &Channel,
        settings: ChannelSettings,
        directory: &Directory,
    ) -> Self {
        let above = |tables: &BTreeMap<Channel, Table>| -> BTreeMap<Channel, Table> {
            let ancestors = channel.lineage().skip(1);
            let found = ancestors.filter_map(|key| tables.get_key_value(key));
            found
                .map(|(ancestor, table)| (ancestor.clone(), table.clone()))
                .collect()
        };
        let mut supposed = Self {
            in_file: above(&self.in_file),
            made: above(&self.made),
            tombstones: above(&self.tombstones),
            disabled: self.disabled.clone(),
            ..Self::default()
        };
        for depth in 0..channel.depth() {
            let ancestor = channel.truncated(depth);
            supposed.grants.copy_from(&self.grants, &ancestor);
        }
        supposed.set_made(channel, settings, directory);
        supposed
    }

    pub(crate) fn rights_of(&self, caller: &Caller, channel: &Channel) -> Rights {
        let allows = |caller: &Caller, action| self.decide(caller, action, channel).allows();
        let reading = self
            .decide(caller, Action::Subscribe(Depth::Exact), channel)
            .ruling;
        let subscriber = Caller {
            is_subscriber: true,
            ..caller.clone()
        };
        let posting = if allows(caller, Action::Publish) {
            Posting::Allowed
        } else if reading != Ruling::Deny && allows(&subscriber, Action::Publish) {
            Posting::WhileSubscribed
        } else {
            Posting::Denied
        };
        Rights {
            reading,
            posting,
            owns: allows(caller, Action::Own),
        }
    }

    /// Gives the rights of those whom a channel's own lists name, and of all others. No group's members are told.
    pub(crate) fn rights_on(
        &self,
        channel: &Channel,
        directory: &Directory,
    ) -> BTreeMap<Subject, Rights> {
        let mut subjects = BTreeSet::from([Subject::OtherPeople, Subject::Visitors]);
        for entry in self.own_rules(channel).flat_map(|rule| rule.list.entries()) {
            subjects.extend(entry.group().cloned().map(Subject::Group));
            subjects.extend(person_in(entry, directory).map(Subject::Person));
        }
        let with_rights = |subject: Subject| {
            let rights = self.rights_of(&caller_for(&subject, directory), channel);
            (subject, rights)
        };
        subjects.into_iter().map(with_rights).collect()
    }

    pub(crate) fn caveats_on(
        &self,
        channel: &Channel,
        directory: &Directory,
        is_known: impl Fn(&Party) -> bool,
    ) -> Vec<Caveat> {
        let mut caveats = Vec::new();
        for rule in self.own_rules(channel) {
            let has_denials = rule.list.entries().any(|entry| entry.denies);
            if has_denials && rule.list.entries().all(|entry| entry.denies) {
                caveats.push(Caveat::OnlyDenials(rule.key.name()));
            }
            for entry in rule.list.entries() {
                let Some(party) = person_in(entry, directory) else {
                    continue;
                };
                let caller = directory.caller_for(&party);
                let owns = self.decide(&caller, Action::Own, channel).allows();
                let caveat = match (rule.key, entry.denies) {
                    (Key::Owners, false) if !is_known(&party) => Caveat::UnknownOwner(party),
                    (Key::Owners, false) if !owns => Caveat::IneffectiveOwner(party),
                    (Key::Owners, true) if owns => Caveat::DeniedOwnerOwns(party),
                    (Key::Subscribe, true) if owns => Caveat::DeniedOwnerReads(party),
                    _ => continue,
                };
                caveats.push(caveat);
            }
        }
        let retain = self.retain(channel);
        let wanted = self.own_table(channel).and_then(|table| table.retain);
        if wanted.is_some_and(|wanted| wanted > retain) {
            caveats.push(Caveat::RetainTooLong(retain));
        }
        caveats
    }

    /// A pattern may stand for anybody, so a channel that has one among its owners counts as having one.
    pub(crate) fn owners_left(
        &self,
        channel: &Channel,
        directory: &Directory,
        is_known: impl Fn(&Party) -> bool,
    ) -> Owners {
        let lists = self.chain(Key::Owners, channel);
        let entries = lists.flat_map(|rule| rule.list.entries());
        let mut unknown = Vec::new();
        for entry in entries.filter(|entry| !entry.denies) {
            let Some(parties) = entry.parties(directory) else {
                return Owners::Known;
            };
            for party in parties {
                let caller = directory.caller_for(&party);
                if !self.decide(&caller, Action::Own, channel).allows() {
                    continue;
                }
                if is_known(&party) {
                    return Owners::Known;
                }
                unknown.push(party);
            }
        }
        if unknown.is_empty() {
            Owners::None
        } else {
            Owners::OnlyUnknown(unknown)
        }
    }

    fn own_table(&self, channel: &Channel) -> Option<&Table> {
        self.in_file.get(channel).or_else(|| self.made.get(channel))
    }

    fn own_rules(&self, channel: &Channel) -> impl Iterator<Item = &Rule> {
        let rules = self.own_table(channel).into_iter().flat_map(Table::rules);
        rules.map(|rule| &**rule)
    }
}

/// The one person whom an entry names, if it names one.
fn person_in(entry: &ListEntry, directory: &Directory) -> Option<Party> {
    if entry.group().is_some() {
        return None;
    }
    entry.parties(directory)?.pop()
}

fn caller_for(subject: &Subject, directory: &Directory) -> Caller {
    let [mut unnamed, _] = directory.unnamed_members();
    match subject {
        Subject::Person(party) => directory.caller_for(party),
        Subject::Group(group) => {
            unnamed.groups.push(group.clone());
            unnamed
        }
        Subject::OtherPeople => unnamed,
        Subject::Visitors => Caller::anonymous(),
    }
}
