//! Rules for people who come from a directory.

use std::sync::Arc;

use futures::future::{BoxFuture, pending};

use super::*;
use crate::model::Reason;
use crate::policy::{
    Claim, DirectoryCopy, DirectoryEntries, DirectorySettings, DirectorySource, GroupEntry,
    PersonEntry,
};

#[derive(Debug)]
struct Silent;

impl DirectorySource for Silent {
    fn fetch(&self) -> BoxFuture<'_, Result<DirectoryEntries, Reason>> {
        Box::pin(pending())
    }
}

fn waiting() -> Directory {
    let mut directory = directory();
    directory.set_source(DirectorySettings {
        source: Arc::new(Silent),
        refresh: std::time::Duration::MAX,
        address_scheme: "chat",
    });
    directory
}

fn copied(people: &[(&str, &str)], groups: &[(&str, &[u32], &[u32])]) -> Directory {
    let person = |(name, address): &(&str, &str)| PersonEntry {
        name: name.to_string(),
        addresses: vec![address.parse().unwrap()],
    };
    let group = |(name, people, groups): &(&str, &[u32], &[u32])| GroupEntry {
        name: name.to_string(),
        people: people.to_vec(),
        groups: groups.to_vec(),
    };
    let mut directory = waiting();
    directory.set_copy(Some(Arc::new(DirectoryCopy::new(DirectoryEntries {
        people: people.iter().map(person).collect(),
        groups: groups.iter().map(group).collect(),
    }))));
    directory
}

fn caller(directory: &Directory, address: &str) -> Caller {
    directory.identify(Claim {
        address: address.parse().unwrap(),
        proof: Proof::Checked,
        name: None,
        handle: None,
    })
}

#[test]
fn before_the_first_copy_only_what_depends_on_it_waits() {
    let directory = waiting();
    let answer = |list: &str, address: &str| {
        let rules = rules(&format!("'/'.publish = {list}")).unwrap();
        let decision = rules.decide(
            &caller(&directory, address),
            Action::Publish,
            &"a".parse().unwrap(),
        );
        (!decision.awaits_directory()).then(|| decision.allows())
    };
    for (list, address, expected) in [
        ("['anyone']", "realm:bob@EXAMPLE.ORG", Some(true)),
        ("['bob']", "realm:bob@EXAMPLE.ORG", Some(true)),
        ("['alice']", "realm:bob@EXAMPLE.ORG", Some(false)),
        (
            "['group:staff', '!bob']",
            "realm:bob@EXAMPLE.ORG",
            Some(false),
        ),
        ("['authenticated']", "realm:bob@EXAMPLE.ORG", None),
        ("['anyone', '!group:staff']", "realm:bob@EXAMPLE.ORG", None),
        ("['group:ops']", "realm:frank@EXAMPLE.ORG", Some(true)),
        ("['anyone', '!bob']", "chat:robert@other.example", None),
        (
            "['anyone', '!bob']",
            "realm:robert@OTHER.EXAMPLE",
            Some(true),
        ),
    ] {
        assert_eq!(answer(list, address), expected, "{list} {address}");
    }
}

#[test]
fn a_name_that_two_groups_have_admits_nobody_and_denies_both() {
    let people = [
        ("alice", "chat:a@x"),
        ("bob", "chat:b@x"),
        ("carol", "chat:c@x"),
    ];
    let directory = copied(
        &people,
        &[
            ("Staff", &[0], &[]),
            ("staff", &[1], &[]),
            ("all", &[], &[0, 2]),
        ],
    );
    let passing =
        |list: &str| people.map(|(_, address)| may_publish(list, &caller(&directory, address)));
    assert_eq!(passing("['group:staff']"), [false, false, false]);
    assert_eq!(passing("['anyone', '!group:staff']"), [false, false, true]);
    assert_eq!(passing("['group:all']"), [true, false, false]);
}

#[test]
fn nobody_takes_another_name_by_editing_their_entry() {
    let people = [
        ("alice", "chat:shared@x"),
        ("bob", "chat:shared@x"),
        ("mallory", "chat:alice@example.org"),
        ("eve", "chat:frank@elsewhere.example"),
        ("John.Smith", "chat:js@x"),
    ];
    let directory = copied(&people, &[]);
    for (address, expected) in [
        ("chat:shared@x", None),
        ("chat:alice@example.org", Some("alice")),
        ("chat:frank@elsewhere.example", Some("frank")),
        ("realm:John.Smith@EXAMPLE.ORG", Some("john.smith")),
        ("realm:Alice@EXAMPLE.ORG", None),
    ] {
        let principal = caller(&directory, address).principal().cloned();
        assert_eq!(
            principal.as_ref().map(PrincipalName::as_str),
            expected,
            "{address}"
        );
    }
}
