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

/// A person's standing in a channel. Each role overrides those before it.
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
        let readers = if self.secure {
            Readers::Approved
        } else if is_open(&self.subscribe) {
            Readers::Open
        } else {
            Readers::Listed
        };
        let publishers = if is_open(&self.publish) {
            Publishers::Open
        } else if holds(&self.publish, SUBSCRIBER) {
            Publishers::Subscribers
        } else {
            Publishers::Listed
        };
        Policy {
            title: self.title.clone(),
            description: self.description.clone(),
            readers,
            publishers,
            retain: self.retain().unwrap_or_default(),
            items: self.items.clone(),
        }
    }

    /// The caller must set each role again afterwards, since the policy decides where a role is
    /// written.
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
        self.title = title;
        self.description = description;
        self.items = items;
        if retain != earlier.retain {
            self.retain = retain.map(|time| humantime::format_duration(time).to_string());
        }
        if readers != earlier.readers {
            self.secure = readers == Readers::Approved;
            let audience = (readers != Readers::Listed).then_some(ANYONE);
            set_audience(&mut self.subscribe, audience);
        }
        if publishers != earlier.publishers {
            let audience = match publishers {
                Publishers::Open => Some(ANYONE),
                Publishers::Subscribers => Some(SUBSCRIBER),
                Publishers::Listed => None,
            };
            set_audience(&mut self.publish, audience);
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
        let members = if self.secure {
            granted
        } else {
            named(&self.subscribe, false)
        };
        let by_role = [
            (Role::Member, members),
            (Role::Publisher, named(&self.publish, false)),
            (Role::Owner, named(&self.owners, false)),
            (Role::Outcast, named(&self.subscribe, true)),
        ];
        let mut roles = BTreeMap::new();
        for (role, parties) in by_role {
            for party in parties {
                roles.insert(party, role);
            }
        }
        roles
    }

    /// On a secure channel a member or publisher needs a grant besides.
    pub(crate) fn set_role(&mut self, party: &Party, role: Option<Role>, directory: &Directory) {
        let allowed = party.to_string();
        let denied = format!("!{party}");
        let reader = (!self.secure).then_some(&allowed);
        let (subscribe, publish, owners) = match role {
            None => (None, None, None),
            Some(Role::Member) => (reader, None, None),
            Some(Role::Publisher) => (reader, Some(&allowed), None),
            Some(Role::Owner) if is_open(&self.subscribe) => (None, Some(&allowed), Some(&allowed)),
            Some(Role::Owner) => (reader, Some(&allowed), Some(&allowed)),
            Some(Role::Outcast) => (Some(&denied), Some(&denied), None),
        };
        for (list, entry) in [
            (&mut self.subscribe, subscribe),
            (&mut self.publish, publish),
        ] {
            let entries = list.get_or_insert_with(|| vec![ANYONE.into()]);
            entries.retain(|entry| party_in(entry, directory).as_ref() != Some(party));
            entries.extend(entry.cloned());
            unset_if_only_anyone(list);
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
        let mut entries = self.subscribe.iter().flatten();
        !is_open(&self.subscribe) || entries.any(|entry| entry.trim().starts_with('!'))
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
fn set_audience(list: &mut Written, audience: Option<&str>) {
    let entries = list.get_or_insert_default();
    entries.retain(|entry| {
        let entry = entry.trim();
        !entry.eq_ignore_ascii_case(ANYONE) && !entry.eq_ignore_ascii_case(SUBSCRIBER)
    });
    if let Some(audience) = audience {
        entries.insert(0, audience.to_owned());
    }
    unset_if_only_anyone(list);
}

/// A list that admits anyone and says nothing else is left out.
fn unset_if_only_anyone(list: &mut Written) {
    if let Some(entries) = list
        && *entries == [ANYONE]
    {
        *list = None;
    }
}

/// The one person whom an entry allows or denies, if it is about one.
fn party_in(entry: &str, directory: &Directory) -> Option<Party> {
    let name = entry.trim().trim_start_matches('!').trim_start();
    match name.parse().ok()? {
        Party::Outsider(written) => {
            let address = directory.spell_address(&written).ok()?;
            directory.holder_of(address).party()
        }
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
        let directory = Directory::default();
        let bob = Party::Member("bob".parse().unwrap());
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
