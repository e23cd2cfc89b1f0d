//! Who is there, by the word of each gateway.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::stored::{MemberId, PersonsPresence, PresenceShard};
use crate::model::{Digest, PrincipalName};

/// The people of one shard.
type People = BTreeMap<PrincipalName, PersonsPresence>;

/// This gateway's own entries, and copies of the others'. A copy counts only while its gateway is alive.
pub(super) struct Table {
    own: MemberId,
    shards: BTreeMap<(MemberId, u8), People>,
    others_alive: BTreeSet<MemberId>,
    /// These of its own shards have changed since they were stored.
    unsaved: BTreeSet<u8>,
}

impl Table {
    pub(super) fn new(own: MemberId) -> Self {
        Self {
            own,
            shards: BTreeMap::new(),
            others_alive: BTreeSet::new(),
            unsaved: BTreeSet::new(),
        }
    }

    pub(super) fn entries_of(
        &self,
        name: &PrincipalName,
    ) -> impl Iterator<Item = &PersonsPresence> {
        let number = shard_of(name);
        let members = self.others_alive.iter().chain([&self.own]);
        members.filter_map(move |member| self.shards.get(&(*member, number))?.get(name))
    }

    /// One name may come several times.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&PrincipalName, &PersonsPresence)> {
        let shards = self.shards.iter();
        shards
            .filter(|((member, _), _)| self.is_alive(*member))
            .flat_map(|(_, people)| people)
    }

    pub(super) fn change_own(
        &mut self,
        name: &PrincipalName,
        change: impl FnOnce(&mut PersonsPresence),
    ) {
        let number = shard_of(name);
        let people = self.shards.entry((self.own, number)).or_default();
        let entry = people.entry(name.clone()).or_default();
        change(entry);
        if *entry == PersonsPresence::default() {
            people.remove(name);
        }
        self.unsaved.insert(number);
    }

    /// Takes another gateway's shard, and gives the names whose entries have changed.
    pub(super) fn handle_shard(&mut self, shard: PresenceShard) -> Vec<PrincipalName> {
        // Another gateway removes our shards if it takes us for gone.
        if shard.member == self.own {
            self.unsaved.insert(shard.number);
            return Vec::new();
        }
        let key = (shard.member, shard.number);
        let earlier = self.shards.remove(&key).unwrap_or_default();
        let names: BTreeSet<&PrincipalName> = earlier.keys().chain(shard.people.keys()).collect();
        let changed = names
            .into_iter()
            .filter(|name| earlier.get(name) != shard.people.get(name))
            .cloned()
            .collect();
        if !shard.people.is_empty() {
            self.shards.insert(key, shard.people);
        }
        changed
    }

    pub(super) fn has_shard(&self, member: MemberId, number: u8) -> bool {
        self.shards.contains_key(&(member, number))
    }

    /// Tells whether that is news.
    pub(super) fn handle_members(&mut self, mut alive: BTreeSet<MemberId>) -> bool {
        alive.remove(&self.own);
        let is_news = alive != self.others_alive;
        self.others_alive = alive;
        is_news
    }

    pub(super) fn shards_of_the_gone(&self) -> Vec<(MemberId, u8)> {
        let keys = self.shards.keys().copied();
        keys.filter(|(member, _)| !self.is_alive(*member)).collect()
    }

    /// Give a shard back to [`Self::handle_shard`] if it cannot be stored.
    pub(super) fn take_unsaved(&mut self) -> Vec<PresenceShard> {
        let shard = |number| PresenceShard {
            member: self.own,
            number,
            people: self
                .shards
                .get(&(self.own, number))
                .cloned()
                .unwrap_or_default(),
        };
        std::mem::take(&mut self.unsaved)
            .into_iter()
            .map(shard)
            .collect()
    }

    fn is_alive(&self, member: MemberId) -> bool {
        member == self.own || self.others_alive.contains(&member)
    }
}

fn shard_of(name: &PrincipalName) -> u8 {
    Digest::of(&[name.as_str().as_bytes()]).short() as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gateways_word_counts_only_while_it_is_alive() {
        let [first, second] = [MemberId::generate(), MemberId::generate()];
        let alice: PrincipalName = "alice".parse().unwrap();
        let mut there = Table::new(first);
        let mut here = Table::new(second);
        there.change_own(&alice, |entry| entry.watchers += 1);
        let shard = there.take_unsaved().remove(0);
        assert_eq!(
            here.handle_shard(shard.clone()),
            std::slice::from_ref(&alice)
        );
        assert_eq!(here.handle_shard(shard.clone()), []);
        assert_eq!(here.entries_of(&alice).count(), 0);

        assert!(here.handle_members([first, second].into()));
        assert_eq!(here.entries_of(&alice).count(), 1);
        assert!(here.handle_members([second].into()));
        assert_eq!(here.entries().count(), 0);
        assert_eq!(here.shards_of_the_gone(), [(first, shard.number)]);

        let removed = PresenceShard {
            people: People::new(),
            ..shard.clone()
        };
        there.handle_shard(removed);
        assert_eq!(there.take_unsaved(), [shard]);
    }
}
