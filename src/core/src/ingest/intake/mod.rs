//! Turning what senders give into events in the log.

mod direct;
mod files;
mod linked;
mod personals;
mod reactions;

use std::sync::Arc;
use std::time::Instant;

use futures::{FutureExt, future};
use parking_lot::Mutex;

use super::auto_replies::{AutoReplyDetector, PossibleAutoReply};
use super::copies::CopyDetector;
use super::references::Finder;
use super::submission::MAX_EVENT_BYTES;
use super::uploader::UploadSlots;
use super::{Accepted, Draft, Durability, Refusal, Verdict};
use crate::log::store::{Appended, Batch, Extent, StoreError, StoreFuture};
use crate::log::{Admission, AuditLog, Log, PolicyStore};
use crate::model::{
    AdapterId, Address, AuditAction, Channel, Content, Digest, Event, EventId, EventKind, Metadata,
    Origin, Payload, Sender,
};
use crate::monitoring::{AdapterMonitor, Traffic};
use crate::policy::{Actor, Caller, Claim, Decision, Erasure, PolicyRecord, PolicyState, Proof};

use self::personals::FirstContacts;
pub use self::reactions::MAX_REACTIONS;

/// What the intakes of all adapters share.
pub(crate) struct Ingest {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    audit: Arc<AuditLog>,
    copies: Arc<Mutex<CopyDetector>>,
    auto_replies: Arc<Mutex<AutoReplyDetector>>,
    upload_slots: Arc<UploadSlots>,
    first_contacts: Arc<FirstContacts>,
}

impl Ingest {
    pub(crate) fn new(log: Arc<Log>, policy: Arc<PolicyStore>, audit: Arc<AuditLog>) -> Self {
        let copies = Arc::new(Mutex::new(CopyDetector::new()));
        let auto_replies = Arc::new(Mutex::new(AutoReplyDetector::new()));
        Self {
            log,
            policy,
            audit,
            copies,
            auto_replies,
            upload_slots: Arc::default(),
            first_contacts: Arc::default(),
        }
    }

    pub(crate) fn intake(&self, source: IntakeSource, monitor: Arc<AdapterMonitor>) -> Intake {
        Intake {
            log: Arc::clone(&self.log),
            policy: Arc::clone(&self.policy),
            audit: Arc::clone(&self.audit),
            copies: Arc::clone(&self.copies),
            auto_replies: Arc::clone(&self.auto_replies),
            upload_slots: Arc::clone(&self.upload_slots),
            first_contacts: Arc::clone(&self.first_contacts),
            source,
            monitor,
        }
    }
}

/// The adapter by which events come.
#[derive(Clone)]
pub(crate) struct IntakeSource {
    pub(crate) id: AdapterId,
    pub(crate) protocol: &'static str,
    /// The scheme of its users' addresses.
    pub(crate) scheme: Option<&'static str>,
    pub(crate) hard_wraps: bool,
}

/// Takes events in on behalf of one adapter.
///
/// The policy stays locked for reading from the moment that the rules are asked until the event has
/// its place in the log, so the rules cannot change in between.
#[derive(Clone)]
pub(crate) struct Intake {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    audit: Arc<AuditLog>,
    copies: Arc<Mutex<CopyDetector>>,
    auto_replies: Arc<Mutex<AutoReplyDetector>>,
    upload_slots: Arc<UploadSlots>,
    first_contacts: Arc<FirstContacts>,
    source: IntakeSource,
    monitor: Arc<AdapterMonitor>,
}

impl Intake {
    pub(crate) fn relay(&self, channel: &Channel, document: Payload, native_id: Digest) -> Verdict {
        let state = self.policy.read();
        let mut event = self.log.own_event(
            EventKind::Relayed,
            &Sender::gateway(),
            channel.clone(),
            Content::default(),
        );
        // A relayed document is bounded where it is fetched.
        event.content.payload = Some(document);
        event.metadata = state.rules.metadata_on(channel);
        let dedupe = Some(self.dedupe_key(channel, native_id));
        let batch = Batch {
            events: vec![Arc::new(event)],
            dedupe,
            fingerprint: None,
        };
        self.store(batch, Durability::Synced, None)
    }

    fn authorize(
        &self,
        state: &PolicyState,
        caller: &Caller,
        channel: &Channel,
    ) -> Result<Metadata, Decision> {
        let metadata = state.authorize(caller, channel).inspect_err(|refusal| {
            if !refusal.awaits_directory() {
                self.audit
                    .note_refusal(caller, AuditAction::Publish, channel);
            }
        })?;
        state.require_no_relay(channel)?;
        Ok(Metadata {
            demanded_by: state.links_demanding(channel),
            came_by: Some(self.source.protocol.into()),
            is_hard_wrapped: self.source.hard_wraps,
            ..metadata
        })
    }

    fn dedupe_key(&self, channel: &Channel, id: Digest) -> Digest {
        Digest::of(&[
            self.source.id.as_name().as_str().as_bytes(),
            channel.key().as_bytes(),
            id.as_bytes(),
        ])
    }

    fn finder<'a>(&'a self, actor: &'a Actor) -> Finder<'a> {
        Finder {
            log: &self.log,
            policy: &self.policy,
            actor,
        }
    }

    /// Another gateway may have deleted a message, and erased it, while its correction was on its way to the store. That
    /// must then be erased too.
    async fn erase_late_corrections(&self, corrected: Vec<EventId>) -> Result<(), StoreError> {
        let Some(shared) = self.log.store.shared().filter(|_| !corrected.is_empty()) else {
            return Ok(());
        };
        shared.catch_up(Extent::Records).await?;
        let reopened = {
            let state = self.policy.read();
            let erasures = corrected.iter().filter_map(|id| state.erasures.get(*id));
            let reopen = |erasure: &Erasure| Erasure {
                is_erased: false,
                ..erasure.clone()
            };
            erasures
                .filter(|erasure| erasure.is_erased)
                .map(reopen)
                .map(PolicyRecord::Erasure)
                .collect()
        };
        self.policy.record(reopened).await
    }

    fn refuse(&self, refusal: Refusal) -> Verdict {
        future::ready(Err(self.count_refused(refusal))).boxed()
    }

    /// The batch has its place in the log when this returns.
    fn store(&self, batch: Batch, durability: Durability, leg: Option<Arc<Traffic>>) -> Verdict {
        let fingerprint = batch.fingerprint;
        let ids: Vec<EventId> = batch.events.iter().map(|event| event.id).collect();
        let (admission, synced) = match self.append(batch) {
            Ok(appending) => appending,
            Err(error) => return self.refuse(error.into()),
        };
        let room = (admission == Admission::Slowed).then(|| Box::pin(self.log.size_limit.room()));
        let monitor = Arc::clone(&self.monitor);
        if durability == Durability::Ephemeral {
            monitor.metrics.events.accepted.increment(ids.len() as u64);
            monitor.traffic.count_in(ids.len());
            return future::ready(Ok(Accepted::Queued(ids))).boxed();
        }
        Box::pin(async move {
            let appended = synced
                .await
                .map_err(|error| count_refusal(&monitor, error.into()))?;
            if let Some(room) = room {
                room.await;
            }
            if let Some(first) = appended.first_fingerprint
                && let Some(ours) = fingerprint
                && first != ours
            {
                return Err(count_refusal(&monitor, Refusal::KeyReused));
            }
            if appended.repeat {
                monitor.metrics.events.repeat.increment(ids.len() as u64);
                return Ok(Accepted::Repeated(appended.receipts));
            }
            monitor.metrics.events.accepted.increment(ids.len() as u64);
            monitor.traffic.count_in(ids.len());
            if let Some(leg) = leg {
                leg.count_in(ids.len());
            }
            Ok(Accepted::Stored(appended.receipts))
        })
    }

    fn append(&self, batch: Batch) -> Result<(Admission, StoreFuture<Appended>), StoreError> {
        self.log.require_current()?;
        let admission = self.log.size_limit.admit(&batch)?;
        Ok((admission, self.log.store.append(batch)?))
    }

    pub(crate) fn expect_answer(&self, from: &Address) {
        self.auto_replies.lock().note_sent(from, Instant::now());
    }

    pub(crate) fn admit_answer(
        &self,
        from: &Claim,
        answer: &PossibleAutoReply,
    ) -> Result<(), Refusal> {
        let is_proved = from.proof != Proof::None;
        let is_admitted =
            self.auto_replies
                .lock()
                .admits(&from.address, is_proved, answer, Instant::now());
        if is_admitted {
            return Ok(());
        }
        self.monitor.metrics.loop_breaks.increment(1);
        Err(self.count_refused(Refusal::Loop))
    }

    pub(crate) fn count_refused(&self, refusal: Refusal) -> Refusal {
        count_refusal(&self.monitor, refusal)
    }

    fn build(
        &self,
        id: EventId,
        sender: &Sender,
        channel: Channel,
        draft: Draft,
        origin: Origin,
        metadata: Metadata,
    ) -> Result<Arc<Event>, Refusal> {
        let Draft {
            mut content,
            recipient,
            ttl,
            wants_receipt,
            ..
        } = draft;
        self.prepare_files(sender, &mut content)?;
        if content.size() > MAX_EVENT_BYTES {
            return Err(Refusal::TooLarge);
        }
        if content.tags.len() > Content::MAX_TAGS {
            return Err(Refusal::invalid(format!(
                "an event may have {} tags; use fewer",
                Content::MAX_TAGS
            )));
        }
        let time = self.log.clock.latest();
        let Ok(expires) = ttl.map(|ttl| time.checked_add(ttl)).transpose() else {
            let advice = "the `ttl` reaches past the end of the calendar; leave it out";
            return Err(Refusal::invalid(advice));
        };
        let metadata = Metadata {
            wants_receipt: wants_receipt && recipient.is_some(),
            ..metadata
        };
        Ok(Arc::new(Event {
            id,
            kind: EventKind::Message,
            reply_to: None,
            time,
            channel,
            sender: sender.clone(),
            recipient,
            expires,
            content,
            origin,
            metadata,
        }))
    }
}

fn count_refusal(monitor: &AdapterMonitor, refusal: Refusal) -> Refusal {
    let counts = &monitor.metrics.events;
    let count = match refusal {
        Refusal::Denied(_) => &counts.denied,
        Refusal::TooLarge
        | Refusal::FileLimit(_)
        | Refusal::Invalid(_)
        | Refusal::Unreachable
        | Refusal::KeyReused
        | Refusal::UnknownMessage => &counts.invalid,
        Refusal::Echo => &counts.echo,
        Refusal::Loop => &counts.looped,
        Refusal::Unavailable(_) => &counts.unavailable,
    };
    count.increment(1);
    refusal
}
