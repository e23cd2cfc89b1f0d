//! Carrying out deletions. Only the leader does, since no two gateways may erase at once.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{sleep, timeout};

use crate::control::Services;
use crate::delivery::DeadLetters;
use crate::log::search::Removal;
use crate::log::store::{Batch, Extent, StoreError};
use crate::log::{Message, erase_with_id};
use crate::model::{Digest, EventId};
use crate::policy::{Erasure, PolicyRecord, PolicyState};

/// Nothing tells a gateway that it has become the leader, or that the store works again.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// This many take about fifty megabytes. Beyond it the oldest are forgotten, so no deletion is ever refused.
const MAX_REMEMBERED: usize = 200_000;

pub(crate) async fn run(services: Arc<Services>) {
    let mut changes = services.policy.changes.subscribe();
    let mut was_failing = false;
    loop {
        let outcome = finish_all(&services).await;
        if let Err(error) = &outcome {
            if !was_failing {
                tracing::error!(%error, "cannot finish deleting a message; it is hidden, and this is tried again");
            }
            sleep(LOOK_EVERY).await;
        }
        was_failing = outcome.is_err();
        let has_work = services
            .policy
            .read()
            .erasures
            .unfinished()
            .next()
            .is_some();
        let longest_wait = if has_work { LOOK_EVERY } else { Duration::MAX };
        let _ = timeout(longest_wait, changes.changed()).await;
    }
}

/// One that fails does not keep the others waiting.
async fn finish_all(services: &Services) -> Result<(), StoreError> {
    let unfinished: Vec<Erasure> = services
        .policy
        .read()
        .erasures
        .unfinished()
        .cloned()
        .collect();
    let mut outcome = Ok(());
    for erasure in unfinished {
        if services.cluster.is_leader() {
            outcome = outcome.and(finish(services, erasure).await);
        }
    }
    outcome
}

/// Every step can be repeated.
async fn finish(services: &Services, mut erasure: Erasure) -> Result<(), StoreError> {
    let message = erasure.message;
    // A full disk takes no announcement, and must not keep the words from being erased.
    let announced = announce(services, &erasure).await;
    if erasure.is_erased {
        announced.clone()?;
    } else {
        erase(services, message).await?;
        let position = erasure.cursor;
        services.search.remove(Removal { position, message }).await;
    }
    erasure.is_erased = true;
    if announced.is_ok() {
        erasure.announcement = None;
    }
    services
        .policy
        .record(vec![PolicyRecord::Erasure(erasure)])
        .await?;
    // A gateway that has stored a correction meanwhile counts on this, unless it has seen the record above.
    if !services.log.is_alone() {
        erase(services, message).await?;
    }
    announced
}

async fn announce(services: &Services, erasure: &Erasure) -> Result<(), StoreError> {
    let Some(event) = erasure.announcement.clone() else {
        return Ok(());
    };
    let batch = Batch {
        events: vec![event],
        dedupe: Some(Digest::of(&[b"deletion", erasure.message.as_bytes()])),
        fingerprint: None,
    };
    services.log.store.append(batch)?.await?;
    Ok(())
}

async fn erase(services: &Services, id: EventId) -> Result<(), StoreError> {
    let log = &services.log;
    // A correction that was admitted before the deletion may still be on its way.
    match log.flush().await {
        Ok(()) | Err(StoreError::Full) => {}
        Err(error) => return Err(error),
    }
    if let Some(shared) = log.store.shared() {
        shared.catch_up(Extent::RecordsAndEvents).await?;
    }
    let Some(message) = Message::load(log, id).await? else {
        return erase_with_id(log, id).await;
    };
    for cursor in message.cursors() {
        DeadLetters(&log.records).close_erased(cursor).await?;
    }
    services
        .audit
        .note_early_removal(std::slice::from_ref(&message.first));
    message.erase(log).await
}

/// The erasures that no backup can need any more, or for which there is no room.
pub(crate) fn outlived(
    state: &PolicyState,
    backups_last: SignedDuration,
    now: Timestamp,
) -> Vec<PolicyRecord> {
    let all = state.erasures.all();
    let excess = all.len().saturating_sub(MAX_REMEMBERED);
    let mut finished: Vec<&Erasure> = all.filter(|erasure| erasure.is_finished()).collect();
    finished.sort_unstable_by_key(|erasure| erasure.time);
    let old = finished.partition_point(|erasure| now.duration_since(erasure.time) >= backups_last);
    finished.truncate(old.max(excess));
    finished
        .into_iter()
        .cloned()
        .map(PolicyRecord::Erasure)
        .collect()
}
