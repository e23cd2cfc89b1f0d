use std::collections::HashSet;

use windrose_core::delivery::Outcome;
use windrose_core::model::Payload;
use windrose_core::testing::event;

use super::*;
use crate::client::bench::Bench;
use crate::client::bookmark::Bookmark;

fn item(id: &str, text: &str) -> String {
    format!("<item id='{id}'><t xmlns='t'>{text}</t></item>")
}

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| item(&number.to_string(), &number.to_string())).collect()
}

fn notification(item: &str) -> String {
    format!("<message><event xmlns='{}'><items node='help'>{item}</items></event></message>", ns::PUBSUB_EVENT)
}

fn starting(bookmark: Option<Bookmark>) -> Bench {
    let (service, account) = ("pubsub.example.org".parse().unwrap(), "gateway@example.org".parse().unwrap());
    Bench::start(Node::new(service, "help".into(), Some(account)), bookmark)
}

/// Answers requests for the newest items until there are no more.
fn serve(bench: &mut Bench, items: &[String]) {
    while let Some(asked) = bench.sent().pop() {
        let wanted = asked.children().flat_map(Element::children).find_map(|request| request.attr("max_items"));
        let newest = items[items.len().saturating_sub(wanted.map_or(0, |count| count.parse().unwrap()))..].concat();
        let (id, pubsub) = (asked.attr("id").unwrap(), ns::PUBSUB);
        bench.receive(&format!(
            "<iq type='result' id='{id}'><pubsub xmlns='{pubsub}'><items>{newest}</items></pubsub></iq>"
        ));
    }
}

fn following(bookmark: Option<Bookmark>, items: &[String]) -> Bench {
    let mut bench = starting(bookmark);
    serve(&mut bench, items);
    assert_eq!(bench.health(), &LegHealth::Up);
    bench
}

#[test]
fn the_first_visit_relays_nothing_old_and_the_next_relays_all_that_was_missed() {
    for (old, missed) in [(0, 3), (3, 0), (5, 16), (500, 1), (500, 300)] {
        let mut first = following(None, &numbered(old));
        let mut next = following(first.bookmark(), &numbered(old + missed));
        assert!(first.texts().is_empty());
        assert_eq!(next.texts(), (old..old + missed).map(|number| number.to_string()).collect::<Vec<_>>());
    }
}

#[test]
fn a_node_that_has_rolled_past_our_place_is_a_gap() {
    let before = following(None, &numbered(3)).bookmark();
    let found_gap = |items: &[String]| following(before.clone(), items).conversation.exchange.found_gap;
    assert!(found_gap(&numbered(30)[10..]) && !found_gap(&numbered(30)[2..]) && !found_gap(&[item("2", "replaced")]));
}

#[test]
fn the_last_item_that_comes_with_subscribing_is_not_news() {
    let mut bench = starting(None);
    bench.refuse("cancel", "conflict");
    bench.receive(&notification(&item("0", "0")));
    serve(&mut bench, &numbered(1));
    bench.receive(&notification(&item("0", "0")));
    assert!(bench.texts().is_empty());
}

#[test]
fn a_reused_id_is_news_each_time_that_its_payload_changes() {
    let mut bench = following(None, &[]);
    for text in ["on", "on", "off", "on", "off"] {
        bench.receive(&notification(&item("current", text)));
    }
    let ids: HashSet<_> = bench.messages().map(|inbound| inbound.native_id).collect();
    assert_eq!((bench.texts().join(" "), ids.len()), ("on off on off".into(), 4));
}

#[test]
fn our_own_items_do_not_come_back_even_with_no_trail() {
    let mut bench = following(None, &[]);
    let mut event = event("help", "");
    event.content.key = Some("current".into());
    for text in ["on", "off"] {
        event.id = windrose_core::model::EventId::generate();
        let bytes = format!("<t xmlns='t'>{text}</t>").into();
        event.content.payload = Some(Payload { media_type: "text/xml".into(), bytes });
        let mut report = bench.hand_over(&event);
        bench.answer("");
        assert_eq!(report.try_recv(), Ok(Outcome::Done));
    }
    assert!(bench.conversation.exchange.must_save_first);
    assert!(following(bench.bookmark(), &[item("current", "off")]).texts().is_empty());
    ["on", "off"].iter().for_each(|text| bench.receive(&notification(&item("current", text))));
    assert!(bench.texts().is_empty());
    assert!(following(bench.bookmark(), &[item("current", "off")]).texts().is_empty());
}

#[test]
fn a_notification_without_its_payload_has_the_item_fetched() {
    let mut bench = following(None, &[]);
    bench.receive(&notification("<item id='0'/>"));
    serve(&mut bench, &numbered(1));
    assert_eq!(bench.texts(), ["0"]);
}

#[test]
fn a_service_that_limits_a_node_gets_a_humbler_request() {
    let mut bench = starting(None);
    assert!(bench.refuse("modify", "not-acceptable").contains(">1000<"));
    assert!(bench.refuse("modify", "not-acceptable").contains(">max<"));
    assert!(!bench.answer("").contains("configure"));
}

#[test]
fn a_node_that_we_may_not_read_is_still_written_and_its_past_stays_old() {
    let mut bench = starting(None);
    bench.refuse("auth", "forbidden");
    bench.refuse("auth", "forbidden");
    assert!(matches!(bench.health(), LegHealth::SendOnly(_)));
    bench.wait(60);
    serve(&mut bench, &numbered(3));
    assert_eq!((bench.texts(), bench.health()), (vec![], &LegHealth::Up));
}

#[test]
fn an_item_that_is_too_large_is_not_sent() {
    let mut bench = following(None, &[]);
    let mut report = bench.hand_over(&event("help", &"x".repeat(200_000)));
    assert!(matches!(report.try_recv(), Ok(Outcome::Undeliverable(_))) && bench.sent().is_empty());
}
