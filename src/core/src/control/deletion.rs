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
use crate::log::store::StoreError;
use crate::model::{AuditAction, Channel, Cursor, Entry, Precondition, SubscriptionChange, Target};
use crate::policy::{Deletion, PolicyRecord, PolicyState, Subscription};

/// How long a deletion waits for what was published before it to go out.
const DRAIN_WITHIN: Duration = Duration::from_secs(3);

/// What deleting a channel comes to.
struct Removal {
    /// The records that take the place of its rules.
    remains: Vec<PolicyRecord>,
    belongings: Vec<PolicyRecord>,
    tables: Vec<PolicyRecord>,
    ended: Vec<Arc<Subscription>>,
    /// Of each private channel.
    members: Vec<Members>,
    /// Its events no longer go to those who read from above it either.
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
    drop(timeout(DRAIN_WITHIN, drain(session, &channel)).await);
    session
        .change_alone(async move |session| {
            let announced = channels::made_by_caller(&session, &channel, &expected)?.items.announce_deletion;
            let actor = session.party()?;
            let Removal { remains, belongings, tables, ended, members, erases } = plan_removal(&session, &channel)?;
            let cancelled = count_cancelled(&session, &channel, erases).await?;
            session.note(AuditAction::Delete, &channel);
            // In this order, neither a crash halfway nor an event that comes meanwhile is exposed.
            session.services.policy.record(remains).await?;
            session.services.policy.erase(belongings).await?;
            session.services.policy.erase(tables).await?;
            close_deletions(&session.services).await?;
            for (to, backlog) in &cancelled {
                to.adapter.monitor.metrics.deliveries.skipped.increment(*backlog as u64);
                tracing::warn!(%to, backlog, "a channel was deleted, and what waited from it is given up");
            }
            session.services.background.spawn_until_stopped(erase_events(Arc::clone(&session.services), channel));
            notices::notify_outlets(&session.services, &ended, |_| SubscriptionChange::Deleted {
                announced,
                successor: successor.clone(),
            })
            .await?;
            for members in members {
                members::notify_of_deletion(&session.services, members, &actor).await?;
            }
            Ok(cancelled.iter().map(|(_, backlog)| backlog).sum())
        })
        .await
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
        if let (backlog @ 1.., _) = session
            .services
            .delivery
            .count_waiting_where(&to, is_cancelled)
            .await?
        {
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
    let tables = rules
        .made_under(top)
        .map(|(made, settings)| PolicyRecord::Channel(made.clone(), settings.clone()));
    Ok(Removal {
        erases: deletion.private_through == Cursor::END,
        remains: tombstones
            .into_iter()
            .map(PolicyRecord::Tombstone)
            .chain([PolicyRecord::Deletion(deletion)])
            .collect(),
        belongings: subscriptions.chain(grants).collect(),
        tables: tables.collect(),
        ended: state
            .subscriptions
            .under(top)
            .filter(|held| !state.is_shut_out(held))
            .cloned()
            .collect(),
        members,
    })
}

/// If this fails, the next upkeep does it.
async fn erase_events(services: Arc<Services>, deleted: Channel) {
    let deletion = services
        .policy
        .read()
        .rules
        .deletions
        .get(&deleted)
        .cloned();
    if let Some(deletion) = deletion
        && let Err(error) = services.retention.erase_deleted(&deletion).await
    {
        tracing::error!(%error, "cannot erase a deleted channel's events; trying again later");
    }
}

/// A deletion starts out hiding all events to come. This ends it at the present.
pub(crate) async fn close_deletions(services: &Services) -> Result<(), StoreError> {
    let is_open = |deletion: &&Deletion| deletion.through == Cursor::END;
    let open: Vec<Deletion> = services
        .policy
        .read()
        .rules
        .deletions
        .values()
        .filter(is_open)
        .cloned()
        .collect();
    if open.is_empty() {
        return Ok(());
    }
    // After this, all that the old rules let in is behind the head.
    services.log.flush().await?;
    let head = services.log.head();
    let close = |open: Deletion| Deletion {
        through: head,
        private_through: open.private_through.min(head),
        ..open
    };
    services
        .policy
        .record(
            open.into_iter()
                .map(close)
                .map(PolicyRecord::Deletion)
                .collect(),
        )
        .await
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
    let targets: HashSet<Target> = endpoints
        .chain(state.legs.above(top).map(|route| route.target.clone()))
        .collect();
    targets
        .iter()
        .filter_map(|target| services.delivery.destination(target))
        .collect()
}
