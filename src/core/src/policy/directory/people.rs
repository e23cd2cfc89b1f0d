//! The site's people, as the settings, the directory's copy and the administrators together describe them.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Directory;
use super::caller::{Caller, Doubt};
use super::copy::DirectoryCopy;
use super::disabled::{Disabled, digest_of};
use super::issued::Form;
use super::source::DirectorySettings;
use crate::model::{
    Address, Filter, FloodControl, GroupName, Party, PrincipalName, Sender, TOKEN_SCHEME,
};

impl Directory {
    /// Has people and groups come from a directory too. Until a copy is set, all that rests on one is in doubt.
    pub fn set_source(&mut self, settings: DirectorySettings) {
        self.source = Some(settings);
    }

    pub fn source(&self) -> Option<&DirectorySettings> {
        self.source.as_ref()
    }

    pub fn set_copy(&mut self, copy: Option<Arc<DirectoryCopy>>) {
        self.copy = copy;
    }

    /// A copy counts only while the settings name a directory.
    pub(crate) fn copy(&self) -> Option<&DirectoryCopy> {
        self.copy.as_deref().filter(|_| self.source.is_some())
    }

    pub fn awaits_copy(&self) -> bool {
        self.source.is_some() && self.copy.is_none()
    }

    /// Whether the settings or the directory list a principal.
    pub(crate) fn knows(&self, name: &PrincipalName) -> bool {
        self.is_in_settings(name) || self.is_in_copy(name)
    }

    pub(crate) fn is_in_settings(&self, name: &PrincipalName) -> bool {
        self.profiles.contains_key(name)
    }

    pub(crate) fn is_in_copy(&self, name: &PrincipalName) -> bool {
        self.copy().is_some_and(|copy| copy.has_person(name))
    }

    /// The principals that the settings list.
    pub(crate) fn listed(&self) -> impl Iterator<Item = &PrincipalName> {
        self.profiles.keys()
    }

    /// The principals that the settings or the directory list. One may come twice.
    pub(crate) fn known(&self) -> impl Iterator<Item = PrincipalName> {
        self.listed()
            .cloned()
            .chain(self.copy().into_iter().flat_map(DirectoryCopy::names))
    }

    pub(crate) fn disabled(&self, name: &PrincipalName) -> Option<&Disabled> {
        self.disabled.get(name)
    }

    pub(crate) fn all_disabled(&self) -> impl Iterator<Item = &Disabled> {
        self.disabled.values()
    }

    pub(crate) fn disable(&mut self, disabled: Disabled) {
        self.enable(&disabled.principal);
        for digest in disabled.address_digests() {
            self.former_holders
                .insert(digest, disabled.principal.clone());
        }
        self.disabled.insert(disabled.principal.clone(), disabled);
    }

    pub(crate) fn enable(&mut self, name: &PrincipalName) {
        let Some(disabled) = self.disabled.remove(name) else {
            return;
        };
        for digest in disabled.address_digests() {
            if self.former_holders.get(&digest) == Some(name) {
                self.former_holders.remove(&digest);
            }
        }
    }

    pub(crate) fn is_disabled(&self, party: &Party) -> bool {
        match party {
            Party::Member(name) => self.disabled.contains_key(name),
            Party::Outsider(address) => self.is_disabled_at(address),
        }
    }

    /// Whether an address stands for somebody who is disabled.
    pub(crate) fn is_disabled_at(&self, address: &Address) -> bool {
        !self.disabled.is_empty()
            && self
                .principal_at(address)
                .is_some_and(|name| self.disabled.contains_key(&name))
    }

    fn former_holder_of(&self, address: &Address) -> Option<&PrincipalName> {
        if self.former_holders.is_empty() {
            return None;
        }
        self.former_holders.get(&digest_of(address))
    }

    /// The addresses that one person has proved and the directory gives to another.
    pub(crate) fn contested_addresses(&self) -> BTreeSet<&Address> {
        self.provers
            .keys()
            .filter(|address| self.is_contested(address))
            .collect()
    }

    fn is_contested(&self, address: &Address) -> bool {
        let in_copy = self.copy().and_then(|copy| copy.holder_of(address));
        in_copy.is_some_and(|holder| {
            self.provers
                .get(address)
                .is_some_and(|prover| *prover != holder)
        })
    }

    /// The principal that an address stands for. The settings come first, and a proof last.
    pub(crate) fn principal_at(&self, address: &Address) -> Option<PrincipalName> {
        if let Some(holder) = self.holders.get(address) {
            return Some(holder.clone());
        }
        let local = self
            .scheme_of(address)
            .and_then(|scheme| scheme.local_part(address));
        let named: Option<PrincipalName> = local.and_then(|local| local.parse().ok());
        // People can often edit their own addresses in a directory, and must not take somebody else's name by that.
        if named.as_ref().is_some_and(|name| self.knows(name)) {
            return named;
        }
        if self.is_contested(address) {
            return None;
        }
        let in_copy = self.copy().and_then(|copy| copy.holder_of(address));
        let holder = in_copy.or_else(|| self.former_holder_of(address).cloned());
        holder
            .or(named)
            .or_else(|| self.spelled_as(local?))
            .or_else(|| self.provers.get(address).cloned())
    }

    /// Has a filter on an address without a scheme pass its holder's events, by whichever protocol they came. An address
    /// that somebody has proved is their own business, and is left as it is.
    pub(crate) fn spell_filter(&self, filter: &Filter) -> Filter {
        let holder_of = |written: &str| {
            let name = self.principal_called(written.trim())?;
            let is_written =
                |address: &Address| address.name().eq_ignore_ascii_case(written.trim());
            (!self.proved_by(&name).iter().any(is_written)).then_some(name)
        };
        let bare_address = filter
            .sender
            .as_deref()
            .filter(|sender| sender.contains('@') && !sender.contains(':'));
        let holder = bare_address
            .and_then(holder_of)
            .map(|name| name.to_string());
        Filter {
            sender: holder.or_else(|| filter.sender.clone()),
            ..filter.clone()
        }
    }

    pub(crate) fn spell_urgent(&self, control: &mut FloodControl) {
        control.urgent = control
            .urgent
            .as_ref()
            .map(|urgent| self.spell_filter(urgent));
    }

    /// Whether the settings or a proof give an address to a principal, and not their name alone.
    pub(crate) fn is_named_for(&self, name: &PrincipalName, address: &Address) -> bool {
        self.holders.get(address) == Some(name) || self.proved_by(name).contains(address)
    }

    /// Finds the principal who is called by a name with capitals, in a protocol that tells those apart.
    pub(super) fn spelled_as(&self, local: &str) -> Option<PrincipalName> {
        let name = PrincipalName::in_any_case(local).ok()?;
        let is_theirs = match self.copy()?.person(&name) {
            Some(person) => person.spelling() == Some(local),
            None => self.disabled.contains_key(&name),
        };
        is_theirs.then_some(name)
    }

    pub(crate) fn member(&self, name: &PrincipalName) -> Caller {
        let profile = self.profiles.get(name);
        let person = self.copy().and_then(|copy| copy.person(name));
        let mut groups = profile
            .map(|profile| profile.groups.clone())
            .unwrap_or_default();
        let mut doubtful = Vec::new();
        if let Some(person) = person {
            for (group, is_doubtful) in person.groups() {
                let list = if is_doubtful {
                    &mut doubtful
                } else {
                    &mut groups
                };
                list.push(group.clone());
            }
        }
        let doubt = match &self.source {
            Some(source) if self.awaits_copy() && !name.is_unwritable() => Doubt::Entry {
                address_scheme: source.address_scheme,
            },
            _ => Doubt::Groups(doubtful),
        };
        let is_disabled = self.disabled.contains_key(name);
        let sender = Sender {
            address: Address::new(TOKEN_SCHEME, name.as_str()),
            principal: Some(name.clone()),
            name: None,
            handle: None,
            verified: true,
        };
        Caller {
            addresses: self.addresses_of(name),
            groups,
            doubt,
            is_authenticated: self.source.is_none()
                || profile.is_some()
                || person.is_some()
                || name.is_unwritable(),
            admin: profile.is_some_and(|profile| profile.admin) && !is_disabled,
            is_disabled,
            ..Caller::of_sender(sender)
        }
    }

    /// Those that the home domains imply come first, and those that somebody has named after them.
    fn addresses_of(&self, name: &PrincipalName) -> Vec<Address> {
        let mut addresses = Vec::new();
        for scheme in &self.schemes {
            let implied = scheme
                .home
                .as_deref()
                .map(|home| Address::of_user(scheme.name, name.as_str(), home));
            addresses.extend(implied.filter(|address| !self.is_anothers(address, name)));
        }
        let in_settings = self
            .profiles
            .get(name)
            .into_iter()
            .flat_map(|profile| &profile.addresses);
        let in_copy = self.addresses_in_copy(name);
        for address in in_copy
            .iter()
            .chain(in_settings)
            .chain(self.proved_by(name))
        {
            if !addresses.contains(address) && self.principal_at(address).as_ref() == Some(name) {
                addresses.push(address.clone());
            }
        }
        addresses
    }

    /// Whether an address that a principal's name implies is not, or not only by that, theirs.
    fn is_anothers(&self, implied: &Address, name: &PrincipalName) -> bool {
        let is_in_copy = || {
            self.copy()
                .is_some_and(|copy| copy.holder_of(implied).is_some())
        };
        self.holders.contains_key(implied) || (!self.knows(name) && is_in_copy())
    }

    /// The addresses that the directory gives to a principal. Some may stand for somebody else.
    pub(crate) fn addresses_in_copy(&self, name: &PrincipalName) -> Vec<Address> {
        let Some(person) = self.copy().and_then(|copy| copy.person(name)) else {
            return Vec::new();
        };
        let spelled = self
            .schemes
            .iter()
            .filter(|scheme| !scheme.ignores_case)
            .filter_map(|scheme| {
                Some(Address::of_user(
                    scheme.name,
                    person.spelling()?,
                    scheme.home.as_deref()?,
                ))
            });
        // The directory's first address is the likeliest to be read, and so comes last.
        spelled.chain(person.addresses().rev()).collect()
    }

    /// Whether the directory may yet say whose an address is.
    pub(super) fn may_learn_holder_of(&self, address: &Address) -> bool {
        let Some(source) = self.source.as_ref().filter(|_| self.awaits_copy()) else {
            return false;
        };
        let local = self
            .scheme_of(address)
            .and_then(|scheme| scheme.local_part(address));
        let has_capitals = local.is_some_and(|local| local.chars().any(char::is_uppercase));
        !self.holders.contains_key(address)
            && (address.scheme() == source.address_scheme || has_capitals)
    }

    /// How many definitions a group's name has, counting all of the settings as none or one.
    pub(crate) fn count_groups_called(&self, group: &GroupName) -> usize {
        let in_copy = self
            .copy()
            .map_or(0, |copy| copy.count_groups_called(group));
        in_copy.max(self.members.contains_key(group).into())
    }

    /// Gives those who may be in a group. One may come twice.
    pub(crate) fn members_of<'a>(
        &'a self,
        group: &'a GroupName,
    ) -> impl Iterator<Item = PrincipalName> {
        let in_copy = self
            .copy()
            .into_iter()
            .flat_map(|copy| copy.members_of(group));
        let in_settings = self.members.get(group).into_iter().flatten();
        in_settings.cloned().chain(in_copy)
    }

    /// Those who have a token that works, although neither the directory nor the settings list them.
    pub fn unknown_token_holders(&self) -> BTreeSet<PrincipalName> {
        if self.copy().is_none() {
            return BTreeSet::new();
        }
        let now = jiff::Timestamp::now();
        let live = self
            .issued
            .values()
            .filter(|issued| issued.form != Form::Link && self.is_live(issued, now));
        live.map(|issued| &issued.principal)
            .filter(|name| !self.knows(name) && !self.disabled.contains_key(name))
            .cloned()
            .collect()
    }
}
