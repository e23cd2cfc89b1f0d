//! When each subtree is swept next. It is handed the time.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::sweep::Sweep;
use crate::model::Channel;
use crate::policy::Rules;

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The sweeps of each channel that sets `retain`. A change costs no more than the subtree that it is made in.
#[derive(Default)]
pub(super) struct Schedule {
    by_top: BTreeMap<Channel, Scheduled>,
    by_time: BTreeSet<(Instant, Channel)>,
}

struct Scheduled {
    due: Instant,
    sweeps: Vec<Sweep>,
}

impl Schedule {
    /// Takes the times that now hold at and below `top`.
    pub(super) fn follow(&mut self, rules: &Rules, top: &Channel, now: Instant) {
        let mut changed: BTreeMap<Channel, Vec<Sweep>> = top
            .subtree_in(&self.by_top)
            .map(|(channel, _)| (channel.clone(), Vec::new()))
            .collect();
        for sweep in Sweep::all_under(rules, top) {
            changed.entry(sweep.top.clone()).or_default().push(sweep);
        }
        changed.retain(|channel, sweeps| {
            let known = self.by_top.get(channel).map_or(&[][..], |it| &it.sweeps);
            !known
                .iter()
                .map(|it| it.retain)
                .eq(sweeps.iter().map(|it| it.retain))
        });
        // New settings may have left events to the root that were kept longer. Those go with the next sweep.
        let root_due = self
            .next_due()
            .filter(|_| top.is_root() && !changed.is_empty());
        for (channel, sweeps) in changed {
            self.restart_above(&channel);
            self.replace(channel, sweeps, now);
        }
        if let Some(due) = root_due {
            self.bring_forward(top, due);
        }
    }

    fn bring_forward(&mut self, top: &Channel, due: Instant) {
        if let Some(scheduled) = self.by_top.get_mut(top).filter(|it| it.due > due) {
            self.by_time.remove(&(scheduled.due, top.clone()));
            self.by_time.insert((due, top.clone()));
            scheduled.due = due;
        }
    }

    /// The events of a channel whose time has changed may now be for a sweep that has passed them.
    fn restart_above(&mut self, channel: &Channel) {
        for key in channel.lineage() {
            for sweep in self
                .by_top
                .get_mut(key)
                .into_iter()
                .flat_map(|it| &mut it.sweeps)
            {
                sweep.restart();
            }
        }
    }

    fn replace(&mut self, top: Channel, sweeps: Vec<Sweep>, now: Instant) {
        let earlier = self.by_top.remove(&top).map(|earlier| earlier.due);
        if let Some(due) = earlier {
            self.by_time.remove(&(due, top.clone()));
        }
        if sweeps.is_empty() {
            return;
        }
        // The first pause lets a backlog go out after a long stop, before it is trimmed. Changes must not keep putting a
        // sweep off.
        let due = now + pause_of(&sweeps);
        let due = earlier.map_or(due, |earlier| earlier.min(due));
        self.by_time.insert((due, top.clone()));
        self.by_top.insert(top, Scheduled { due, sweeps });
    }

    pub(super) fn next_due(&self) -> Option<Instant> {
        self.by_time.first().map(|(due, _)| *due)
    }

    /// Gives the sweeps of one subtree that is due, and schedules their next turn.
    pub(super) fn take_turn(&mut self, now: Instant) -> Option<&mut [Sweep]> {
        if self.next_due()? > now {
            return None;
        }
        let (_, top) = self.by_time.pop_first()?;
        let scheduled = self.by_top.get_mut(&top)?;
        scheduled.due = now + pause_of(&scheduled.sweeps);
        self.by_time.insert((scheduled.due, top));
        Some(&mut scheduled.sweeps)
    }
}

fn pause_of(sweeps: &[Sweep]) -> Duration {
    sweeps
        .iter()
        .map(|sweep| sweep.retain)
        .fold(LONGEST_PAUSE, Duration::min)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Directory;

    fn set_retain(rules: &mut Rules, name: &str, retain: &str) -> Channel {
        let channel: Channel = name.parse().unwrap();
        let settings = serde_json::from_value(serde_json::json!({"retain": retain})).unwrap();
        rules.set_made(&channel, settings, &Directory::default());
        channel
    }

    fn turns(schedule: &mut Schedule, now: Instant) -> Vec<String> {
        let mut turns = Vec::new();
        while let Some(sweeps) = schedule.take_turn(now) {
            turns.push(format!("{} {}", sweeps[0].top, sweeps[0].retain.as_secs()));
        }
        turns
    }

    #[test]
    fn a_change_reaches_the_channels_below_and_puts_no_sweep_off() {
        let start = Instant::now();
        let after = |seconds| start + Duration::from_secs(seconds);
        let mut rules = Rules::default();
        let mut schedule = Schedule::default();
        set_retain(&mut rules, "a/b", "30s");
        schedule.follow(&rules, &Channel::root(), start);
        assert!(turns(&mut schedule, after(29)).is_empty());

        let top = set_retain(&mut rules, "a", "20s");
        schedule.follow(&rules, &top, after(29));
        assert_eq!(turns(&mut schedule, after(30)), ["a/b 20"]);

        rules.remove_made(&top);
        schedule.follow(&rules, &top, after(30));
        assert_eq!(turns(&mut schedule, after(60)), ["a/b 30", "/ 604800"]);
    }
}
