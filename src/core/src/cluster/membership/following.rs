//! Taking in what other gateways have written.

use super::Cluster;
use crate::log::store::{Change, DecodeError, decode};
use crate::log::stored::tables::{CHECKPOINTS, DEAD_LETTERS, LEASES, POLICY, is_cursor_key};
use crate::log::stored::{DeadLetter, DeadLetterState, SavedCursor, StoredPolicy};
use crate::model::Target;
use crate::monitoring::metrics;
use crate::policy::PolicyRecord;

pub(super) fn take_change(cluster: &Cluster, change: Change<'_>) -> Result<(), DecodeError> {
    match change.key {
        key if key.starts_with(POLICY.prefix()) => {
            let stored = change.decoded::<StoredPolicy>()?;
            let [old, new] = stored.map(|stored| stored.map(|StoredPolicy(record)| record));
            if let Some(new) = &new
                && !new.is_understood(&cluster.policy.read().directory)
            {
                return Err(DecodeError::Newer);
            }
            take_policy_record(cluster, [old, new]);
        }
        key if key.starts_with(DEAD_LETTERS.prefix()) => {
            take_dead_letter(cluster, change.decoded()?)
        }
        key if key.starts_with(LEASES.prefix()) => {
            if change.new.is_none() {
                cluster.locks.vacated.send_replace(());
            }
        }
        key if key.starts_with(CHECKPOINTS.prefix()) => {
            if let Some(checkpoint) = change.new.map(decode).transpose()? {
                cluster.delivery.destinations.follow_checkpoint(&checkpoint);
            }
        }
        key if is_cursor_key(key) => take_cursor(cluster, change.decoded()?),
        _ => cluster.log.observers.tell(change)?,
    }
    Ok(())
}

/// The gateway that made the change does the writes that follow from it.
fn take_policy_record(cluster: &Cluster, [old, new]: [Option<PolicyRecord>; 2]) {
    // A new endpoint may start from a point that has passed.
    let opened = match &new {
        Some(PolicyRecord::Endpoint(endpoint)) if old.is_none() => {
            Some(Target::Endpoint(endpoint.address.clone()))
        }
        _ => None,
    };
    cluster.policy.apply(|state| match (old, new) {
        (_, Some(new)) => state.add(new),
        (Some(old), None) => state.remove(&old),
        (None, None) => Vec::new(),
    });
    if let Some(target) = opened
        && let Some(destination) = cluster.delivery.destination(&target)
    {
        cluster.delivery.wake(&destination);
    }
}

fn take_dead_letter(cluster: &Cluster, [old, new]: [Option<DeadLetter>; 2]) {
    let count = |letter: &Option<DeadLetter>| match letter {
        Some(letter) if letter.state == DeadLetterState::Dead => 1_i8,
        _ => 0,
    };
    metrics::dead_letters().increment(count(&new) - count(&old));
    if let Some(letter) = new
        && let Some(destination) = cluster.delivery.destination(&letter.target)
    {
        match letter.state {
            DeadLetterState::Replaying => cluster.delivery.replay(&destination, letter.event),
            _ => destination.cancel_replay(letter.event),
        }
    }
}

fn take_cursor(cluster: &Cluster, [_, new]: [Option<SavedCursor>; 2]) {
    if let Some(SavedCursor(target, cursor)) = new {
        cluster.delivery.destinations.follow_cursor(&target, cursor);
    }
}
