//! The one way into the log: rules, limits and loop control, then the store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{self, BoxFuture, FutureExt};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::adapter_state::AdapterState;
use crate::audit::Deed;
use crate::event::Handling;
use crate::gateway::Core;
use crate::reserved::chat_channel;
use crate::rules::{Action, Decision};
use crate::state::State;
use crate::store::{Batch, Cursor, Entry, Receipt, StoreError};
use crate::subscription::Subscription;
use crate::traffic::Traffic;
use crate::{
    Address, Audience, Caller, Channel, ChannelError, Claim, Content, Depth, Digest, Event, EventId, Leg, Origin,
    Party, Payload, Sender, Standing, Trail,
};

/// Room for the largest message of any protocol twice: as text and as its original.
const MAX_EVENT_BYTES: usize = 1024 * 1024;
const MAX_BATCH: usize = 1000;

/// An event as its sender gives it.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Draft {
    pub content: Content,
    pub recipient: Option<Party>,
    /// After this long it is neither delivered nor read.
    pub ttl: Option<Duration>,
    /// The time that its protocol gave it.
    pub sent: Option<Timestamp>,
    /// See [`Origin::program`].
    pub program: Option<Digest>,
    /// Set if its sender is a gateway.
    pub trail: Option<Trail>,
}

/// A message that came in by a link. The serde form is the stored format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Inbound {
    /// The part of the channel's path that travelled with the message.
    pub path: Channel,
    /// Only what the link says in its own name is ever stored in this form.
    #[serde(skip)]
    pub author: Option<Claim>,
    pub content: Content,
    /// The time that its protocol gave it.
    pub sent: Option<Timestamp>,
    /// What identifies it in its protocol. A second message with this id is dropped.
    pub native_id: Option<Digest>,
    pub trail: Option<Trail>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// Answered after the sync.
    Synced,
    /// Answered at once, and lost if the gateway crashes first.
    Ephemeral,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Accepted {
    Stored(Vec<Receipt>),
    /// On disk by an earlier try.
    Repeated(Vec<Receipt>),
    Queued(Vec<EventId>),
}

impl Accepted {
    pub fn first_id(&self) -> Option<EventId> {
        match self {
            Self::Stored(receipts) | Self::Repeated(receipts) => receipts.first().map(|receipt| receipt.id),
            Self::Queued(ids) => ids.first().copied(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("not allowed: {0}")]
    Denied(String),
    #[error("an event may hold {MAX_EVENT_BYTES} bytes; send less")]
    TooLarge,
    #[error("{0}")]
    Invalid(String),
    #[error("nobody of that name takes personal messages here; check the name, or ask them to subscribe")]
    Unreachable,
    #[error("that key was used for another request; choose a new key for each")]
    KeyReused,
    #[error("this gateway sent it")]
    Echo,
    #[error("it has passed this gateway before, or too many others")]
    Loop,
    #[error("{0}; try again")]
    Unavailable(StoreError),
}

impl Refusal {
    /// Whether the trouble is ours, so that the sender must not be told that it was taken.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        if matches!(error, StoreError::TooLarge(_)) {
            Self::Invalid(error.to_string())
        } else {
            Self::Unavailable(error)
        }
    }
}

impl From<ChannelError> for Refusal {
    fn from(error: ChannelError) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// What became of a submission. Its place in the log is fixed before this is awaited.
pub type Verdict = BoxFuture<'static, Result<Accepted, Refusal>>;

/// Who would get an event at this moment.
#[derive(Debug)]
pub struct Listeners {
    /// Whether any subscription or link would, in any protocol.
    pub any: bool,
    pub endpoints: BTreeSet<Address>,
}

/// Takes events in on behalf of one adapter. The rules cannot change between its asking them and
/// an event's taking its place in the log.
pub(crate) struct Intake<'a> {
    pub(crate) core: &'a Core,
    pub(crate) adapter: &'a Arc<AdapterState>,
}

impl Intake<'_> {
    pub(crate) fn publish(
        &self,
        caller: &Caller,
        channel: &Channel,
        drafts: Vec<Draft>,
        idempotency_key: Option<&[u8]>,
        durability: Durability,
    ) -> Verdict {
        let state = self.core.state.read();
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
        let state = self.core.state.read();
        let batch = self.direct_batch(&state, caller, channel, drafts, Some(key));
        let fingerprint = (!is_nameless).then_some(fingerprint);
        self.store(batch.map(|batch| Batch { fingerprint, ..batch }), Durability::Synced, None)
    }

    pub(crate) fn publish_each(&self, caller: &Caller, channel: &Channel, keyed: Vec<(Draft, Vec<u8>)>) -> Verdict {
        let state = self.core.state.read();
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
        let (state, channel) = (self.core.state.read(), chat_channel());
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
        let (state, is_personal) = (self.core.state.read(), draft.recipient.is_some());
        let batch = self.direct_batch(&state, caller, channel, vec![draft], Some(native_id.as_bytes()));
        let is_awaited = batch.iter().flat_map(entries_to_be).any(|entry| state.is_awaited(&entry));
        let batch =
            batch.and_then(|batch| if is_personal && !is_awaited { Err(Refusal::Unreachable) } else { Ok(batch) });
        (self.store(batch, Durability::Synced, None), is_awaited)
    }

    pub(crate) fn listeners(&self, caller: &Caller, channel: &Channel, draft: Draft) -> Result<Listeners, Refusal> {
        let state = self.core.state.read();
        let entries = Vec::from_iter(entries_to_be(&self.direct_batch(&state, caller, channel, vec![draft], None)?));
        let takers = entries.iter().flat_map(|entry| state.takers_of(entry));
        let endpoints = takers.filter_map(|held| held.terms.endpoint.clone()).collect();
        Ok(Listeners { any: entries.iter().any(|entry| state.is_awaited(entry)), endpoints })
    }

    pub(crate) fn relay(&self, channel: &Channel, document: Payload, native_id: Digest) -> Verdict {
        let state = self.core.state.read();
        let handling = Handling { is_relayed: true, ..state.rules.handling_on(channel) };
        let draft = Draft { content: Content { payload: Some(document), ..Content::default() }, ..Draft::default() };
        let event = self.core.original(&Sender::gateway(), channel, draft, handling);
        let dedupe = Some(self.dedupe_key(channel, native_id));
        self.store(
            event.map(|event| Batch { events: vec![event], dedupe, fingerprint: None }),
            Durability::Synced,
            None,
        )
    }

    pub(crate) fn take_in(&self, leg: &Leg, inbound: Inbound) -> Verdict {
        let state = self.core.state.read();
        let batch = self.linked_batch(&state, leg, inbound);
        // The author is not there to be told, so the operator is.
        if let Err(refusal @ (Refusal::Denied(_) | Refusal::TooLarge | Refusal::Invalid(_))) = &batch {
            self.adapter.note_link_refusal(leg, refusal.to_string());
        }
        self.store(batch, Durability::Synced, self.adapter.health.traffic_of(&leg.id))
    }

    pub(crate) fn may_take_in(&self, leg: &Leg, path: &Channel) -> Result<(), Refusal> {
        let state = self.core.state.read();
        let caller = self.caller_by(&state, leg, None);
        state.authorize(&caller, &leg.channel_for(path)?).map(drop).map_err(|decision| denial(&caller, &decision))
    }

    fn caller_by(&self, state: &State, leg: &Leg, author: Option<Claim>) -> Caller {
        let mut caller = match author {
            Some(claim) => state.directory.identify(claim),
            None => Caller::link(&leg.link),
        };
        caller.link = Some(leg.link.clone());
        // Another gateway may name an author of any protocol.
        caller.via = self.adapter.reach.map(|reach| reach.scheme);
        caller
    }

    fn direct_batch(
        &self,
        state: &State,
        caller: &Caller,
        channel: &Channel,
        drafts: Vec<Draft>,
        idempotency_key: Option<&[u8]>,
    ) -> Result<Batch, Refusal> {
        let handling =
            self.authorize(state, caller, channel).map_err(|decision| Refusal::Denied(decision.for_caller()))?;
        if !(1..=MAX_BATCH).contains(&drafts.len()) {
            return Err(Refusal::Invalid(format!("send from 1 to {MAX_BATCH} events at a time")));
        }
        let event = |draft: Draft| self.core.original(caller.shown(), channel, draft, handling.clone());
        let dedupe = idempotency_key.map(|key| {
            // Callers without a name may share an address, and choose the same key for different words.
            let words = drafts.iter().filter(|_| caller.party().is_none()).map(|draft| draft.content.text.as_bytes());
            let parts = Vec::from_iter([caller.sender.address.as_str().as_bytes(), key].into_iter().chain(words));
            self.dedupe_key(channel, Digest::of(&parts))
        });
        Ok(Batch { events: drafts.into_iter().map(event).collect::<Result<_, _>>()?, dedupe, fingerprint: None })
    }

    fn linked_batch(&self, state: &State, leg: &Leg, inbound: Inbound) -> Result<Batch, Refusal> {
        let Inbound { path, author, content, sent, native_id, trail } = inbound;
        let id = EventId::generate();
        let original = || Trail::of_original(native_id.unwrap_or(Digest::of(&[id.as_bytes()])));
        let trail = trail.unwrap_or_else(original).pass(self.core.id)?;

        let channel = leg.channel_for(&path)?;
        let caller = self.caller_by(state, leg, author);
        let handling = self.authorize(state, &caller, &channel).map_err(|decision| denial(&caller, &decision))?;

        let dedupe = native_id.map(|native| self.dedupe_key(&channel, native));
        let origin = Origin { time: sent, link: Some(leg.link.clone()), program: None, trail };
        let event = build(id, caller.shown(), channel, Draft { content, ..Draft::default() }, origin, handling)?;
        if self.core.sightings.lock().is_copy(&event.channel, &leg.link, &event.origin.trail, native_id) {
            return Err(Refusal::Loop);
        }
        Ok(Batch { events: vec![event], dedupe, fingerprint: None })
    }

    fn authorize(&self, state: &State, caller: &Caller, channel: &Channel) -> Result<Handling, Decision> {
        let handling =
            state.authorize(caller, channel).inspect_err(|_| self.core.note_refusal(caller, Deed::Publish, channel))?;
        Ok(Handling { came_by: Some(self.adapter.protocol.into()), ..handling })
    }

    fn dedupe_key(&self, channel: &Channel, id: Digest) -> Digest {
        Digest::of(&[self.adapter.id.as_name().as_str().as_bytes(), channel.key().as_bytes(), id.as_bytes()])
    }

    fn store(&self, batch: Result<Batch, Refusal>, durability: Durability, leg: Option<Arc<Traffic>>) -> Verdict {
        let adapter = Arc::clone(self.adapter);
        let fingerprint = batch.as_ref().ok().and_then(|batch| batch.fingerprint);
        let queued = batch.and_then(|batch| {
            self.core.require_current()?;
            let ids: Vec<EventId> = batch.events.iter().map(|event| event.id).collect();
            Ok((ids, self.core.store.append(batch)?))
        });
        match (queued, durability) {
            (Err(refusal), _) => future::ready(Err(count_refusal(&adapter, refusal))).boxed(),
            (Ok((ids, _)), Durability::Ephemeral) => {
                adapter.meters.events.accepted.increment(ids.len() as u64);
                adapter.traffic.count_in(ids.len());
                future::ready(Ok(Accepted::Queued(ids))).boxed()
            }
            (Ok((ids, synced)), Durability::Synced) => Box::pin(async move {
                let appended = synced.await.map_err(|error| count_refusal(&adapter, error.into()))?;
                if appended.first_fingerprint.zip(fingerprint).is_some_and(|(first, ours)| first != ours) {
                    return Err(count_refusal(&adapter, Refusal::KeyReused));
                }
                let counts = &adapter.meters.events;
                let count = if appended.repeat { &counts.repeat } else { &counts.accepted };
                count.increment(ids.len() as u64);
                if !appended.repeat {
                    leg.iter().chain([&adapter.traffic]).for_each(|traffic| traffic.count_in(ids.len()));
                }
                Ok(if appended.repeat { Accepted::Repeated } else { Accepted::Stored }(appended.receipts))
            }),
        }
    }
}

impl State {
    pub(crate) fn authorize(&self, caller: &Caller, channel: &Channel) -> Result<Handling, Decision> {
        let decide = |caller: &Caller| self.rules.decide(caller, Action::Publish, channel).required();
        let as_subscriber = |refusal: Decision| match self.is_subscriber(caller, channel) {
            true => decide(&Caller { is_subscriber: true, ..caller.clone() }),
            false => Err(refusal),
        };
        decide(caller).or_else(as_subscriber)?;
        Ok(self.rules.handling_on(channel))
    }

    fn is_subscriber(&self, caller: &Caller, channel: &Channel) -> bool {
        let (party, now) = (caller.party(), Timestamp::now());
        let is_live = |held: &Arc<Subscription>| {
            matches!(held.standing, Standing::Active | Standing::Paused)
                && held.terms.audience == Audience::Broadcast
                && held.terms.scope.covers(channel)
                && !held.has_ended(now)
        };
        party.is_some_and(|party| self.subscriptions.held_by(&party).any(is_live))
            && self.rules.decide(caller, Action::Subscribe(Depth::Exact), channel).allows()
    }
}

impl Core {
    /// An event that came by no link.
    pub(crate) fn original(
        &self,
        sender: &Sender,
        channel: &Channel,
        mut draft: Draft,
        handling: Handling,
    ) -> Result<Arc<Event>, Refusal> {
        let id = EventId::generate();
        let trail =
            draft.trail.take().unwrap_or_else(|| Trail::of_original(Digest::of(&[id.as_bytes()]))).pass(self.id)?;
        let origin = Origin { time: draft.sent, link: None, program: draft.program, trail };
        build(id, sender, channel.clone(), draft, origin, handling)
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

fn build(
    id: EventId,
    sender: &Sender,
    channel: Channel,
    draft: Draft,
    origin: Origin,
    handling: Handling,
) -> Result<Arc<Event>, Refusal> {
    let Draft { content, recipient, ttl, .. } = draft;
    // A relayed document is bounded where it is fetched.
    if content.size() > MAX_EVENT_BYTES && !handling.is_relayed {
        return Err(Refusal::TooLarge);
    }
    if content.tags.len() > Content::MAX_TAGS {
        return Err(Refusal::Invalid(format!("an event may have {} tags; use fewer", Content::MAX_TAGS)));
    }
    let time = Timestamp::now();
    let expires = ttl
        .map(|ttl| time.checked_add(ttl))
        .transpose()
        .map_err(|_| Refusal::Invalid("the `ttl` reaches past the end of the calendar; leave it out".into()))?;
    Ok(Arc::new(Event { id, time, channel, sender: sender.clone(), recipient, expires, content, origin, handling }))
}

pub(crate) fn count_refusal(adapter: &AdapterState, refusal: Refusal) -> Refusal {
    let counts = &adapter.meters.events;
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
