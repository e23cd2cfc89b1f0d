//! Turning what senders give into events in the log.

use std::sync::Arc;
use std::time::Instant;

use futures::future::{self, FutureExt};
use parking_lot::Mutex;

use super::auto_replies::{AutoReplyDetector, PossibleAutoReply};
use super::copies::CopyDetector;
use super::submission::{Accepted, Draft, Durability, Inbound, Listeners, MAX_EVENT_BYTES, Refusal, Verdict};
use crate::log::store::Batch;
use crate::log::{AuditLog, Log, PolicyStore};
use crate::model::{
    AdapterId, Address, AuditAction, Channel, Content, Cursor, Digest, Entry, Event, EventId, Leg, Metadata, Origin,
    Party, Payload, Sender, Trail, chat_channel,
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
        Self { log, policy, audit, copies, auto_replies }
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
    /// Of its people's addresses.
    pub(crate) scheme: Option<&'static str>,
}

/// Takes events in on behalf of one adapter. The rules cannot change between its asking them and
/// an event's taking its place in the log.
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
        drafts: Vec<Draft>,
        idempotency_key: Option<&[u8]>,
        durability: Durability,
    ) -> Verdict {
        let state = self.policy.read();
        let batch = self.direct_batch(&state, caller, channel, drafts, idempotency_key);
        self.store(batch, durability, None)
    }

    pub(crate) fn publish_once(&self, caller: &Caller, channel: &Channel, drafts: Vec<Draft>, key: &[u8]) -> Verdict {
        let fingerprint = fingerprint_of(key, &drafts);
        let is_text_alone = |Draft { content, recipient, .. }: &Draft| {
            recipient.is_none() && *content == Content { text: content.text.clone(), ..Content::default() }
        };
        // Callers without a name cannot know which keys others have used. Their text is part of any key.
        let is_nameless = caller.party().is_none();
        let key = if is_nameless && !drafts.iter().all(is_text_alone) { fingerprint.as_bytes() } else { key };
        let state = self.policy.read();
        let batch = self.direct_batch(&state, caller, channel, drafts, Some(key));
        let fingerprint = (!is_nameless).then_some(fingerprint);
        self.store(batch.map(|batch| Batch { fingerprint, ..batch }), Durability::Synced, None)
    }

    pub(crate) fn publish_each(&self, caller: &Caller, channel: &Channel, keyed: Vec<(Draft, Vec<u8>)>) -> Verdict {
        let state = self.policy.read();
        let batch_of =
            |(draft, key): (Draft, Vec<u8>)| self.direct_batch(&state, caller, channel, vec![draft], Some(&key));
        let batches: Result<Vec<Batch>, Refusal> = match self.authorize(&state, caller, channel) {
            Err(decision) => Err(Refusal::Denied(decision.for_caller())),
            Ok(_) if keyed.len() > MAX_BATCH => {
                Err(Refusal::Invalid(format!("send up to {MAX_BATCH} events at a time")))
            }
            Ok(_) => keyed.into_iter().map(batch_of).collect(),
        };
        let verdicts: Vec<Verdict> = match batches {
            Ok(batches) => batches.into_iter().map(|batch| self.store(Ok(batch), Durability::Synced, None)).collect(),
            Err(refusal) => return self.store(Err(refusal), Durability::Synced, None),
        };
        Box::pin(async move {
            let mut all = Vec::new();
            for verdict in future::join_all(verdicts).await {
                if let Accepted::Stored(receipts) | Accepted::Repeated(receipts) = verdict? {
                    all.extend(receipts);
                }
            }
            Ok(Accepted::Stored(all))
        })
    }

    pub(crate) fn chat(&self, caller: &Caller, draft: Draft) -> Verdict {
        let (state, channel) = (self.policy.read(), chat_channel());
        let is_reachable = draft.recipient.as_ref().is_some_and(|party| {
            state.personal_subscriptions(party, &channel).next().is_some()
                || matches!(party, Party::Member(name) if state.directory.has_token(name))
        });
        let batch = self.direct_batch(&state, caller, &channel, vec![draft], None);
        self.store(
            batch.and_then(|batch| if is_reachable { Ok(batch) } else { Err(Refusal::Unreachable) }),
            Durability::Synced,
            None,
        )
    }

    pub(crate) fn post(&self, caller: &Caller, channel: &Channel, draft: Draft, native_id: Digest) -> (Verdict, bool) {
        let (state, is_personal) = (self.policy.read(), draft.recipient.is_some());
        let batch = self.direct_batch(&state, caller, channel, vec![draft], Some(native_id.as_bytes()));
        let is_awaited = batch.iter().flat_map(entries_to_be).any(|entry| state.is_awaited(&entry));
        let batch =
            batch.and_then(|batch| if is_personal && !is_awaited { Err(Refusal::Unreachable) } else { Ok(batch) });
        (self.store(batch, Durability::Synced, None), is_awaited)
    }

    pub(crate) fn listeners(&self, caller: &Caller, channel: &Channel, draft: Draft) -> Result<Listeners, Refusal> {
        let state = self.policy.read();
        let entries = Vec::from_iter(entries_to_be(&self.direct_batch(&state, caller, channel, vec![draft], None)?));
        let consumers = entries.iter().flat_map(|entry| state.consumers_of(entry));
        let endpoints = consumers.filter_map(|held| held.terms.endpoint.clone()).collect();
        Ok(Listeners { any: entries.iter().any(|entry| state.is_awaited(entry)), endpoints })
    }

    pub(crate) fn relay(&self, channel: &Channel, document: Payload, native_id: Digest) -> Verdict {
        let state = self.policy.read();
        let metadata = Metadata { is_relayed: true, ..state.rules.metadata_on(channel) };
        let draft = Draft { content: Content { payload: Some(document), ..Content::default() }, ..Draft::default() };
        let event = self.original(&Sender::gateway(), channel, draft, metadata);
        let dedupe = Some(self.dedupe_key(channel, native_id));
        self.store(
            event.map(|event| Batch { events: vec![event], dedupe, fingerprint: None }),
            Durability::Synced,
            None,
        )
    }

    pub(crate) fn take_in(&self, leg: &Leg, inbound: Inbound) -> Verdict {
        let state = self.policy.read();
        let batch = self.linked_batch(&state, leg, inbound);
        // The author is not there to be told, so the operator is.
        if let Err(refusal @ (Refusal::Denied(_) | Refusal::TooLarge | Refusal::Invalid(_))) = &batch {
            self.monitor.note_link_refusal(leg, refusal.to_string());
        }
        self.store(batch, Durability::Synced, self.monitor.health.traffic_of(&leg.id))
    }

    pub(crate) fn may_take_in(&self, leg: &Leg, path: &Channel) -> Result<(), Refusal> {
        let state = self.policy.read();
        let caller = self.caller_by(&state, leg, None);
        state.authorize(&caller, &leg.channel_for(path)?).map(drop).map_err(|decision| denial(&caller, &decision))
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

    fn direct_batch(
        &self,
        state: &PolicyState,
        caller: &Caller,
        channel: &Channel,
        drafts: Vec<Draft>,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Batch, Refusal> {
        let metadata =
            self.authorize(state, caller, channel).map_err(|decision| Refusal::Denied(decision.for_caller()))?;
        if !(1..=MAX_BATCH).contains(&drafts.len()) {
            return Err(Refusal::Invalid(format!("send from 1 to {MAX_BATCH} events at a time")));
        }
        let event = |draft: Draft| self.original(caller.shown(), channel, draft, metadata.clone());
        let dedupe = idempotency_key.map(|key| {
            // Callers without a name may share an address, and choose the same key for different words.
            let words = drafts.iter().filter(|_| caller.party().is_none()).map(|draft| draft.content.text.as_bytes());
            let parts = Vec::from_iter([caller.sender.address.as_str().as_bytes(), key].into_iter().chain(words));
            self.dedupe_key(channel, Digest::of(&parts))
        });
        Ok(Batch { events: drafts.into_iter().map(event).collect::<Result<_, _>>()?, dedupe, fingerprint: None })
    }

    fn linked_batch(&self, state: &PolicyState, leg: &Leg, inbound: Inbound) -> Result<Batch, Refusal> {
        let Inbound { path, author, content, sent, native_id, trail } = inbound;
        let id = EventId::generate();
        let original = || Trail::of_original(native_id.unwrap_or(Digest::of(&[id.as_bytes()])));
        let trail = trail.unwrap_or_else(original).pass(self.log.gateway)?;

        let channel = leg.channel_for(&path)?;
        let caller = self.caller_by(state, leg, author);
        let metadata = self.authorize(state, &caller, &channel).map_err(|decision| denial(&caller, &decision))?;

        let dedupe = native_id.map(|native| self.dedupe_key(&channel, native));
        let origin = Origin { time: sent, link: Some(leg.link.clone()), program: None, trail };
        let event = self.build(id, caller.shown(), channel, Draft { content, ..Draft::default() }, origin, metadata)?;
        if self.copies.lock().is_copy(&event.channel, &leg.link, &event.origin.trail, native_id) {
            return Err(Refusal::Loop);
        }
        Ok(Batch { events: vec![event], dedupe, fingerprint: None })
    }

    fn authorize(&self, state: &PolicyState, caller: &Caller, channel: &Channel) -> Result<Metadata, Decision> {
        let metadata = state
            .authorize(caller, channel)
            .inspect_err(|_| self.audit.note_refusal(caller, AuditAction::Publish, channel))?;
        Ok(Metadata { came_by: Some(self.source.protocol.into()), ..metadata })
    }

    fn dedupe_key(&self, channel: &Channel, id: Digest) -> Digest {
        Digest::of(&[self.source.id.as_name().as_str().as_bytes(), channel.key().as_bytes(), id.as_bytes()])
    }

    fn store(&self, batch: Result<Batch, Refusal>, durability: Durability, leg: Option<Arc<Traffic>>) -> Verdict {
        let monitor = Arc::clone(&self.monitor);
        let fingerprint = batch.as_ref().ok().and_then(|batch| batch.fingerprint);
        let queued = batch.and_then(|batch| {
            self.log.require_current()?;
            let ids: Vec<EventId> = batch.events.iter().map(|event| event.id).collect();
            Ok((ids, self.log.store.append(batch)?))
        });
        match (queued, durability) {
            (Err(refusal), _) => future::ready(Err(count_refusal(&monitor, refusal))).boxed(),
            (Ok((ids, _)), Durability::Ephemeral) => {
                monitor.metrics.events.accepted.increment(ids.len() as u64);
                monitor.traffic.count_in(ids.len());
                future::ready(Ok(Accepted::Queued(ids))).boxed()
            }
            (Ok((ids, synced)), Durability::Synced) => Box::pin(async move {
                let appended = synced.await.map_err(|error| count_refusal(&monitor, error.into()))?;
                if appended.first_fingerprint.zip(fingerprint).is_some_and(|(first, ours)| first != ours) {
                    return Err(count_refusal(&monitor, Refusal::KeyReused));
                }
                let counts = &monitor.metrics.events;
                let count = if appended.repeat { &counts.repeat } else { &counts.accepted };
                count.increment(ids.len() as u64);
                if !appended.repeat {
                    leg.iter().chain([&monitor.traffic]).for_each(|traffic| traffic.count_in(ids.len()));
                }
                Ok(if appended.repeat { Accepted::Repeated } else { Accepted::Stored }(appended.receipts))
            }),
        }
    }

    /// An event that came by no link.
    fn original(
        &self,
        sender: &Sender,
        channel: &Channel,
        mut draft: Draft,
        metadata: Metadata,
    ) -> Result<Arc<Event>, Refusal> {
        let id = EventId::generate();
        let trail = draft
            .trail
            .take()
            .unwrap_or_else(|| Trail::of_original(Digest::of(&[id.as_bytes()])))
            .pass(self.log.gateway)?;
        let origin = Origin { time: draft.sent, link: None, program: draft.program, trail };
        self.build(id, sender, channel.clone(), draft, origin, metadata)
    }

    pub(crate) fn expect_answer(&self, from: &Address) {
        self.auto_replies.lock().note_sent(from, Instant::now());
    }

    pub(crate) fn admit_answer(&self, from: &Claim, answer: &PossibleAutoReply) -> Result<(), Refusal> {
        if self.auto_replies.lock().admits(&from.address, from.proof != Proof::None, answer, Instant::now()) {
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
        let Draft { content, recipient, ttl, .. } = draft;
        // A relayed document is bounded where it is fetched.
        if content.size() > MAX_EVENT_BYTES && !metadata.is_relayed {
            return Err(Refusal::TooLarge);
        }
        if content.tags.len() > Content::MAX_TAGS {
            return Err(Refusal::Invalid(format!("an event may have {} tags; use fewer", Content::MAX_TAGS)));
        }
        let time = self.log.clock.latest();
        let expires = ttl
            .map(|ttl| time.checked_add(ttl))
            .transpose()
            .map_err(|_| Refusal::Invalid("the `ttl` reaches past the end of the calendar; leave it out".into()))?;
        Ok(Arc::new(Event { id, time, channel, sender: sender.clone(), recipient, expires, content, origin, metadata }))
    }
}

/// The key keeps anybody who finds this in the store from trying guesses at the words.
fn fingerprint_of(key: &[u8], drafts: &[Draft]) -> Digest {
    // A gateway that tries again sends what is left of the `ttl`.
    let asked = drafts.iter().map(|it| (&it.content, &it.recipient, it.ttl.filter(|_| it.trail.is_none())));
    Digest::of(&[key, &serde_json::to_vec(&Vec::from_iter(asked)).unwrap_or_default()])
}

/// In full, for the operator.
fn denial(caller: &Caller, decision: &Decision) -> Refusal {
    Refusal::Denied(format!("{}: {}", caller.label(), decision.in_full(caller)))
}

/// Later than all that is in the log.
fn entries_to_be(batch: &Batch) -> impl Iterator<Item = Entry> {
    batch.events.iter().map(|event| Entry { cursor: Cursor::END, event: Arc::clone(event) })
}

fn count_refusal(monitor: &AdapterMonitor, refusal: Refusal) -> Refusal {
    let counts = &monitor.metrics.events;
    let count = match refusal {
        Refusal::Denied(_) => &counts.denied,
        Refusal::TooLarge | Refusal::Invalid(_) | Refusal::Unreachable | Refusal::KeyReused => &counts.invalid,
        Refusal::Echo => &counts.echo,
        Refusal::Loop => &counts.looped,
        Refusal::Unavailable(_) => &counts.unavailable,
    };
    count.increment(1);
    refusal
}
