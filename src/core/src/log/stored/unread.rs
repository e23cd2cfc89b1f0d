//! The stretches of the log that an endpoint passed while its reader took no news.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::{Channel, Cursor, Entry};

/// Beyond this the oldest run together, so some that were read may count as unread.
const MAX_SPANS: usize = 1024;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnreadSpans {
    /// Each runs from after one cursor through the other. They are in order, and do not overlap.
    pub(crate) stretches: Vec<(Cursor, Cursor)>,
    /// Single channels that have been read further than the rest.
    read_ahead: BTreeMap<Channel, Cursor>,
}

impl UnreadSpans {
    /// `joins` says that nothing was delivered since the last one that was added.
    pub(crate) fn add(&mut self, event: Cursor, joins: bool) {
        if self.holds(event) {
            return;
        }
        match self.stretches.last_mut() {
            Some((_, through)) if joins && *through < event => *through = event,
            _ => {
                let place = self
                    .stretches
                    .partition_point(|(_, through)| *through < event);
                self.stretches.insert(place, (event.just_before(), event));
            }
        }
        if self.stretches.len() > MAX_SPANS {
            let (after, _) = self.stretches.remove(0);
            if let Some((oldest_after, _)) = self.stretches.first_mut() {
                *oldest_after = after;
            }
        }
    }

    pub(crate) fn is_unread(&self, Entry { cursor, event }: &Entry) -> bool {
        let read = self.read_ahead.get(&event.channel);
        self.holds(*cursor) && read.is_none_or(|read| cursor > read)
    }

    pub(crate) fn mark_channel_read(&mut self, channel: &Channel, read: Cursor) {
        if self.read_ahead.len() < MAX_SPANS || self.read_ahead.contains_key(channel) {
            let mark = self.read_ahead.entry(channel.clone()).or_default();
            *mark = read.max(*mark);
        }
    }

    fn holds(&self, event: Cursor) -> bool {
        self.stretches
            .iter()
            .any(|(after, through)| *after < event && event <= *through)
    }

    pub(crate) fn mark_read(&mut self, read: Cursor) {
        self.stretches.retain(|(_, through)| *through > read);
        for (after, _) in &mut self.stretches {
            *after = read.max(*after);
        }
        let first = self
            .stretches
            .first()
            .map_or(Cursor::END, |(after, _)| *after);
        self.read_ahead.retain(|_, read| *read > first);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(spans: &UnreadSpans) -> Vec<u64> {
        (0..12)
            .filter(|at| spans.holds(Cursor::from_position(*at)))
            .collect()
    }

    #[test]
    fn what_was_delivered_between_two_absences_is_not_unread() {
        let mut spans = UnreadSpans::default();
        // The last two are a repeat after a crash, and a replayed dead letter.
        for (event, joins) in [
            (3, false),
            (5, true),
            (9, false),
            (10, true),
            (9, false),
            (1, true),
        ] {
            spans.add(Cursor::from_position(event), joins);
        }
        assert_eq!(held(&spans), [1, 3, 4, 5, 9, 10]);
        spans.mark_read(Cursor::from_position(4));
        assert_eq!(held(&spans), [5, 9, 10]);
    }

    #[test]
    fn a_page_that_is_shown_late_makes_nothing_unread_again() {
        let channel: Channel = "help".parse().unwrap();
        let mut spans = UnreadSpans::default();
        for read in [9, 4] {
            spans.mark_channel_read(&channel, Cursor::from_position(read));
        }
        assert_eq!(spans.read_ahead[&channel], Cursor::from_position(9));
    }

    #[test]
    fn many_absences_lose_nothing() {
        let mut spans = UnreadSpans::default();
        let events = (1..3000).map(|at| Cursor::from_position(at * 2));
        for event in events.clone() {
            spans.add(event, false);
        }
        assert!(
            spans.stretches.len() == MAX_SPANS
                && events.into_iter().all(|event| spans.holds(event))
        );
    }
}
