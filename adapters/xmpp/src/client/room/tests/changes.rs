//! Replies, corrections, deletions and reactions, both ways.

use windrose_core::delivery::{Parent, Relations};
use windrose_core::format::fallback;
use windrose_core::ingest::{Inbound, InboundChangeKind, Reference};
use windrose_core::model::{Alias, Envelope, Event, MessageChange, MessageName};
use windrose_core::testing::{change, deletion};

use super::*;
use crate::client::exchange::RoomChange;
use crate::client::harness::{about, envelope};
use crate::client::messages::body_of;
use crate::conversations::{CORRECT, FALLBACK, MODERATE, MODERATE_0, REPLY, RETRACT, Said};

fn inside_with(features: &[&str], role: &str) -> Harness {
    let mut harness = joining(None);
    let own = format!("<item role='{role}'/><status code='110'/>");
    harness.receive(&presence("gateway", &own));
    harness.receive(&format!(
        "<message type='groupchat' from='{ROOM}'><subject/></message>"
    ));
    let features = features
        .iter()
        .map(|name| format!("<feature var='{name}'/>"));
    harness.answer(&format!("<query>{}</query>", features.collect::<String>()));
    harness
}

fn stanza_id(id: &str) -> String {
    format!("<stanza-id xmlns='{}' by='{ROOM}' id='{id}'/>", ns::SID)
}

fn from_bob(id: &str, inside: &str) -> String {
    format!(
        "<message xmlns='jabber:client' type='groupchat' from='{ROOM}/bob' id='{id}'>{inside}</message>"
    )
}

fn only_message(harness: &mut Harness) -> Inbound {
    match &harness.store()[..] {
        [Incoming::Message(inbound) | Incoming::Correction { inbound, .. }] => {
            Inbound::clone(inbound)
        }
        other => panic!("{other:?}"),
    }
}

fn only_change(harness: &mut Harness) -> RoomChange {
    match &harness.store()[..] {
        [Incoming::Change(change)] => RoomChange::clone(change),
        other => panic!("{other:?}"),
    }
}

fn names_one_of(names: &[MessageName], aliases: &[Alias]) -> bool {
    let mut known = aliases.iter().cloned().map(MessageName::Alias);
    known.any(|name| names.contains(&name))
}

/// Gives our messages back until none is left. Returns them, and the aliases that were kept.
fn reflect_all(harness: &mut Harness, stamp: Option<&str>) -> (Vec<Element>, Vec<Alias>) {
    let mut messages = Vec::new();
    while let Some(sent) = harness.sent().into_iter().next() {
        let id = stamp.map(|stamp| stanza_id(&format!("{stamp}{}", messages.len())));
        let end = format!("{}</message>", id.unwrap_or_default());
        harness.receive(&reflected(sent.clone()).replace("</message>", &end));
        messages.push(sent);
    }
    let alias = |incoming| match incoming {
        Incoming::Alias { alias, .. } => alias,
        other => panic!("we took in our own {other:?}"),
    };
    (messages, harness.store().into_iter().map(alias).collect())
}

fn delivered(harness: &mut Harness, event: &Event, stamp: Option<&str>) -> (String, Envelope) {
    harness.hand_over(event);
    let (messages, aliases) = reflect_all(harness, stamp);
    (
        messages[0].attr("id").unwrap().into(),
        envelope(event, aliases),
    )
}

fn bobs_message(harness: &mut Harness) -> Envelope {
    harness.receive(&live("secret"));
    envelope(&event("help", "secret"), only_message(harness).aliases)
}

fn named<'a>(message: &'a Element, child: &str, namespace: &str) -> Option<&'a str> {
    message.get_child(child, namespace)?.attr("id")
}

#[test]
fn a_reply_is_read_for_its_instance_only_after_its_quotation_is_cut() {
    let mut harness = inside();
    let (_, parent) = delivered(&mut harness, &event("help", "question"), Some("s"));
    let marks = format!(
        "<reply xmlns='{REPLY}' id='s0'/>\
         <fallback xmlns='{FALLBACK}' for='{REPLY}'><body start='0' end='6'/></fallback>"
    );
    harness.receive(&message("[a] q\n[b] /me nods", &marks));
    let reply = only_message(&mut harness);
    assert_eq!(
        (
            &*reply.path.to_string(),
            &*reply.content.text,
            reply.content.action
        ),
        ("b", "nods", true)
    );
    let Some(Reference::ReplyIfKnown(names)) = reply.reference else {
        panic!("{:?}", reply.reference);
    };
    assert!(names_one_of(&names, &parent.aliases));
}

#[test]
fn a_correction_names_its_message_only_while_the_same_person_has_the_nick() {
    let id = |id: &str| format!("<occupant-id xmlns='{}' id='{id}'/>", ns::OID);
    let jid = |user: &str| format!("<item jid='{user}@example.org/phone'/>");
    let nothing = String::new;
    for (feature, items, ids, has_left, is_same) in [
        (
            ns::OID,
            [nothing(), nothing()],
            [id("b"), id("b")],
            true,
            true,
        ),
        (
            ns::OID,
            [nothing(), nothing()],
            [id("b"), id("m")],
            true,
            false,
        ),
        (
            "",
            [jid("bob"), jid("bob")],
            [nothing(), nothing()],
            true,
            true,
        ),
        (
            "",
            [jid("bob"), jid("mallory")],
            [id("b"), id("b")],
            true,
            false,
        ),
        (
            "",
            [nothing(), nothing()],
            [nothing(), nothing()],
            false,
            true,
        ),
        ("", [nothing(), nothing()], [id("b"), id("b")], true, false),
    ] {
        let mut harness = inside_with(&[feature], "participant");
        harness.receive(&presence("bob", &items[0]));
        harness.receive(&from_bob("1", &format!("<body>db1</body>{}", ids[0])));
        let first = only_message(&mut harness);
        if has_left {
            harness
                .receive(&presence("bob", "").replace("<presence", "<presence type='unavailable'"));
        }
        harness.receive(&presence("bob", &items[1]));
        let replace = format!("<replace xmlns='{CORRECT}' id='1'/>");
        harness.receive(&from_bob(
            "2",
            &format!("<body>db2</body>{replace}{}", ids[1]),
        ));
        let second = only_message(&mut harness);
        let Some(Reference::Replaces(name)) = second.reference else {
            panic!("{:?}", second.reference);
        };
        assert_eq!(
            (
                names_one_of(&[name], &first.aliases),
                first.occupant == second.occupant
            ),
            (is_same, is_same),
            "{feature} {items:?} {ids:?}"
        );
    }
}

#[test]
fn only_the_room_moderates_and_its_moderator_is_named() {
    let mut harness = inside();
    let secret = bobs_message(&mut harness);
    harness.receive(&presence("carol", "<item jid='carol@example.org/desk'/>"));
    let notice = format!(
        "<retract xmlns='{RETRACT}' id='id-secret'><moderated xmlns='{MODERATE}' by='{ROOM}/carol'/></retract>\
         <body>gone</body>"
    );
    harness.receive(&from_bob("1", &notice));
    assert!(harness.store().is_empty());
    harness.receive(&from_bob("2", &notice).replacen("/bob", "", 1));
    let moderation = only_change(&mut harness);
    assert!(names_one_of(&moderation.targets, &secret.aliases));
    assert_eq!(
        (
            moderation.kind,
            moderation.author.unwrap().address.as_str(),
            moderation.tell
        ),
        (
            InboundChangeKind::Moderation,
            "xmpp:carol@example.org",
            None
        )
    );
}

#[test]
fn only_a_person_who_has_just_spoken_is_told() {
    let encrypted = "<body>OMEMO</body><encryption xmlns='urn:xmpp:eme:0'/>";
    let trail = String::from(&crate::trail::trail_element(
        &event("help", "").origin.trail,
    ));
    let mut harness = entered(inside().bookmark(), &[]);
    harness.receive(&archived("1", &from_bob("1", encrypted)));
    harness.receive(&archived(
        "2",
        &from_bob("2", &format!("<retracted xmlns='{RETRACT}'/>")),
    ));
    harness.answer(ALL_READ);
    assert_eq!(
        harness.bookmark().unwrap().archive_id.as_deref(),
        Some("id-2")
    );
    harness.receive(&from_bob("3", &format!("{encrypted}{trail}")));
    assert_eq!(harness.texts(), [fallback::ENCRYPTED; 2]);
    harness.receive(&from_bob("4", encrypted));
    assert!(matches!(
        harness.store()[..],
        [Incoming::Message(_), Incoming::Encrypted(_)]
    ));
    let all_marked = format!("<fallback xmlns='{FALLBACK}' for='{REPLY}'/>");
    harness.receive(&message("yes", &all_marked));
    assert!(matches!(
        harness.store()[..],
        [Incoming::OnlyFallback { tell: Some(_) }]
    ));
}

#[test]
fn a_reaction_that_the_history_lacks_does_not_lose_our_place() {
    let mut first = inside_with(&[], "participant");
    first.receive(&message("a", ""));
    first.receive(&from_bob(
        "1",
        "<reactions xmlns='urn:xmpp:reactions:0' id='x'/>",
    ));
    let mut next = entered(
        first.bookmark(),
        &[historic("a", "12:00:00"), historic("b", "12:00:00")],
    );
    assert!(!next.conversation.exchange.found_gap);
    assert_eq!(next.texts(), ["b"]);
}

#[test]
fn a_correction_and_a_deletion_leave_no_part_of_a_long_text() {
    let mut harness = inside();
    let (first_id, mut long) =
        delivered(&mut harness, &event("help", &"x".repeat(40_000)), Some("a"));
    let correction = change(
        "help",
        "short",
        MessageChange::Correction { target: long.id },
    );
    harness.hand_over_related(&correction, about(&long));
    let (sent, aliases) = reflect_all(&mut harness, Some("b"));
    assert_eq!(
        (
            named(&sent[0], "replace", CORRECT),
            named(&sent[1], "retract", RETRACT),
            sent.len()
        ),
        (Some(&*first_id), Some("a1"), 2)
    );

    long.aliases.extend(aliases);
    let mut report = harness.hand_over_related(&deletion("help", long.clone()), about(&long));
    let (sent, aliases) = reflect_all(&mut harness, Some("c"));
    let retracted: Vec<_> = sent
        .iter()
        .filter_map(|it| named(it, "retract", RETRACT))
        .collect();
    assert_eq!(
        (retracted, sent.iter().filter_map(body_of).count()),
        (vec!["a0", "b0", "a1"], 1)
    );
    assert_eq!((report.try_recv(), aliases), (Ok(Outcome::Done), vec![]));
}

#[test]
fn without_stanza_ids_a_reply_only_quotes_and_a_retraction_names_our_own_id() {
    let mut harness = inside();
    let (first_id, first) = delivered(&mut harness, &event("help", "question"), None);
    let parent = Parent {
        envelope: first.clone(),
        quotation: "> alice: question".into(),
        key: None,
    };
    let relations = Relations {
        parent: Some(parent),
        ..Relations::default()
    };
    harness.hand_over_related(&event("help", "answer"), relations);
    let (sent, _) = reflect_all(&mut harness, None);
    assert_eq!(
        (
            body_of(&sent[0]).as_deref(),
            named(&sent[0], "reply", REPLY)
        ),
        (Some("> alice: question\nalice: answer"), None)
    );
    harness.hand_over_related(&deletion("help", first.clone()), about(&first));
    assert_eq!(
        named(&harness.sent()[0], "retract", RETRACT),
        Some(&*first_id)
    );
}

#[test]
fn a_reaction_that_is_swallowed_or_refused_holds_nothing_up() {
    let mut harness = inside();
    let target = bobs_message(&mut harness);
    let react = |harness: &mut Harness| {
        let reaction = MessageChange::Reaction {
            target: target.id,
            reactions: Vec::new(),
        };
        let relations = Relations {
            all_reactions: vec!["👍".into()],
            ..about(&target)
        };
        harness.hand_over_related(&change("help", "", reaction), relations)
    };
    let mut report = react(&mut harness);
    assert!(harness.answer("").contains("disco#info"));
    harness.store();
    assert_eq!(report.try_recv(), Ok(Outcome::Done));

    let mut report = react(&mut harness);
    let sent = harness.sent().remove(0);
    let set = Said::Reactions {
        target: "id-secret".into(),
        reactions: vec!["👍".into()],
    };
    assert_eq!(Said::in_message(&sent), Some(set));
    harness.conversation.exchange.send(&sent);
    harness.refuse("auth", "forbidden");
    assert!(matches!(report.try_recv(), Ok(Outcome::Undeliverable(_))));
}

#[test]
fn an_occupants_message_is_moderated_if_that_works_and_else_called_deleted() {
    for (feature, role, can_ask) in [
        (MODERATE, "moderator", true),
        (MODERATE_0, "moderator", true),
        (MODERATE, "participant", false),
        ("", "moderator", false),
    ] {
        let mut harness = inside_with(&[feature], role);
        let secret = bobs_message(&mut harness);
        let deletion = deletion("help", secret.clone());
        if can_ask {
            let mut report = harness.hand_over_related(&deletion, about(&secret));
            let request = harness.refuse("auth", "forbidden");
            assert!(
                request.contains(feature) && request.contains("id-secret"),
                "{request}"
            );
            assert!(matches!(report.try_recv(), Ok(Outcome::Retry(_))));
        }
        let mut report = harness.hand_over_related(&deletion, about(&secret));
        let (sent, _) = reflect_all(&mut harness, Some("s"));
        assert!(
            body_of(&sent[0])
                .unwrap()
                .starts_with("alice: (deleted a message of ")
        );
        assert_eq!(
            (
                named(&sent[0], "retract", RETRACT),
                sent.len(),
                report.try_recv()
            ),
            (None, 1, Ok(Outcome::Done))
        );
    }
}

#[test]
fn a_deletion_of_what_is_gone_is_done_but_not_while_we_are_outside() {
    for is_ours in [true, false] {
        for (refusal, ping_refusal, is_done) in [
            ("item-not-found", None, true),
            ("item-not-found", Some("item-not-found"), false),
            ("not-acceptable", None, false),
        ] {
            let mut harness = inside_with(&[MODERATE], "moderator");
            let message = if is_ours {
                delivered(&mut harness, &event("help", "secret"), Some("s")).1
            } else {
                bobs_message(&mut harness)
            };
            let deletion = deletion("help", message.clone());
            let mut report = harness.hand_over_related(&deletion, about(&message));
            harness.refuse("cancel", refusal);
            if refusal == "item-not-found" {
                let asked = match ping_refusal {
                    Some(condition) => harness.refuse("cancel", condition),
                    None => harness.answer(""),
                };
                assert!(asked.contains("ping"), "{asked}");
            }
            harness.store();
            let expected = is_done.then_some(Outcome::Done);
            assert_eq!(
                (
                    report.try_recv(),
                    harness.health() == &LegHealth::Up,
                    harness.sent()
                ),
                (expected.ok_or(TryRecvError::Closed), is_done, vec![]),
                "{is_ours} {refusal} {ping_refusal:?}"
            );
        }
    }
}
