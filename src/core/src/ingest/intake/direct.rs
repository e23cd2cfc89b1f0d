//! What people and programs publish themselves, by no link.

use std::sync::Arc;

use futures::future;

use super::Intake;
use super::files::attach;
use super::personals::Whereabouts;
use crate::ingest::references::{Placement, Referent, Sent};
use crate::ingest::submission::Durability;
use crate::ingest::{
    Accepted, Dedupe, Draft, Listeners, Reachability, Reference, Refusal, Submission, Verdict,
};
use crate::log::store::{Batch, StoreError};
use crate::model::{
    Channel, Cursor, Digest, Entry, Event, EventId, Metadata, Origin, Party, Sender, Trail,
};
use crate::policy::{Actor, Caller, PolicyState};

const MAX_BATCH: usize = 1000;
/// Each costs a look at the store.
const MAX_REFERENCES: usize = 100;

impl Intake {
    pub(crate) fn publish(
        &self,
        caller: &Caller,
        channel: &Channel,
        mut submission: Submission,
        whereabouts: Whereabouts,
    ) -> Verdict {
        if let Err(refusal) = self.require_no_flood_of_repeats(caller, &submission) {
            return self.refuse(refusal);
        }
        let mut uploads = Vec::new();
        for draft in &mut submission.drafts {
            uploads.extend(attach(&mut draft.uploads, &mut draft.content));
        }
        // A file is kept only until the verdict, unless its event is stored by then.
        if !uploads.is_empty() {
            submission.durability = Durability::Synced;
        }
        self.holding(uploads, || {
            if self.must_subscribe_first(caller, channel, &submission, &whereabouts) {
                self.subscribe_and_publish(caller.clone(), channel.clone(), submission, whereabouts)
            } else {
                self.publish_attached(caller, channel, submission)
            }
        })
    }

    fn must_subscribe_first(
        &self,
        caller: &Caller,
        channel: &Channel,
        submission: &Submission,
        whereabouts: &Whereabouts,
    ) -> bool {
        let Submission {
            drafts,
            reachability,
            ..
        } = submission;
        if drafts.iter().all(|draft| draft.recipient.is_none()) {
            return false;
        }
        let state = self.policy.read();
        let lacking =
            self.lacking_subscriptions(&state, caller, channel, drafts, *reachability, whereabouts);
        !lacking.is_empty() || self.first_contacts.is_busy()
    }

    /// It runs as a task, since a turn must end, and memory must agree with the store, even if the caller hangs up.
    fn subscribe_and_publish(
        &self,
        caller: Caller,
        channel: Channel,
        submission: Submission,
        whereabouts: Whereabouts,
    ) -> Verdict {
        let intake = self.clone();
        let turn = self.first_contacts.take_turn();
        let task = tokio::spawn(async move {
            let turn = turn.await;
            let lacking = intake.lacking_subscriptions(
                &intake.policy.read(),
                &caller,
                &channel,
                &submission.drafts,
                submission.reachability,
                &whereabouts,
            );
            let subscribed = intake.subscribe_lacking(&caller, lacking).await;
            subscribed.map_err(|refusal| intake.count_refused(refusal))?;
            let verdict = intake.publish_attached(&caller, &channel, submission);
            drop(turn);
            verdict.await
        });
        Box::pin(async move { task.await.map_err(StoreError::failed)? })
    }

    fn publish_attached(
        &self,
        caller: &Caller,
        channel: &Channel,
        submission: Submission,
    ) -> Verdict {
        if submission
            .drafts
            .iter()
            .all(|draft| draft.reference.is_none())
        {
            return self.publish_placed(
                &self.policy.read(),
                caller,
                channel,
                submission,
                Vec::new(),
            );
        }
        let intake = self.clone();
        let actor = Actor::direct(caller.clone());
        let channel = channel.clone();
        Box::pin(async move { intake.publish_referring(&actor, &channel, submission).await })
    }

    async fn publish_referring(
        &self,
        actor: &Actor,
        channel: &Channel,
        submission: Submission,
    ) -> Result<Accepted, Refusal> {
        let found = self.referents(actor, channel, &submission).await;
        let referents = found.map_err(|refusal| self.count_refused(refusal))?;
        let corrected =
            corrected_once(&referents).map_err(|refusal| self.count_refused(refusal))?;
        let verdict = {
            let state = self.policy.read();
            match place_all(&state, actor, channel, &submission.drafts, referents) {
                Ok(placements) => {
                    self.publish_placed(&state, &actor.caller, channel, submission, placements)
                }
                Err(refusal) => self.refuse(refusal),
            }
        };
        let accepted = verdict.await?;
        self.erase_late_corrections(corrected).await?;
        Ok(accepted)
    }

    async fn referents(
        &self,
        actor: &Actor,
        channel: &Channel,
        submission: &Submission,
    ) -> Result<Vec<Option<Referent>>, Refusal> {
        check_count(submission.drafts.len(), &submission.dedupe)?;
        let references = distinct_references(&submission.drafts)?;
        let mut found = Vec::new();
        for reference in &references {
            found.push(self.finder(actor).referent(reference, channel).await?);
        }
        let referent_of = |draft: &Draft| {
            let index = references
                .iter()
                .position(|it| draft.reference.as_ref() == Some(it))?;
            found.get(index)?.clone()
        };
        Ok(submission.drafts.iter().map(referent_of).collect())
    }

    /// `placements` is empty, or has an element for each draft.
    fn publish_placed(
        &self,
        state: &PolicyState,
        caller: &Caller,
        channel: &Channel,
        submission: Submission,
        placements: Vec<Option<Placement>>,
    ) -> Verdict {
        let Submission {
            drafts,
            dedupe,
            durability,
            reachability,
        } = submission;
        let has_own_ids = matches!(dedupe, Dedupe::NativeIds(_));
        let batches = match self.direct_batches(state, caller, channel, drafts, dedupe, placements)
        {
            Ok(batches) => batches,
            Err(refusal) => return self.refuse(refusal),
        };
        let is_heard = match check_reachability(state, &batches, reachability) {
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
        let drafts = vec![draft];
        let lacking = self.lacking_subscriptions(
            &state,
            caller,
            channel,
            &drafts,
            Reachability::Now,
            &Whereabouts::new(),
        );
        let batches =
            self.direct_batches(&state, caller, channel, drafts, Dedupe::None, Vec::new())?;
        let entries: Vec<Entry> = prospective_entries(&batches).collect();
        let consumers = entries.iter().flat_map(|entry| state.consumers_of(entry));
        let endpoints = consumers
            .filter_map(|held| held.terms.endpoint.clone())
            .collect();
        Ok(Listeners {
            any: !lacking.is_empty() || entries.iter().any(|entry| state.is_awaited(entry)),
            endpoints,
        })
    }

    /// There is one batch, unless each draft has its own id. Dedupe keys go by the channel that was addressed, so that
    /// a repeat is known wherever the first has moved.
    fn direct_batches(
        &self,
        state: &PolicyState,
        caller: &Caller,
        addressed: &Channel,
        drafts: Vec<Draft>,
        dedupe: Dedupe,
        placements: Vec<Option<Placement>>,
    ) -> Result<Vec<Batch>, Refusal> {
        let channel = &common_channel(addressed, &placements)?;
        let metadata = self.authorize(state, caller, channel)?;
        check_count(drafts.len(), &dedupe)?;
        let mut placements = placements.into_iter();
        let mut batches = Vec::new();
        for group in dedupe.into_groups(caller, drafts) {
            let mut events = Vec::with_capacity(group.drafts.len());
            for draft in group.drafts {
                let mut event =
                    self.direct_event(caller.shown(), channel, draft, metadata.clone())?;
                if let Some(placement) = placements.next().flatten() {
                    placement.apply(&mut event);
                }
                events.push(event);
            }
            let dedupe = group.key.map(|key| self.dedupe_key(addressed, key));
            batches.push(Batch {
                events,
                dedupe,
                fingerprint: group.fingerprint,
            });
        }
        Ok(batches)
    }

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
            program: draft.program,
            aliases: std::mem::take(&mut draft.aliases),
            ..Origin::of(trail)
        };
        self.build(id, sender, channel.clone(), draft, origin, metadata)
    }
}

fn distinct_references(drafts: &[Draft]) -> Result<Vec<&Reference>, Refusal> {
    let mut references = Vec::new();
    for draft in drafts {
        let Some(reference) = &draft.reference else {
            continue;
        };
        if matches!(reference, Reference::Replaces(_)) && draft.ttl.is_some() {
            return Err(Refusal::invalid(
                "a correction lasts as long as its message; leave out its `ttl`",
            ));
        }
        if !references.contains(&reference) {
            references.push(reference);
        }
        if references.len() > MAX_REFERENCES {
            return Err(Refusal::invalid(format!(
                "one request may name {MAX_REFERENCES} earlier messages; send fewer at a time"
            )));
        }
    }
    Ok(references)
}

/// Gives the messages that are corrected. The limit on corrections counts only those that are stored.
fn corrected_once(referents: &[Option<Referent>]) -> Result<Vec<EventId>, Refusal> {
    let mut corrected = Vec::new();
    for id in referents.iter().flatten().filter_map(Referent::replaced) {
        if corrected.contains(&id) {
            return Err(Refusal::invalid(
                "one request may correct a message once; send only the last text",
            ));
        }
        corrected.push(id);
    }
    Ok(corrected)
}

fn place_all(
    state: &PolicyState,
    actor: &Actor,
    channel: &Channel,
    drafts: &[Draft],
    referents: Vec<Option<Referent>>,
) -> Result<Vec<Option<Placement>>, Refusal> {
    let place = |(draft, referent): (&Draft, Option<Referent>)| {
        let sent = Sent {
            channel,
            within: channel,
            recipient: draft.recipient.as_ref(),
            signed_reference: draft.content.jws.as_ref().and(draft.reference.as_ref()),
        };
        referent
            .map(|referent| referent.place(state, actor, sent))
            .transpose()
    };
    drafts.iter().zip(referents).map(place).collect()
}

/// The store takes a submission whole or not at all, and can promise that only on one channel.
fn common_channel(
    addressed: &Channel,
    placements: &[Option<Placement>],
) -> Result<Channel, Refusal> {
    let mut channels = placements.iter().map(|placement| match placement {
        Some(placement) => &placement.channel,
        None => addressed,
    });
    let first = channels.next().unwrap_or(addressed);
    if channels.any(|other| other != first) {
        return Err(Refusal::invalid(
            "these events belong on different channels; send each reply or correction by itself",
        ));
    }
    Ok(first.clone())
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
    let mut recipients = batches
        .iter()
        .flat_map(|batch| &batch.events)
        .filter_map(|event| event.recipient.as_ref());
    if recipients.any(|recipient| state.directory.is_disabled(recipient)) {
        return Err(Refusal::Unreachable);
    }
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
            if state.directory.awaits_copy() {
                return Err(StoreError::AwaitsDirectory.into());
            }
            return Err(Refusal::Unreachable);
        }
        is_heard |= is_reached;
    }
    Ok(is_heard)
}

/// A recipient is reached by a subscription, or can come and read with a token.
fn has_way_to(state: &PolicyState, recipient: &Party, channel: &Channel) -> bool {
    if state.directory.is_disabled(recipient) {
        return false;
    }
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
