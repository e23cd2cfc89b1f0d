//! Telling a redundant Alertmanager's duplicate from a reminder, which says just the same.

use std::time::{Duration, Instant};

use hashlink::LruCache;
use windrose_core::model::{Digest, EventId};

/// A repeat this soon from the same source is a retry, or a peer that goes by the same URL and
/// waited its 15 seconds.
const SAME_SOURCE_WITHIN: Duration = Duration::from_secs(20);
const OTHER_SOURCE_WITHIN: Duration = Duration::from_secs(300);
const MAX_GROUPS: usize = 16 * 1024;
const MAX_SOURCES: usize = 8;

struct SeenNotification {
    content_digest: Digest,
    key: EventId,
    time: Instant,
    sources: Vec<Digest>,
}

/// Only the last that was told of each group counts, so an alert that fires again is never taken
/// for a duplicate.
pub(crate) struct Deduplicator(LruCache<Digest, SeenNotification>);

impl Deduplicator {
    pub(crate) fn new() -> Self {
        Self(LruCache::new(MAX_GROUPS))
    }

    /// Returns an idempotency key that a duplicate shares with its original.
    pub(crate) fn key_for(
        &mut self,
        group: Digest,
        content_digest: Digest,
        source: Digest,
        now: Instant,
    ) -> EventId {
        let is_repeated = |seen: &SeenNotification| {
            let window = if seen.sources.contains(&source) {
                SAME_SOURCE_WITHIN
            } else {
                OTHER_SOURCE_WITHIN
            };
            now < seen.time + window
        };
        let mut seen = match self.0.remove(&group) {
            Some(last) if last.content_digest == content_digest && is_repeated(&last) => last,
            _ => SeenNotification {
                content_digest,
                key: EventId::generate(),
                time: now,
                sources: Vec::new(),
            },
        };
        if seen.sources.len() < MAX_SOURCES && !seen.sources.contains(&source) {
            seen.sources.push(source);
        }
        let key = seen.key;
        self.0.insert(group, seen);
        key
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_reminder_gets_through_once_whichever_of_a_pair_is_alive() {
        let mut dedupe = Deduplicator::new();
        let start = Instant::now();
        let mut last = None;
        let posts = [
            (0, "a"),
            (1, "a"),
            (45, "b"),
            (60, "a"),
            (75, "b"),
            (135, "b"),
            (140, "a"),
            (4000, "c"),
        ];
        let told = posts.into_iter().filter(|(second, source)| {
            let key = dedupe.key_for(
                Digest::of(&[]),
                Digest::of(&[]),
                Digest::of(&[source.as_bytes()]),
                start + Duration::from_secs(*second),
            );
            last.replace(key) != Some(key)
        });
        let seconds: Vec<_> = told.map(|(second, _)| second).collect();
        assert_eq!(seconds, [0, 60, 135, 4000]);
    }

    #[test]
    fn an_alert_that_fires_again_is_news() {
        let mut dedupe = Deduplicator::new();
        let now = Instant::now();
        let same = Digest::of(&[]);
        let [first, _, again] = ["firing", "resolved", "firing"]
            .map(|it| dedupe.key_for(same, Digest::of(&[it.as_bytes()]), same, now));
        assert_ne!(first, again);
    }
}
