//! Counting one reader's reads of one channel together, so that a stream costs the audit river nothing for each event.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use crate::model::{Address, Channel, Name, PrincipalName};
use crate::policy::Caller;

/// A run's count is written this often. A run that has nothing to write then has ended.
const WRITE_EVERY: Duration = Duration::from_secs(300);
/// Beyond this many runs, each further read is written by itself.
const MAX_RUNS: usize = 100_000;

/// All that tells one entry of a read from another.
#[derive(PartialEq, Eq, Hash)]
struct RunKey {
    address: Address,
    principal: Option<PrincipalName>,
    is_verified: bool,
    from: Option<IpAddr>,
    link: Option<Name>,
    channel: Channel,
}

struct Run {
    caller: Caller,
    written: Instant,
    /// How many events were read since then.
    unwritten: usize,
}

/// What is to be written for a run.
pub(super) struct ReadCount {
    pub(super) caller: Caller,
    pub(super) channel: Channel,
    pub(super) count: usize,
}

/// It is handed the time, and writes nothing itself.
#[derive(Default)]
pub(super) struct ReadRuns(HashMap<RunKey, Run>);

impl ReadRuns {
    /// Adds a read to its run, and tells whether it had one. If not, the caller writes it at once.
    pub(super) fn continues(
        &mut self,
        caller: &Caller,
        channel: &Channel,
        count: usize,
        now: Instant,
    ) -> bool {
        let sender = caller.shown();
        let key = RunKey {
            address: sender.address.clone(),
            principal: sender.principal.clone(),
            is_verified: sender.verified,
            from: caller.network_address,
            link: caller.link.clone(),
            channel: channel.clone(),
        };
        if let Some(run) = self.0.get_mut(&key) {
            run.unwritten += count;
            return true;
        }
        if self.0.len() < MAX_RUNS {
            let caller = Caller {
                network_address: caller.network_address,
                link: caller.link.clone(),
                ..Caller::of_sender(sender.clone())
            };
            let run = Run {
                caller,
                written: now,
                unwritten: 0,
            };
            self.0.insert(key, run);
        }
        false
    }

    /// Gives the counts whose time has come, and forgets the runs that have ended.
    pub(super) fn take_due(&mut self, now: Instant) -> Vec<ReadCount> {
        let is_due = |run: &Run| now.duration_since(run.written) >= WRITE_EVERY;
        self.0.retain(|_, run| run.unwritten > 0 || !is_due(run));
        self.take(now, is_due)
    }

    pub(super) fn take_all(&mut self, now: Instant) -> Vec<ReadCount> {
        self.take(now, |run| run.unwritten > 0)
    }

    fn take(&mut self, now: Instant, is_wanted: impl Fn(&Run) -> bool) -> Vec<ReadCount> {
        let mut counts = Vec::new();
        for (key, run) in self.0.iter_mut().filter(|(_, run)| is_wanted(run)) {
            run.written = now;
            counts.push(ReadCount {
                caller: run.caller.clone(),
                channel: key.channel.clone(),
                count: std::mem::take(&mut run.unwritten),
            });
        }
        counts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(taken: &[ReadCount]) -> Vec<usize> {
        taken.iter().map(|it| it.count).collect()
    }

    #[test]
    fn a_run_is_written_at_its_start_and_then_only_in_time() {
        let mut runs = ReadRuns::default();
        let reader = Caller::anonymous();
        let help: Channel = "help".parse().unwrap();
        let start = Instant::now();
        assert!(!runs.continues(&reader, &help, 1, start));
        assert!(runs.continues(&reader, &help, 2, start));
        assert!(runs.continues(&reader, &help, 3, start));
        assert!(runs.take_due(start + WRITE_EVERY / 2).is_empty());
        assert_eq!(counts(&runs.take_due(start + WRITE_EVERY)), [5]);

        assert!(runs.continues(&reader, &help, 7, start + WRITE_EVERY));
        assert_eq!(counts(&runs.take_all(start + WRITE_EVERY)), [7]);
        assert!(runs.take_due(start + WRITE_EVERY * 2).is_empty());
        assert!(!runs.continues(&reader, &help, 1, start + WRITE_EVERY * 2));
    }

    #[test]
    fn another_channel_or_machine_has_a_run_of_its_own() {
        let mut runs = ReadRuns::default();
        let now = Instant::now();
        let elsewhere = Caller::anonymous().calling_from([127, 0, 0, 2].into());
        for (reader, channel) in [
            (Caller::anonymous(), "a"),
            (Caller::anonymous(), "b"),
            (elsewhere, "a"),
        ] {
            assert!(!runs.continues(&reader, &channel.parse().unwrap(), 1, now));
        }
    }
}
