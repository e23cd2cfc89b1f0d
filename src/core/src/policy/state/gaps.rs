//! The marks that tell a reader of events which were removed before they were read.

use std::collections::BTreeMap;

use super::PolicyState;
use crate::model::{Channel, Cursor, Depth, Entry, Scope};
use crate::policy::directory::Caller;
use crate::policy::record::PolicyRecord;
use crate::policy::rules::Action;

/// Anybody who may publish can make names. With this many marks, a further one goes where `retain` is set.
const MAX_MARKS: usize = 4096;

impl PolicyState {
    /// Whether trimming that concerns a reader has passed a cursor.
    pub(crate) fn has_trimmed_since(&self, caller: &Caller, scope: &Scope, cursor: Cursor) -> bool {
        let is_later = |(_, through): &(&Channel, &Cursor)| **through > cursor;
        let mut above = self.marks_above(&scope.channel).filter(is_later);
        if above.any(|(top, _)| self.rules.retain(top) == self.rules.retain(&scope.channel)) {
            return true;
        }
        let action = Action::Subscribe(scope.depth);
        let mut below = scope.channel.subtree_in(&self.trimmed).filter(is_later);
        scope.depth == Depth::Tree
            && below.any(|(top, _)| self.rules.decide(caller, action, top).allows())
    }

    /// The marks of a channel and its ancestors, nearest first.
    fn marks_above(&self, channel: &Channel) -> impl Iterator<Item = (&Channel, &Cursor)> {
        channel
            .lineage()
            .filter_map(|key| self.trimmed.get_key_value(key))
    }

    /// What tells the readers of `top` of the gap that removing `old` leaves, unless they know of it.
    pub(crate) fn mark_of_trimming(&self, top: &Channel, old: &[Entry]) -> Option<PolicyRecord> {
        let newest = old
            .iter()
            .rfind(|entry| top.contains(&entry.event.channel))?;
        self.mark_if_new(top.clone(), newest.cursor)
    }

    /// The same for events that go before their time. Each channel gets a mark, so that readers beside it are not told.
    pub(crate) fn marks_of_shrinking(&self, old: &[Entry]) -> Vec<PolicyRecord> {
        let newest: BTreeMap<Channel, Cursor> = old
            .iter()
            .map(|entry| (self.top_to_mark(&entry.event.channel), entry.cursor))
            .collect();
        newest
            .into_iter()
            .filter_map(|(top, through)| self.mark_if_new(top, through))
            .collect()
    }

    fn top_to_mark(&self, channel: &Channel) -> Channel {
        let nearest = self.rules.nearest_with_rules(channel);
        if self.trimmed.len() < MAX_MARKS || self.trimmed.contains_key(&nearest) {
            return nearest;
        }
        let mut above = (0..=channel.depth())
            .rev()
            .map(|depth| channel.truncated(depth));
        above
            .find(|top| self.rules.sets_retain(top))
            .unwrap_or_default()
    }

    fn mark_if_new(&self, top: Channel, through: Cursor) -> Option<PolicyRecord> {
        let is_new = self.trimmed.get(&top) < Some(&through);
        is_new.then_some(PolicyRecord::Trimmed(top, through))
    }

    /// The marks that say no more than one above them does.
    pub(crate) fn redundant_marks(&self) -> impl Iterator<Item = PolicyRecord> {
        let is_redundant = |(top, through): &(&Channel, &Cursor)| {
            let mut above = self.marks_above(top).skip(1);
            let says_the_same = |(ancestor, passed): (&Channel, &Cursor)| {
                passed >= *through && self.rules.retain(ancestor) == self.rules.retain(top)
            };
            !self.rules.sets_retain(top) && above.any(says_the_same)
        };
        let redundant = self.trimmed.iter().filter(is_redundant);
        redundant.map(|(top, through)| PolicyRecord::Trimmed(top.clone(), *through))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_redundant_only_below_a_later_one_with_the_same_retain() {
        let mut state = PolicyState::default();
        let own_retain = toml::from_str("retain = '1h'").unwrap();
        state
            .rules
            .add(
                "brief".parse().unwrap(),
                own_retain,
                &state.directory,
                &[],
                str::to_owned,
            )
            .unwrap();
        let marks = [("/", 10), ("earlier", 5), ("later", 15), ("brief/below", 5)];
        for (channel, position) in marks {
            let through = Cursor::from_position(position);
            state.trimmed.insert(channel.parse().unwrap(), through);
        }

        let redundant = Vec::from_iter(state.redundant_marks());
        let [PolicyRecord::Trimmed(top, _)] = redundant.as_slice() else {
            panic!("{} marks are redundant", redundant.len());
        };
        assert_eq!(top.to_string(), "earlier");
    }
}
