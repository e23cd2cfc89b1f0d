//! Turning what senders give into events in the log.

use std::sync::Arc;
use std::time::Instant;

use futures::future::{self, FutureExt};
use parking_lot::Mutex;

use super::auto_replies::{AutoReplyDetector, PossibleAutoReply};
use super::copies::CopyDetector;
use super::dedupe::Dedupe;
use super::draft::{Draft, Inbound};
use super::submission::{
    Accepted, Durability, Listeners, MAX_EVENT_BYTES, Reachability, Refusal, Submission, Verdict,
};
use crate::log::store::Batch;
use crate::log::{AuditLog, Log, PolicyStore};
use crate::model::{
    AdapterId, Address, AuditAction, Channel, Content, Cursor, Digest, Entry, Event, EventId,
    EventKind, Leg, Metadata, Origin, Party, Payload, Sender, Trail,
};
use crate::monitoring::{AdapterMonitor, Traffic};
use crate::policy::{Caller, Claim, Decision, PolicyState, Proof};

const MAX_BATCH: usize = 1000;

/// What the intakes of all adapters share.
pub(crate) struct Ingest {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    audit: Arc<AuditLog>,
    copies: Arc<Mutex<CopyDetector>>,
    auto_replies: Arc<Mutex<AutoReplyDetector>>,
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
        }
    }

    pub(crate) fn intake(&self, source: IntakeSource, monitor: Arc<AdapterMonitor>) -> Intake {
        Intake {
            log: Arc::clone(&self.log),
            policy: Arc::clone(&self.policy),
            audit: Arc::clone(&self.audit),
            copies: Arc::clone(&self.copies),
            auto_replies: Arc::clone(&self.auto_replies),
            source,
            monitor,
        }
    }
}

/// The adapter by which events come.
pub(crate) struct IntakeSource {
    pub(crate) id: AdapterId,
    pub(crate) protocol: &'static str,
    /// The scheme of its users' addresses.
    pub(crate) scheme: Option<&'static str>,
}

/// Takes events in on behalf of one adapter.
///
/// The policy stays locked for reading from the moment that the rules are asked until the event has
/// its place in the log, so the rules cannot change in between.
pub(crate) struct Intake {
    log: Arc<Log>,
    policy: Arc<PolicyStore>,
    audit: Arc<AuditLog>,
    copies: Arc<Mutex<CopyDetector>>,
    auto_replies: Arc<Mutex<AutoReplyDetector>>,
    source: IntakeSource,
    monitor: Arc<AdapterMonitor>,
}

impl Intake {
    pub(crate) fn publish(
        &self,
        caller: &Caller,
        channel: &Channel,
        submission: Submission,
    ) -> Verdict {
        let Submission {
            drafts,
            dedupe,
            durability,
            reachability,
        } = submission;
        let has_own_ids = matches!(dedupe, Dedupe::NativeIds(_));
        let state = self.policy.read();
        let batches = match self.direct_batches(&state, caller, channel, drafts, dedupe) {
            Ok(batches) => batches,
            Err(refusal) => return self.refuse(refusal),
        };
        let is_heard = match check_reachability(&state, &batches, reachability) {
            Ok(is_heard) => is_heard,
            Err(refusal) => return self.refuse(refusal),
        };
        let mut verdicts: Vec<Verdict> = batches
            .into_iter()
            .map(|batch| self.store(batch, durability, None))
            .collect();
        // Without an id for each draft there is one batch, whose verdict may stand as it is.
        if is_heard
            && !has_own_ids
            && let Some(only) = verdicts.pop()
        {
            return only;
        }
        Box::pin(combine(verdicts, is_heard))
    }

    pub(crate) fn listeners(
        &self,
        caller: &Caller,
        channel: &Channel,
        draft: Draft,
    ) -> Result<Listeners, Refusal> {
        let state = self.policy.read();
        let batches = self.direct_batches(&state, caller, channel, vec![draft], Dedupe::None)?;
        let entries: Vec<Entry> = prospective_entries(&batches).collect();
        let consumers = entries.iter().flat_map(|entry| state.consumers_of(entry));
        let endpoints = consumers
            .filter_map(|held| held.terms.endpoint.clone())
            .collect();
        Ok(Listeners {
            any: entries.iter().any(|entry| state.is_awaited(entry)),
            endpoints,
        })
    }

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

    pub(crate) fn take_in(&self, leg: &Leg, inbound: Inbound) -> Verdict {
        let state = self.policy.read();
        match self.linked_batch(&state, leg, inbound) {
            Ok(batch) => {
                let traffic = self.monitor.health.traffic_of(&leg.id);
                self.store(batch, Durability::Synced, traffic)
            }
            Err(refusal) => {
                // The author is not there to be told, so the operator is.
                if matches!(
                    refusal,
                    Refusal::Denied(_) | Refusal::TooLarge | Refusal::Invalid(_)
                ) {
                    self.monitor.note_link_refusal(leg, refusal.to_string());
                }
                self.refuse(refusal)
            }
        }
    }

    pub(crate) fn may_take_in(&self, leg: &Leg, path: &Channel) -> Result<(), Refusal> {
        let state = self.policy.read();
        let caller = self.caller_by(&state, leg, None);
        let channel = leg.channel_for(path)?;
        match state.authorize(&caller, &channel) {
            Ok(_) => Ok(()),
            Err(decision) => Err(denial(&caller, &decision)),
        }
    }

    fn caller_by(&self, state: &PolicyState, leg: &Leg, author: Option<Claim>) -> Caller {
        let mut caller = match author {
            Some(claim) => state.directory.identify(claim),
            None => Caller::link(&leg.link),
        };
        caller.link = Some(leg.link.clone());
        // Another gateway may name an author of any protocol.
        caller.via = self.source.scheme;
        caller
    }

    /// There is one batch, unless each draft has its own id.
    fn direct_batches(
        &self,
        state: &PolicyState,
        caller: &Caller,
        channel: &Channel,
        drafts: Vec<Draft>,
        dedupe: Dedupe,
    ) -> Result<Vec<Batch>, Refusal> {
        let authorized = self.authorize(state, caller, channel);
        let metadata = authorized.map_err(|decision| Refusal::Denied(decision.for_caller()))?;
        check_count(drafts.len(), &dedupe)?;
        let mut batches = Vec::new();
        for group in dedupe.into_groups(caller, drafts) {
            let mut events = Vec::with_capacity(group.drafts.len());
            for draft in group.drafts {
                let event = self.direct_event(caller.shown(), channel, draft, metadata.clone())?;
                events.push(event);
            }
            let dedupe = group.key.map(|key| self.dedupe_key(channel, key));
            batches.push(Batch {
                events,
                dedupe,
                fingerprint: group.fingerprint,
            });
        }
        Ok(batches)
    }

    fn linked_batch(
        &self,
        state: &PolicyState,
        leg: &Leg,
        inbound: Inbound,
    ) -> Result<Batch, Refusal> {
        let Inbound {
            path,
            author,
            content,
            sent,
            native_id,
            trail,
        } = inbound;
        let id = EventId::generate();
        let trail = match trail {
            Some(trail) => trail,
            None => Trail::of_original(native_id.unwrap_or(Digest::of(&[id.as_bytes()]))),
        };
        let trail = trail.pass(self.log.gateway)?;

        let channel = leg.channel_for(&path)?;
        let caller = self.caller_by(state, leg, author);
        let metadata = self
            .authorize(state, &caller, &channel)
            .map_err(|decision| denial(&caller, &decision))?;

        let dedupe = native_id.map(|native| self.dedupe_key(&channel, native));
        let origin = Origin {
            time: sent,
            link: Some(leg.link.clone()),
            program: None,
            trail,
        };
        let draft = Draft {
            content,
            ..Draft::default()
        };
        let event = self.build(id, caller.shown(), channel, draft, origin, metadata)?;
        let trail = &event.origin.trail;
        let is_copy = self
            .copies
            .lock()
            .is_copy(&event.channel, &leg.link, trail, native_id);
        if is_copy {
            return Err(Refusal::Loop);
        }
        Ok(Batch {
            events: vec![event],
            dedupe,
            fingerprint: None,
        })
    }

    fn authorize(
        &self,
        state: &PolicyState,
        caller: &Caller,
        channel: &Channel,
    ) -> Result<Metadata, Decision> {
        let metadata = state.authorize(caller, channel).inspect_err(|_| {
            self.audit
                .note_refusal(caller, AuditAction::Publish, channel)
        })?;
        Ok(Metadata {
            came_by: Some(self.source.protocol.into()),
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

    fn refuse(&self, refusal: Refusal) -> Verdict {
        future::ready(Err(self.count_refused(refusal))).boxed()
    }

    /// The batch has its place in the log when this returns.
    fn store(&self, batch: Batch, durability: Durability, leg: Option<Arc<Traffic>>) -> Verdict {
        let fingerprint = batch.fingerprint;
        let ids: Vec<EventId> = batch.events.iter().map(|event| event.id).collect();
        if let Err(error) = self.log.require_current() {
            return self.refuse(error.into());
        }
        let synced = match self.log.store.append(batch) {
            Ok(synced) => synced,
            Err(error) => return self.refuse(error.into()),
        };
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

    /// Builds an event that came by no link.
    fn direct_event(
        &self,
        sender: &Sender,
        channel: &Channel,
        mut draft: Draft,
        metadata: Metadata,
    ) -> Result<Arc<Event>, Refusal> {
        let id = EventId::generate();
        let trail = match draft.trail.take() {
            Some(trail) => trail,
            None => Trail::of_original(Digest::of(&[id.as_bytes()])),
        };
        let trail = trail.pass(self.log.gateway)?;
        let origin = Origin {
            time: draft.sent,
            link: None,
            program: draft.program,
            trail,
        };
        self.build(id, sender, channel.clone(), draft, origin, metadata)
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
            content,
            recipient,
            ttl,
            ..
        } = draft;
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
        Ok(Arc::new(Event {
            id,
            kind: EventKind::Message,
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

/// Words a denial in full, since only the operator reads it.
fn denial(caller: &Caller, decision: &Decision) -> Refusal {
    Refusal::Denied(format!("{}: {}", caller.label(), decision.in_full(caller)))
}

fn count_refusal(monitor: &AdapterMonitor, refusal: Refusal) -> Refusal {
    let counts = &monitor.metrics.events;
    let count = match refusal {
        Refusal::Denied(_) => &counts.denied,
        Refusal::TooLarge | Refusal::Invalid(_) | Refusal::Unreachable | Refusal::KeyReused => {
            &counts.invalid
        }
        Refusal::Echo => &counts.echo,
        Refusal::Loop => &counts.looped,
        Refusal::Unavailable(_) => &counts.unavailable,
    };
    count.increment(1);
    refusal
}

fn check_count(count: usize, dedupe: &Dedupe) -> Result<(), Refusal> {
    let advice = match dedupe {
        Dedupe::NativeIds(ids) if ids.len() != count => "give each event an id".into(),
        Dedupe::NativeIds(_) if count > MAX_BATCH => {
            format!("send up to {MAX_BATCH} events at a time")
        }
        Dedupe::NativeIds(_) => return Ok(()),
        _ if (1..=MAX_BATCH).contains(&count) => return Ok(()),
        _ => format!("send from 1 to {MAX_BATCH} events at a time"),
    };
    Err(Refusal::invalid(advice))
}

/// Tells whether the sender may be left to think that somebody listens.
fn check_reachability(
    state: &PolicyState,
    batches: &[Batch],
    wanted: Reachability,
) -> Result<bool, Refusal> {
    if wanted == Reachability::Unchecked {
        return Ok(true);
    }
    let mut is_heard = false;
    for entry in prospective_entries(batches) {
        let is_reached = match (wanted, &entry.event.recipient) {
            (Reachability::Now, _) => state.is_awaited(&entry),
            (_, Some(recipient)) => has_way_to(state, recipient, &entry.event.channel),
            (_, None) => true,
        };
        if !is_reached && entry.event.recipient.is_some() {
            return Err(Refusal::Unreachable);
        }
        is_heard |= is_reached;
    }
    Ok(is_heard)
}

/// A recipient is reached by a subscription, or can come and read with a token.
fn has_way_to(state: &PolicyState, recipient: &Party, channel: &Channel) -> bool {
    let mut subscriptions = state.personal_subscriptions(recipient, channel);
    subscriptions.next().is_some()
        || matches!(recipient, Party::Member(name) if state.directory.has_token(name))
}

/// Returns the entries that the batches would become, with a cursor after all that is in the log.
fn prospective_entries(batches: &[Batch]) -> impl Iterator<Item = Entry> {
    let events = batches.iter().flat_map(|batch| &batch.events);
    events.map(|event| Entry {
        cursor: Cursor::END,
        event: Arc::clone(event),
    })
}

async fn combine(verdicts: Vec<Verdict>, is_heard: bool) -> Result<Accepted, Refusal> {
    let mut receipts = Vec::new();
    let mut queued = Vec::new();
    for verdict in future::join_all(verdicts).await {
        match verdict? {
            Accepted::Stored(more) | Accepted::Repeated(more) | Accepted::Unheard(more) => {
                receipts.extend(more)
            }
            Accepted::Queued(more) => queued.extend(more),
        }
    }
    if !queued.is_empty() {
        return Ok(Accepted::Queued(queued));
    }
    if is_heard {
        Ok(Accepted::Stored(receipts))
    } else {
        Ok(Accepted::Unheard(receipts))
    }
}
