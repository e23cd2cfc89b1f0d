//! Keeping what was decided at run time in step with the settings and the clock.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};

use super::codes::LONGEST_LIFE;
use super::paging::PAGE;
use super::services::Services;
use super::{deletion, endpoints, members, settling};
use crate::delivery::drop_outlived;
use crate::log::store::StoreError;
use crate::log::stored::tables::{CURSORS, OMISSIONS, UNREAD};
use crate::model::{Address, Channel, Cursor, Scope, Target};
use crate::policy::{Endpoint, PolicyRecord, Subscription, SubscriptionState};

/// Only tidies: what has ended counts as gone from that moment.
const EVERY: Duration = Duration::from_secs(60);
/// Pruning the history reads all of it.
const ROUNDS_BETWEEN_PRUNINGS: u32 = 60;
/// A private channel's deletion is remembered this long, so that a restore can hide its events
/// again.
const BACKUPS_LAST: SignedDuration = SignedDuration::from_hours(400 * 24);

/// The settings may have changed since the last run, or a crash may have cut a change short.
pub(crate) async fn follow_settings(services: &Arc<Services>) -> Result<(), StoreError> {
    let setup = services.policy.setup();
    let _lock = services.locks.lock_alone().await?;
    deletion::close_deletions(services).await?;
    members::notify_of_openings_in_file(services).await?;
    settling::settle_under(services, &Channel::root()).await?;
    let lacks_defaults = |endpoint: &&Endpoint| {
        endpoint
            .defaults
            .as_ref()
            .is_some_and(|given| setup.defaults.iter().any(|(name, _)| !given.contains(name)))
    };
    let lacking: Vec<Address> = services
        .policy
        .read()
        .endpoints()
        .filter(lacks_defaults)
        .map(|endpoint| endpoint.address.clone())
        .collect();
    for group in lacking.chunks(PAGE) {
        try_join_all(
            group
                .iter()
                .map(|address| endpoints::welcome(services, address)),
        )
        .await?;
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
            && let Err(error) = drop_outlived(&services.log.records).await
        {
            tracing::error!(%error, "cannot remove the history of old subscriptions; trying again later");
        }
    }
}

pub(crate) async fn tidy(services: &Arc<Services>, now: Timestamp) -> Result<(), StoreError> {
    let _lock = services.locks.lock_alone().await?;
    deletion::close_deletions(services).await?;
    services.policy.erase(expired(services, now)).await?;
    endpoints::end_idle_pauses(services).await?;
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
            deletions.push(records.delete(&OMISSIONS.key(target)));
        }
        try_join_all(deletions).await?;
        services
            .policy
            .erase(unused.iter().cloned().map(PolicyRecord::Endpoint).collect())
            .await?;
    }
    let deletions: Vec<_> = services
        .policy
        .read()
        .rules
        .deletions
        .values()
        .cloned()
        .collect();
    for deletion in deletions {
        services.retention.erase_deleted(&deletion).await?;
        let may_be_in_backups = deletion.private_through > Cursor::START
            && deletion
                .time
                .is_some_and(|time| now.duration_since(time) < BACKUPS_LAST);
        if !may_be_in_backups
            && services
                .log
                .records
                .oldest_event_in(Scope::tree(deletion.channel.clone()))
                .await?
                > deletion.through
        {
            services
                .policy
                .erase(vec![PolicyRecord::Deletion(deletion)])
                .await?;
        }
    }
    let channels: Vec<Channel> = services
        .policy
        .read()
        .withdrawals
        .channels()
        .cloned()
        .collect();
    for channel in channels {
        let oldest = services
            .log
            .records
            .oldest_event_in(Scope::exact(channel.clone()))
            .await?;
        let spent = services
            .policy
            .read()
            .withdrawals
            .before(&channel, oldest)
            .map(PolicyRecord::Withdrawal)
            .collect();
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
            && endpoint.is_some_and(|endpoint| is_past_codes(endpoint.asked.max(held.changed), now))
            && state.awaits_confirmation(held, &state.caller_of(held))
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
    let swept = state.rules.retain_times();
    let unswept = state
        .trimmed
        .iter()
        .filter(|(top, _)| !swept.contains_key(*top));
    (subscriptions
        .map(|held| PolicyRecord::Subscription(Arc::clone(held)))
        .chain(tokens.cloned().map(PolicyRecord::Token)))
    .chain(unswept.map(|(top, through)| PolicyRecord::Trimmed(top.clone(), *through)))
    .collect()
}

fn unused_endpoints(services: &Services, now: Timestamp) -> Vec<Endpoint> {
    let state = services.policy.read();
    // Notices find a person's outlets by way of their own address.
    let in_use = state.endpoints().filter(|it| {
        state
            .subscriptions
            .delivered_to(&it.address)
            .next()
            .is_some()
    });
    let people: HashSet<Address> = in_use
        .map(|endpoint| state.person_at(&endpoint.address))
        .collect();
    let is_unused = |Endpoint {
                         address,
                         asked,
                         defaults,
                         ..
                     }: &&Endpoint| {
        defaults.is_none()
            && is_past_codes(*asked, now)
            && !people.contains(address)
            && state.subscriptions.delivered_to(address).next().is_none()
            && services
                .delivery
                .destinations
                .at(address)
                .is_none_or(|destination| !destination.has_worker())
    };
    state.endpoints().filter(is_unused).cloned().collect()
}

fn is_past_codes(sent: Timestamp, now: Timestamp) -> bool {
    sent.checked_add(LONGEST_LIFE).is_ok_and(|end| end < now)
}
