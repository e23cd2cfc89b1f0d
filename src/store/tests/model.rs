//! Routing and rules against a naive model, over random trees, rules, grants and revocations.
//!
//! Events queue while the adapter is down. When it comes up, each endpoint must get all that the
//! model wanted for it the whole time, and nothing that the model does not want at that moment.

#![cfg(test)]

mod common;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tempfile::TempDir;
use windrose_core::store::Cursor;
use windrose_core::testing::caller;
use windrose_core::{
    Accepted, Audience, Caller, Channel, Content, Depth, Desk, Draft, Durability, EventId, Filter, Gateway, Outbox,
    Outcome, Passage, Port, Precondition, Query, Scope, Standing, SubscriptionId, Target,
};

const SEEDS: u64 = 150;
const STEPS: usize = 120;
const PEOPLE: [&str; 3] = ["ann", "bob", "cat"];

/// One letter for each segment.
type Path = String;
type Person = &'static str;

#[derive(Default, Clone)]
struct Table {
    lists: BTreeMap<&'static str, Vec<String>>,
    secure: bool,
}

struct Subscription {
    id: SubscriptionId,
    who: Person,
    path: Path,
    tree: bool,
    personal: bool,
    tagged: bool,
    standing: Standing,
    /// How many events there were when it became active.
    since: usize,
}

struct Event {
    id: EventId,
    path: Path,
    recipient: Option<Person>,
    tagged: bool,
}

#[derive(Default)]
struct Model {
    tables: BTreeMap<Path, Table>,
    grants: BTreeSet<(Path, Person)>,
    subscriptions: Vec<Subscription>,
    events: Vec<Event>,
}

impl Model {
    fn lists(&self, key: &str, path: &str, who: &str) -> Option<bool> {
        let list = (0..=path.len()).rev().find_map(|depth| self.tables.get(&path[..depth])?.lists.get(key))?;
        let has = |entry: &str| list.iter().any(|listed| listed == entry);
        Some((has(who) || has("anyone") || has("authenticated")) && !has(&format!("!{who}")))
    }

    fn is_listed(&self, key: &str, path: &str, who: &str) -> bool {
        self.lists(key, path, who) == Some(true)
    }

    fn gates<'a>(&self, path: &'a str) -> Vec<&'a str> {
        (0..=path.len())
            .map(|depth| &path[..depth])
            .filter(|at| self.tables.get(*at).is_some_and(|table| table.secure))
            .collect()
    }

    fn closed_gates<'a>(&self, path: &'a str, who: Person) -> Vec<&'a str> {
        let is_granted =
            |gate: &str| self.grants.contains(&(gate.into(), who)) && self.is_listed("subscribe", gate, who);
        self.gates(path).into_iter().filter(|gate| !is_granted(gate) && !self.is_listed("owners", gate, who)).collect()
    }

    fn is_listed_reader(&self, path: &str, tree: bool, who: Person) -> bool {
        self.is_listed("subscribe", path, who) && !(tree && self.lists("subscribe_tree", path, who) == Some(false))
    }

    fn may_read(&self, path: &str, tree: bool, who: Person) -> bool {
        self.closed_gates(path, who).is_empty()
            && (self.is_listed("owners", path, who) || self.is_listed_reader(path, tree, who))
    }

    fn may_apply(&self, path: &str, tree: bool, who: Person) -> bool {
        self.closed_gates(path, who) == [path] && self.is_listed_reader(path, tree, who)
    }

    fn owns(&self, path: &str, who: Person) -> bool {
        self.is_listed("owners", path, who) && self.closed_gates(path, who).is_empty()
    }

    fn reaches(&self, event: &Event, path: &str, tree: bool, personal: bool, who: Person) -> bool {
        (event.path == path || (tree && event.path.starts_with(path)))
            && event.recipient == personal.then_some(who)
            && self.gates(&event.path).iter().all(|gate| gate.len() <= path.len())
            && self.may_read(&event.path, tree, who)
    }

    /// Each endpoint and event number, from `first` on, that a subscription wants now.
    fn wanted(&self, first: usize) -> BTreeSet<(Person, usize)> {
        let mut wanted = BTreeSet::new();
        for held in self.subscriptions.iter().filter(|held| held.standing == Standing::Active) {
            for (number, event) in self.events.iter().enumerate().skip(first.max(held.since)) {
                if self.reaches(event, &held.path, held.tree, held.personal, held.who) && (event.tagged || !held.tagged)
                {
                    wanted.insert((held.who, number));
                }
            }
        }
        wanted
    }

    fn settle(&mut self) {
        for index in 0..self.subscriptions.len() {
            let held = &self.subscriptions[index];
            if held.standing == Standing::Pending && self.may_read(&held.path, held.tree, held.who) {
                (self.subscriptions[index].standing, self.subscriptions[index].since) =
                    (Standing::Active, self.events.len());
            }
        }
    }
}

struct World {
    random: StdRng,
    model: Model,
    gateway: Gateway,
    port: Port,
    outbox: Outbox,
    /// Events before this have been flushed.
    flushed: usize,
    owed: BTreeSet<(Person, usize)>,
    tally: BTreeMap<&'static str, usize>,
}

fn random_path(random: &mut StdRng) -> Path {
    (0..random.random_range(0..=3)).map(|_| *['a', 'b'].choose(random).unwrap()).collect()
}

fn random_table(random: &mut StdRng) -> Table {
    let mut table = Table { secure: random.random_bool(0.5), ..Table::default() };
    for (key, chance) in [("publish", 0.15), ("subscribe", 0.3), ("subscribe_tree", 0.15), ("owners", 0.5)] {
        let entries =
            if key == "owners" { &PEOPLE[..] } else { &["anyone", "authenticated", "ann", "bob", "!bob", "!cat"] };
        let count = if key == "owners" { 1 } else { random.random_range(0..=3) };
        if random.random_bool(chance) {
            table.lists.insert(key, (0..count).map(|_| (*entries.choose(random).unwrap()).into()).collect());
        }
    }
    table
}

impl World {
    async fn new(seed: u64, folder: &TempDir) -> Self {
        let (mut random, mut model) = (StdRng::seed_from_u64(seed), Model::default());
        for _ in 0..4 {
            model.tables.insert(random_path(&mut random), random_table(&mut random));
        }
        let open = [("publish", "anyone"), ("subscribe", "anyone")].map(|(key, entry)| (key, vec![entry.to_owned()]));
        model.tables.insert(Path::new(), Table { lists: open.into(), secure: false });
        let written = model.tables.iter().map(|(path, Table { lists, secure })| {
            let lists: String = lists.iter().map(|(key, list)| format!("{key} = {list:?}\n")).collect();
            format!("['{}']\nsecure = {secure}\n{lists}", spell(path, &mut random))
        });
        let (gateway, port, outbox) = common::open(folder.path(), &written.collect::<String>(), Vec::new()).await;
        Self { random, model, gateway, port, outbox, flushed: 0, owed: BTreeSet::new(), tally: BTreeMap::new() }
    }

    fn caller(&self, who: &str) -> Caller {
        caller(&self.gateway, &format!("chat:{who}@here"))
    }

    fn desk(&self, who: &str) -> Desk {
        self.gateway.office().desk(self.caller(who))
    }

    fn count(&mut self, what: &'static str, times: usize) {
        *self.tally.entry(what).or_default() += times;
    }

    async fn step(&mut self) {
        let (who, path) = (*PEOPLE.choose(&mut self.random).unwrap(), random_path(&mut self.random));
        let [tree, personal, tagged] = [0.7, 0.2, 0.25].map(|chance| self.random.random_bool(chance));
        let known = self.model.events.len();
        match self.random.random_range(0..20) {
            0..6 => self.publish(who, path, personal, tagged).await,
            6..11 => self.subscribe(who, path, tree, personal, tagged).await,
            11..17 => self.decide(who).await,
            17..19 => self.read(who, &path, tree, personal).await,
            _ => self.flush().await,
        }
        let wanted = self.model.wanted(self.flushed);
        let owed_before = self.owed.len();
        self.owed.retain(|delivery| wanted.contains(delivery));
        self.count("queued and then withdrawn", owed_before - self.owed.len());
        self.owed.extend(wanted.into_iter().filter(|(_, number)| *number >= known));
    }

    async fn publish(&mut self, who: Person, path: Path, personal: bool, tagged: bool) {
        let recipient = personal.then(|| *PEOPLE.choose(&mut self.random).unwrap());
        let tags = tagged.then(|| "tag".into()).into_iter().collect();
        let content = Content { text: self.model.events.len().to_string(), tags, ..Content::default() };
        let draft = Draft { content, recipient: recipient.map(|name| name.parse().unwrap()), ..Draft::default() };
        let channel = spell(&path, &mut self.random);
        let verdict = self.port.publish(&self.caller(who), &channel, vec![draft], None, Durability::Synced).await;
        assert_eq!(verdict.is_ok(), self.model.is_listed("publish", &path, who));
        if let Ok(Accepted::Stored(receipts)) = verdict {
            self.model.events.push(Event { id: receipts[0].id, path, recipient, tagged });
        }
    }

    async fn subscribe(&mut self, who: Person, path: Path, tree: bool, personal: bool, tagged: bool) {
        let wish = json!({
            "channel": spell(&path, &mut self.random), "depth": depth(tree), "audience": audience(personal),
            "filter": if tagged { json!({"tags": ["tag"]}) } else { json!({}) }, "endpoint": format!("chat:{who}@here"),
        });
        let answer = self.desk(who).subscribe(serde_json::from_value(wish.clone()).unwrap()).await;
        assert_eq!(
            answer.is_ok(),
            self.model.may_read(&path, tree, who) || self.model.may_apply(&path, tree, who),
            "{wish}"
        );
        let Ok(view) = answer else { return };
        let subscriptions = &mut self.model.subscriptions;
        subscriptions.retain(|held| held.id != view.id || held.standing != Standing::Denied);
        if subscriptions.iter().all(|held| held.id != view.id) {
            subscriptions.push(Subscription {
                id: view.id,
                who,
                path,
                tree,
                personal,
                tagged,
                standing: Standing::Pending,
                since: 0,
            });
        }
        self.model.settle();
        assert_eq!(view.state, self.model.subscriptions.iter().find(|held| held.id == view.id).unwrap().standing);
    }

    /// Approves a pending subscription, or denies an active one.
    async fn decide(&mut self, owner: Person) {
        let is_open =
            |held: &&Subscription| held.standing != Standing::Denied && !self.model.gates(&held.path).is_empty();
        let open: Vec<&Subscription> = self.model.subscriptions.iter().filter(is_open).collect();
        let Some(&&Subscription { id, who, ref path, standing, .. }) = open.choose(&mut self.random) else { return };
        let (path, desk) = (path.clone(), self.desk(owner));
        let answer = if standing == Standing::Pending {
            desk.approve(id, Precondition::None).await
        } else {
            desk.deny(id, None, Precondition::None).await
        };
        assert_eq!(answer.is_ok(), self.model.owns(&path, owner));
        if answer.is_err() {
            return;
        }
        if standing == Standing::Pending {
            self.count("grants", 1);
            self.model.grants.insert((path, who));
            return self.model.settle();
        }
        let was_granted = self.model.grants.remove(&(path.clone(), who));
        self.count("revocations", was_granted.into());
        let is_gate = self.model.gates(&path).contains(&&*path);
        for index in 0..self.model.subscriptions.len() {
            let held = &self.model.subscriptions[index];
            let is_behind = is_gate && held.who == who && held.path.starts_with(&path);
            if held.id == id || (is_behind && !self.model.may_read(&held.path, held.tree, who)) {
                self.model.subscriptions[index].standing = Standing::Denied;
            }
        }
    }

    async fn read(&mut self, who: Person, path: &str, tree: bool, personal: bool) {
        let scope = Scope { channel: spell(path, &mut self.random), depth: depth(tree) };
        let (after, filter, wait) = (Some(Cursor::START), Filter::default(), Duration::ZERO);
        let query = Query { scope, audience: audience(personal), filter, after, limit: 10 * STEPS, wait };
        let Ok(page) = self.port.read(&self.caller(who), &query).await else {
            return assert!(!self.model.may_read(path, tree, who));
        };
        let shown: Vec<usize> = page.entries.iter().filter_map(|entry| entry.event.content.text.parse().ok()).collect();
        let events = self.model.events.iter().enumerate();
        let expected = events.filter(|(_, event)| self.model.reaches(event, path, tree, personal, who));
        assert_eq!(shown, expected.map(|(number, _)| number).collect::<Vec<_>>(), "{who} reads {path:?}");
        self.count("read", shown.len());
    }

    async fn flush(&mut self) {
        self.port.connected();
        let mut delivered = BTreeSet::new();
        for id in self.model.events[self.flushed..].iter().map(|event| event.id) {
            while self
                .desk("admin")
                .trace(id)
                .await
                .unwrap()
                .destinations
                .iter()
                .any(|stop| stop.state == Passage::Waiting)
            {
                while let Ok(window) = self.outbox.try_recv() {
                    let Target::Endpoint(address) = &window.to else { panic!("there are no links") };
                    let who = *PEOPLE.iter().find(|who| address.name().starts_with(**who)).unwrap();
                    for parcel in window.parcels {
                        // Notices have words for their text.
                        if let Ok(number) = parcel.event.content.text.parse::<usize>() {
                            assert!(delivered.insert((who, number)), "{who} got {number} twice");
                        }
                        parcel.report(Outcome::Done);
                    }
                }
            }
        }
        self.port.disconnected("until the next flush");
        let allowed = self.model.wanted(self.flushed);
        assert!(delivered.is_subset(&allowed), "leaked: {:?}", delivered.difference(&allowed));
        assert!(self.owed.is_subset(&delivered), "missed: {:?}", self.owed.difference(&delivered));
        self.count("delivered", delivered.len());
        (self.flushed, self.owed) = (self.model.events.len(), BTreeSet::new());
    }
}

/// One of the spellings of a path.
fn spell(path: &str, random: &mut StdRng) -> Channel {
    let spellings = |letter| if letter == 'a' { ["a", "A", "ａ"] } else { ["ß", "ss", "SS"] };
    Channel::from_segments(path.chars().map(|letter| *spellings(letter).choose(random).unwrap())).unwrap()
}

fn depth(tree: bool) -> Depth {
    if tree { Depth::Tree } else { Depth::Exact }
}

fn audience(personal: bool) -> Audience {
    if personal { Audience::Personal } else { Audience::Broadcast }
}

#[test]
fn nothing_leaks_and_nothing_is_missed() {
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let folder = TempDir::new().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let run = async {
            let mut world = World::new(seed, &folder).await;
            for _ in 0..STEPS {
                world.step().await;
            }
            world.flush().await;
            world.tally
        };
        let counted = runtime.block_on(async { tokio::time::timeout(Duration::from_secs(120), run).await }).unwrap();
        counted.into_iter().for_each(|(what, times)| *tally.entry(what).or_default() += times);
    }
    assert!(tally.len() == 5 && tally.values().all(|times| *times >= 20), "the runs were too tame: {tally:?}");
}
