//! Keeping the store within `store.max_size`.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, timeout};

use super::shares::{self, Share};
use super::{Retention, newest_on_each_channel};
use crate::log::scan::SCAN_PAGE;
use crate::log::size_limit::Measurement;
use crate::log::store::{PAGE_BYTES, StoreError};
use crate::log::stored::encode_event;
use crate::model::{Cursor, Entry, Scope, is_in_audit_channel};
use crate::monitoring::TrimLimit;

const MEASURE_EVERY: Duration = Duration::from_secs(1);
/// This keeps a store that stays over its limit from being measured after each event.
const LEAST_PAUSE: Duration = Duration::from_millis(50);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const DECAY_EVERY: Duration = Duration::from_secs(60);
/// Dedupe keys beyond their share go early. But senders resend for this long.
const LEAST_FOR_KEYS: Duration = Duration::from_secs(3600);
/// An event stays this long, so that destinations which keep up get it. Its sender is held back meanwhile.
const LEAST_FOR_EVENTS: SignedDuration = SignedDuration::from_secs(1);

/// The parts of one limit.
#[derive(Clone, Copy)]
struct Budget {
    max_size: u64,
}

impl Budget {
    /// Trimming goes a little below the limit, so as not to be at it all the time.
    fn target(self) -> u64 {
        self.max_size - self.max_size / 20
    }

    fn for_keys(self) -> u64 {
        self.max_size / 4
    }

    fn for_audit(self) -> u64 {
        self.max_size / 10
    }

    /// Gives what each channel must lose, for the store to lose `excess`.
    fn cuts(self, sizes: Vec<Share>, excess: u64) -> Vec<Share> {
        let audit = sizes
            .iter()
            .find(|(channel, _)| is_in_audit_channel(channel));
        match audit {
            Some((channel, bytes)) if *bytes > self.for_audit() => {
                vec![(channel.clone(), excess.min(bytes - self.for_audit()))]
            }
            _ => shares::divide(sizes, excess),
        }
    }
}

/// What one round of trimming has done.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Round {
    /// It began with the event at this cursor.
    Trimmed(Cursor),
    AllTooYoung,
    NoEvents,
}

impl Retention {
    pub(crate) async fn keep_within_size(&self, is_leader: impl Fn() -> bool) {
        let limit = &self.log.size_limit;
        let mut decayed = Instant::now();
        loop {
            let outcome = match self.policy.setup().max_size {
                Some(max_size) => self.shrink(Budget { max_size }, &is_leader).await,
                None => {
                    limit.remove();
                    Ok(())
                }
            };
            if let Err(error) = outcome {
                // Being cut off from the store is logged elsewhere.
                if self.log.require_current().is_ok() {
                    tracing::error!(%error, "cannot keep the store within `max_size`; trying again");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
            if decayed.elapsed() >= DECAY_EVERY {
                limit.decay();
                decayed = Instant::now();
            }
            sleep(LEAST_PAUSE).await;
            let _ = timeout(MEASURE_EVERY, limit.exceeded.notified()).await;
        }
    }

    async fn shrink(&self, budget: Budget, is_leader: impl Fn() -> bool) -> Result<(), StoreError> {
        let mut measured = self.measure(budget).await?;
        let surplus = measured.surplus_key_bytes;
        if surplus > 0 && measured.bytes + surplus > budget.max_size && is_leader() {
            let before = Timestamp::now() - LEAST_FOR_KEYS;
            self.log.store.forget_keys(before).await?;
        }
        if measured.bytes <= budget.max_size {
            return Ok(());
        }
        let mut last_round = None;
        let mut effort: u64 = 1;
        while measured.bytes > budget.target() {
            let round = if is_leader() {
                self.trim_largest(budget, measured, effort).await?
            } else {
                self.look_for_events().await?
            };
            match round {
                Round::NoEvents => {
                    self.log.size_limit.note_irreducible(measured.bytes);
                    return Ok(());
                }
                Round::AllTooYoung => return Ok(()),
                // A store may remove only whole groups of events.
                Round::Trimmed(_) if last_round == Some(round) => match effort.checked_mul(4) {
                    Some(more) => effort = more,
                    None => return Ok(()),
                },
                Round::Trimmed(_) => effort = 1,
            }
            last_round = Some(round);
            measured = self.measure(budget).await?;
        }
        Ok(())
    }

    async fn measure(&self, budget: Budget) -> Result<Measurement, StoreError> {
        let measure = async {
            self.log.flush().await?;
            let usage = self.log.store.usage().await?;
            let mut bytes = usage.bytes;
            // An upload that may yet break off or be refused must not push events out.
            if bytes > budget.target() && usage.blob_bytes > 0 {
                bytes = bytes - usage.blob_bytes + self.log.files.kept_bytes().await?;
            }
            let surplus_key_bytes = usage.key_bytes.saturating_sub(budget.for_keys());
            Ok(Measurement {
                bytes: bytes.saturating_sub(surplus_key_bytes),
                surplus_key_bytes,
            })
        };
        self.log.size_limit.measure(budget.max_size, measure).await
    }

    /// A gateway that leaves trimming to the leader still needs to know whether that can free anything.
    async fn look_for_events(&self) -> Result<Round, StoreError> {
        let everything = Scope::tree(Default::default());
        Ok(match self.log.records.oldest_event_in(everything).await? {
            Cursor::END => Round::NoEvents,
            _ => Round::AllTooYoung,
        })
    }

    async fn trim_largest(
        &self,
        budget: Budget,
        measured: Measurement,
        effort: u64,
    ) -> Result<Round, StoreError> {
        let sizes = self.log.store.channel_sizes().await?;
        if sizes.is_empty() {
            return Ok(Round::NoEvents);
        }
        // An event also frees its part of the indexes. Senders are let in again after each round, so none is long.
        let counted = measured.bytes;
        let excess = (counted - budget.target()).min(budget.max_size / 4).max(1);
        let share_of_events = (shares::total_of(&sizes) as f64 / counted as f64).min(1.0);
        let excess = ((excess as f64 * share_of_events).ceil() as u64).saturating_mul(effort);

        let mut removal = Removal {
            retention: self,
            entries: Vec::new(),
            first: None,
            bytes: 0,
        };
        for cut in budget.cuts(sizes, excess) {
            if removal.bytes >= excess {
                break;
            }
            removal.add_oldest(cut).await?;
        }
        removal.flush().await?;
        Ok(removal.first.map_or(Round::AllTooYoung, Round::Trimmed))
    }
}

/// Gathers the events of several channels, so that they share commits.
struct Removal<'a> {
    retention: &'a Retention,
    entries: Vec<Entry>,
    first: Option<Cursor>,
    /// What all events take that have been added.
    bytes: u64,
}

impl Removal<'_> {
    async fn add_oldest(&mut self, (channel, wanted): Share) -> Result<(), StoreError> {
        /// Few events are larger, so a small cut reads few.
        const USUAL_BYTES: u64 = 512;
        let log = &self.retention.log;
        let is_delivered = !is_in_audit_channel(&channel);
        let first_page = (wanted / USUAL_BYTES + 1).min(SCAN_PAGE as u64);
        let mut scan = log
            .scan([Scope::exact(channel)], Cursor::START, log.head())
            .starting_with(first_page as usize);
        let enough = self.bytes.saturating_add(wanted);
        while let Some(page) = scan.next_page().await? {
            let now = log.clock.latest();
            for entry in page {
                let is_young = now.duration_since(entry.event.time).abs() < LEAST_FOR_EVENTS;
                if is_young && is_delivered {
                    return Ok(());
                }
                self.bytes += encode_event(&entry.event)?.len() as u64;
                self.bytes += entry.event.content.stored_file_bytes();
                self.first.get_or_insert(entry.cursor);
                self.entries.push(entry);
                if self.bytes >= enough {
                    return self.flush_if_full().await;
                }
            }
            self.flush_if_full().await?;
        }
        Ok(())
    }

    async fn flush_if_full(&mut self) -> Result<(), StoreError> {
        let bytes: usize = self.entries.iter().map(|it| it.event.content.size()).sum();
        if self.entries.len() >= SCAN_PAGE || bytes >= PAGE_BYTES {
            self.flush().await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), StoreError> {
        let mut old = std::mem::take(&mut self.entries);
        if old.is_empty() {
            return Ok(());
        }
        old.sort_by_key(|entry| entry.cursor);
        let marks = self.retention.policy.read().marks_of_shrinking(&old);
        let spans = newest_on_each_channel(&old);
        self.retention
            .trim(marks, &old, spans, TrimLimit::Size)
            .await
    }
}
