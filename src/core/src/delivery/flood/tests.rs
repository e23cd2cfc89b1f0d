use std::sync::Arc;

use super::*;
use crate::testing::event;

/// A destination whose every delivery works. Its reader gets each text, and each summary as its count.
struct Reader {
    control: FloodControl,
    record: FloodRecord,
    position: u64,
    got: Vec<String>,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

impl Reader {
    fn new(control: &str) -> Self {
        Self {
            control: toml::from_str(control).unwrap(),
            record: FloodRecord::new(Target::Endpoint("to:me".parse().unwrap())),
            position: 0,
            got: Vec::new(),
        }
    }

    fn wait_until(&mut self, second: i64) -> &[String] {
        while let Some(summary) = self.record.due_summary(at(second)) {
            self.got.push(format!("+{}", summary.held.count));
            self.record.handle_summary_sent(summary.held.summary);
        }
        self.record.expire(at(second));
        &self.got
    }

    fn judge(&mut self, position: u64, written: &str, place: Place, second: i64) -> Verdict {
        let mut event = event("ops", written);
        event.content.tags = written.split(' ').skip(1).map(String::from).collect();
        event.content.thread = written.split_once('/').map(|(thread, _)| thread.into());
        let entry = Entry {
            cursor: Cursor::from_position(position),
            event: Arc::new(event),
        };
        let verdict =
            self.record
                .judge(FlowId::default(), &self.control, &entry, place, at(second));
        if verdict == Verdict::Send {
            self.record
                .handle_sent(FlowId::default(), &self.control, &entry, at(second));
        }
        verdict
    }

    /// Each is written as `THREAD/TEXT TAG…`, or with no thread.
    fn post(&mut self, second: i64, messages: &[&str]) {
        for written in messages {
            self.position += 1;
            let mut verdict = Verdict::Later;
            while verdict == Verdict::Later {
                self.wait_until(second);
                verdict = self.judge(self.position, written, Place::First, second);
            }
            if verdict == Verdict::Send {
                self.got.push(written.to_string());
            }
        }
    }
}

#[test]
fn repeats_are_counted_until_their_time_ends_also_between_other_messages() {
    let mut reader = Reader::new("collapse_repeats = '5m'");
    reader.post(0, &["a"; 300]);
    reader.post(10, &["b", "a", "b"]);
    assert_eq!(reader.wait_until(299), ["a", "b"]);
    reader.post(300, &["a"]);
    assert_eq!(reader.wait_until(600), ["a", "b", "+300", "a", "+1"]);
    assert_eq!(reader.record.flows, []);
}

#[test]
fn a_window_begins_with_its_first_message_and_urgent_ones_pass() {
    let mut reader = Reader::new("rate = '2/1m'\nurgent.tags = ['page']");
    reader.post(50, &["a page", "b", "c", "d"]);
    reader.post(109, &["e", "f page"]);
    assert_eq!(reader.record.next_end(), Some(at(110)));
    reader.post(110, &["g"]);
    assert_eq!(
        reader.wait_until(999),
        ["a page", "b", "c", "f page", "+2", "g"]
    );
}

#[test]
fn a_change_of_state_is_never_taken_for_a_repeat() {
    for [firing, resolved] in [
        ["x/up firing", "x/down resolved"],
        ["FIRING:x", "[Resolved]x"],
        ["x/1", "x/2"],
    ] {
        let mut reader = Reader::new("collapse_repeats = '5m'");
        reader.post(0, &[firing, firing, resolved, firing, resolved]);
        assert_eq!(reader.got, [firing, "+1", resolved, firing, resolved]);
    }
}

#[test]
fn a_resolution_passes_the_limit_once_if_its_firing_went() {
    let mut reader = Reader::new("rate = '1/1m'");
    reader.post(0, &["x/on"]);
    reader.post(
        3600,
        &[
            "y/on",
            "z/on",
            "z/off resolved",
            "x/off resolved",
            "x/off resolved",
            "y/off resolved",
        ],
    );
    assert_eq!(
        reader.wait_until(9999),
        ["x/on", "y/on", "x/off resolved", "y/off resolved", "+3"]
    );
}

#[test]
fn each_alert_without_a_key_earns_one_resolution() {
    let mut reader = Reader::new("rate = '2/1h'");
    reader.post(
        0,
        &[
            "FIRING:disk",
            "FIRING:cpu",
            "RESOLVED:disk",
            "RESOLVED:cpu",
            "RESOLVED:net",
        ],
    );
    assert_eq!(
        reader.wait_until(3600)[2..],
        ["RESOLVED:disk", "RESOLVED:cpu", "+1"]
    );
}

#[test]
fn a_message_is_counted_once_and_is_not_held_behind_one_that_may_fail() {
    let mut reader = Reader::new("rate = '1/1m'");
    let verdicts = [
        (1, Place::First),
        (2, Place::Behind),
        (1, Place::First),
        (2, Place::First),
        (1, Place::First),
        (2, Place::First),
    ]
    .map(|(position, place)| reader.judge(position, "a", place, 0));
    let expected = [
        Verdict::Send,
        Verdict::Later,
        Verdict::Send,
        Verdict::Hold,
        Verdict::Settled,
        Verdict::Settled,
    ];
    assert_eq!(verdicts, expected);
    assert_eq!(reader.wait_until(60), ["+1"]);
}

#[test]
fn every_message_is_sent_or_counted_and_the_record_stays_small() {
    let mut reader = Reader::new("collapse_repeats = '5m'\nrate = '400/1m'");
    for number in 0..5000_i64 {
        let text = format!("{}/{}", number * 7 % 701 / 2, number % 3 / 2);
        reader.post(number / 20, &[&text, &text]);
        let flow = &reader.record.flows[0];
        assert!(flow.recent.len() <= MAX_RECENT && flow.unresolved.len() <= MAX_UNRESOLVED);
    }
    let count = |got: &String| {
        got.strip_prefix('+')
            .map_or(1, |count| count.parse().unwrap())
    };
    assert_eq!(
        reader.wait_until(9999).iter().map(count).sum::<u64>(),
        10_000
    );
}
