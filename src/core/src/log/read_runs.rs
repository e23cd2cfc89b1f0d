//! Counting one reader's reads of one channel together, so that a stream costs the audit river nothing for each event.

use std::collections::{HashMap, VecDeque};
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
pub(super) struct ReadRuns {
    open: HashMap<RunKey, Run>,
    /// The counts that wait to be written.
    closed: VecDeque<ReadCount>,
}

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
        if let Some(run) = self.open.get_mut(&key) {
            run.unwritten += count;
            return true;
        }
        if self.open.len() < MAX_RUNS {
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
            self.open.insert(key, run);
        }
        false
    }

    /// Closes the counts whose time has come, and forgets the runs that have ended.
    pub(super) fn close_due(&mut self, now: Instant) {
        let is_due = |run: &Run| now.duration_since(run.written) >= WRITE_EVERY;
        self.open.retain(|_, run| run.unwritten > 0 || !is_due(run));
        self.close(now, is_due);
    }

    pub(super) fn close_all(&mut self, now: Instant) {
        self.close(now, |run| run.unwritten > 0);
    }

    fn close(&mut self, now: Instant, is_wanted: impl Fn(&Run) -> bool) {
        // While the store falls behind, the runs go on counting.
        if self.closed.len() >= MAX_RUNS {
            return;
        }
        for (key, run) in self.open.iter_mut().filter(|(_, run)| is_wanted(run)) {
            run.written = now;
            self.closed.push_back(ReadCount {
                caller: run.caller.clone(),
                channel: key.channel.clone(),
                count: std::mem::take(&mut run.unwritten),
            });
        }
    }

    pub(super) fn take_closed(&mut self, limit: usize) -> Vec<ReadCount> {
        self.closed.drain(..limit.min(self.closed.len())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn due(runs: &mut ReadRuns, now: Instant) -> Vec<usize> {
        runs.close_due(now);
        runs.take_closed(9).iter().map(|it| it.count).collect()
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
        assert!(due(&mut runs, start + WRITE_EVERY / 2).is_empty());
        assert_eq!(due(&mut runs, start + WRITE_EVERY), [5]);

        assert!(runs.continues(&reader, &help, 7, start + WRITE_EVERY));
        runs.close_all(start + WRITE_EVERY);
        assert_eq!(due(&mut runs, start + WRITE_EVERY), [7]);
        assert!(due(&mut runs, start + WRITE_EVERY * 2).is_empty());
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
