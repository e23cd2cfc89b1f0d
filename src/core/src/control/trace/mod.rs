//! Where an event went. It is worked out from cursors, dead letters and the history, so that it
//! costs a delivery nothing.

mod tracer;
mod views;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use self::tracer::{Outcome, Tracer};
pub use self::views::{Trace, TraceDestination, TraceHop, TraceState, TraceSubject};
use super::error::{ControlError, ControlResult};
use super::services::Services;
use super::session::Session;
use crate::delivery::{DeadLetters, ended_terms_above};
use crate::log::store::{Lookup, StoreError};
use crate::log::stored::Omissions;
use crate::log::stored::tables::{OMISSIONS, UNREAD};
use crate::model::{Entry, Event, EventId, Leg, Target};

/// Traces an event for its sender, those who may read it, and administrators. Others' subscriptions
/// are shown only to administrators and owners.
pub async fn get(session: &Session, id: EventId) -> ControlResult<Trace> {
    let services = &session.services;
    let party = session.party()?;
    let unknown = ControlError::NotFound(
        "event, or it has passed its `retain` time, or it is not yours to see",
    );
    let found = services.log.store.find(Lookup::Id(id)).await?;
    let is_traced = |entry: &Entry| {
        let event = &entry.event;
        let is_sent_as_such = event.has_words() || event.amendment().is_some();
        is_sent_as_such && !services.policy.read().erasures.hide(event)
    };
    let Some(entry) = found.filter(is_traced) else {
        return Err(unknown);
    };
    let event = &entry.event;
    let is_known = event.sender.party() == Some(party)
        || services.policy.read().may_read(&session.caller, &entry);
    if !is_known && !session.caller.admin {
        return Err(unknown);
    }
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
    let hops = hops_of(session, &entry).await?.into_iter();
    let shown = hops.filter_map(|(place, outcome)| Some((place?, outcome)));
    let destinations = shown.map(hop).collect();
    Ok(Trace {
        id,
        time: event.time,
        about: is_known.then(about),
        destinations,
    })
}

/// Names the places that have an event, as far as the caller may know of them, and counts the others.
pub(crate) async fn received(
    session: &Session,
    entry: &Entry,
) -> Result<(Vec<TraceDestination>, usize), StoreError> {
    let is_known = session.caller.party() == entry.event.sender.party()
        || session
            .services
            .policy
            .read()
            .may_read(&session.caller, entry);
    let mut named = Vec::new();
    let mut others = 0;
    let hops = hops_of(session, entry).await?.into_iter();
    let delivered = hops.filter(|(_, (trace_state, _))| *trace_state == TraceState::Delivered);
    let sources = sources_of(session, &entry.event);
    for place in sources.into_iter().chain(delivered.map(|(place, _)| place)) {
        match place {
            Some(place) if is_known => named.push(place),
            _ => others += 1,
        }
    }
    Ok((named, others))
}

/// The classes, rooms or other remotes that an event may have come from. One that is no longer linked has no name.
fn sources_of(session: &Session, event: &Event) -> Vec<Option<TraceDestination>> {
    let Some(link) = &event.origin.link else {
        return Vec::new();
    };
    let setup = session.services.policy.setup();
    let mut legs: Vec<&Arc<Leg>> = setup.legs.iter().filter(|leg| leg.link == *link).collect();
    legs.retain(|leg| leg.nearest_above(&event.channel).is_some());
    if legs.iter().any(|leg| !leg.is_on_demand) {
        legs.retain(|leg| !leg.is_on_demand);
    }
    if legs.is_empty() {
        return vec![None];
    }
    let place_of = |leg: &Arc<Leg>| {
        let remote = if session.caller.admin {
            leg.shown_remote()
        } else {
            leg.remote_without_secrets()
        };
        Some(TraceDestination::Link {
            link: link.clone(),
            remote,
        })
    };
    legs.into_iter().map(place_of).collect()
}

/// A destination has no name here if the caller may not know of it.
async fn hops_of(
    session: &Session,
    entry: &Entry,
) -> Result<Vec<(Option<TraceDestination>, Outcome)>, StoreError> {
    let services = &session.services;
    let records = &services.log.records;
    // The cursors are read first. All that explains a cursor is stored before it moves.
    let mut omissions: HashMap<Target, Omissions> = HashMap::new();
    for target in targets_past(services, entry).await? {
        let stored = records.get(&OMISSIONS.key(&target)).await?;
        omissions.insert(target, stored.unwrap_or_default());
    }
    let letters = DeadLetters(records).of_event(entry.cursor).await?;
    let unread = records.list_with_keys(&UNREAD.all()).await?;
    let ended = ended_terms_above(records, &entry.event.channel).await?;
    let state = services.policy.read();
    let tracer = Tracer {
        session,
        state: &state,
        entry,
        letters,
        unread: unread.into_iter().collect(),
        omissions,
    };
    Ok(tracer.hops(ended))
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
