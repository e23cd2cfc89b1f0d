//! Ending a loop that runs through something which strips our marks.
//!
//! In such a loop each message arrives after the one before it went out, and contains it. Counting
//! those laps, and not plain rate, lets a burst of real messages through. Before a message is given
//! up, several laps are held back: only a loop falls silent each time, and starts again with us.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use crate::model::{Event, EventId};

/// Only laps within this time of the first count.
const PERIOD: Duration = Duration::from_secs(120);
/// Text that is wrapped again on every lap, as when bridges put a name in front, is soon suspect.
const WRAPPED_LAPS: u32 = 10;
/// Text that comes back several times over passes every limit on size within a few more laps.
const MULTIPLIED_LAPS: u32 = 3;
/// The same text again and again may also be a script.
const PLAIN_LAPS: u32 = 100;
/// How many messages can go round at once and still be followed.
const CHAINS: usize = 32;
/// How many laps are held back before a message is given up.
const PROBES: u32 = 3;
const SHORTEST_HOLD: Duration = Duration::from_secs(1);
const LONGEST_HOLD: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suspicion {
    None,
    /// Hold the event this long. If more like it come meanwhile, our sending does not cause them.
    Possible(Duration),
    Certain,
}

/// A run of messages, each of which contains the one before it.
#[derive(Clone)]
struct Chain {
    /// The words of its latest message.
    latest: String,
    began: Timestamp,
    sent: Timestamp,
    laps: u32,
    wrapped_laps: u32,
    multiplied_laps: u32,
    /// Laps that were held back while nothing else came.
    probes: u32,
    last_probed: Option<EventId>,
}

/// Watches what goes out to one destination.
#[derive(Default)]
pub(crate) struct Breaker {
    chains: VecDeque<Chain>,
}

impl Breaker {
    pub(crate) fn judge(&self, event: &Event) -> Suspicion {
        let Some(index) = self.continued_by(event) else {
            return Suspicion::None;
        };
        let chain = &self.chains[index];
        let is_suspect = chain.wrapped_laps >= WRAPPED_LAPS
            || chain.multiplied_laps >= MULTIPLIED_LAPS
            || chain.laps >= PLAIN_LAPS;
        if !is_suspect || chain.last_probed == Some(event.id) {
            return Suspicion::None;
        }
        if chain.probes >= PROBES {
            return Suspicion::Certain;
        }
        // The hold is long enough for a source that keeps its own pace to speak again.
        let lap = event.time.duration_since(chain.sent).unsigned_abs();
        Suspicion::Possible((lap * 3).clamp(SHORTEST_HOLD, LONGEST_HOLD))
    }

    /// Notes that nothing like `event` came while it was held. It may go.
    pub(crate) fn probed(&mut self, event: &Event) {
        if let Some(index) = self.continued_by(event) {
            let chain = &mut self.chains[index];
            chain.probes += 1;
            chain.last_probed = Some(event.id);
        }
    }

    /// Notes that `event` goes out at `now`.
    pub(crate) fn sending(&mut self, event: &Event, now: Timestamp) {
        if !may_have_looped(event) {
            return;
        }
        let mut next = Chain {
            latest: words_of(event),
            began: now,
            sent: now,
            laps: 0,
            wrapped_laps: 0,
            multiplied_laps: 0,
            probes: 0,
            last_probed: None,
        };
        if let Some(index) = self.continued_by(event)
            && let Some(chain) = self.chains.remove(index)
        {
            let wrapped = !next.latest.starts_with(&chain.latest);
            let is_multiplied =
                !chain.latest.is_empty() && next.latest.matches(&chain.latest).nth(1).is_some();
            // Our own holding back must not run the period out.
            next.began = if chain.probes > 0 { now } else { chain.began };
            next.probes = chain.probes;
            next.laps = chain.laps + 1;
            next.wrapped_laps = chain.wrapped_laps + u32::from(wrapped);
            next.multiplied_laps = chain.multiplied_laps + u32::from(is_multiplied);
        }
        self.chains.retain(|chain| is_within_period(chain, now));
        self.chains.truncate(CHAINS - 1);
        self.chains.push_front(next);
    }

    /// Forgets the laps that led to `event`, once it is found to be innocent.
    pub(crate) fn acquit(&mut self, event: &Event) {
        if may_have_looped(event) {
            let words = words_of(event);
            self.chains.retain(|chain| !words.contains(&chain.latest));
        }
    }

    pub(crate) fn resembles(event: &Event, earlier: &Event) -> bool {
        may_have_looped(event) && words_of(event).contains(&words_of(earlier))
    }

    fn continued_by(&self, event: &Event) -> Option<usize> {
        if !may_have_looped(event) {
            return None;
        }
        let words = words_of(event);
        self.chains.iter().position(|chain| {
            chain.sent <= event.time
                && is_within_period(chain, event.time)
                && words.contains(&chain.latest)
        })
    }
}

/// Line breaks and indentation are left out, since each lap may change them.
fn words_of(event: &Event) -> String {
    let words: Vec<&str> = event.content.text.split_ascii_whitespace().collect();
    words.join(" ")
}

/// What did not come in by a link cannot have come round, and what has no words is taken in only once.
fn may_have_looped(event: &Event) -> bool {
    event.origin.link.is_some() && event.has_words()
}

fn is_within_period(chain: &Chain, time: Timestamp) -> bool {
    time.duration_since(chain.began).unsigned_abs() <= PERIOD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(text: String, millis: i64) -> Event {
        let mut event = crate::testing::event("a", &text);
        event.time = Timestamp::from_millisecond(millis).unwrap();
        event.origin.link = "l".parse().ok();
        event
    }

    /// Sends 300 texts, each arriving `gap` after the last and leaving `delay` later.
    fn first_suspected(
        text: impl Fn(usize) -> String,
        gap: i64,
        delay: i64,
    ) -> Option<(usize, Suspicion)> {
        let mut breaker = Breaker::default();
        (0..300).find_map(|lap| {
            let event = event(text(lap), lap as i64 * gap);
            let suspicion = breaker.judge(&event);
            breaker.sending(
                &event,
                Timestamp::from_millisecond(lap as i64 * gap + delay).unwrap(),
            );
            (suspicion != Suspicion::None).then_some((lap, suspicion))
        })
    }

    #[test]
    fn text_that_keeps_coming_back_wrapped_is_soon_suspected() {
        let text = |lap| "bot: ".repeat(lap) + "hello";
        assert_eq!(
            first_suspected(text, 2000, 1),
            Some((11, Suspicion::Possible(Duration::from_millis(3 * 1999))))
        );
    }

    #[test]
    fn text_that_multiplies_is_suspected_while_it_is_small() {
        for factor in [2_usize, 3] {
            let text = |lap| vec!["hello"; factor.pow(lap as u32)].join(" ");
            let suspected = first_suspected(text, 2000, 1);
            assert_eq!(suspected.map(|(lap, _)| lap), Some(4));
        }
    }

    #[test]
    fn new_line_breaks_do_not_hide_a_loop() {
        let text = |lap| crate::text::wrapping::wrap(&("bot: ".repeat(lap) + &"hello ".repeat(30)));
        let suspected = first_suspected(text, 2000, 1);
        assert_eq!(suspected.map(|(lap, _)| lap), Some(11));
    }

    #[test]
    fn the_same_text_at_speed_is_suspected_later() {
        assert_eq!(
            first_suspected(|_| "hello".into(), 10, 1),
            Some((101, Suspicion::Possible(SHORTEST_HOLD)))
        );
    }

    #[test]
    fn only_what_comes_back_after_each_of_three_holds_is_a_loop() {
        let mut breaker = Breaker::default();
        let is_given_up = |lap: &usize| {
            let event = event("bot: ".repeat(*lap) + "hello", *lap as i64 * 10);
            if let Suspicion::Possible(_) = breaker.judge(&event) {
                breaker.probed(&event);
            }
            let suspicion = breaker.judge(&event);
            breaker.sending(&event, event.time);
            suspicion != Suspicion::None
        };
        assert_eq!((0..100).find(is_given_up), Some(14));
    }

    #[test]
    fn bursts_backlogs_and_heartbeats_pass() {
        assert_eq!(first_suspected(|lap| format!("line {lap}"), 10, 1), None);
        assert_eq!(first_suspected(|_| "hello".into(), 1, 1000), None);
        assert_eq!(first_suspected(|_| "alive".into(), 5000, 1), None);
    }
}
