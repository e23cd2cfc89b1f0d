//! The audit river: who submitted, retrieved, was refused or was granted what.
//!
//! A submission is read off its own event. All else is a small entry in the same log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::sleep;

use super::handle::Log;
use super::read_runs::ReadRuns;
use super::store::Batch;
use crate::model::{
    Address, Amendment, AuditAction, AuditRecord, Channel, Content, Cursor, Entry, EventId,
    EventKind, MessageChange, Name, Party, Sender, audit_channel,
};
use crate::policy::Caller;
use crate::runtime::RateLimit;

/// Being refused costs a stranger nothing, and must not let them fill the disk. After this many,
/// one a second is noted.
const STRANGERS_REFUSALS: u32 = 1000;
const LOOK_EVERY: Duration = Duration::from_secs(30);
const NOTED_AT_ONCE: usize = 256;

/// One entry of the audit river. It holds nothing of what was said.
#[derive(Debug, Serialize, JsonSchema)]
pub struct AuditEntry {
    pub cursor: Cursor,
    #[schemars(with = "String")]
    pub time: Timestamp,
    #[serde(flatten)]
    pub note: AuditRecord,
    /// `anyone`, for a caller who has proved no name.
    pub principal: String,
    /// What the caller came as.
    pub address: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<Name>,
    /// The event that was published, or the message that was deleted or reacted to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventId>,
}

impl AuditEntry {
    pub(crate) fn of(Entry { cursor, event }: &Entry) -> Option<Self> {
        let of_action = |action: AuditAction| AuditRecord::of(action, &event.channel);
        let (record, published) = match &event.kind {
            EventKind::Message
            | EventKind::Change(MessageChange::Correction { .. })
            | EventKind::Relayed => (of_action(AuditAction::Publish), Some(event.id)),
            EventKind::Change(MessageChange::Reaction { target, .. }) => {
                (of_action(AuditAction::React), Some(*target))
            }
            EventKind::Change(MessageChange::Deletion(deleted)) => {
                let record = AuditRecord {
                    holder: deleted.envelope.sender.party(),
                    ..of_action(AuditAction::Delete)
                };
                (record, Some(deleted.envelope.id))
            }
            EventKind::Amendment(Amendment::Retraction { .. }) => {
                (of_action(AuditAction::Retract), None)
            }
            EventKind::Amendment(Amendment::Purge) => (of_action(AuditAction::Purge), None),
            // The change that it announces has an entry of its own.
            EventKind::Amendment(Amendment::Policy) if event.sender == Sender::gateway() => {
                return None;
            }
            EventKind::Amendment(Amendment::Policy) => (of_action(AuditAction::Configure), None),
            EventKind::Aliases { .. } | EventKind::Notice { .. } => return None,
            EventKind::Audit(record) => (AuditRecord::clone(record), None),
        };
        let principal = match event.sender.party() {
            Some(party) => party.to_string(),
            None => "anyone".into(),
        };
        Some(Self {
            cursor: *cursor,
            time: event.time,
            event: published,
            note: record,
            principal,
            address: event.sender.address.clone(),
            link: event.origin.link.clone(),
        })
    }
}

/// Counts strangers' refusals.
struct RefusalLimiter {
    limit: RateLimit<()>,
    omitted: AtomicU64,
}

impl RefusalLimiter {
    fn new() -> Self {
        let period = Duration::from_secs(STRANGERS_REFUSALS.into());
        let limit = RateLimit::new(STRANGERS_REFUSALS, period);
        Self {
            limit,
            omitted: AtomicU64::new(0),
        }
    }

    /// How many were omitted before this one, unless it must be too.
    fn admit(&self) -> Option<u64> {
        if self.limit.admits(()) {
            return Some(self.omitted.swap(0, Ordering::Relaxed));
        }
        self.omitted.fetch_add(1, Ordering::Relaxed);
        None
    }
}

/// Adds entries to the audit river.
pub(crate) struct AuditLog {
    log: Arc<Log>,
    refusals: RefusalLimiter,
    runs: Mutex<ReadRuns>,
}

impl AuditLog {
    pub(crate) fn new(log: Arc<Log>) -> Self {
        Self {
            log,
            refusals: RefusalLimiter::new(),
            runs: Mutex::default(),
        }
    }

    pub(crate) fn note_refusal(&self, caller: &Caller, action: AuditAction, channel: &Channel) {
        let omitted = if caller.principal().is_some() {
            Some(0)
        } else {
            self.refusals.admit()
        };
        if let Some(omitted) = omitted {
            let record = AuditRecord {
                refused: true,
                omitted: (omitted > 0).then_some(omitted),
                ..AuditRecord::of(action, channel)
            };
            self.note(caller, record);
        }
    }

    /// The first read of a run is noted at once, and the others are counted. One that found nothing is not noted, or
    /// every idle poller would keep the disk busy.
    pub(crate) fn note_read(&self, caller: &Caller, channel: &Channel, count: usize) {
        if count > 0
            && !self
                .runs
                .lock()
                .continues(caller, channel, count, Instant::now())
        {
            self.note(caller, record_of_read(channel, count));
        }
    }

    /// Never returns.
    pub(crate) async fn keep_noting_reads(&self) {
        loop {
            sleep(LOOK_EVERY).await;
            self.runs.lock().close_due(Instant::now());
            self.note_closed_counts().await;
        }
    }

    /// Notes the reads that have only been counted so far.
    pub(crate) async fn note_counted_reads(&self) {
        self.runs.lock().close_all(Instant::now());
        self.note_closed_counts().await;
    }

    /// If this is cancelled, the next call notes the rest.
    async fn note_closed_counts(&self) {
        loop {
            let some = self.runs.lock().take_closed(NOTED_AT_ONCE);
            if some.is_empty() {
                return;
            }
            for read in some {
                self.note(&read.caller, record_of_read(&read.channel, read.count));
            }
            // The store's queue must keep room for posts. A store that fails has logged that itself.
            let _ = self.log.flush().await;
        }
    }

    pub(crate) fn note_grant(
        &self,
        caller: &Caller,
        action: AuditAction,
        channel: &Channel,
        holder: &Party,
    ) {
        let record = AuditRecord {
            holder: Some(holder.clone()),
            ..AuditRecord::of(action, channel)
        };
        self.note(caller, record);
    }

    /// Keeps who published how much on which channel, so that no owner can empty the river by
    /// removing events.
    pub(crate) fn note_early_removal(&self, entries: &[Entry]) {
        let mut counts: BTreeMap<(&Channel, &Address, bool), (&Sender, usize)> = BTreeMap::new();
        for entry in entries {
            if AuditEntry::of(entry).is_none() {
                continue;
            }
            let event = &entry.event;
            let key = (&event.channel, &event.sender.address, event.sender.verified);
            let (_, count) = counts.entry(key).or_insert((&event.sender, 0));
            *count += 1;
        }
        for ((channel, ..), (sender, count)) in counts {
            // A signature is the sender's own words, and goes with the events.
            let publisher = Caller::of_sender(Sender {
                name: None,
                ..sender.clone()
            });
            let record = AuditRecord {
                count: Some(count),
                ..AuditRecord::of(AuditAction::Summary, channel)
            };
            self.note(&publisher, record);
        }
    }

    /// Appends an entry. Nobody waits for its sync. It takes no lock, so the state may be held
    /// meanwhile.
    pub(crate) fn note(&self, caller: &Caller, note: AuditRecord) {
        let kind = EventKind::Audit(Box::new(AuditRecord {
            from: caller.network_address,
            ..note
        }));
        // It lies apart from the channel that it is about, whose readers would otherwise have to
        // pass over it.
        let mut entry =
            self.log
                .own_event(kind, caller.shown(), audit_channel(), Content::default());
        entry.origin.link.clone_from(&caller.link);
        let batch = Batch {
            events: vec![Arc::new(entry)],
            ..Batch::default()
        };
        self.log.size_limit.count(batch.estimated_bytes());
        if let Err(error) = self.log.store.append(batch) {
            tracing::debug!(%error, "an audit entry is lost");
        }
    }
}

fn record_of_read(channel: &Channel, count: usize) -> AuditRecord {
    AuditRecord {
        count: Some(count),
        ..AuditRecord::of(AuditAction::Read, channel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn omitted_refusals_are_counted_in_the_next_entry() {
        let limiter = RefusalLimiter {
            limit: RateLimit::new(2, Duration::from_secs(3600)),
            omitted: AtomicU64::new(0),
        };
        assert_eq!(
            [(); 4].map(|()| limiter.admit()),
            [Some(0), Some(0), None, None]
        );
        limiter.limit.refund(&());
        assert_eq!(limiter.admit(), Some(2));
    }
}
