use std::collections::HashSet;

use windrose_core::delivery::Outcome;
use windrose_core::model::Payload;
use windrose_core::testing::event;

use super::*;
use crate::client::bookmark::Bookmark;
use crate::client::harness::Harness;

fn item(id: &str, text: &str) -> String {
    format!("<item id='{id}'><t xmlns='t'>{text}</t></item>")
}

fn numbered(count: usize) -> Vec<String> {
    (0..count)
        .map(|number| item(&number.to_string(), &number.to_string()))
        .collect()
}

fn notification(item: &str) -> String {
    format!(
        "<message><event xmlns='{}'><items node='help'>{item}</items></event></message>",
        ns::PUBSUB_EVENT
    )
}

fn starting(bookmark: Option<Bookmark>) -> Harness {
    let service = "pubsub.example.org".parse().unwrap();
    let account = "gateway@example.org".parse().unwrap();
    Harness::start(Node::new(service, "help".into(), Some(account)), bookmark)
}

/// Answers requests for the newest items until there are no more.
fn serve(harness: &mut Harness, items: &[String]) {
    while let Some(asked) = harness.sent().pop() {
        let wanted = asked
            .children()
            .flat_map(Element::children)
            .find_map(|request| request.attr("max_items"));
        let newest = items[items
            .len()
            .saturating_sub(wanted.map_or(0, |count| count.parse().unwrap()))..]
            .concat();
        let id = asked.attr("id").unwrap();
        let pubsub = ns::PUBSUB;
        harness.receive(&format!(
            "<iq type='result' id='{id}'><pubsub xmlns='{pubsub}'><items>{newest}</items></pubsub></iq>"
        ));
    }
}

fn following(bookmark: Option<Bookmark>, items: &[String]) -> Harness {
    let mut harness = starting(bookmark);
    serve(&mut harness, items);
    assert_eq!(harness.health(), &LegHealth::Up);
    harness
}

#[test]
fn the_first_visit_relays_nothing_old_and_the_next_relays_all_that_was_missed() {
    for (old, missed) in [(0, 3), (3, 0), (5, 16), (500, 1), (500, 300)] {
        let mut first = following(None, &numbered(old));
        let mut next = following(first.bookmark(), &numbered(old + missed));
        assert!(first.texts().is_empty());
        assert_eq!(
            next.texts(),
            (old..old + missed)
                .map(|number| number.to_string())
                .collect::<Vec<_>>()
        );
    }
}

#[test]
fn a_node_that_has_rolled_past_our_place_is_a_gap() {
    let before = following(None, &numbered(3)).bookmark();
    let found_gap = |items: &[String]| {
        following(before.clone(), items)
            .conversation
            .exchange
            .found_gap
    };
    assert!(
        found_gap(&numbered(30)[10..])
            && !found_gap(&numbered(30)[2..])
            && !found_gap(&[item("2", "replaced")])
    );
}

#[test]
fn the_last_item_that_comes_with_subscribing_is_not_news() {
    let mut harness = starting(None);
    harness.refuse("cancel", "conflict");
    harness.receive(&notification(&item("0", "0")));
    serve(&mut harness, &numbered(1));
    harness.receive(&notification(&item("0", "0")));
    assert!(harness.texts().is_empty());
}

#[test]
fn a_reused_id_is_news_each_time_that_its_payload_changes() {
    let mut harness = following(None, &[]);
    for text in ["on", "on", "off", "on", "off"] {
        harness.receive(&notification(&item("current", text)));
    }
    let ids: HashSet<_> = harness
        .messages()
        .map(|inbound| inbound.native_id)
        .collect();
    assert_eq!(
        (harness.texts().join(" "), ids.len()),
        ("on off on off".into(), 4)
    );
}

#[test]
fn our_own_items_do_not_come_back_even_with_no_trail() {
    let mut harness = following(None, &[]);
    let mut event = event("help", "");
    event.content.key = Some("current".into());
    for text in ["on", "off"] {
        event.id = windrose_core::model::EventId::generate();
        let bytes = format!("<t xmlns='t'>{text}</t>").into();
        event.content.payload = Some(Payload {
            media_type: "text/xml".into(),
            bytes,
        });
        let mut report = harness.hand_over(&event);
        harness.answer("");
        assert_eq!(report.try_recv(), Ok(Outcome::Done));
    }
    assert!(harness.conversation.exchange.must_save_first);
    assert!(
        following(harness.bookmark(), &[item("current", "off")])
            .texts()
            .is_empty()
    );
    for text in &["on", "off"] {
        harness.receive(&notification(&item("current", text)));
    }
    assert!(harness.texts().is_empty());
    assert!(
        following(harness.bookmark(), &[item("current", "off")])
            .texts()
            .is_empty()
    );
}

#[test]
fn a_notification_without_its_payload_has_the_item_fetched() {
    let mut harness = following(None, &[]);
    harness.receive(&notification("<item id='0'/>"));
    serve(&mut harness, &numbered(1));
    assert_eq!(harness.texts(), ["0"]);
}

#[test]
fn a_service_that_limits_a_node_gets_a_humbler_request() {
    let mut harness = starting(None);
    assert!(
        harness
            .refuse("modify", "not-acceptable")
            .contains(">1000<")
    );
    assert!(harness.refuse("modify", "not-acceptable").contains(">max<"));
    assert!(!harness.answer("").contains("configure"));
}

#[test]
fn a_node_that_we_may_not_read_is_still_written_and_its_past_stays_old() {
    let mut harness = starting(None);
    harness.refuse("auth", "forbidden");
    harness.refuse("auth", "forbidden");
    assert!(matches!(harness.health(), LegHealth::SendOnly(_)));
    harness.wait(60);
    serve(&mut harness, &numbered(3));
    assert_eq!(
        (harness.texts(), harness.health()),
        (vec![], &LegHealth::Up)
    );
}

#[test]
fn an_item_that_is_too_large_is_not_sent() {
    let mut harness = following(None, &[]);
    let mut report = harness.hand_over(&event("help", &"x".repeat(200_000)));
    assert!(
        matches!(report.try_recv(), Ok(Outcome::Undeliverable(_))) && harness.sent().is_empty()
    );
}
