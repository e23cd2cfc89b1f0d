//! Replies, corrections, reactions and deletions, under rules that the model has made and keeps changing.
//!
//! Each text and each reaction is a word of its own. Whatever somebody is sent or shown, in any field, may hold only the
//! words of messages that they may read at that moment.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;
use rand::seq::IndexedRandom;
use windrose_core::control::archive::{self, ArchiveQuery};
use windrose_core::control::messages;
use windrose_core::delivery::Outcome;
use windrose_core::ingest::{Draft, Reference, Submission};
use windrose_core::log::Query;
use windrose_core::model::{Content, Cursor, EventId, Filter, MessageName, Scope, Target};
use windrose_core::policy::Abilities;

use super::naive::{Path, Person};
use super::{PEOPLE, World, audience, depth, path_of, random_path, spell};

#[derive(Clone)]
struct Message {
    id: EventId,
    author: Person,
    path: Path,
    recipient: Option<Person>,
    is_deleted: bool,
}

pub(crate) struct Talk<'a> {
    world: &'a mut World,
    messages: Vec<Message>,
    /// The message that each word belongs to.
    words: BTreeMap<String, usize>,
    next_word: usize,
}

impl<'a> Talk<'a> {
    pub(crate) fn new(world: &'a mut World) -> Self {
        Self {
            world,
            messages: Vec::new(),
            words: BTreeMap::new(),
            next_word: 0,
        }
    }

    pub(crate) async fn step(&mut self) {
        let random = &mut self.world.random;
        let who = *PEOPLE.choose(random).unwrap();
        let tables = self.world.model.in_file.iter();
        let gates: Vec<&Path> = tables
            .filter(|(_, table)| table.secure)
            .map(|(path, _)| path)
            .collect();
        let path = match gates.choose(random) {
            Some(gate) if random.random_bool(0.5) => (*gate).clone(),
            _ => random_path(random),
        };
        let [tree, personal] = [0.7, 0.2].map(|chance| random.random_bool(chance));
        let known = self.messages.len();
        let number = random.random_range(0..known.max(1));
        match random.random_range(0..20) {
            _ if known == 0 => self.say(who, path, personal, None).await,
            0..3 => self.say(who, path, personal, None).await,
            3..7 => self.say(who, path, false, Some(number)).await,
            7..9 => self.correct(who, number).await,
            9..11 => self.react(who, number).await,
            11 => self.delete(who, number).await,
            12..14 => self.world.subscribe(who, path, tree, personal, false).await,
            14..16 => {
                for owner in PEOPLE {
                    self.world.decide(owner).await;
                }
            }
            16..18 => self.read(who, &path, tree, personal).await,
            _ => self.deliver().await,
        }
    }

    fn may_see(&self, who: Person, message: &Message) -> bool {
        let is_reader = self.world.model.may_read(&message.path, false, who);
        let is_theirs = match message.recipient {
            Some(recipient) => message.author == who || (recipient == who && is_reader),
            None => is_reader,
        };
        is_theirs && !message.is_deleted
    }

    fn check(&mut self, who: Person, what: &'static str, shown: &dyn std::fmt::Debug) {
        let shown = format!("{shown:?}");
        let words = shown.split(|it: char| !it.is_ascii_alphanumeric());
        let seen: Vec<usize> = words
            .filter_map(|word| self.words.get(word).copied())
            .collect();
        for number in &seen {
            assert!(
                self.may_see(who, &self.messages[*number]),
                "{what} showed {who} message {number}: {shown}"
            );
        }
        self.world.count(what, seen.len());
    }

    fn word(&mut self) -> String {
        self.next_word += 1;
        format!("word{}", self.next_word)
    }

    async fn publish(&mut self, who: Person, path: &str, draft: Draft) -> Option<EventId> {
        let channel = spell(path, &mut self.world.random);
        let verdict = self.world.port.publish(
            &self.world.caller(who),
            &channel,
            Submission::of(vec![draft]),
        );
        verdict.await.ok()?.first_id()
    }

    async fn say(&mut self, who: Person, sent_to: Path, personal: bool, parent: Option<usize>) {
        let parent = parent.map(|number| self.messages[number].clone());
        let word = self.word();
        let chosen = personal.then(|| *PEOPLE.choose(&mut self.world.random).unwrap());
        let draft = Draft {
            content: Content {
                text: word.clone(),
                ..Content::default()
            },
            recipient: chosen.map(|name| name.parse().unwrap()),
            reference: parent
                .as_ref()
                .map(|parent| Reference::ReplyTo(MessageName::Id(parent.id))),
            ..Draft::default()
        };
        let id = self.publish(who, &sent_to, draft).await;

        let model = &self.world.model;
        let (path, recipient) = match &parent {
            None => (sent_to, chosen),
            Some(parent) => {
                let moves =
                    parent.path.starts_with(&sent_to) && model.may_publish(&parent.path, who);
                let other = parent.recipient.map(|to| {
                    if parent.author == who {
                        to
                    } else {
                        parent.author
                    }
                });
                (if moves { parent.path.clone() } else { sent_to }, other)
            }
        };
        let is_allowed =
            model.may_publish(&path, who) && parent.is_none_or(|parent| self.may_see(who, &parent));
        assert_eq!(id.is_some(), is_allowed, "{who} says {word} on {path:?}");
        if let Some(id) = id {
            self.words.insert(word, self.messages.len());
            self.messages.push(Message {
                id,
                author: who,
                path,
                recipient,
                is_deleted: false,
            });
        }
    }

    async fn correct(&mut self, who: Person, number: usize) {
        let message = self.messages[number].clone();
        let word = self.word();
        let draft = Draft {
            content: Content {
                text: word.clone(),
                ..Content::default()
            },
            reference: Some(Reference::Replaces(MessageName::Id(message.id))),
            ..Draft::default()
        };
        let id = self.publish(who, "", draft).await;
        let is_allowed = message.author == who
            && !message.is_deleted
            && self.world.model.may_publish(&message.path, who);
        assert_eq!(id.is_some(), is_allowed, "{who} corrects {number}");
        self.words.insert(word, number);
    }

    async fn react(&mut self, who: Person, number: usize) {
        let message = self.messages[number].clone();
        let word = self.word();
        let answer = messages::react(
            &self.world.session(who),
            message.id,
            vec![word.clone()],
            None,
        )
        .await;
        let is_allowed =
            self.may_see(who, &message) && self.world.model.may_publish(&message.path, who);
        assert_eq!(answer.is_ok(), is_allowed, "{who} reacts to {number}");
        self.words.insert(word, number);
    }

    async fn delete(&mut self, who: Person, number: usize) {
        let message = self.messages[number].clone();
        let answer = messages::delete(&self.world.session(who), &MessageName::Id(message.id)).await;
        let moderates = message.recipient.is_none() && self.world.model.owns(&message.path, who);
        assert_eq!(
            answer.is_ok(),
            !message.is_deleted && (message.author == who || moderates),
            "{who} deletes {number}"
        );
        self.messages[number].is_deleted |= answer.is_ok();
    }

    async fn read(&mut self, who: Person, path: &str, tree: bool, personal: bool) {
        let session = self.world.session(who);
        let some: Vec<Message> = self
            .messages
            .sample(&mut self.world.random, 4)
            .cloned()
            .collect();
        for message in some {
            let state = messages::get(&session, message.id).await;
            assert_eq!(state.is_ok(), self.may_see(who, &message));
            if let Ok(state) = &state {
                assert_eq!(
                    path_of(&state.message.entry.event.channel),
                    Some(message.path)
                );
                self.check(who, "words of messages as they stand", state);
            }
        }
        let scope = Scope {
            channel: spell(path, &mut self.world.random),
            depth: depth(tree),
        };
        let archive = ArchiveQuery {
            with_tombstones: true,
            ..ArchiveQuery::newest(scope.clone(), usize::MAX)
        };
        if let Ok(page) = archive::read(&session, &archive).await {
            self.check(who, "words in the archive", &page);
        }
        let query = Query {
            scope,
            audience: audience(personal),
            filter: Filter::default(),
            with_changes: true,
            after: Some(Cursor::START),
            limit: usize::MAX,
            wait: Duration::ZERO,
        };
        let Ok(page) = self.world.port.read(session.caller(), &query).await else {
            return;
        };
        for entry in &page.entries {
            self.check(who, "words read", &entry);
            for abilities in [Abilities::CHAT, Abilities::PLAIN_TEXT] {
                let rendition = messages::render(&session, entry, abilities).await.unwrap();
                self.check(who, "words rendered", &rendition);
            }
        }
    }

    async fn deliver(&mut self) {
        self.world.port.connected();
        let admin = self.world.session("admin");
        while !windrose_core::control::backlog::list(&admin)
            .await
            .unwrap()
            .items
            .is_empty()
        {
            self.take_windows();
            tokio::task::yield_now().await;
        }
        self.world.port.disconnected("until the next delivery");
        for _ in 0..100 {
            tokio::task::yield_now().await;
            self.take_windows();
        }
    }

    fn take_windows(&mut self) {
        while let Ok(window) = self.world.outbox.try_recv() {
            let Target::Endpoint(address) = &window.to else {
                panic!("there are no links")
            };
            let who = *PEOPLE
                .iter()
                .find(|who| address.name().starts_with(**who))
                .unwrap();
            for parcel in window.parcels {
                self.check(who, "words delivered", &parcel.event);
                self.check(who, "words quoted or reacted", &parcel.relations);
                parcel.report(Outcome::Done);
            }
        }
    }
}
