//! Deleting channels that were made at run time.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::timeout;

use super::error::{ControlError, ControlResult};
use super::members::Members;
use super::services::Services;
use super::session::Session;
use super::validation::check_length;
use super::{channels, members, notices};
use crate::delivery::Destination;
use crate::log::store::{Extent, StoreError};
use crate::model::{AuditAction, Channel, Cursor, Entry, Precondition, SubscriptionChange, Target};
use crate::policy::{Deletion, PolicyRecord, PolicyState, Subscription};

/// How long a deletion waits for what was published before it to go out.
const DRAIN_WITHIN: Duration = Duration::from_secs(3);

/// What deleting a channel comes to.
struct Removal {
    /// The records that take the place of its rules.
    replacements: Vec<PolicyRecord>,
    /// The subscriptions and grants at and below it.
    rights: Vec<PolicyRecord>,
    /// The settings of the channels at and below it.
    channels: Vec<PolicyRecord>,
    ended: Vec<Arc<Subscription>>,
    /// The members of each private channel.
    members: Vec<Members>,
    /// Whether its events are erased, and so no longer go to those who read from above it either.
    erases: bool,
}

/// Hides the events at and below it from readers, and removes the rules, grants and subscriptions
/// there. The names of the private channels among them are closed. `successor` tells subscribers
/// where to go instead. Returns how many deliveries that were still waiting it has cancelled.
pub async fn delete(
    session: &Session,
    channel: Channel,
    successor: Option<String>,
    expected: Precondition,
) -> ControlResult<usize> {
    check_length("successor", successor.as_deref())?;
    channels::made_by_caller(session, &channel, &expected)?;
    let _ = timeout(DRAIN_WITHIN, drain(session, &channel)).await;
    session
        .change_alone(async move |session| {
            delete_now(&session, channel, successor, &expected).await
        })
        .await
}

/// Carries out a deletion. The caller must hold the lock that keeps other changes out.
async fn delete_now(
    session: &Session,
    channel: Channel,
    successor: Option<String>,
    expected: &Precondition,
) -> ControlResult<usize> {
    let services = &session.services;
    let settings = channels::made_by_caller(session, &channel, expected)?;
    let actor = session.party()?;
    let removal = plan_removal(session, &channel)?;
    let cancelled = count_cancelled(session, &channel, removal.erases).await?;
    session.note(AuditAction::Delete, &channel);

    // In this order, neither a crash halfway nor an event that comes meanwhile is exposed.
    services.policy.record(removal.replacements).await?;
    services.policy.erase(removal.rights).await?;
    services.policy.erase(removal.channels).await?;
    close_deletions(services).await?;

    for (to, backlog) in &cancelled {
        let counts = &to.adapter.monitor.metrics.deliveries;
        counts.skipped.increment(*backlog as u64);
        tracing::warn!(%to, backlog, "a channel was deleted, and what waited from it is given up");
    }
    let erasure = erase_events(Arc::clone(services), channel);
    services.background.spawn_until_stopped(erasure);
    let change = |_: &Subscription| SubscriptionChange::Deleted {
        announced: settings.items.announce_deletion,
        successor: successor.clone(),
    };
    notices::notify_outlets(services, &removal.ended, change).await?;
    for members in removal.members {
        members::notify_of_deletion(services, members, &actor).await?;
    }
    Ok(cancelled.iter().map(|(_, backlog)| backlog).sum())
}

/// Waits for the destinations that are merely behind, and not held up. The caller's own may be
/// waiting for this.
async fn drain(session: &Session, top: &Channel) {
    let party = session.caller.party();
    let behind = destinations_of(&session.services, top, |held| held.terms.holder != party);
    session.services.delivery.drain(behind).await;
}

/// The destinations that deleting a channel would deprive of events, and of how many.
async fn count_cancelled(
    session: &Session,
    top: &Channel,
    erases: bool,
) -> ControlResult<Vec<(Arc<Destination>, usize)>> {
    let destinations = destinations_of(&session.services, top, |_| true);
    let mut cancelled = Vec::new();
    for to in destinations {
        let is_cancelled = |state: &PolicyState, entry: &Entry| {
            top.contains(&entry.event.channel)
                && (erases || !state.is_wanted_from_above(&to.target, entry, top))
        };
        let delivery = &session.services.delivery;
        let (backlog, _) = delivery.count_waiting_where(&to, is_cancelled).await?;
        if backlog > 0 {
            cancelled.push((to, backlog));
        }
    }
    Ok(cancelled)
}

fn plan_removal(session: &Session, top: &Channel) -> ControlResult<Removal> {
    let state = session.services.policy.read();
    let rules = &state.rules;
    if rules.in_file_under(top).next().is_some() || state.linked_under(top).next().is_some() {
        return Err(ControlError::Conflict(
            "the settings file now names a channel here; ask the operator".into(),
        ));
    }
    let (deletion, tombstones) = rules.plan_deletion(top, Timestamp::now());
    let actor = session.caller.party();
    let members = tombstones
        .iter()
        .map(|closed| members::members_of(&state, &closed.channel, actor.as_ref()))
        .collect();
    let subscriptions = state
        .subscriptions
        .under(top)
        .cloned()
        .map(PolicyRecord::Subscription);
    let grants = rules.grants.under(top).cloned().map(PolicyRecord::Grant);
    let channels = rules
        .made_under(top)
        .map(|(made, settings)| PolicyRecord::Channel(made.clone(), settings.clone()));
    let erases = deletion.private_through == Cursor::END;
    let mut replacements: Vec<PolicyRecord> = tombstones
        .into_iter()
        .map(PolicyRecord::Tombstone)
        .collect();
    replacements.push(PolicyRecord::Deletion(deletion));
    let ended = state
        .subscriptions
        .under(top)
        .filter(|held| !state.is_shut_out(held));
    Ok(Removal {
        erases,
        replacements,
        rights: subscriptions.chain(grants).collect(),
        channels: channels.collect(),
        ended: ended.cloned().collect(),
        members,
    })
}

/// Erases a deleted channel's private events. If this fails, the next upkeep does it.
async fn erase_events(services: Arc<Services>, deleted: Channel) {
    let deletion = {
        let state = services.policy.read();
        state.rules.deletions.get(&deleted).cloned()
    };
    if let Some(deletion) = deletion
        && let Err(error) = services.retention.erase_deleted(&deletion).await
    {
        tracing::error!(%error, "cannot erase a deleted channel's events; trying again later");
    }
}

/// A deletion starts out hiding all events to come. This ends it at the present.
pub(crate) async fn close_deletions(services: &Services) -> Result<(), StoreError> {
    let is_open = |deletion: &&Deletion| deletion.through == Cursor::END;
    let open: Vec<Deletion> = {
        let state = services.policy.read();
        let deletions = state.rules.deletions.values();
        deletions.filter(is_open).cloned().collect()
    };
    if open.is_empty() {
        return Ok(());
    }
    // After this, all that the old rules let in is behind the head.
    services.log.flush().await?;
    if let Some(shared) = services.log.store.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    let head = services.log.head();
    let close = |open: Deletion| Deletion {
        through: head,
        private_through: open.private_through.min(head),
        ..open
    };
    let closed = open.into_iter().map(close);
    let records = closed.map(PolicyRecord::Deletion).collect();
    services.policy.record(records).await
}

/// The links above a channel, and the endpoints of the chosen subscriptions above or below it.
fn destinations_of(
    services: &Services,
    top: &Channel,
    is_chosen: impl Fn(&Subscription) -> bool,
) -> Vec<Arc<Destination>> {
    let state = services.policy.read();
    let chosen = state
        .subscriptions
        .under(top)
        .chain(state.subscriptions.covering(top))
        .filter(|held| is_chosen(held));
    let endpoints = chosen
        .filter_map(|held| held.terms.endpoint.clone())
        .map(Target::Endpoint);
    let legs = state.legs.above(top).map(|route| route.target.clone());
    let targets: HashSet<Target> = endpoints.chain(legs).collect();
    targets
        .iter()
        .filter_map(|target| services.delivery.destination(target))
        .collect()
}
