//! Ending a loop through something that answers whatever it is sent, and does not say that it is a
//! machine.

use std::time::{Duration, Instant};

use hashlink::LruCache;

use crate::model::{Address, Digest};

/// More than a person writes in that time.
const MAX_CITING: u32 = 20;
/// One that cites nothing may also be news from a script that happens to subscribe.
const MAX_ANSWERS: u32 = 100;
const PERIOD: Duration = Duration::from_secs(600);
const MAX_ALIKE: u32 = 2;
/// A responder's text stays refused for as long as it keeps coming this often.
const ALIKE_WITHIN: Duration = Duration::from_secs(3600);
const REMEMBERED: usize = 16 * 1024;

/// A message that may answer one of ours.
#[derive(Debug, Clone, Copy)]
pub struct PossibleAutoReply {
    pub cites_ours: bool,
    /// Absent if it may rightly say the same again and again.
    pub words: Option<Digest>,
    /// The same for another try of the same message.
    pub id: Option<Digest>,
}

#[derive(Default)]
struct Correspondent {
    /// When we last wrote to them.
    prompted: Option<Instant>,
    /// Of unproved and of proved messages, so that a forger silences nobody.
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

pub(crate) struct AutoReplyDetector(LruCache<Address, Correspondent>);

impl AutoReplyDetector {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(REMEMBERED))
    }

    fn of(&mut self, address: &Address) -> &mut Correspondent {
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
        let Correspondent { prompted, runs } = self.of(from);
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
            (run.began, run.count) = (now, 0);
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
            (run.latest, run.last, run.count) = (now, *answer, run.count.saturating_add(1));
        }
        run.count
            <= (if answer.cites_ours {
                MAX_CITING
            } else {
                MAX_ANSWERS
            })
            && run.alike <= MAX_ALIKE
    }

    pub(super) fn note_sent(&mut self, to: &Address, now: Instant) {
        self.of(to).prompted = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 200 messages get in, one every `pause` seconds.
    fn admitted(is_prompted: bool, cites_ours: bool, pause: u64, text: fn(u64) -> String) -> usize {
        let (mut auto_replies, from, start) = (
            AutoReplyDetector::new(),
            Address::new("mail", "a@b"),
            Instant::now(),
        );
        let admits = |lap: &u64| {
            let now = start + Duration::from_secs(lap * pause);
            auto_replies.of(&from).prompted = is_prompted.then_some(now);
            let words = Some(Digest::of(&[text(*lap).as_bytes()]));
            auto_replies.admits(
                &from,
                false,
                &PossibleAutoReply {
                    cites_ours,
                    words,
                    id: None,
                },
                now,
            )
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
        let (mut auto_replies, from, now) = (
            AutoReplyDetector::new(),
            Address::new("mail", "a@b"),
            Instant::now(),
        );
        let forged = PossibleAutoReply {
            cites_ours: true,
            words: Some(Digest::of(&[])),
            id: None,
        };
        assert_eq!(
            (0..30)
                .filter(|_| auto_replies.admits(&from, false, &forged, now))
                .count(),
            2
        );
        assert!((0..30).all(|_| auto_replies.admits(
            &from,
            true,
            &PossibleAutoReply {
                id: forged.words,
                ..forged
            },
            now
        )));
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
