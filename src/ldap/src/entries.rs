//! Turning LDAP's entries into people and groups.

use std::collections::HashMap;

use ldap3::SearchEntry;
use windrose_core::model::Address;
use windrose_core::policy::{DirectoryEntries, GroupEntry, PersonEntry};

use crate::connection::Search;
use crate::dn;
use crate::settings::Settings;

/// Takes all people, and then all groups.
pub(crate) struct Collector<'a> {
    settings: &'a Settings,
    mail_scheme: &'static str,
    entries: DirectoryEntries,
    /// The place of each person, by their DN and by their name.
    people: HashMap<Box<str>, u32>,
    /// The people whose primary group has an id.
    by_primary_group: HashMap<String, Vec<u32>>,
    groups: HashMap<String, u32>,
    /// Each group's members that are no people, and so may be groups that are yet to come.
    other_members: Vec<Vec<String>>,
}

impl<'a> Collector<'a> {
    pub(crate) fn new(settings: &'a Settings, mail_scheme: &'static str) -> Self {
        Self {
            settings,
            mail_scheme,
            entries: DirectoryEntries::default(),
            people: HashMap::new(),
            by_primary_group: HashMap::new(),
            groups: HashMap::new(),
            other_members: Vec::new(),
        }
    }

    pub(crate) fn people_search(&self) -> Search {
        let settings = self.settings;
        let attributes = [
            &settings.name_attribute,
            &settings.mail_attribute,
            &settings.primary_group_attribute,
        ];
        Search {
            key: "people",
            base: settings.people.clone(),
            filter: settings.people_filter(),
            attributes: attributes.map(String::clone).into(),
        }
    }

    pub(crate) fn group_search(&self) -> Option<Search> {
        let settings = self.settings;
        let own = [&settings.group_name_attribute, &settings.group_id_attribute];
        Some(Search {
            key: "groups",
            base: settings.groups.clone()?,
            filter: settings.groups_filter.clone(),
            attributes: own
                .into_iter()
                .chain(&settings.member_attributes)
                .cloned()
                .collect(),
        })
    }

    pub(crate) fn people_count(&self) -> usize {
        self.entries.people.len()
    }

    pub(crate) fn group_count(&self) -> usize {
        self.entries.groups.len()
    }

    /// An entry that has no name is no person.
    pub(crate) fn add_person(&mut self, mut entry: SearchEntry) {
        let dn = dn::normalize(&entry.dn);
        let Some(name) = take_name(&mut entry, &self.settings.name_attribute, &dn) else {
            return;
        };
        let place = self.entries.people.len() as u32;
        for id in take(&mut entry, &self.settings.primary_group_attribute) {
            self.by_primary_group.entry(id).or_default().push(place);
        }
        let mail = take(&mut entry, &self.settings.mail_attribute);
        let addresses = mail
            .iter()
            .filter_map(|mail| self.address_of(mail))
            .collect();
        self.people.insert(dn.into(), place);
        // A name that could pass for a DN must not take that entry's groups.
        if !name.contains('=') {
            self.people.insert(name.to_lowercase().into(), place);
        }
        self.entries.people.push(PersonEntry { name, addresses });
    }

    /// Active Directory's `proxyAddresses` puts a kind before each.
    fn address_of(&self, written: &str) -> Option<Address> {
        let written = written.trim().to_lowercase();
        let mailbox = written.strip_prefix("smtp:").unwrap_or(&written);
        let (local, domain) = mailbox.rsplit_once('@')?;
        let is_unfit = |character: char| {
            character.is_whitespace() || character.is_control() || ":*?<>".contains(character)
        };
        let is_sound = !local.is_empty() && !domain.is_empty() && !mailbox.contains(is_unfit);
        is_sound.then(|| Address::new(self.mail_scheme, mailbox))
    }

    pub(crate) fn add_group(&mut self, mut entry: SearchEntry) {
        let dn = dn::normalize(&entry.dn);
        let name =
            take_name(&mut entry, &self.settings.group_name_attribute, &dn).unwrap_or_default();
        let mut people = Vec::new();
        let mut others = Vec::new();
        for attribute in &self.settings.member_attributes {
            for member in take(&mut entry, attribute) {
                let member = dn::normalize(&member);
                match self.people.get(member.as_str()) {
                    Some(person) => people.push(*person),
                    None => others.push(member),
                }
            }
        }
        for id in take(&mut entry, &self.settings.group_id_attribute) {
            people.extend(self.by_primary_group.get(&id).into_iter().flatten());
        }
        people.sort_unstable();
        people.dedup();
        self.groups.insert(dn, self.entries.groups.len() as u32);
        self.other_members.push(others);
        self.entries.groups.push(GroupEntry {
            name,
            people,
            groups: Vec::new(),
        });
    }

    pub(crate) fn finish(mut self) -> DirectoryEntries {
        for (group, others) in self.entries.groups.iter_mut().zip(self.other_members) {
            group.groups = others
                .iter()
                .filter_map(|dn| self.groups.get(dn))
                .copied()
                .collect();
            group.groups.sort_unstable();
            group.groups.dedup();
        }
        self.entries
    }
}

/// A server spells an attribute's name as its schema does.
fn take(entry: &mut SearchEntry, attribute: &str) -> Vec<String> {
    let named = entry
        .attrs
        .extract_if(|name, _| name.eq_ignore_ascii_case(attribute));
    named.flat_map(|(_, values)| values).collect()
}

/// Of several names, it takes the one in the entry's DN. Values have no order, so otherwise it takes the least.
fn take_name(entry: &mut SearchEntry, attribute: &str, dn: &str) -> Option<String> {
    let mut names = take(entry, attribute);
    if names.len() == 1 {
        return names.pop();
    }
    let is_in_dn = |name: &String| {
        dn.starts_with(&dn::normalize(&format!(
            "{attribute}={},",
            ldap3::dn_escape(name)
        )))
    };
    names
        .into_iter()
        .min_by_key(|name| (!is_in_dn(name), name.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(dn: &str, attributes: &[(&str, &[&str])]) -> SearchEntry {
        let attribute = |(name, values): &(&str, &[&str])| {
            (
                name.to_string(),
                values.iter().map(|it| it.to_string()).collect(),
            )
        };
        SearchEntry {
            dn: dn.into(),
            attrs: attributes.iter().map(attribute).collect(),
            bin_attrs: HashMap::new(),
        }
    }

    #[test]
    fn active_directory_gives_a_primary_group_and_several_addresses() {
        let settings =
            toml::from_str("name_attribute = 'samaccountname'\nmail_attribute = 'proxyAddresses'")
                .unwrap();
        let mut collector = Collector::new(&settings, "mailto");
        collector.add_person(entry(
            "CN=Smith\\, John,DC=x",
            &[
                ("sAMAccountName", &["John.Smith"]),
                (
                    "proxyAddresses",
                    &["SMTP:John@X.org", "sip:john@x.org", "smtp:js@x.org"],
                ),
                ("primaryGroupID", &["513"]),
            ],
        ));
        let members: &[&str] = &[
            "CN=Domain Users,DC=x",
            "cn=smith\\2c john,dc=x",
            "CN=Gone,DC=x",
        ];
        collector.add_group(entry(
            "CN=Staff,DC=x",
            &[("cn", &["Old", "Staff"]), ("member", members)],
        ));
        collector.add_group(entry(
            "CN=Domain Users,DC=x",
            &[("cn", &["Domain Users"]), ("primaryGroupToken", &["513"])],
        ));

        let DirectoryEntries { people, groups } = collector.finish();
        let addresses: Vec<&str> = people[0].addresses.iter().map(Address::as_str).collect();
        assert_eq!(addresses, ["mailto:john@x.org", "mailto:js@x.org"]);
        let shapes: Vec<_> = groups
            .iter()
            .map(|it| (it.name.as_str(), &it.people[..], &it.groups[..]))
            .collect();
        assert_eq!(
            shapes,
            [("Staff", &[0][..], &[1][..]), ("Domain Users", &[0], &[])]
        );
    }
}
