//! Where an event went. It is worked out from cursors, dead letters and the history, so that it
//! costs a delivery nothing.

mod tracer;
mod views;

use std::collections::{HashMap, HashSet};

use self::tracer::{Outcome, Tracer};
pub use self::views::{Trace, TraceDestination, TraceHop, TraceState, TraceSubject};
use super::error::{ControlError, ControlResult};
use super::services::Services;
use super::session::Session;
use crate::delivery::{DeadLetters, ended_terms_above};
use crate::log::store::{Lookup, StoreError};
use crate::log::stored::Omissions;
use crate::log::stored::tables::{OMISSIONS, UNREAD};
use crate::model::{Entry, EventId, Target};

/// Traces an event for its sender, those who may read it, and administrators. Others' subscriptions
/// are shown only to administrators and owners.
pub async fn get(session: &Session, id: EventId) -> ControlResult<Trace> {
    let services = &session.services;
    let party = session.party()?;
    let unknown = ControlError::NotFound(
        "event, or it has passed its `retain` time, or it is not yours to see",
    );
    let records = &services.log.records;
    let Some(entry) = services.log.store.find(Lookup::Id(id)).await? else {
        return Err(unknown);
    };
    let event = &entry.event;
    let is_known = event.sender.party() == Some(party)
        || services.policy.read().may_read(&session.caller, &entry);
    if !is_known && !session.caller.admin {
        return Err(unknown);
    }
    // The cursors are read first. All that explains a cursor is stored before it moves.
    let mut omissions: HashMap<Target, Omissions> = HashMap::new();
    for target in targets_past(services, &entry).await? {
        let stored = records.get(&OMISSIONS.key(&target)).await?;
        omissions.insert(target, stored.unwrap_or_default());
    }
    let letters = DeadLetters(records).of_event(entry.cursor).await?;
    let unread = records.list_with_keys(&UNREAD.all()).await?;
    let ended = ended_terms_above(records, &event.channel).await?;

    let state = services.policy.read();
    let tracer = Tracer {
        session,
        state: &state,
        entry: &entry,
        letters,
        unread: unread.into_iter().collect(),
        omissions,
    };
    let hop = |(place, (trace_state, reason)): (TraceDestination, Outcome)| {
        let may_know_reason = is_known || trace_state != TraceState::Denied;
        TraceHop {
            place: is_known.then_some(place),
            state: trace_state,
            reason: if may_know_reason { reason } else { None },
        }
    };
    let about = || TraceSubject {
        channel: event.channel.clone(),
        sender: event.sender.clone(),
        recipient: event.recipient.clone(),
        via: event.origin.link.clone(),
    };
    let destinations = tracer.hops(ended).into_iter().map(hop).collect();
    Ok(Trace {
        id,
        time: event.time,
        about: is_known.then(about),
        destinations,
    })
}

/// The destinations that may want an event, and whose cursors have passed it.
async fn targets_past(services: &Services, entry: &Entry) -> Result<Vec<Target>, StoreError> {
    let mut targets: HashSet<Target> = HashSet::new();
    services.policy.read().route(&entry.event, |target| {
        targets.insert(target.clone());
    });
    let mut past = Vec::new();
    for target in targets {
        if services.delivery.cursor_of(&target).await? >= entry.cursor {
            past.push(target);
        }
    }
    Ok(past)
}
