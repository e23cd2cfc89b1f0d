//! A channel's rules as a form shows them: a few choices, and a role for each person.
//!
//! Both are read from the lists and grants, and written back to them. Entries that they cannot
//! express, such as groups, stay as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::item_rules::ItemRules;
use super::list::{ANYONE, SUBSCRIBER};
use super::table::ChannelSettings;
use crate::model::Party;
use crate::policy::directory::Directory;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    pub title: Option<String>,
    pub description: Option<String>,
    pub readers: Readers,
    pub publishers: Publishers,
    pub retain: Option<Duration>,
    pub items: ItemRules,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Readers {
    /// All whom the channels above let in.
    #[default]
    Open,
    /// Those who have a role.
    Listed,
    /// The channel is secure.
    Approved,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Publishers {
    Open,
    Subscribers,
    #[default]
    Listed,
}

/// Each overrides those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Member,
    Publisher,
    Owner,
    Outcast,
}

type Written = Option<Vec<String>>;

impl ChannelSettings {
    pub(crate) fn policy(&self) -> Policy {
        let readers = match self.secure {
            true => Readers::Approved,
            false if is_open(&self.subscribe) => Readers::Open,
            false => Readers::Listed,
        };
        let publishers = match is_open(&self.publish) {
            true => Publishers::Open,
            false if holds(&self.publish, SUBSCRIBER) => Publishers::Subscribers,
            false => Publishers::Listed,
        };
        let (title, description, items) = (
            self.title.clone(),
            self.description.clone(),
            self.items.clone(),
        );
        Policy {
            title,
            description,
            readers,
            publishers,
            retain: self.retain().unwrap_or_default(),
            items,
        }
    }

    /// Set each role again afterwards: where it is written depends on the policy.
    pub(crate) fn set_policy(&mut self, policy: Policy) {
        let earlier = self.policy();
        let Policy {
            title,
            description,
            readers,
            publishers,
            retain,
            items,
        } = policy;
        (self.title, self.description, self.items) = (title, description, items);
        if retain != earlier.retain {
            self.retain = retain.map(|time| humantime::format_duration(time).to_string());
        }
        if readers != earlier.readers {
            self.secure = readers == Readers::Approved;
            set_crowd(
                &mut self.subscribe,
                (readers != Readers::Listed).then_some(ANYONE),
            );
        }
        match publishers {
            _ if publishers == earlier.publishers => {}
            Publishers::Open => set_crowd(&mut self.publish, Some(ANYONE)),
            Publishers::Subscribers => set_crowd(&mut self.publish, Some(SUBSCRIBER)),
            Publishers::Listed => set_crowd(&mut self.publish, None),
        }
    }

    /// `granted` are those who hold a grant for the channel.
    pub(crate) fn roles(
        &self,
        granted: BTreeSet<Party>,
        directory: &Directory,
    ) -> BTreeMap<Party, Role> {
        let named = |list: &Written, denies: bool| -> BTreeSet<Party> {
            let entries = list
                .iter()
                .flatten()
                .filter(|entry| entry.trim().starts_with('!') == denies);
            entries
                .filter_map(|entry| party_in(entry, directory))
                .collect()
        };
        let by_role = [
            (
                Role::Member,
                if self.secure {
                    granted
                } else {
                    named(&self.subscribe, false)
                },
            ),
            (Role::Publisher, named(&self.publish, false)),
            (Role::Owner, named(&self.owners, false)),
            (Role::Outcast, named(&self.subscribe, true)),
        ];
        by_role
            .into_iter()
            .flat_map(|(role, parties)| parties.into_iter().map(move |party| (party, role)))
            .collect()
    }

    /// On a secure channel a member or publisher needs a grant besides.
    pub(crate) fn set_role(&mut self, party: &Party, role: Option<Role>, directory: &Directory) {
        let (allowed, denied) = (party.to_string(), format!("!{party}"));
        let reader = (!self.secure).then_some(&allowed);
        let (subscribe, publish, owners) = match role {
            None => (None, None, None),
            Some(Role::Member) => (reader, None, None),
            Some(Role::Publisher) => (reader, Some(&allowed), None),
            Some(Role::Owner) => (
                reader.filter(|_| !is_open(&self.subscribe)),
                Some(&allowed),
                Some(&allowed),
            ),
            Some(Role::Outcast) => (Some(&denied), Some(&denied), None),
        };
        for (list, entry) in [
            (&mut self.subscribe, subscribe),
            (&mut self.publish, publish),
        ] {
            let entries = list.get_or_insert_with(|| vec![ANYONE.into()]);
            entries.retain(|entry| party_in(entry, directory).as_ref() != Some(party));
            entries.extend(entry.cloned());
            list.take_if(|entries| *entries == [ANYONE]);
        }
        let entries = self.owners.get_or_insert_default();
        entries.retain(|entry| party_in(entry, directory).as_ref() != Some(party));
        entries.extend(owners.cloned());
    }

    /// Whether it lets in, with no owner's word, readers whom `earlier` kept out as a class.
    pub(crate) fn is_opened_from(&self, earlier: &Self) -> bool {
        let has_lost_its_list = is_open(&self.subscribe) && !is_open(&earlier.subscribe);
        !self.secure && (earlier.secure || has_lost_its_list)
    }

    /// Whether its `subscribe` keeps anybody out.
    pub(super) fn narrows_readers(&self) -> bool {
        !is_open(&self.subscribe)
            || self
                .subscribe
                .iter()
                .flatten()
                .any(|entry| entry.trim().starts_with('!'))
    }
}

fn holds(list: &Written, word: &str) -> bool {
    list.iter()
        .flatten()
        .any(|entry| entry.trim().eq_ignore_ascii_case(word))
}

fn is_open(list: &Written) -> bool {
    list.is_none() || holds(list, ANYONE)
}

/// Sets whom a list admits beyond those that it names.
fn set_crowd(list: &mut Written, crowd: Option<&str>) {
    let entries = list.get_or_insert_default();
    entries.retain(|entry| {
        ![ANYONE, SUBSCRIBER]
            .iter()
            .any(|word| entry.trim().eq_ignore_ascii_case(word))
    });
    entries.splice(..0, crowd.map(str::to_owned));
    list.take_if(|entries| *entries == [ANYONE]);
}

/// The one person whom an entry allows or denies, if it is about one.
fn party_in(entry: &str, directory: &Directory) -> Option<Party> {
    match entry
        .trim()
        .trim_start_matches('!')
        .trim_start()
        .parse()
        .ok()?
    {
        Party::Outsider(written) => directory
            .holder_of(directory.spell_address(&written).ok()?)
            .party(),
        member => Some(member),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(table: &str) -> ChannelSettings {
        toml::from_str(table).unwrap()
    }

    #[test]
    fn every_policy_and_role_reads_back_as_it_was_set() {
        let (directory, bob) = (Directory::default(), Party::Member("bob".parse().unwrap()));
        let mut table = settings("owners = ['alice']");
        for readers in [
            Readers::Listed,
            Readers::Open,
            Readers::Approved,
            Readers::Listed,
            Readers::Open,
        ] {
            for publishers in [
                Publishers::Listed,
                Publishers::Subscribers,
                Publishers::Open,
            ] {
                let policy = Policy {
                    readers,
                    publishers,
                    ..Policy::default()
                };
                table.set_policy(policy.clone());
                for role in [
                    Some(Role::Owner),
                    Some(Role::Outcast),
                    Some(Role::Member),
                    Some(Role::Publisher),
                    None,
                ] {
                    table.set_role(&bob, role, &directory);
                    let granted = role.iter().map(|_| bob.clone()).collect();
                    assert_eq!(
                        (
                            table.policy(),
                            table.roles(granted, &directory).get(&bob).copied()
                        ),
                        (policy.clone(), role)
                    );
                }
            }
        }
        assert_eq!(table, settings("owners = ['alice']"));
    }

    #[test]
    fn what_a_form_cannot_show_is_kept() {
        let mut table =
            settings("owners = ['alice']\nsubscribe = ['group:staff', 'bob']\nretain = '90 min'");
        table.set_policy(Policy {
            title: Some("News".into()),
            ..table.policy()
        });
        table.set_role(&"bob".parse().unwrap(), None, &Directory::default());
        assert_eq!(
            table,
            settings(
                "owners = ['alice']\nsubscribe = ['group:staff']\nretain = '90 min'\ntitle = 'News'"
            )
        );
    }
}
