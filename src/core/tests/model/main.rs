//! Routing and rules against a naive model, over random trees, rules, grants, revocations, and
//! channels that are created and deleted.
//!
//! Events queue while the adapter is down. When it comes up, each endpoint must get all that the
//! model wanted for it the whole time, and nothing that the model does not want at that moment.

#![cfg(test)]

#[path = "../common/mod.rs"]
mod common;
mod conversations;
mod naive;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use windrose_core::adapter::Port;
use windrose_core::control;
use windrose_core::control::Session;
use windrose_core::control::trace::TraceState;
use windrose_core::delivery::{Outbox, Outcome};
use windrose_core::gateway::Gateway;
use windrose_core::ingest::{Accepted, Draft, Submission};
use windrose_core::log::Query;
use windrose_core::model::{
    Audience, Channel, Content, Cursor, Depth, Filter, Precondition, Scope, Target,
};
use windrose_core::policy::{Caller, SubscriptionState};
use windrose_core::testing::{MemoryStore, caller};

use self::conversations::Talk;
use self::naive::{Event, Model, Path, Person, Subscription, Table, Visibility};

const SEEDS: u64 = 150;
const STEPS: usize = 150;
const PEOPLE: [&str; 3] = ["ann", "bob", "cat"];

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
    (0..random.random_range(0..=3))
        .map(|_| *['a', 'b'].choose(random).unwrap())
        .collect()
}

fn random_table(random: &mut StdRng) -> Table {
    let listed = *[None, None, None, Some(false), Some(true)]
        .choose(random)
        .unwrap();
    let mut table = Table {
        secure: random.random_bool(0.5),
        listed,
        ..Table::default()
    };
    for (key, chance) in [
        ("publish", 0.15),
        ("subscribe", 0.3),
        ("subscribe_tree", 0.15),
        ("owners", 0.5),
    ] {
        let entries = if key == "owners" {
            &PEOPLE[..]
        } else {
            &["anyone", "authenticated", "ann", "bob", "!bob", "!cat"]
        };
        let count = if key == "owners" {
            1
        } else {
            random.random_range(0..=3)
        };
        if random.random_bool(chance) {
            table.lists.insert(
                key,
                (0..count)
                    .map(|_| (*entries.choose(random).unwrap()).into())
                    .collect(),
            );
        }
    }
    table
}

impl World {
    async fn new(seed: u64, store: &Arc<MemoryStore>) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let mut model = Model {
            has_zephyr_server: random.random_bool(0.5),
            ..Model::default()
        };
        for _ in 0..random.random_range(1..=4) {
            model
                .in_file
                .insert(random_path(&mut random), random_table(&mut random));
        }
        let root = [
            ("publish", vec!["anyone"]),
            ("subscribe", vec!["anyone"]),
            ("create", vec!["ann", "bob"]),
        ];
        let lists = root
            .map(|(key, entries)| (key, entries.into_iter().map(String::from).collect()))
            .into();
        model.in_file.insert(
            Path::new(),
            Table {
                lists,
                ..Table::default()
            },
        );
        let tables = model
            .in_file
            .iter()
            .map(|(path, table)| format!("['{}']\n{}", spell(path, &mut random), written(table)));
        let mut site = common::site(&tables.collect::<String>(), Vec::new());
        site.adapters[0].has_secret_names = model.has_zephyr_server;
        let (gateway, port, outbox) = common::start(store.clone(), site).await;
        Self {
            random,
            model,
            gateway,
            port,
            outbox,
            flushed: 0,
            owed: BTreeSet::new(),
            tally: BTreeMap::new(),
        }
    }

    fn caller(&self, who: &str) -> Caller {
        caller(&self.gateway, &format!("chat:{who}@here"))
    }

    fn session(&self, who: &str) -> Session {
        self.gateway.control().session(self.caller(who))
    }

    fn count(&mut self, what: &'static str, times: usize) {
        *self.tally.entry(what).or_default() += times;
    }

    async fn step(&mut self) {
        let who = *PEOPLE.choose(&mut self.random).unwrap();
        let path = random_path(&mut self.random);
        let [tree, personal, tagged] =
            [0.7, 0.2, 0.25].map(|chance| self.random.random_bool(chance));
        let known = self.model.events.len();
        match self.random.random_range(0..26) {
            0..6 => self.publish(who, path, personal, tagged).await,
            6..10 => self.subscribe(who, path, tree, personal, tagged).await,
            10..16 => self.decide(who).await,
            16..18 => self.read(who, &path, tree, personal).await,
            18..20 => self.list(who, &path).await,
            20..24 => self.create(who, path).await,
            24 => self.delete(who).await,
            _ => self.flush().await,
        }
        let wanted = self.model.wanted(self.flushed);
        let owed_before = self.owed.len();
        self.owed.retain(|delivery| wanted.contains(delivery));
        self.count("queued and then withdrawn", owed_before - self.owed.len());
        self.owed
            .extend(wanted.into_iter().filter(|(_, number)| *number >= known));
    }

    async fn publish(&mut self, who: Person, path: Path, personal: bool, tagged: bool) {
        let recipient = personal.then(|| *PEOPLE.choose(&mut self.random).unwrap());
        let tags = tagged.then(|| "tag".into()).into_iter().collect();
        let content = Content {
            text: self.model.events.len().to_string(),
            tags,
            ..Content::default()
        };
        let draft = Draft {
            content,
            recipient: recipient.map(|name| name.parse().unwrap()),
            ..Draft::default()
        };
        let channel = spell(&path, &mut self.random);
        let verdict = self
            .port
            .publish(&self.caller(who), &channel, Submission::of_one(draft, None))
            .await;
        assert_eq!(verdict.is_ok(), self.model.may_publish(&path, who));
        self.count(
            "posts to a closed name",
            self.model.closed_name(&path).is_some().into(),
        );
        if let Ok(Accepted::Stored(receipts)) = verdict {
            self.model.events.push(Event {
                id: receipts[0].id,
                path,
                recipient,
                tagged,
                visibility: Visibility::Stands,
            });
        }
    }

    async fn subscribe(
        &mut self,
        who: Person,
        path: Path,
        tree: bool,
        personal: bool,
        tagged: bool,
    ) {
        let request = json!({
            "channel": spell(&path, &mut self.random), "depth": depth(tree), "audience": audience(personal),
            "filter": if tagged { json!({"tags": ["tag"]}) } else { json!({}) }, "endpoint": format!("chat:{who}@here"),
        });
        let answer = control::subscriptions::subscribe(
            &self.session(who),
            serde_json::from_value(request.clone()).unwrap(),
        )
        .await;
        assert_eq!(
            answer.is_ok(),
            self.model.may_read(&path, tree, who) || self.model.may_apply(&path, tree, who),
            "{request}"
        );
        let Ok(view) = answer else { return };
        let subscriptions = &mut self.model.subscriptions;
        subscriptions.retain(|held| held.id != view.id || held.state != SubscriptionState::Denied);
        if subscriptions.iter().all(|held| held.id != view.id) {
            subscriptions.push(Subscription {
                id: view.id,
                who,
                path,
                tree,
                personal,
                tagged,
                state: SubscriptionState::Pending,
                since: 0,
            });
        }
        self.model.settle();
        assert_eq!(
            view.state,
            self.model
                .subscriptions
                .iter()
                .find(|held| held.id == view.id)
                .unwrap()
                .state
        );
    }

    /// Approves a pending subscription, or denies an active one.
    async fn decide(&mut self, owner: Person) {
        let is_open = |held: &&Subscription| {
            held.state != SubscriptionState::Denied && !self.model.gates(&held.path).is_empty()
        };
        let open: Vec<&Subscription> = self.model.subscriptions.iter().filter(is_open).collect();
        let Some(&&Subscription {
            id,
            who,
            ref path,
            state,
            ..
        }) = open.choose(&mut self.random)
        else {
            return;
        };
        let path = path.clone();
        let session = self.session(owner);
        let answer = if state == SubscriptionState::Pending {
            control::approvals::approve(&session, id, Precondition::None).await
        } else {
            control::approvals::deny(&session, id, None, Precondition::None).await
        };
        assert_eq!(answer.is_ok(), self.model.owns(&path, owner));
        if answer.is_err() {
            return;
        }
        if state == SubscriptionState::Pending {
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
                self.model.subscriptions[index].state = SubscriptionState::Denied;
            }
        }
    }

    async fn read(&mut self, who: Person, path: &str, tree: bool, personal: bool) {
        let scope = Scope {
            channel: spell(path, &mut self.random),
            depth: depth(tree),
        };
        let after = Some(Cursor::START);
        let filter = Filter::default();
        let wait = Duration::ZERO;
        let query = Query {
            with_changes: false,
            scope,
            audience: audience(personal),
            filter,
            after,
            limit: 10 * STEPS,
            wait,
        };
        let Ok(page) = self.port.read(&self.caller(who), &query).await else {
            return assert!(!self.model.may_read(path, tree, who));
        };
        let shown: Vec<usize> = page
            .entries
            .iter()
            .filter_map(|entry| entry.event.content.text.parse().ok())
            .collect();
        let events = self
            .model
            .events
            .iter()
            .enumerate()
            .filter(|(_, event)| event.visibility == Visibility::Stands);
        let expected =
            events.filter(|(_, event)| self.model.reaches(event, path, tree, personal, who));
        assert_eq!(
            shown,
            expected.map(|(number, _)| number).collect::<Vec<_>>(),
            "{who} reads {path:?}"
        );
        self.count("read", shown.len());
    }

    async fn list(&mut self, who: Person, top: &str) {
        let listed = control::listing::list(&self.session(who), spell(top, &mut self.random), None)
            .await
            .unwrap();
        let shown: BTreeSet<Path> = listed
            .items
            .iter()
            .filter_map(|view| path_of(&view.channel))
            .collect();
        assert_eq!(shown, self.model.listing(top, who), "{who} lists {top:?}");
        let is_unlisted = |event: &&Event| {
            event.path.starts_with(top) && !self.model.is_listed_for(&event.path, top, who)
        };
        self.count(
            "unlisted",
            self.model.events.iter().filter(is_unlisted).count(),
        );
        self.count("listed", shown.len());
    }

    async fn create(&mut self, who: Person, path: Path) {
        let deleted = self
            .model
            .deleted
            .keys()
            .next()
            .filter(|_| self.random.random_bool(0.5));
        let path = deleted.cloned().unwrap_or(path);
        let is_reopening = self.model.deleted.contains_key(&path);
        // The model does not follow what new rules do to subscriptions that are there already.
        if is_reopening && self.model.has_subscriptions(&path) {
            return;
        }
        let mut table = random_table(&mut self.random);
        table.lists.retain(|key, _| *key == "subscribe");
        table.lists.insert("owners", vec![who.into()]);
        table.listed.take_if(|listed| *listed);
        let settings = toml::from_str(&written(&table)).unwrap();
        let answer =
            control::channels::create(&self.session(who), spell(&path, &mut self.random), settings)
                .await;
        assert_eq!(
            answer.is_ok(),
            self.model.may_create(&path, who),
            "{who} creates {path:?}: {answer:?}"
        );
        if answer.is_ok() {
            self.model.create(path, table);
            self.count("names opened again", is_reopening.into());
        }
    }

    async fn delete(&mut self, who: Person) {
        let made: Vec<Path> = self.model.made.keys().cloned().collect();
        let Some(path) = made.choose(&mut self.random) else {
            return;
        };
        let answer = control::deletion::delete(
            &self.session(who),
            spell(path, &mut self.random),
            None,
            Precondition::None,
        )
        .await;
        assert_eq!(
            answer.is_ok(),
            self.model.owns(path, who),
            "{who} deletes {path:?}"
        );
        if answer.is_ok() {
            let was_private = self.model.delete(path);
            self.count(
                if was_private {
                    "private deletions"
                } else {
                    "other deletions"
                },
                1,
            );
        }
    }

    async fn is_waiting(&self, event: &Event) -> bool {
        match control::trace::get(&self.session("admin"), event.id).await {
            Ok(trace) => trace
                .destinations
                .iter()
                .any(|stop| stop.state == TraceState::Waiting),
            Err(error) => {
                assert_eq!(event.visibility, Visibility::Erased, "{error}");
                false
            }
        }
    }

    async fn flush(&mut self) {
        self.port.connected();
        let mut delivered = BTreeSet::new();
        for number in self.flushed..self.model.events.len() {
            while self.is_waiting(&self.model.events[number]).await {
                while let Ok(window) = self.outbox.try_recv() {
                    let Target::Endpoint(address) = &window.to else {
                        panic!("there are no links")
                    };
                    let who = *PEOPLE
                        .iter()
                        .find(|who| address.name().starts_with(**who))
                        .unwrap();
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
        assert!(
            delivered.is_subset(&allowed),
            "leaked: {:?}",
            delivered.difference(&allowed)
        );
        assert!(
            self.owed.is_subset(&delivered),
            "missed: {:?}",
            self.owed.difference(&delivered)
        );
        self.count("delivered", delivered.len());
        self.flushed = self.model.events.len();
        self.owed = BTreeSet::new();
    }
}

/// One of the spellings of a path.
fn spell(path: &str, random: &mut StdRng) -> Channel {
    let spellings = |letter| {
        if letter == 'a' {
            ["a", "A", "ａ"]
        } else {
            ["ß", "ss", "SS"]
        }
    };
    Channel::from_segments(
        path.chars()
            .map(|letter| *spellings(letter).choose(random).unwrap()),
    )
    .unwrap()
}

/// Nothing, for the channel of the gateway's own notices.
fn path_of(channel: &Channel) -> Option<Path> {
    let letter_of = |segment: &str| {
        [("a", 'a'), ("ss", 'b')]
            .into_iter()
            .find(|it| it.0 == segment)
            .map(|it| it.1)
    };
    channel
        .key()
        .split_terminator('\0')
        .map(letter_of)
        .collect()
}

fn written(
    Table {
        lists,
        secure,
        listed,
    }: &Table,
) -> String {
    let lists: String = lists
        .iter()
        .map(|(key, list)| format!("{key} = {list:?}\n"))
        .collect();
    let listed = listed
        .map(|listed| format!("listed = {listed}\n"))
        .unwrap_or_default();
    format!("secure = {secure}\n{listed}{lists}")
}

fn depth(tree: bool) -> Depth {
    if tree { Depth::Tree } else { Depth::Exact }
}

fn audience(personal: bool) -> Audience {
    if personal {
        Audience::Personal
    } else {
        Audience::Broadcast
    }
}

/// Plays a world for each seed, and checks that each of so many kinds of thing has happened often enough.
fn for_each_seed(seeds: u64, kinds: usize, play: impl AsyncFn(&mut World)) {
    let mut tally: BTreeMap<&str, usize> = BTreeMap::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let store = Arc::new(MemoryStore::default());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let run = async {
            let mut world = World::new(seed, &store).await;
            play(&mut world).await;
            world.tally
        };
        let counted = runtime
            .block_on(async { tokio::time::timeout(Duration::from_secs(120), run).await })
            .unwrap();
        for (what, times) in counted {
            *tally.entry(what).or_default() += times;
        }
    }
    assert!(
        tally.len() == kinds && tally.values().all(|times| *times >= 20),
        "the runs were too tame: {tally:?}"
    );
}

#[test]
fn nothing_leaks_and_nothing_is_missed() {
    for_each_seed(SEEDS, 11, async |world| {
        for _ in 0..STEPS {
            world.step().await;
        }
        world.flush().await;
    });
}

#[test]
fn no_conversation_shows_a_word_to_somebody_who_may_not_read_it() {
    for_each_seed(SEEDS / 4, 8, async |world| {
        let mut talk = Talk::new(world);
        for _ in 0..STEPS {
            talk.step().await;
        }
    });
}
