//! Ending a loop through something that answers whatever it is sent, and does not say that it is a
//! machine.

use std::time::{Duration, Instant};

use hashlink::LruCache;

use crate::model::{Address, Digest};

/// The most answers in one period that cite a message of ours. No person writes more.
const MAX_CITING: u32 = 20;
/// The limit is higher for an answer that cites nothing, which may be news from a script that
/// happens to subscribe.
const MAX_ANSWERS: u32 = 100;
const PERIOD: Duration = Duration::from_secs(600);
/// The most answers in a row that may have the same words.
const MAX_ALIKE: u32 = 2;
/// A responder's text stays refused for as long as it keeps coming this often.
const ALIKE_WITHIN: Duration = Duration::from_secs(3600);
const REMEMBERED: usize = 16 * 1024;

/// A message that may answer one of ours.
#[derive(Debug, Clone, Copy)]
pub struct PossibleAutoReply {
    pub cites_ours: bool,
    /// A hash of its text, or `None` if it may rightly say the same again and again.
    pub words: Option<Digest>,
    /// An id that stays the same when the message is retried.
    pub id: Option<Digest>,
}

#[derive(Default)]
struct Correspondent {
    /// When we last wrote to them.
    prompted: Option<Instant>,
    /// The runs of unproved and of proved messages. They are kept apart, so that a forger silences
    /// nobody.
    runs: [Option<Run>; 2],
}

/// One correspondent's latest answers.
struct Run {
    began: Instant,
    latest: Instant,
    count: u32,
    last: PossibleAutoReply,
    alike: u32,
}

/// Counts the answers of recent correspondents. Only a message that cites one of ours, or follows
/// one within [`PERIOD`], is counted, and a retry is not counted again.
pub(crate) struct AutoReplyDetector(LruCache<Address, Correspondent>);

impl AutoReplyDetector {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(REMEMBERED))
    }

    fn correspondent(&mut self, address: &Address) -> &mut Correspondent {
        self.0
            .entry(address.clone())
            .or_insert_with(Correspondent::default)
    }

    pub(super) fn admits(
        &mut self,
        from: &Address,
        is_proved: bool,
        answer: &PossibleAutoReply,
        now: Instant,
    ) -> bool {
        let Correspondent { prompted, runs } = self.correspondent(from);
        let follows_ours = prompted.is_some_and(|prompted| now - prompted < PERIOD);
        if !(answer.cites_ours || follows_ours) {
            return true;
        }
        let first = Run {
            began: now,
            latest: now,
            count: 0,
            last: PossibleAutoReply {
                id: None,
                ..*answer
            },
            alike: 0,
        };
        let run = runs[usize::from(is_proved)].get_or_insert(first);
        if now - run.began >= PERIOD {
            run.began = now;
            run.count = 0;
        }
        if answer.id.is_none() || answer.id != run.last.id {
            let is_alike = answer.words.is_some()
                && answer.words == run.last.words
                && now - run.latest < ALIKE_WITHIN;
            run.alike = if is_alike {
                run.alike.saturating_add(1)
            } else {
                1
            };
            run.latest = now;
            run.last = *answer;
            run.count = run.count.saturating_add(1);
        }
        let max_count = if answer.cites_ours {
            MAX_CITING
        } else {
            MAX_ANSWERS
        };
        run.count <= max_count && run.alike <= MAX_ALIKE
    }

    pub(super) fn note_sent(&mut self, to: &Address, now: Instant) {
        self.correspondent(to).prompted = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 200 messages get in, one every `pause` seconds.
    fn admitted(is_prompted: bool, cites_ours: bool, pause: u64, text: fn(u64) -> String) -> usize {
        let mut auto_replies = AutoReplyDetector::new();
        let from = Address::new("mail", "a@b");
        let start = Instant::now();
        let admits = |lap: &u64| {
            let now = start + Duration::from_secs(lap * pause);
            auto_replies.correspondent(&from).prompted = is_prompted.then_some(now);
            let words = Some(Digest::of(&[text(*lap).as_bytes()]));
            let answer = PossibleAutoReply {
                cites_ours,
                words,
                id: None,
            };
            auto_replies.admits(&from, false, &answer, now)
        };
        (0..200).filter(admits).count()
    }

    #[test]
    fn a_responder_is_stopped_by_its_words_or_by_its_pace() {
        assert_eq!(admitted(false, true, 900, |_| "I am away".into()), 2);
        assert_eq!(admitted(true, false, 1, |_| "I am away".into()), 2);
        assert_eq!(admitted(true, false, 1, |lap| format!("Ticket {lap}")), 100);
        assert_eq!(admitted(false, true, 1, |lap| format!("Ticket {lap}")), 20);
    }

    #[test]
    fn neither_a_retry_nor_a_forger_counts_against_a_person() {
        let mut auto_replies = AutoReplyDetector::new();
        let from = Address::new("mail", "a@b");
        let now = Instant::now();
        let forged = PossibleAutoReply {
            cites_ours: true,
            words: Some(Digest::of(&[])),
            id: None,
        };
        let admitted = (0..30).filter(|_| auto_replies.admits(&from, false, &forged, now));
        assert_eq!(admitted.count(), 2);
        let retried = PossibleAutoReply {
            id: forged.words,
            ..forged
        };
        assert!((0..30).all(|_| auto_replies.admits(&from, true, &retried, now)));
    }

    #[test]
    fn people_and_scripts_that_answer_nothing_get_through() {
        assert_eq!(
            admitted(true, true, 60, |lap| format!("Argument {lap}")),
            200
        );
        assert_eq!(admitted(true, true, 4000, |_| "Thanks".into()), 200);
        assert_eq!(admitted(false, false, 0, |_| "Paper jam".into()), 200);
    }
}
