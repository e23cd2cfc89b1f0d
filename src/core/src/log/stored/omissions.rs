//! The stretches of the log in which a destination was not sent events that it had asked for.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

use crate::model::{Channel, Cursor, Entry, EventId, MessageChange};

/// Beyond this the oldest is forgotten, and a trace of what came before its end says that it is
/// unsure.
const MAX_STRETCHES: usize = 256;

/// Beyond this the oldest is forgotten, and its changes are sent after all.
const MAX_SPARED: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Cause {
    Rules,
    Skipped,
    LeaseEnded,
    /// It corrects a message that the destination never got.
    MessageNotSent,
    /// Flood control held it back, and counted it in a summary.
    Flood,
}

/// Why a destination's cursor may pass an event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum PassReason {
    /// It was sent, or it has a dead letter or an unread mark.
    Handled,
    NotAskedFor,
    /// The channel is the event's or one above it. Later events there are likely to fare the same.
    Omitted(Cause, Channel),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Omissions {
    stretches: Vec<Stretch>,
    forgotten_through: Cursor,
    /// Flood control has held back some of what is forgotten.
    #[serde(default, skip_serializing_if = "super::is_default")]
    pub(crate) has_forgotten_flood: bool,
    /// The messages of which no change need be sent up to a cursor, since they went with their newest text or were
    /// deleted while they waited.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    spared_changes: BTreeMap<EventId, Cursor>,
    /// While the destination is held up, no event after this cursor has been handed to its adapter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) held_after: Option<Cursor>,
}

/// Nothing at or below `top` was sent after one cursor, up to the other. An open one runs to the
/// end of the log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Stretch {
    top: Channel,
    after: Cursor,
    through: Cursor,
    cause: Cause,
}

impl Stretch {
    fn holds(&self, channel: &Channel, event: Cursor) -> bool {
        self.after < event && event <= self.through && self.top.contains(channel)
    }
}

impl Omissions {
    pub(crate) fn cause_for(&self, channel: &Channel, event: Cursor) -> Option<Cause> {
        self.stretches
            .iter()
            .find(|stretch| stretch.holds(channel, event))
            .map(|stretch| stretch.cause)
    }

    pub(crate) fn has_forgotten(&self, event: Cursor) -> bool {
        event <= self.forgotten_through
    }

    pub(crate) fn is_spared(&self, message: EventId, change: Cursor) -> bool {
        self.spared_changes
            .get(&message)
            .is_some_and(|through| change <= *through)
    }

    pub(crate) fn spare_changes(&mut self, message: EventId, through: Cursor) {
        self.spared_changes.insert(message, through);
        if self.spared_changes.len() > MAX_SPARED {
            self.spared_changes.pop_first();
        }
    }

    /// Forgets a message whose last spared change has been passed, and tells whether there was one.
    pub(crate) fn note_passed(&mut self, Entry { cursor, event }: &Entry) -> bool {
        let Some(change) = event.change() else {
            return false;
        };
        let through = self.spared_changes.get(&change.target());
        let is_last = through.is_some_and(|through| {
            through <= cursor || matches!(change, MessageChange::Deletion(_))
        });
        if is_last {
            self.spared_changes.remove(&change.target());
        }
        is_last
    }

    /// Takes events in the order of the log, which may start over after a crash. Tells whether
    /// anything changed.
    pub(crate) fn note(&mut self, channel: &Channel, event: Cursor, reason: &PassReason) -> bool {
        match reason {
            PassReason::NotAskedFor => false,
            PassReason::Handled => self.end_before(channel, event),
            PassReason::Omitted(cause, _) if self.cause_for(channel, event) == Some(*cause) => {
                false
            }
            PassReason::Omitted(cause, top) => {
                self.end_before(channel, event);
                let top = top.clone();
                let cause = *cause;
                self.stretches.push(Stretch {
                    top,
                    after: event.just_before(),
                    through: Cursor::END,
                    cause,
                });
                if self.stretches.len() > MAX_STRETCHES {
                    self.forget_one(event);
                }
                true
            }
        }
    }

    fn end_before(&mut self, channel: &Channel, event: Cursor) -> bool {
        let mut has_changed = false;
        for stretch in &mut self.stretches {
            if stretch.holds(channel, event) {
                stretch.through = event.just_before();
                has_changed = true;
            }
        }
        has_changed
    }

    fn forget_one(&mut self, now: Cursor) {
        let first_to_end = self
            .stretches
            .iter()
            .enumerate()
            .min_by_key(|(_, stretch)| stretch.through);
        if let Some((place, _)) = first_to_end {
            let forgotten = self.stretches.remove(place);
            self.has_forgotten_flood |= forgotten.cause == Cause::Flood;
            self.forgotten_through = self.forgotten_through.max(forgotten.through.min(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const CHANNELS: [&str; 4] = ["a", "a/b", "a/b/c", "d"];

    #[test]
    fn a_lasting_omission_is_written_once() {
        let mut omissions = Omissions::default();
        let [open, closed] = ["a", "a/b"].map(|it| it.parse().unwrap());
        let omitted = PassReason::Omitted(Cause::Rules, Channel::clone(&closed));
        let events = [(&closed, &omitted), (&open, &PassReason::Handled)]
            .into_iter()
            .cycle()
            .zip(1..1000);
        let writes = events.filter(|((channel, reason), at)| {
            omissions.note(channel, Cursor::from_position(*at), reason)
        });
        assert_eq!(writes.count(), 1);
    }

    proptest! {
            #![proptest_config(ProptestConfig {
            cases: 32,
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

            #[test]
            fn each_verdict_is_told_again_or_is_known_to_be_forgotten(
                events in prop::collection::vec((0..4_usize, 0..4_usize, 0..4_usize), 0..1500),
            ) {
                let mut omissions = Omissions::default();
    let mut told = Vec::new();
                for ((channel, depth, cause), at) in events.into_iter().zip(1..) {
                    let channel: Channel = CHANNELS[channel].parse().unwrap();
                let at = Cursor::from_position(at);
                    let cause = [Cause::Rules, Cause::Skipped].get(cause).copied();
                    let reason = match cause {
                    Some(cause) => PassReason::Omitted(cause, channel.truncated(depth)),
                    None => PassReason::Handled,
                };
                    omissions.note(&channel, at, &reason);
                    told.push((channel, at, cause));
                }
                told.retain(|(_, at, _)| !omissions.has_forgotten(*at));
            for (channel, at, cause) in told {
                    prop_assert_eq!(omissions.cause_for(&channel, at), cause);
                }
            }
        }
}
