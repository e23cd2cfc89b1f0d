//! A directory's people and groups, in a form that answers at once.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::packed::{Ends, PackedTexts};
use super::source::{DirectoryEntries, GroupEntry, PersonEntry};
use crate::model::{Address, GroupName, PrincipalName};

/// An operator is shown this many of the entries that cannot be used.
const MAX_PROBLEMS: usize = 20;

/// One copy of a directory. It never changes.
///
/// What is ambiguous gives nobody a right. A name that two people have is nobody's, and so is an address. A name that
/// two groups have is *doubtful*: it denies the members of both, and admits none.
#[derive(Debug, Default)]
pub struct DirectoryCopy {
    /// They are sorted. A person's place is that of their name.
    names: PackedTexts,
    /// The directory's own spelling of each name, or nothing if that has no capitals.
    spellings: PackedTexts,
    /// Everybody's addresses, a person at a time.
    addresses: PackedTexts,
    address_ends: Ends,
    /// The places of the groups that list each person, a person at a time.
    memberships: Vec<u32>,
    membership_ends: Ends,
    groups: Vec<Group>,
    by_name: HashMap<GroupName, Vec<u32>>,
    /// The place of each address with that of its holder, sorted by address.
    holders: Vec<(usize, usize)>,
    problems: Vec<String>,
    problem_count: usize,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Person<'a> {
    copy: &'a DirectoryCopy,
    place: usize,
}

#[derive(Debug, Default)]
struct Group {
    /// A group with no usable name still passes its members on to those that it is in.
    name: Option<GroupName>,
    is_doubtful: bool,
    people: Vec<u32>,
    subgroups: Vec<u32>,
    parents: Vec<u32>,
}

impl DirectoryCopy {
    /// Takes long enough to block.
    pub fn new(entries: DirectoryEntries) -> Self {
        let mut copy = Self::default();
        let places = copy.add_people(entries.people);
        copy.sort_holders();
        copy.add_groups(entries.groups, &places);
        copy.add_memberships();
        copy
    }

    /// Gives the new place of each entry that is kept.
    fn add_people(&mut self, entries: Vec<PersonEntry>) -> Vec<Option<u32>> {
        let mut places = vec![None; entries.len()];
        let mut named = Vec::with_capacity(entries.len());
        for (place, entry) in entries.into_iter().enumerate() {
            match PrincipalName::in_any_case(&entry.name) {
                Ok(name) => named.push((name, place, entry)),
                Err(_) => self.note(format!("{:?} cannot be a principal's name", entry.name)),
            }
        }
        named.sort_unstable_by(|(a, ..), (b, ..)| a.cmp(b));
        let twice = repeated(named.iter().map(|(name, ..)| name.as_str()));
        named.retain(|(name, ..)| !twice.contains(name.as_str()));
        for name in twice {
            self.note(format!(
                "several people are called {name}, so none of them counts"
            ));
        }
        for (new_place, (name, place, entry)) in (0..).zip(named) {
            places[place] = Some(new_place);
            self.add_person(&name, &entry);
        }
        places
    }

    fn add_person(&mut self, name: &PrincipalName, entry: &PersonEntry) {
        let has_capitals = entry.name != name.as_str();
        self.spellings
            .push(if has_capitals { &entry.name } else { "" });
        for address in &entry.addresses {
            self.holders.push((self.addresses.len(), self.names.len()));
            self.addresses.push(address.as_str());
        }
        self.address_ends.push(self.addresses.len());
        self.names.push(name.as_str());
    }

    fn sort_holders(&mut self) {
        let spelled = |(address, holder): (usize, usize)| (self.addresses.get(address), holder);
        self.holders.sort_unstable_by_key(|pair| spelled(*pair));
        self.holders.dedup_by_key(|pair| spelled(*pair));
        let shared = repeated(self.holders.iter().map(|pair| spelled(*pair).0));
        self.holders
            .retain(|pair| !shared.contains(spelled(*pair).0));
        for address in shared {
            self.note(format!(
                "several people have {address}, so it stands for none of them"
            ));
        }
    }

    fn add_groups(&mut self, entries: Vec<GroupEntry>, places: &[Option<u32>]) {
        self.groups.resize_with(entries.len(), Group::default);
        for (place, entry) in (0..).zip(entries) {
            let new_place = |person: &u32| *places.get(*person as usize)?;
            let people: Vec<u32> = entry.people.iter().filter_map(new_place).collect();
            let mut subgroups = entry.groups;
            subgroups.retain(|subgroup| (*subgroup as usize) < self.groups.len());
            for subgroup in &subgroups {
                self.groups[*subgroup as usize].parents.push(place);
            }
            let name = entry.name.parse::<GroupName>().ok();
            match &name {
                Some(name) => self.by_name.entry(name.clone()).or_default().push(place),
                None => self.note(format!("{:?} cannot be a group's name", entry.name)),
            }
            let group = &mut self.groups[place as usize];
            group.name = name;
            group.people = people;
            group.subgroups = subgroups;
        }
        for place in self
            .by_name
            .values()
            .filter(|places| places.len() > 1)
            .flatten()
        {
            self.groups[*place as usize].is_doubtful = true;
        }
    }

    fn add_memberships(&mut self) {
        let mut pairs: Vec<(u32, u32)> = Vec::with_capacity(self.membership_count());
        for (place, group) in (0..).zip(&self.groups) {
            pairs.extend(group.people.iter().map(|person| (*person, place)));
        }
        pairs.sort_unstable();
        for person in 0..self.people_count() {
            let end = pairs.partition_point(|(member, _)| *member as usize <= person);
            self.membership_ends.push(end);
        }
        self.memberships = pairs.iter().map(|(_, group)| *group).collect();
    }

    fn note(&mut self, problem: String) {
        self.problem_count += 1;
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(problem);
        }
    }

    /// Says, for the operator, which entries cannot be used.
    pub fn problems(&self) -> Vec<String> {
        let more = self.problem_count - self.problems.len();
        let rest = (more > 0).then(|| format!("{more} more entries cannot be used"));
        self.problems.iter().cloned().chain(rest).collect()
    }

    pub fn people_count(&self) -> usize {
        self.names.len()
    }

    pub fn group_count(&self) -> usize {
        self.groups.len()
    }

    /// How many people the groups list, all together.
    pub(crate) fn membership_count(&self) -> usize {
        self.groups.iter().map(|group| group.people.len()).sum()
    }

    pub(super) fn address_count(&self) -> usize {
        self.holders.len()
    }

    pub(super) fn group_names(&self) -> impl Iterator<Item = &GroupName> {
        self.by_name.keys()
    }

    /// They come in order.
    pub(crate) fn names(&self) -> impl Iterator<Item = PrincipalName> {
        (0..self.names.len()).map(|place| self.name_at(place))
    }

    fn name_at(&self, place: usize) -> PrincipalName {
        PrincipalName::from_checked(self.names.get(place))
    }

    pub(crate) fn has_person(&self, name: &PrincipalName) -> bool {
        self.person(name).is_some()
    }

    pub(super) fn person(&self, name: &PrincipalName) -> Option<Person<'_>> {
        let place = self.names.search(name.as_str())?;
        Some(Person { copy: self, place })
    }

    pub(crate) fn addresses_of(&self, name: &PrincipalName) -> Vec<Address> {
        self.person(name)
            .into_iter()
            .flat_map(Person::addresses)
            .collect()
    }

    pub(super) fn holder_of(&self, address: &Address) -> Option<PrincipalName> {
        let found = self
            .holders
            .binary_search_by_key(&address.as_str(), |(held, _)| self.addresses.get(*held));
        let (_, holder) = self.holders[found.ok()?];
        Some(self.name_at(holder))
    }

    /// How many groups have this name.
    pub(super) fn count_groups_called(&self, name: &GroupName) -> usize {
        self.by_name.get(name).map_or(0, Vec::len)
    }

    pub(super) fn members_of(&self, name: &GroupName) -> impl Iterator<Item = PrincipalName> {
        let called = self.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let groups = self.reachable(called, |group| &group.subgroups);
        let places: BTreeSet<u32> = groups.flat_map(|group| &group.people).copied().collect();
        places.into_iter().map(|place| self.name_at(place as usize))
    }

    /// Gives some groups and all that `next` leads to from them. Groups may be members of each other.
    fn reachable<'a>(
        &'a self,
        from: &[u32],
        next: fn(&Group) -> &Vec<u32>,
    ) -> impl Iterator<Item = &'a Group> + use<'a> {
        let mut found = from.to_vec();
        // Most groups are in no other, and then nothing is hashed.
        let mut seen = HashSet::new();
        let mut done = 0;
        while let Some(place) = found.get(done) {
            let further = next(&self.groups[*place as usize]);
            if seen.is_empty() && !further.is_empty() {
                seen.extend(from.iter().copied());
            }
            found.extend(further.iter().filter(|place| seen.insert(**place)));
            done += 1;
        }
        found.into_iter().map(|place| &self.groups[place as usize])
    }
}

impl<'a> Person<'a> {
    /// The directory's own spelling of their name, if that has capitals.
    pub(super) fn spelling(self) -> Option<&'a str> {
        Some(self.copy.spellings.get(self.place)).filter(|spelling| !spelling.is_empty())
    }

    pub(super) fn addresses(self) -> impl DoubleEndedIterator<Item = Address> {
        let places = self.copy.address_ends.range(self.place);
        places.map(move |place| Address::from_checked(self.copy.addresses.get(place)))
    }

    /// Gives each group that they are in, directly or not, and whether its name is doubtful.
    pub(super) fn groups(self) -> impl Iterator<Item = (&'a GroupName, bool)> {
        let Self { copy, place } = self;
        let direct = &copy.memberships[copy.membership_ends.range(place)];
        let groups = copy.reachable(direct, |group| &group.parents);
        groups.filter_map(|group| Some((group.name.as_ref()?, group.is_doubtful)))
    }
}

/// Gives the texts that stand twice in a row.
fn repeated<'a>(sorted: impl Iterator<Item = &'a str> + Clone) -> BTreeSet<String> {
    let pairs = sorted.clone().zip(sorted.skip(1));
    pairs
        .filter(|(a, b)| a == b)
        .map(|(a, _)| a.to_owned())
        .collect()
}
