mod changes;

use tokio::sync::oneshot::error::TryRecvError;
use windrose_core::delivery::Outcome;
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::Proof;
use windrose_core::testing::{event, gateway_id};

use super::*;
use crate::client::bookmark::Bookmark;
use crate::client::harness::Harness;

const ROOM: &str = "help@rooms.example.org";
const ALL_READ: &str = "<fin xmlns='urn:xmpp:mam:2' complete='true'/>";

fn presence(nick: &str, inside: &str) -> String {
    format!(
        "<presence from='{ROOM}/{nick}'><x xmlns='{}'>{inside}</x></presence>",
        ns::MUC_USER
    )
}

fn message(text: &str, extra: &str) -> String {
    format!(
        "<message xmlns='jabber:client' type='groupchat' from='{ROOM}/bob'><body>{text}</body>{extra}</message>"
    )
}

fn live(text: &str) -> String {
    message(
        text,
        &format!(
            "<stanza-id xmlns='{}' by='{ROOM}' id='id-{text}'/>",
            ns::SID
        ),
    )
}

fn historic(text: &str, time: &str) -> String {
    message(
        text,
        &format!(
            "<delay xmlns='{}' from='{ROOM}' stamp='2030-01-01T{time}Z'/>",
            ns::DELAY
        ),
    )
}

fn archived(id: &str, message: &str) -> String {
    let forwarded = format!("<forwarded xmlns='{}'>{message}</forwarded>", ns::FORWARD);
    format!(
        "<message from='{ROOM}'><result xmlns='{}' id='id-{id}'>{forwarded}</result></message>",
        ns::MAM
    )
}

fn reflected(mut sent: Element) -> String {
    sent = sent.with("from", format!("{ROOM}/gateway"));
    String::from(&sent)
}

fn joining(bookmark: Option<Bookmark>) -> Harness {
    Harness::start(
        Room::new(
            Peer::parse(&format!("{ROOM}/gateway")).unwrap(),
            None,
            gateway_id(),
        ),
        bookmark,
    )
}

/// Has joined, and has asked the archive.
fn entered(bookmark: Option<Bookmark>, history: &[String]) -> Harness {
    let mut harness = joining(bookmark);
    enter(&mut harness, history);
    harness
}

fn enter(harness: &mut Harness, history: &[String]) {
    harness.receive(&presence("gateway", "<status code='110'/>"));
    for message in history.iter() {
        harness.receive(message);
    }
    harness.receive(&format!(
        "<message type='groupchat' from='{ROOM}'><subject/></message>"
    ));
    harness
        .answer("<query><feature var='urn:xmpp:mam:2'/><feature var='muc_nonanonymous'/></query>");
}

fn enter_again(harness: &mut Harness) {
    harness.wait(1);
    enter(harness, &[]);
    harness.answer(ALL_READ);
}

fn inside() -> Harness {
    let mut harness = entered(None, &[]);
    harness.answer(ALL_READ);
    assert_eq!(harness.health(), &LegHealth::Up);
    harness
}

#[test]
fn the_first_visit_relays_nothing_old_and_the_next_relays_what_was_missed() {
    let mut first = entered(None, &[historic("old", "11:00:00")]);
    first.receive(&archived("old", &message("old", "")));
    first.answer(ALL_READ);
    assert!(first.texts().is_empty());

    let mut next = entered(
        first.bookmark(),
        &[historic("old", "11:00:00"), historic("b", "12:00:02")],
    );
    next.receive(&live("c"));
    next.receive(&archived("a", &message("a", "")));
    let more = format!(
        "<fin xmlns='{}'><set xmlns='{}'><last>id-a</last></set></fin>",
        ns::MAM,
        ns::RSM
    );
    assert!(next.answer(&more).contains("<after>id-old</after>"));
    for text in &["b", "c"] {
        next.receive(&archived(text, &message(text, "")));
    }
    assert!(next.answer(ALL_READ).contains("<after>id-a</after>"));
    assert_eq!(next.texts(), ["a", "b", "c"]);
}

#[test]
fn without_an_archive_the_history_fills_the_gap() {
    let mut history = vec![
        historic("ok", "10:00:00"),
        historic("old", "11:00:00"),
        historic("ok", "11:30:00"),
    ];
    let mut first = entered(None, &history);
    first.refuse("cancel", "service-unavailable");
    history.extend([historic("new", "12:10:00"), historic("ok", "12:20:00")]);
    let mut next = entered(first.bookmark(), &history);
    assert_eq!(
        (first.texts(), next.texts()),
        (vec![], vec!["new".to_owned(), "ok".to_owned()])
    );
}

#[test]
fn the_history_has_what_was_said_after_the_archive_ended() {
    let mut first = inside();
    first.receive(&live("a"));
    let mut next = entered(
        first.bookmark(),
        &[historic("b", "12:01:00"), historic("c", "12:02:00")],
    );
    next.receive(&archived("b", &message("b", "")));
    next.answer(ALL_READ);
    assert!(!next.conversation.exchange.found_gap);
    assert_eq!(next.texts(), ["b", "c"]);
}

#[test]
fn what_came_live_with_no_id_is_not_taken_again_from_the_archive() {
    let mut first = inside();
    for text in &["a", "b"] {
        first.receive(&message(text, ""));
    }
    let mut next = entered(first.bookmark(), &[]);
    for text in &["a", "b", "c"] {
        next.receive(&archived(text, &message(text, "")));
    }
    next.answer(ALL_READ);
    assert_eq!(next.texts(), ["c"]);
}

#[test]
fn a_history_that_has_rolled_past_our_place_is_a_gap() {
    let mut first = inside();
    first.receive(&message("a", ""));
    let mut next = entered(first.bookmark(), &[historic("z", "12:30:00")]);
    next.refuse("cancel", "service-unavailable");
    assert!(next.conversation.exchange.found_gap);
}

#[test]
fn an_archive_that_lost_our_place_is_read_by_time() {
    let mut first = inside();
    first.receive(&live("a"));
    let mut next = entered(first.bookmark(), &[]);
    next.refuse("cancel", "item-not-found");
    assert!(next.answer(ALL_READ).contains("2030-01-01T11:59:00Z"));
}

#[test]
fn only_what_an_occupant_says_to_everyone_is_taken() {
    let mut harness = entered(inside().bookmark(), &[]);
    harness.receive(&archived("x", &message("forged", "")).replacen(
        ROOM,
        &format!("{ROOM}/mallory"),
        1,
    ));
    harness.answer(ALL_READ);
    harness.receive(&message("private", "").replace("groupchat", "chat"));
    assert!(matches!(&harness.store()[..], [Incoming::Private(_)]));
    harness.receive(&message("announcement", "").replace("/bob", ""));
    harness.receive(&historic("told again", "11:00:00"));
    harness.receive(
        &historic("held by the server", "11:00:00").replace(&format!("'{ROOM}'"), "'example.org'"),
    );
    assert_eq!(harness.texts(), ["held by the server"]);
}

#[test]
fn an_author_is_vouched_for_only_while_the_room_shows_their_jid() {
    let mut harness = inside();
    let claim = format!(
        "<x xmlns='{}'><item jid='alice@example.org'/></x>",
        ns::MUC_USER
    );
    for shown in ["<item jid='bob@example.org/phone'/>", "<item/>"] {
        harness.receive(&presence("bob", shown));
        harness.receive(&message("hi", &claim));
    }
    let authors = harness
        .messages()
        .filter_map(|inbound| inbound.author.clone());
    let authors: Vec<_> = authors
        .map(|author| (author.address.to_string(), author.proof))
        .collect();
    let vouched = (
        "xmpp:bob@example.org".to_owned(),
        Proof::VouchedBy("rooms.example.org".into()),
    );
    assert_eq!(
        authors,
        [vouched, (format!("xmpp:{ROOM}/bob"), Proof::None)]
    );
}

#[test]
fn our_message_is_done_when_it_comes_back_and_is_not_taken_in() {
    let mut harness = inside();
    let mut report = harness.hand_over(&event("help", "hello"));
    assert_eq!(report.try_recv(), Err(TryRecvError::Empty));
    let echo = reflected(harness.sent().remove(0));
    harness.receive(&echo);
    assert_eq!(
        (harness.texts(), report.try_recv()),
        (vec![], Ok(Outcome::Done))
    );
}

#[test]
fn a_message_that_arrived_just_before_a_crash_is_not_said_again() {
    let mut before = inside();
    let event = event("help", "hello");
    before.hand_over(&event);
    let mut after = entered(before.bookmark(), &[]);
    after.receive(&archived("ours", &reflected(before.sent().remove(0))));
    after.answer(ALL_READ);
    let mut report = after.hand_over(&event);
    assert_eq!(report.try_recv(), Err(TryRecvError::Empty));
    assert!(matches!(after.store()[..], [Incoming::Alias { .. }]));
    assert_eq!(
        (report.try_recv(), after.sent()),
        (Ok(Outcome::Done), vec![])
    );
}

#[test]
fn a_doubtful_refusal_means_join_again_and_then_give_the_message_up() {
    for condition in ["not-acceptable", "item-not-found", "service-unavailable"] {
        let mut harness = inside();
        // Two links to one room may take turns.
        let events = [event("help", "hello"), event("other", "hello")];
        for event in &events {
            let mut report = harness.hand_over(event);
            harness.refuse("cancel", condition);
            assert_eq!(report.try_recv(), Err(TryRecvError::Closed));
            enter_again(&mut harness);
        }
        for event in &events {
            let mut report = harness.hand_over(event);
            harness.refuse("cancel", condition);
            assert!(matches!(report.try_recv(), Ok(Outcome::Undeliverable(_))));
            assert_eq!(harness.health(), &LegHealth::Up);
        }
    }
}

#[test]
fn without_a_voice_everything_is_held() {
    let mut harness = inside();
    let mut report = harness.hand_over(&event("help", "hello"));
    harness.refuse("auth", "forbidden");
    assert!(matches!(report.try_recv(), Ok(Outcome::Broken(_))));
}

#[test]
fn a_ping_to_ourselves_shows_whether_we_are_still_in() {
    for (condition, is_in) in [
        ("service-unavailable", true),
        ("not-acceptable", false),
        ("item-not-found", false),
    ] {
        let mut harness = inside();
        harness.wait(60);
        assert!(harness.refuse("cancel", condition).contains("ping"));
        harness.wait(1);
        assert_eq!(
            harness.sent().iter().all(|sent| sent.name() != "presence"),
            is_in,
            "{condition}"
        );
    }
}

#[test]
fn a_taken_nick_is_lengthened() {
    let mut harness = joining(None);
    harness.refuse("cancel", "conflict");
    assert_eq!(
        harness.sent()[0].attr("to"),
        Some(&*format!("{ROOM}/gateway_"))
    );
}

#[test]
fn a_line_that_comes_back_with_no_id_of_ours_is_known_by_its_words() {
    let mut harness = inside();
    let mut report = harness.hand_over(&event("help", "one\ntwo"));
    for text in ["alice: one", "two"] {
        harness.receive(&message(text, "").replace("/bob", "/gateway"));
    }
    assert_eq!(
        (harness.texts(), report.try_recv()),
        (vec![], Ok(Outcome::Done))
    );
}
