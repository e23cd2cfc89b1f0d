//! Keeping what was decided at run time in step with the settings and the clock.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};

use super::codes::LONGEST_LIFE;
use super::messages::erasure;
use super::paging::PAGE;
use super::services::Services;
use super::{deletion, endpoints, members, settling};
use crate::delivery::{DeadLetters, drop_outlived, fold_checkpoints};
use crate::log::store::StoreError;
use crate::log::stored::tables::{CURSORS, FLOODS, OMISSIONS, UNREAD};
use crate::model::{Address, Channel, Cursor, Scope, Target};
use crate::policy::{Endpoint, PolicyRecord, Subscription, SubscriptionState};

/// Upkeep can be this rare, since what has ended counts as gone even before it is removed.
const EVERY: Duration = Duration::from_secs(60);
/// Pruning the history reads all of it.
const ROUNDS_BETWEEN_PRUNINGS: u32 = 60;
/// Each start of a gateway leaves some checkpoints behind.
const MAX_CHECKPOINTS: usize = 256;
/// The deletion of a message or of a private channel is remembered this long, so that a restore does not undo it.
const BACKUPS_LAST: SignedDuration = SignedDuration::from_hours(400 * 24);

/// The settings may have changed since the last run, or a crash may have cut a change short.
pub(crate) async fn follow_settings(services: &Arc<Services>) -> Result<(), StoreError> {
    let _lock = services.locks.lock_alone().await?;
    follow_rules(services).await
}

/// Brings subscriptions and endpoints into line with the rules and the people. The caller holds the lock.
pub(crate) async fn follow_rules(services: &Arc<Services>) -> Result<(), StoreError> {
    let setup = services.policy.setup();
    deletion::close_deletions(services).await?;
    members::notify_of_openings_in_file(services).await?;
    settling::settle_under(services, &Channel::root()).await?;
    let lacks_defaults = |endpoint: &&Endpoint| {
        let Some(given) = &endpoint.defaults else {
            return false;
        };
        setup.defaults.iter().any(|(name, _)| !given.contains(name))
    };
    let lacking: Vec<Address> = {
        let state = services.policy.read();
        let lacking = state.endpoints().filter(lacks_defaults);
        lacking.map(|endpoint| endpoint.address.clone()).collect()
    };
    for group in lacking.chunks(PAGE) {
        let welcome = |address| endpoints::welcome(services, address);
        try_join_all(group.iter().map(welcome)).await?;
    }
    Ok(())
}

pub(crate) async fn run(services: Arc<Services>) {
    for round in (0..ROUNDS_BETWEEN_PRUNINGS).cycle() {
        tokio::time::sleep(EVERY).await;
        // Every gateway keeps its clock, since any may become the leader.
        let now = services.log.clock.earliest();
        if services.cluster.is_leader()
            && let Err(error) = tidy(&services, now).await
        {
            tracing::error!(%error, "cannot remove what has expired; trying again later");
        }
        if round == 0
            && services.cluster.is_leader()
            && let Err(error) = prune(&services).await
        {
            tracing::error!(
                %error,
                "cannot remove the history of old deliveries; trying again later"
            );
        }
    }
}

async fn prune(services: &Services) -> Result<(), StoreError> {
    let records = &services.log.records;
    drop_outlived(records).await?;
    fold_checkpoints(records, &services.policy, MAX_CHECKPOINTS).await?;
    // Dead letters go with their events, unless a crash comes between.
    DeadLetters(records).drop_all_trimmed().await
}

pub(crate) async fn tidy(services: &Arc<Services>, now: Timestamp) -> Result<(), StoreError> {
    let _lock = services.locks.lock_alone().await?;
    deletion::close_deletions(services).await?;
    // Without the directory, a session that came by one of its addresses would look ended.
    if !services.policy.read().directory.awaits_copy() {
        services.policy.erase(expired(services, now)).await?;
    }
    services.retention.erase_redundant_marks().await?;
    endpoints::end_idle_pauses(services).await?;
    remove_unused_endpoints(services, now).await?;
    finish_deletions(services, now).await?;
    remove_spent_withdrawals(services).await
}

async fn remove_unused_endpoints(services: &Services, now: Timestamp) -> Result<(), StoreError> {
    for unused in unused_endpoints(services, now).chunks(PAGE) {
        let targets: Vec<Target> = unused
            .iter()
            .map(|it| Target::Endpoint(it.address.clone()))
            .collect();
        let records = &services.log.records;
        let mut deletions = Vec::new();
        for target in &targets {
            deletions.push(records.delete(&CURSORS.key(target)));
            deletions.push(records.delete(&UNREAD.key(target)));
            deletions.push(records.delete(&FLOODS.key(target)));
            deletions.push(records.delete(&OMISSIONS.key(target)));
        }
        try_join_all(deletions).await?;
        let endpoints = unused.iter().cloned().map(PolicyRecord::Endpoint).collect();
        services.policy.erase(endpoints).await?;
    }
    Ok(())
}

/// Erases the events of deleted channels, and forgets each deletion that hides nothing any more.
async fn finish_deletions(services: &Services, now: Timestamp) -> Result<(), StoreError> {
    let deletions: Vec<_> = {
        let state = services.policy.read();
        state.rules.deletions.values().cloned().collect()
    };
    for deletion in deletions {
        services.retention.erase_deleted(&deletion).await?;
        let was_private = deletion.private_through > Cursor::START;
        let may_be_in_backups = deletion
            .time
            .is_some_and(|time| now.duration_since(time) < BACKUPS_LAST);
        if was_private && may_be_in_backups {
            continue;
        }
        let scope = Scope::tree(deletion.channel.clone());
        let oldest = services.log.records.oldest_event_in(scope).await?;
        if oldest > deletion.through {
            let record = PolicyRecord::Deletion(deletion);
            services.policy.erase(vec![record]).await?;
        }
    }
    Ok(())
}

/// Removes the withdrawals whose events have all left the log.
async fn remove_spent_withdrawals(services: &Services) -> Result<(), StoreError> {
    let channels: Vec<Channel> = {
        let state = services.policy.read();
        state.withdrawals.channels().cloned().collect()
    };
    for channel in channels {
        let scope = Scope::exact(channel.clone());
        let oldest = services.log.records.oldest_event_in(scope).await?;
        let spent = {
            let state = services.policy.read();
            let withdrawals = state.withdrawals.before(&channel, oldest);
            withdrawals.map(PolicyRecord::Withdrawal).collect()
        };
        services.policy.erase(spent).await?;
    }
    Ok(())
}

fn expired(services: &Services, now: Timestamp) -> Vec<PolicyRecord> {
    let state = services.policy.read();
    let was_never_confirmed = |held: &Subscription| {
        let endpoint = held
            .terms
            .endpoint
            .as_ref()
            .and_then(|address| state.endpoint(address));
        held.state == SubscriptionState::Pending
            && endpoint
                .is_some_and(|endpoint| has_code_expired(endpoint.asked.max(held.changed), now))
            && state.surely_awaits_confirmation(held)
    };
    let subscriptions = state
        .subscriptions
        .all()
        .filter(|held| held.has_ended(now) || was_never_confirmed(held));
    let tokens = state
        .directory
        .issued
        .values()
        .filter(|issued| !state.directory.is_live(issued, now));
    let mut records: Vec<PolicyRecord> = subscriptions
        .cloned()
        .map(PolicyRecord::Subscription)
        .collect();
    records.extend(tokens.cloned().map(PolicyRecord::Token));
    records.extend(erasure::outlived(&state, BACKUPS_LAST, now));
    records
}

fn unused_endpoints(services: &Services, now: Timestamp) -> Vec<Endpoint> {
    let state = services.policy.read();
    let is_subscribed = |address: &Address| state.subscriptions.count_delivered_to(address) > 0;
    // Notices find a person's outlets by way of their own address.
    let in_use = state
        .endpoints()
        .filter(|endpoint| is_subscribed(&endpoint.address));
    let people: HashSet<Address> = in_use
        .map(|endpoint| state.person_at(&endpoint.address))
        .collect();
    let is_busy = |address: &Address| {
        let destination = services.delivery.destinations.at(address);
        destination.is_some_and(|destination| destination.is_busy())
    };
    let is_unused = |endpoint: &&Endpoint| {
        endpoint.defaults.is_none()
            && has_code_expired(endpoint.asked, now)
            && !people.contains(&endpoint.address)
            && !is_subscribed(&endpoint.address)
            && !is_busy(&endpoint.address)
    };
    state.endpoints().filter(is_unused).cloned().collect()
}

fn has_code_expired(sent: Timestamp, now: Timestamp) -> bool {
    sent.checked_add(LONGEST_LIFE).is_ok_and(|end| end < now)
}
