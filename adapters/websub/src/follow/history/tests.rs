use windrose_core::model::Payload;

use super::*;
use crate::document;

const DAY: i64 = 86_400;

/// Each item is its other elements and its date. Gives the keys and the texts of the news.
fn poll(history: &mut History, now: i64, items: &[(&str, i64)]) -> Vec<(String, String)> {
    let at = |second: i64| Timestamp::from_second(second).unwrap();
    let item = |(fields, date): &(&str, i64)| {
        format!("<item>{fields}<pubDate>{}</pubDate></item>", at(*date))
    };
    let items: String = items.iter().map(item).collect();
    let feed = format!("<rss><channel>{items}</channel></rss>");
    let served = Payload {
        media_type: String::new(),
        bytes: feed.into(),
    };
    let entries = document::read_now(served, &"http://example.org/".parse().unwrap(), &[])
        .unwrap()
        .entries;
    let news = history.take(entries, at(now)).into_iter();
    news.map(|News { inbound, .. }| (inbound.content.key.unwrap(), inbound.content.text))
        .collect()
}

fn counts(polls: &[(i64, &[(&str, i64)])]) -> Vec<usize> {
    let mut history = History::default();
    polls
        .iter()
        .map(|(now, items)| poll(&mut history, *now, items).len())
        .collect()
}

#[test]
fn a_return_to_earlier_words_is_news_with_a_later_date_and_not_from_a_stale_cache() {
    let up = "<guid>1</guid><title>UP</title>";
    let down = "<guid>1</guid><title>DOWN</title>";
    let polls: [&[_]; 7] = [
        &[(up, 1)],
        &[(down, 2)],
        &[(up, 1)],
        &[(down, 2)],
        &[(up, 3)],
        &[(down, 4)],
        &[(down, DAY)],
    ];
    assert_eq!(
        counts(&polls.map(|items| (2 * DAY, items))),
        [1, 1, 0, 0, 1, 1, 0]
    );
}

#[test]
fn what_happens_again_is_news_whether_or_not_the_feed_still_lists_the_last_time() {
    let failed = "<link>/backup</link><title>Backup failed</title>";
    let growing: [&[_]; 4] = [
        &[(failed, 1)],
        &[(failed, 9), (failed, 1)],
        &[(failed, 9), (failed, 1)],
        &[(failed, 20), (failed, 9)],
    ];
    assert_eq!(counts(&growing.map(|items| (DAY, items))), [1, 1, 0, 1]);
    let alone: [&[_]; 4] = [
        &[(failed, DAY)],
        &[(failed, 2 * DAY)],
        &[(failed, 2 * DAY)],
        &[(failed, 3 * DAY)],
    ];
    assert_eq!(counts(&alone.map(|items| (3 * DAY, items))), [1, 1, 0, 1]);
}

#[test]
fn dates_that_are_made_up_and_markup_that_nobody_sees_are_no_news() {
    let a = "<link>/a</link><title>a</title>";
    let b = "<link>/b</link><title>b</title>";
    assert_eq!(
        counts(&[(DAY, &[(a, DAY)]), (2 * DAY, &[(a, 2 * DAY)])]),
        [1, 0]
    );
    assert_eq!(
        counts(&[(DAY, &[(a, 1), (b, 1)]), (2 * DAY, &[(a, DAY), (b, DAY)])]),
        [2, 0]
    );
    let tracked = |number: u8| {
        format!(
            "<guid>1</guid><description><a href='/?t={number}'>a</a><img src='/{number}.gif'/></description>"
        )
    };
    assert_eq!(
        counts(&[(DAY, &[(&tracked(1), 1)]), (DAY, &[(&tracked(2), 2)])]),
        [1, 0]
    );
}

#[test]
fn entries_that_differ_only_in_their_links_are_each_news_once() {
    let [a, b, c] = ["a", "b", "c"]
        .map(|link| format!("<guid>1</guid><title>Episode</title><link>/{link}</link>"));
    assert_eq!(
        counts(&[
            (DAY, &[(&c, 1), (&b, 1), (&a, 1)]),
            (DAY, &[(&c, 1), (&b, 1), (&a, 1)])
        ]),
        [3, 0]
    );
}

#[test]
fn a_recurrence_is_news_although_the_first_came_the_moment_it_was_written() {
    let failed = "<link>/backup</link><title>Backup failed</title>";
    assert_eq!(
        counts(&[
            (DAY, &[(failed, DAY)]),
            (2 * DAY + 60, &[(failed, 2 * DAY)])
        ]),
        [1, 1]
    );
}

#[test]
fn a_pinned_entry_hides_no_gap() {
    let feed = |newest: i64| {
        let item = |number: i64| format!("<item><guid>{number}</guid></item>");
        let items: String = [0]
            .into_iter()
            .chain((newest - 8..=newest).rev())
            .map(item)
            .collect();
        let served = Payload {
            media_type: String::new(),
            bytes: format!("<rss><channel>{items}</channel></rss>").into(),
        };
        document::read_now(served, &"http://example.org/".parse().unwrap(), &[])
            .unwrap()
            .entries
    };
    let mut history = History::default();
    history.take(feed(9), Timestamp::UNIX_EPOCH);
    assert_eq!(
        [12, 17, 24].map(|newest| history.may_have_missed(&feed(newest))),
        [false, false, true]
    );
}

#[test]
fn entries_that_share_an_id_get_keys_of_their_own() {
    let items = ["a", "b", "c"].map(|title| format!("<guid>1</guid><title>{title}</title>"));
    let news = poll(
        &mut History::default(),
        DAY,
        &items.each_ref().map(|item| (item.as_str(), 1)),
    );
    let keys: HashSet<&String> = news.iter().map(|(key, _)| key).collect();
    assert_eq!(keys.len(), 3);
}

#[test]
fn what_format_1_had_seen_is_kept_for_ninety_days_after_the_first_poll() {
    let mut history = History::default();
    history.of_format_1.insert(Digest::of(&[b"entry"]));
    assert!(history.is_of_format_1());
    for (day, left) in [(5, 1), (95, 1), (96, 0)] {
        history.note_poll(Timestamp::from_second(day * 86_400).unwrap());
        assert_eq!(history.of_format_1.len(), left);
        assert!(!history.is_of_format_1());
    }
}

/// Offers one version of another gateway's message, and tells of each piece of news whether it is a
/// correction. Any version but the first is marked as corrected.
fn offer(history: &mut History, message: EventId, version: u8, text: &str) -> Vec<bool> {
    let feed = format!(
        r#"<feed><entry><id>urn:windrose:item:shared</id><title>{text}</title>
        <updated>2026-01-01T00:00:00.00{version}Z</updated>
        <message xmlns="urn:windrose:0" id="{message}" corrected="{}"/></entry></feed>"#,
        version > 0
    );
    let served = Payload {
        media_type: String::new(),
        bytes: feed.into(),
    };
    let document = document::read_now(served, &"http://example.org/".parse().unwrap(), &[]);
    let news = history.take(document.unwrap().entries, Timestamp::UNIX_EPOCH);
    news.iter().map(|news| news.is_correction).collect()
}

#[test]
fn a_gateways_corrections_count_in_their_order_however_they_arrive() {
    let mut history = History::default();
    let message = EventId::generate();
    assert_eq!(offer(&mut history, message, 0, "db1"), [false]);
    assert_eq!(offer(&mut history, message, 2, "db3"), [true]);
    assert!(offer(&mut history, message, 1, "db2").is_empty());
    assert!(offer(&mut history, message, 2, "db3").is_empty());
    assert_eq!(offer(&mut history, message, 3, "db1"), [true]);

    // This one has the same key, and was corrected before the link saw it.
    let other = EventId::generate();
    assert_eq!(offer(&mut history, other, 5, "db5"), [false]);
    assert!(offer(&mut history, other, 4, "db4").is_empty());
}

#[test]
fn a_stale_copy_does_not_bring_a_deleted_message_back() {
    let mut history = History::default();
    let message = EventId::generate();
    assert_eq!(history.take_deletions(vec![message]), [message]);
    assert!(history.take_deletions(vec![message]).is_empty());
    assert!(offer(&mut history, message, 0, "secret").is_empty());
    assert!(offer(&mut history, message, 1, "still secret").is_empty());
}
