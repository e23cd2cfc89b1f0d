//! A directory's people and groups, in a form that answers at once.

use std::collections::{BTreeSet, HashMap, HashSet};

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
    /// They are sorted by name.
    people: Vec<Person>,
    groups: Vec<Group>,
    by_name: HashMap<GroupName, Vec<u32>>,
    /// Each address with the place of its holder, sorted.
    holders: Vec<(Address, u32)>,
    problems: Vec<String>,
    problem_count: usize,
}

#[derive(Debug)]
pub(super) struct Person {
    pub(super) name: PrincipalName,
    /// The directory's own spelling, if that has capitals.
    pub(super) spelling: Option<Box<str>>,
    pub(super) addresses: Box<[Address]>,
    groups: Vec<u32>,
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
        copy.add_holders();
        copy.add_groups(entries.groups, &places);
        copy
    }

    /// Gives the new place of each entry that is kept.
    fn add_people(&mut self, entries: Vec<PersonEntry>) -> Vec<Option<u32>> {
        let mut places = vec![None; entries.len()];
        let mut named = Vec::with_capacity(entries.len());
        for (place, entry) in entries.into_iter().enumerate() {
            match PrincipalName::in_any_case(&entry.name) {
                Ok(name) => named.push((place, Person::new(name, entry))),
                Err(_) => self.note(format!("{:?} cannot be a principal's name", entry.name)),
            }
        }
        named.sort_unstable_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        let twice = repeated(named.iter().map(|(_, person)| &person.name));
        named.retain(|(_, person)| !twice.contains(&person.name));
        for name in twice {
            self.note(format!(
                "several people are called {name}, so none of them counts"
            ));
        }
        self.people.reserve_exact(named.len());
        for (new_place, (place, person)) in (0..).zip(named) {
            places[place] = Some(new_place);
            self.people.push(person);
        }
        places
    }

    fn add_holders(&mut self) {
        for (place, person) in (0..).zip(&self.people) {
            self.holders.extend(
                person
                    .addresses
                    .iter()
                    .map(|address| (address.clone(), place)),
            );
        }
        self.holders.sort_unstable();
        self.holders.dedup();
        let shared = repeated(self.holders.iter().map(|(address, _)| address));
        self.holders
            .retain(|(address, _)| !shared.contains(address));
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
            for person in &people {
                self.people[*person as usize].groups.push(place);
            }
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
        self.people.len()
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
    pub(crate) fn names(&self) -> impl Iterator<Item = &PrincipalName> {
        self.people.iter().map(|person| &person.name)
    }

    pub(crate) fn has_person(&self, name: &PrincipalName) -> bool {
        self.person(name).is_some()
    }

    pub(super) fn person(&self, name: &PrincipalName) -> Option<&Person> {
        let place = self.people.binary_search_by(|person| person.name.cmp(name));
        self.people.get(place.ok()?)
    }

    pub(crate) fn addresses_of(&self, name: &PrincipalName) -> &[Address] {
        self.person(name).map_or(&[], |person| &person.addresses)
    }

    pub(super) fn holder_of(&self, address: &Address) -> Option<&PrincipalName> {
        let found = self.holders.binary_search_by(|(held, _)| held.cmp(address));
        let (_, place) = self.holders[found.ok()?];
        Some(&self.people[place as usize].name)
    }

    /// How many groups have this name.
    pub(super) fn count_groups_called(&self, name: &GroupName) -> usize {
        self.by_name.get(name).map_or(0, Vec::len)
    }

    /// Gives each group that somebody is in, directly or not, and whether its name is doubtful.
    pub(super) fn groups_of(&self, person: &Person) -> impl Iterator<Item = (&GroupName, bool)> {
        let groups = self.reachable(&person.groups, |group| &group.parents);
        groups.filter_map(|group| Some((group.name.as_ref()?, group.is_doubtful)))
    }

    pub(super) fn members_of(&self, name: &GroupName) -> impl Iterator<Item = &PrincipalName> {
        let called = self.by_name.get(name).map_or(&[][..], Vec::as_slice);
        let groups = self.reachable(called, |group| &group.subgroups);
        let places: BTreeSet<u32> = groups.flat_map(|group| &group.people).copied().collect();
        places
            .into_iter()
            .map(|place| &self.people[place as usize].name)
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

impl Person {
    fn new(name: PrincipalName, entry: PersonEntry) -> Self {
        Self {
            spelling: (entry.name != name.as_str()).then(|| entry.name.into()),
            name,
            addresses: entry.addresses.into(),
            groups: Vec::new(),
        }
    }
}

/// Gives the values that stand twice in a row.
fn repeated<'a, T: Ord + Clone + 'a>(sorted: impl Iterator<Item = &'a T> + Clone) -> BTreeSet<T> {
    let pairs = sorted.clone().zip(sorted.skip(1));
    pairs
        .filter(|(a, b)| a == b)
        .map(|(a, _)| a.clone())
        .collect()
}
