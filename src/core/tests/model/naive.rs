//! The rules as the manual states them, with no thought for speed.

use std::collections::{BTreeMap, BTreeSet};

use windrose_core::model::{EventId, SubscriptionId};
use windrose_core::policy::SubscriptionState;

/// One letter for each segment.
pub(crate) type Path = String;
pub(crate) type Person = &'static str;

#[derive(Debug, Default, Clone)]
pub(crate) struct Table {
    pub(crate) lists: BTreeMap<&'static str, Vec<String>>,
    pub(crate) secure: bool,
    pub(crate) listed: Option<bool>,
}

pub(crate) struct Subscription {
    pub(crate) id: SubscriptionId,
    pub(crate) who: Person,
    pub(crate) path: Path,
    pub(crate) tree: bool,
    pub(crate) personal: bool,
    pub(crate) tagged: bool,
    pub(crate) state: SubscriptionState,
    /// How many events there were when it became active.
    pub(crate) since: usize,
}

pub(crate) struct Event {
    pub(crate) id: EventId,
    pub(crate) path: Path,
    pub(crate) recipient: Option<Person>,
    pub(crate) tagged: bool,
    pub(crate) visibility: Visibility,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Visibility {
    Stands,
    /// Its channel was deleted. It still goes to the subscribers above.
    Hidden,
    /// A private channel was deleted with it.
    Erased,
}

#[derive(Default)]
pub(crate) struct Model {
    pub(crate) has_zephyr_server: bool,
    pub(crate) in_file: BTreeMap<Path, Table>,
    pub(crate) made: BTreeMap<Path, Table>,
    /// The former owners of each deleted private channel.
    pub(crate) deleted: BTreeMap<Path, Vec<String>>,
    pub(crate) grants: BTreeSet<(Path, Person)>,
    pub(crate) subscriptions: Vec<Subscription>,
    pub(crate) events: Vec<Event>,
}

/// The path and its ancestors, the nearest first.
fn lineage(path: &str) -> impl Iterator<Item = &str> {
    (0..=path.len()).rev().map(|depth| &path[..depth])
}

fn admits(list: &[String], who: &str) -> bool {
    let has = |entry: &str| list.iter().any(|listed| listed == entry);
    (has(who) || has("anyone") || has("authenticated")) && !has(&format!("!{who}"))
}

impl Table {
    fn is_private(&self) -> bool {
        let keeps_out = |list: &Vec<String>| {
            !list.contains(&"anyone".into()) || list.iter().any(|it| it.starts_with('!'))
        };
        self.secure
            || self.listed == Some(false)
            || self.lists.get("subscribe").is_some_and(keeps_out)
    }
}

impl Model {
    fn table(&self, path: &str) -> Option<&Table> {
        self.in_file.get(path).or(self.made.get(path))
    }

    fn file_lists(&self, key: &str, path: &str, who: &str) -> Option<bool> {
        lineage(path)
            .find_map(|at| self.in_file.get(at)?.lists.get(key))
            .map(|list| admits(list, who))
    }

    fn made_lists<'a>(
        &'a self,
        key: &'a str,
        path: &'a str,
    ) -> impl Iterator<Item = &'a Vec<String>> {
        lineage(path).filter_map(move |at| self.made.get(at)?.lists.get(key))
    }

    fn passes(&self, key: &str, path: &str, who: &str) -> bool {
        self.file_lists(key, path, who) == Some(true)
            && self.made_lists(key, path).all(|list| admits(list, who))
    }

    fn has_made(&self, path: &str, who: &str) -> bool {
        self.made_lists("owners", path)
            .any(|list| admits(list, who))
    }

    fn is_named_owner(&self, path: &str, who: &str) -> bool {
        self.file_lists("owners", path, who) == Some(true) || self.has_made(path, who)
    }

    pub(crate) fn gates<'a>(&self, path: &'a str) -> Vec<&'a str> {
        lineage(path)
            .filter(|at| self.table(at).is_some_and(|table| table.secure))
            .collect()
    }

    fn closed_gates<'a>(&self, path: &'a str, who: Person) -> Vec<&'a str> {
        let is_granted = |gate: &str| {
            self.grants.contains(&(gate.into(), who)) && self.passes("subscribe", gate, who)
        };
        self.gates(path)
            .into_iter()
            .filter(|gate| !is_granted(gate) && !self.is_named_owner(gate, who))
            .collect()
    }

    fn is_listed_reader(&self, path: &str, tree: bool, who: Person) -> bool {
        self.passes("subscribe", path, who)
            && !(tree && self.file_lists("subscribe_tree", path, who) == Some(false))
    }

    pub(crate) fn may_publish(&self, path: &str, who: Person) -> bool {
        self.passes("publish", path, who) && self.closed_name(path).is_none()
    }

    pub(crate) fn may_read(&self, path: &str, tree: bool, who: Person) -> bool {
        self.closed_gates(path, who).is_empty()
            && (self.is_named_owner(path, who) || self.is_listed_reader(path, tree, who))
    }

    pub(crate) fn may_apply(&self, path: &str, tree: bool, who: Person) -> bool {
        self.closed_gates(path, who) == [path] && self.is_listed_reader(path, tree, who)
    }

    pub(crate) fn owns(&self, path: &str, who: Person) -> bool {
        self.is_named_owner(path, who) && self.closed_gates(path, who).is_empty()
    }

    /// The deleted private channel that `path` is or lies below, unless there are new rules on the
    /// way.
    pub(crate) fn closed_name<'a>(&self, path: &'a str) -> Option<&'a str> {
        lineage(path)
            .take_while(|at| self.table(at).is_none())
            .find(|at| self.deleted.contains_key(*at))
    }

    fn may_reopen(&self, path: &str, who: Person) -> bool {
        let parent = &path[..path.len() - 1];
        let was_owner =
            || admits(&self.deleted[path], who) && self.is_listed_reader(parent, true, who);
        self.closed_name(path) == Some(path) && (was_owner() || self.is_named_owner(path, who))
    }

    pub(crate) fn may_create(&self, path: &str, who: Person) -> bool {
        let Some(parent) = lineage(path).nth(1) else {
            return false;
        };
        let passes_lists = self.passes("create", parent, who)
            && self.passes("publish", parent, who)
            && self.is_listed_reader(parent, true, who);
        let is_allowed =
            (passes_lists || self.has_made(parent, who)) && self.closed_name(path).is_none();
        self.closed_gates(parent, who).is_empty()
            && (is_allowed || self.may_reopen(path, who))
            && self.is_free(path, who)
    }

    fn is_free(&self, path: &str, who: Person) -> bool {
        let has_rules = self
            .in_file
            .keys()
            .chain(self.made.keys())
            .any(|at| at.starts_with(path));
        let is_used = self.has_subscriptions(path)
            || self.events.iter().any(|event| {
                event.path.starts_with(path) && event.visibility == Visibility::Stands
            })
            || self
                .deleted
                .keys()
                .any(|at| at.starts_with(path) && !self.may_reopen(at, who));
        !has_rules && (self.deleted.contains_key(path) || !is_used)
    }

    pub(crate) fn has_subscriptions(&self, top: &str) -> bool {
        self.subscriptions
            .iter()
            .any(|held| held.path.starts_with(top))
    }

    pub(crate) fn create(&mut self, path: Path, table: Table) {
        self.deleted.remove(&path);
        self.made.insert(path, table);
    }

    /// Tells whether a private channel went.
    pub(crate) fn delete(&mut self, top: &str) -> bool {
        let gone: BTreeMap<Path, Table> = self
            .made
            .extract_if(.., |path, _| path.starts_with(top))
            .collect();
        let private: Vec<&Path> = gone
            .iter()
            .filter(|(_, table)| table.is_private())
            .map(|(path, _)| path)
            .collect();
        for path in &private {
            let owners = lineage(path)
                .filter_map(|at| gone.get(at))
                .flat_map(|table| table.lists["owners"].clone());
            self.deleted.insert((*path).clone(), owners.collect());
        }
        let visibility = if private.is_empty() {
            Visibility::Hidden
        } else {
            Visibility::Erased
        };
        for event in self
            .events
            .iter_mut()
            .filter(|event| event.path.starts_with(top))
        {
            event.visibility = event.visibility.max(visibility);
        }
        self.subscriptions
            .retain(|held| !held.path.starts_with(top));
        self.grants.retain(|(path, _)| !path.starts_with(top));
        !private.is_empty()
    }

    /// The name without which nobody finds `path`.
    fn secret_name<'a>(&self, path: &'a str) -> Option<&'a str> {
        let is_declared = lineage(path).any(|at| !at.is_empty() && self.table(at).is_some());
        match lineage(path).find_map(|at| Some((at, self.table(at)?.listed?))) {
            Some((at, false)) => Some(at),
            None if self.has_zephyr_server && !is_declared => path.get(..1),
            _ => None,
        }
    }

    pub(crate) fn is_listed_for(&self, path: &str, top: &str, who: Person) -> bool {
        let subscribes_to = |name: &str| {
            self.subscriptions
                .iter()
                .any(|it| it.who == who && it.path.starts_with(name))
        };
        self.secret_name(path)
            .is_none_or(|name| top.starts_with(name) || subscribes_to(name))
    }

    pub(crate) fn reaches(
        &self,
        event: &Event,
        path: &str,
        tree: bool,
        personal: bool,
        who: Person,
    ) -> bool {
        (event.path == path || (tree && event.path.starts_with(path)))
            && event.visibility != Visibility::Erased
            && event.recipient == personal.then_some(who)
            && self
                .gates(&event.path)
                .iter()
                .all(|gate| gate.len() <= path.len())
            && self.may_read(&event.path, tree, who)
            && (personal || self.is_listed_for(&event.path, path, who))
    }

    /// The channels at or below `top` that have rules or an event for one person.
    pub(crate) fn listing(&self, top: &str, who: Person) -> BTreeSet<Path> {
        let is_shown = |path: &&Path| {
            (self.may_read(path, false, who) || self.may_apply(path, false, who))
                && self.is_listed_for(path, top, who)
        };
        let shows_channel = |event: &&Event| {
            let is_for_them = event
                .recipient
                .map_or(self.is_listed_for(&event.path, top, who), |to| to == who);
            event.visibility == Visibility::Stands
                && is_for_them
                && self.may_read(&event.path, false, who)
        };
        let with_rules = self.in_file.keys().chain(self.made.keys()).filter(is_shown);
        let with_events = self
            .events
            .iter()
            .filter(shows_channel)
            .map(|event| &event.path);
        with_rules
            .chain(with_events)
            .filter(|path| path.starts_with(top))
            .cloned()
            .collect()
    }

    /// Each endpoint and event number, from `first` on, that a subscription wants now.
    pub(crate) fn wanted(&self, first: usize) -> BTreeSet<(Person, usize)> {
        let mut wanted = BTreeSet::new();
        for held in self
            .subscriptions
            .iter()
            .filter(|held| held.state == SubscriptionState::Active)
        {
            for (number, event) in self.events.iter().enumerate().skip(first.max(held.since)) {
                if self.reaches(event, &held.path, held.tree, held.personal, held.who)
                    && (event.tagged || !held.tagged)
                {
                    wanted.insert((held.who, number));
                }
            }
        }
        wanted
    }

    pub(crate) fn settle(&mut self) {
        for index in 0..self.subscriptions.len() {
            let held = &self.subscriptions[index];
            if held.state == SubscriptionState::Pending
                && self.may_read(&held.path, held.tree, held.who)
            {
                self.subscriptions[index].state = SubscriptionState::Active;
                self.subscriptions[index].since = self.events.len();
            }
        }
    }
}
