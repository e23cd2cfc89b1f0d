//! Keeping our subscriptions on a server that forgets them, or refuses them, without a word.
//!
//! The only way to know is to read them back. Call `poll_request`, and give its answer to
//! `handle_ack` or `handle_listing` before the next.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use windrose_core::runtime::Backoff;

use super::classes::ClassKey;
use crate::wire::Triple;

/// What is said between the server's forgetting and our next look is gone, and a look is cheap.
const CHECK_EVERY: Duration = Duration::from_secs(2);
/// A listing can take a hundred datagrams, so one does not follow each class that is added.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(500);
/// The server logs each refusal.
const ASK_AGAIN: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(60));

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Request {
    /// The request holds a list of triples. Even an empty one gives the server our session key.
    Subscribe(Vec<u8>),
    Unsubscribe(Vec<u8>),
    List,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum ListingResult {
    /// All are in place, but for these, which the server will not give us.
    Settled {
        refused: BTreeSet<ClassKey>,
    },
    /// It had this many, and has lost them. They are being asked for.
    Forgotten(usize),
    Repairing,
}

#[derive(Clone)]
pub(super) struct Subscriptions {
    wanted: BTreeMap<ClassKey, Triple>,
    to_add: Option<Vec<Triple>>,
    to_remove: Vec<Triple>,
    /// The next listing shows what the server made of our asking.
    have_asked: bool,
    /// These were added one by one, and no listing has shown what the server made of them.
    added: BTreeSet<ClassKey>,
    refused: BTreeSet<ClassKey>,
    ask_again: (Instant, Backoff),
    /// Only a request that must be checked at once is followed by a listing before this.
    next_listing: Instant,
    /// Nothing is due while a request is unanswered.
    due: Option<Instant>,
}

impl Subscriptions {
    pub(super) fn new<'a>(classes: impl Iterator<Item = &'a str>, now: Instant) -> Self {
        let wanted = classes
            .map(str::as_bytes)
            .map(|class| (ClassKey::of(class), Triple::whole_class(class)));
        Self {
            wanted: wanted.collect(),
            to_add: None,
            to_remove: Vec::new(),
            have_asked: false,
            added: BTreeSet::new(),
            refused: BTreeSet::new(),
            ask_again: (now, ASK_AGAIN),
            next_listing: now,
            due: None,
        }
    }

    /// Subscribes to everything at `when`, as a new server or a new key needs.
    pub(super) fn start_over(&mut self, when: Instant) {
        self.ask_for(self.wanted.values().cloned().collect(), when);
    }

    /// Asks for what `other` adds. What it leaves out goes after the next listing.
    pub(super) fn change_to(&mut self, other: &Self, now: Instant) {
        for (class, triple) in &other.wanted {
            if !self.wanted.contains_key(class) {
                self.added.insert(class.clone());
                self.to_add.get_or_insert_default().push(triple.clone());
            }
        }
        self.wanted.clone_from(&other.wanted);
        let is_wanted = |triple: &Triple| other.wanted.contains_key(&ClassKey::of(&triple.class));
        self.added.retain(|class| other.wanted.contains_key(class));
        self.to_remove
            .retain(|triple| !(triple.is_whole_class() && is_wanted(triple)));
        if let Some(to_add) = &mut self.to_add {
            to_add.retain(is_wanted);
        }
        if let Some(due) = &mut self.due {
            *due = now.min(*due);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due
    }

    /// A list holds whole triples in at most `room` bytes: the server reads each fragment alone.
    pub(super) fn poll_request(&mut self, now: Instant, room: usize) -> Option<Request> {
        self.due.take_if(|due| *due <= now)?;
        if let Some(mut triples) = self.to_add.take() {
            let list = take_list(&mut triples, room);
            if !triples.is_empty() {
                self.to_add = Some(triples);
            }
            Some(Request::Subscribe(list))
        } else if !self.to_remove.is_empty() {
            Some(Request::Unsubscribe(take_list(&mut self.to_remove, room)))
        } else if self.have_asked || self.next_listing <= now {
            self.next_listing = now + BETWEEN_LISTINGS;
            Some(Request::List)
        } else {
            self.due = Some(self.next_listing);
            None
        }
    }

    pub(super) fn handle_ack(&mut self, now: Instant) {
        self.due = Some(now);
    }

    pub(super) fn handle_listing(&mut self, now: Instant, listed: Vec<Triple>) -> ListingResult {
        // Classes were added while the listing was on its way, so it is out of date.
        if self.to_add.is_some() {
            self.due = Some(now);
            return ListingResult::Repairing;
        }
        let (held, stale): (Vec<_>, Vec<_>) = listed.into_iter().partition(|triple| {
            triple.is_whole_class() && self.wanted.contains_key(&ClassKey::of(&triple.class))
        });
        let held: BTreeSet<ClassKey> = held
            .iter()
            .map(|triple| ClassKey::of(&triple.class))
            .collect();
        let missing: BTreeSet<ClassKey> = self
            .wanted
            .keys()
            .filter(|class| !held.contains(class))
            .cloned()
            .collect();
        self.to_remove = stale;
        let added = std::mem::take(&mut self.added);
        self.refused.extend(missing.intersection(&added).cloned());

        let (ask_again, backoff) = &mut self.ask_again;
        if std::mem::take(&mut self.have_asked) {
            if missing.is_empty() {
                backoff.reset();
            }
            *ask_again = now + backoff.next_wait();
        } else if !missing.is_subset(&self.refused) || (!missing.is_empty() && *ask_again <= now) {
            let triples = missing.iter().filter_map(|class| self.wanted.get(class));
            self.ask_for(triples.cloned().collect(), now);
            return match missing.difference(&self.refused).count() {
                0 => ListingResult::Repairing,
                count => ListingResult::Forgotten(count),
            };
        }
        self.due = Some(now + CHECK_EVERY);
        self.refused = missing.clone();
        ListingResult::Settled { refused: missing }
    }

    fn ask_for(&mut self, triples: Vec<Triple>, when: Instant) {
        self.to_add = Some(triples);
        self.have_asked = true;
        self.due = Some(when);
    }
}

fn take_list(triples: &mut Vec<Triple>, room: usize) -> Vec<u8> {
    let mut list = Vec::new();
    while let Some(triple) =
        triples.pop_if(|triple| list.is_empty() || list.len() + triple.encode().len() <= room)
    {
        list.extend(triple.encode());
    }
    list
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROOM: usize = 100;

    /// A server that refuses the class `staff`.
    #[derive(Default)]
    struct Server {
        held: Vec<Triple>,
        asked: usize,
    }

    impl Server {
        fn serve(&mut self, subscriptions: &mut Subscriptions, now: Instant) -> Vec<ListingResult> {
            let mut results = Vec::new();
            while let Some(request) = subscriptions.poll_request(now, ROOM) {
                match request {
                    Request::List => {
                        results.push(subscriptions.handle_listing(now, self.held.clone()));
                        continue;
                    }
                    Request::Subscribe(list) => {
                        assert!(list.len() <= ROOM);
                        self.asked += 1;
                        self.held.extend(
                            Triple::parse_list(&list)
                                .into_iter()
                                .filter(|triple| triple.class != b"staff"),
                        );
                    }
                    Request::Unsubscribe(list) => self
                        .held
                        .retain(|triple| !Triple::parse_list(&list).contains(triple)),
                }
                subscriptions.handle_ack(now);
            }
            results
        }
    }

    fn started(classes: &[&str]) -> (Subscriptions, Instant) {
        let now = Instant::now();
        let mut subscriptions = Subscriptions::new(classes.iter().copied(), now);
        subscriptions.start_over(now);
        (subscriptions, now)
    }

    fn settled(refused: &[&str]) -> ListingResult {
        ListingResult::Settled {
            refused: refused
                .iter()
                .map(|class| ClassKey::of(class.as_bytes()))
                .collect(),
        }
    }

    #[test]
    fn many_classes_go_in_several_whole_lists_and_come_back_when_forgotten() {
        let classes: Vec<String> = (0..200).map(|number| format!("Class-{number}")).collect();
        let (mut subscriptions, start) =
            started(&classes.iter().map(String::as_str).collect::<Vec<_>>());
        let mut server = Server::default();
        assert_eq!(server.serve(&mut subscriptions, start), [settled(&[])]);
        assert_eq!(server.held.len(), 200);

        server.held.truncate(50);
        assert_eq!(
            server.serve(&mut subscriptions, start + CHECK_EVERY / 2),
            []
        );
        assert_eq!(
            server.serve(&mut subscriptions, start + CHECK_EVERY),
            [ListingResult::Forgotten(150), settled(&[])]
        );
        assert_eq!(server.held.len(), 200);
    }

    #[test]
    fn a_refused_class_is_reported_and_asked_for_ever_more_rarely() {
        let (mut subscriptions, start) = started(&["help", "staff"]);
        let mut server = Server::default();
        for check in 0..300 {
            let results = server.serve(&mut subscriptions, start + CHECK_EVERY * check);
            assert_eq!(results.last(), Some(&settled(&["staff"])));
        }
        assert!((10..25).contains(&server.asked));
    }

    #[test]
    fn what_earlier_settings_subscribed_to_is_removed() {
        let (mut subscriptions, start) = started(&["help"]);
        let mut server = Server {
            held: vec![Triple::whole_class(b"old")],
            asked: 0,
        };
        server.serve(&mut subscriptions, start);
        server.serve(&mut subscriptions, start + CHECK_EVERY);
        assert_eq!(server.held, [Triple::whole_class(b"help")]);
    }

    #[test]
    fn a_class_that_is_added_is_asked_for_alone_and_is_no_gap() {
        let (mut subscriptions, start) = started(&["help"]);
        let mut server = Server::default();
        server.serve(&mut subscriptions, start);

        let later = start + CHECK_EVERY;
        assert_eq!(subscriptions.poll_request(later, ROOM), Some(Request::List));
        subscriptions.change_to(&started(&["help", "new", "staff"]).0, later);
        let outdated = subscriptions.handle_listing(later, server.held.clone());
        assert_eq!(outdated, ListingResult::Repairing);
        assert_eq!(server.serve(&mut subscriptions, later), []);
        assert_eq!(server.held.len(), 2);
        let results = server.serve(&mut subscriptions, later + BETWEEN_LISTINGS);
        assert_eq!(results, [ListingResult::Repairing, settled(&["staff"])]);
    }

    #[test]
    fn a_class_that_is_wanted_again_is_not_removed() {
        let (mut subscriptions, start) = started(&["help"]);
        let mut server = Server::default();
        server.serve(&mut subscriptions, start);
        let later = start + BETWEEN_LISTINGS;
        subscriptions.change_to(&started(&[]).0, later);
        assert_eq!(server.serve(&mut subscriptions, later), [settled(&[])]);
        subscriptions.change_to(&started(&["help"]).0, later);
        let results = server.serve(&mut subscriptions, later + BETWEEN_LISTINGS);
        assert_eq!(results, [settled(&[])]);
    }

    #[test]
    fn with_no_classes_the_server_still_gets_our_key() {
        let (mut subscriptions, start) = started(&[]);
        assert_eq!(
            subscriptions.poll_request(start, ROOM),
            Some(Request::Subscribe(Vec::new()))
        );
    }
}
