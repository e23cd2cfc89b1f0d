//! Who has which of our people as a contact, and what they were last shown of them.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tokio_xmpp::jid::BareJid;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Digest, PrincipalName};
use windrose_core::policy::Availability;

/// A server replays nothing to a component, so it must remember whom to tell of changes.
pub(super) const WATCHES: Table<Watch, Watch> = Table::new("watch/", Format::V2, |watch| {
    Digest::of(&[watch.jid.as_bytes(), watch.person.as_str().as_bytes()]).to_string()
});
const MAX_WATCHES: usize = 200_000;
const MAX_FOR_ONE_WATCHER: usize = 1000;

/// The serde form is the stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Watch {
    pub(super) jid: String,
    pub(super) person: PrincipalName,
}

/// How available somebody is, and in which protocol. It is absent for one who is offline.
pub(super) type Status = Option<(Availability, String)>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Added {
    Now,
    Earlier,
    NoRoom,
}

#[derive(Default)]
pub(super) struct Watchers {
    by_person: HashMap<PrincipalName, BTreeMap<BareJid, Status>>,
    counts: HashMap<BareJid, usize>,
    total: usize,
}

impl Watchers {
    pub(super) fn add(&mut self, watcher: &BareJid, person: &PrincipalName) -> Added {
        if self
            .by_person
            .get(person)
            .is_some_and(|it| it.contains_key(watcher))
        {
            return Added::Earlier;
        }
        let count = self.counts.get(watcher).copied().unwrap_or(0);
        if count >= MAX_FOR_ONE_WATCHER || self.total >= MAX_WATCHES {
            return Added::NoRoom;
        }
        self.counts.insert(watcher.clone(), count + 1);
        self.total += 1;
        let watchers = self.by_person.entry(person.clone()).or_default();
        watchers.insert(watcher.clone(), None);
        Added::Now
    }

    /// Returns whether they were watching.
    pub(super) fn remove(&mut self, watcher: &BareJid, person: &PrincipalName) -> bool {
        let Some(watchers) = self.by_person.get_mut(person) else {
            return false;
        };
        if watchers.remove(watcher).is_none() {
            return false;
        }
        if watchers.is_empty() {
            self.by_person.remove(person);
        }
        self.total -= 1;
        if let Some(count) = self.counts.remove(watcher).filter(|count| *count > 1) {
            self.counts.insert(watcher.clone(), count - 1);
        }
        true
    }

    pub(super) fn is_watched(&self, person: &PrincipalName) -> bool {
        self.by_person.contains_key(person)
    }

    pub(super) fn people(&self) -> Vec<PrincipalName> {
        self.by_person.keys().cloned().collect()
    }

    pub(super) fn of(
        &mut self,
        person: &PrincipalName,
    ) -> impl Iterator<Item = (&BareJid, &mut Status)> {
        self.by_person.get_mut(person).into_iter().flatten()
    }

    /// Returns whether they are watching.
    pub(super) fn note_shown(
        &mut self,
        watcher: &BareJid,
        person: &PrincipalName,
        status: &Status,
    ) -> bool {
        let Some(shown) = self
            .by_person
            .get_mut(person)
            .and_then(|it| it.get_mut(watcher))
        else {
            return false;
        };
        shown.clone_from(status);
        true
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn one_watcher_cannot_take_everybodys_room() {
        let mut watchers = Watchers::default();
        let [bob, carol] = ["bob@example.org", "carol@example.org"].map(|it| it.parse().unwrap());
        let person = |number: usize| format!("p{number}").parse().unwrap();
        for number in 0..MAX_FOR_ONE_WATCHER {
            assert_eq!(watchers.add(&bob, &person(number)), Added::Now);
        }
        let one_more = person(MAX_FOR_ONE_WATCHER);
        assert_eq!(watchers.add(&bob, &one_more), Added::NoRoom);
        assert_eq!(watchers.add(&bob, &person(0)), Added::Earlier);
        assert_eq!(watchers.add(&carol, &one_more), Added::Now);
        assert!(watchers.remove(&bob, &person(0)) && !watchers.is_watched(&person(0)));
        assert_eq!(watchers.add(&bob, &one_more), Added::Now);
    }

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("watches", &WATCHES);
    }
}
