//! Telling a redundant Alertmanager's duplicate from a reminder, which says just the same.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use windrose_core::{Digest, EventId};

/// From one that has said it already, it is a retry, or a peer that goes by the same URL and waited its 15 seconds.
const SAME_SOURCE_WITHIN: Duration = Duration::from_secs(20);
const OTHER_SOURCE_WITHIN: Duration = Duration::from_secs(300);
const REMEMBERED: usize = 16 * 1024;
const MAX_SOURCES: usize = 8;

struct Telling {
    key: EventId,
    time: Instant,
    sources: Vec<Digest>,
}

pub(super) struct Repeats(LruCache<Digest, Telling>);

impl Repeats {
    pub(super) fn new() -> Self {
        Self(LruCache::new(REMEMBERED))
    }

    /// An idempotency key that a duplicate shares with its original.
    pub(super) fn key_for(&mut self, news: Digest, source: Digest, now: Instant) -> EventId {
        let is_repeated = |telling: &Telling| {
            now < telling.time
                + if telling.sources.contains(&source) { SAME_SOURCE_WITHIN } else { OTHER_SOURCE_WITHIN }
        };
        let fresh = || Telling { key: EventId::generate(), time: now, sources: Vec::new() };
        let mut telling = self.0.remove(&news).filter(is_repeated).unwrap_or_else(fresh);
        if telling.sources.len() < MAX_SOURCES && !telling.sources.contains(&source) {
            telling.sources.push(source);
        }
        let key = telling.key;
        self.0.insert(news, telling);
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reminder_gets_through_once_whichever_of_a_pair_is_alive() {
        let (mut repeats, start, mut last) = (Repeats::new(), Instant::now(), None);
        let posts = [(0, "a"), (1, "a"), (45, "b"), (60, "a"), (75, "b"), (135, "b"), (140, "a"), (4000, "c")];
        let told = posts.into_iter().filter(|(second, source)| {
            let key = repeats.key_for(
                Digest::of(&[]),
                Digest::of(&[source.as_bytes()]),
                start + Duration::from_secs(*second),
            );
            last.replace(key) != Some(key)
        });
        assert_eq!(Vec::from_iter(told.map(|(second, _)| second)), [0, 60, 135, 4000]);
    }
}
