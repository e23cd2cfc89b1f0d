//! Ending a loop that runs through something which strips our marks.
//!
//! In such a loop each message arrives after the one before it went out, and contains it. Counting
//! those laps, and not plain rate, lets a burst of real messages through.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::Event;

/// Only laps within this time of the first count.
const PERIOD: Duration = Duration::from_secs(120);
/// Text that is wrapped again on every lap, as when bridges put a name in front, is surely a loop.
const WRAPPED_LAPS: u32 = 10;
/// The same text again and again may also be a script.
const PLAIN_LAPS: u32 = 100;
/// How many messages can go round at once and still be followed.
const CHAINS: usize = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Suspicion {
    None,
    /// Hold the event for a while. If more like it come meanwhile, our sending does not cause them.
    Possible,
    Certain,
}

#[derive(Clone)]
struct Chain {
    latest: Arc<Event>,
    began: Timestamp,
    sent: Timestamp,
    laps: u32,
    wrapped_laps: u32,
}

/// Watches what goes out to one destination.
#[derive(Default)]
pub(crate) struct Breaker {
    chains: VecDeque<Chain>,
}

impl Breaker {
    pub(crate) fn judge(&self, event: &Event) -> Suspicion {
        match self.continued_by(event).map(|index| &self.chains[index]) {
            Some(chain) if chain.wrapped_laps >= WRAPPED_LAPS => Suspicion::Certain,
            Some(chain) if chain.laps >= PLAIN_LAPS => Suspicion::Possible,
            _ => Suspicion::None,
        }
    }

    /// Notes that `event` goes out at `now`.
    pub(crate) fn sending(&mut self, event: &Arc<Event>, now: Timestamp) {
        // What did not come in by a link cannot have come round.
        if event.origin.link.is_none() {
            return;
        }
        let mut next = Chain { latest: Arc::clone(event), began: now, sent: now, laps: 0, wrapped_laps: 0 };
        if let Some(chain) = self.continued_by(event).and_then(|index| self.chains.remove(index)) {
            let wrapped = !event.content.text.starts_with(&chain.latest.content.text);
            next.began = chain.began;
            next.laps = chain.laps + 1;
            next.wrapped_laps = chain.wrapped_laps + u32::from(wrapped);
        }
        self.chains.retain(|chain| is_within_period(chain, now));
        self.chains.truncate(CHAINS - 1);
        self.chains.push_front(next);
    }

    /// Forgets the laps that led to `event`, once it is found to be innocent.
    pub(crate) fn acquit(&mut self, event: &Event) {
        self.chains.retain(|chain| !Self::resembles(event, &chain.latest));
    }

    pub(crate) fn resembles(event: &Event, earlier: &Event) -> bool {
        event.origin.link.is_some() && event.content.text.contains(&earlier.content.text)
    }

    fn continued_by(&self, event: &Event) -> Option<usize> {
        self.chains.iter().position(|chain| {
            chain.sent <= event.time && is_within_period(chain, event.time) && Self::resembles(event, &chain.latest)
        })
    }
}

fn is_within_period(chain: &Chain, time: Timestamp) -> bool {
    time.duration_since(chain.began).unsigned_abs() <= PERIOD
}

#[cfg(test)]
mod tests {
    use super::*;

    fn event(text: String, millis: i64) -> Arc<Event> {
        let event = serde_json::json!({
            "id": crate::EventId::generate(), "time": Timestamp::from_millisecond(millis).unwrap(),
            "channel": "a", "sender": {"address": "a:b", "verified": false},
            "content": {"text": text}, "origin": {"link": "l", "trail": "1,a"},
        });
        serde_json::from_value(event).unwrap()
    }

    /// Sends 300 texts, each arriving `gap` after the last and leaving `delay` later.
    fn first_suspected(text: impl Fn(usize) -> String, gap: i64, delay: i64) -> Option<(usize, Suspicion)> {
        let mut breaker = Breaker::default();
        (0..300).find_map(|lap| {
            let event = event(text(lap), lap as i64 * gap);
            let suspicion = breaker.judge(&event);
            breaker.sending(&event, Timestamp::from_millisecond(lap as i64 * gap + delay).unwrap());
            (suspicion != Suspicion::None).then_some((lap, suspicion))
        })
    }

    #[test]
    fn text_that_keeps_coming_back_wrapped_is_a_loop() {
        let text = |lap| "bot: ".repeat(lap) + "hello";
        assert_eq!(first_suspected(text, 2000, 1), Some((11, Suspicion::Certain)));
    }

    #[test]
    fn the_same_text_at_speed_is_only_suspected() {
        assert_eq!(first_suspected(|_| "hello".into(), 10, 1), Some((101, Suspicion::Possible)));
    }

    #[test]
    fn bursts_backlogs_and_heartbeats_pass() {
        assert_eq!(first_suspected(|lap| format!("line {lap}"), 10, 1), None);
        assert_eq!(first_suspected(|_| "hello".into(), 1, 1000), None);
        assert_eq!(first_suspected(|_| "alive".into(), 5000, 1), None);
    }
}
