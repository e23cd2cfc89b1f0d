//! Getting rid of checkpoints, by giving the cursors that are still in use their own records.

use futures::future::try_join_all;
use jiff::{SignedDuration, Timestamp};

use super::saved::{furthest_in, raise_cursor};
use crate::log::store::StoreError;
use crate::log::stored::tables::CHECKPOINTS;
use crate::log::stored::{Checkpoint, EndpointKey};
use crate::log::{PolicyStore, Records};
use crate::model::{Cursor, Target};

/// The gateway that wrote an older checkpoint may have gone, and so may some of its endpoints.
const KEPT_FOR: SignedDuration = SignedDuration::from_mins(30);
const WRITTEN_AT_ONCE: usize = 256;

/// Keeps no more than the `most` newest checkpoints, and none that is old.
pub(crate) async fn fold_checkpoints(
    records: &Records,
    policy: &PolicyStore,
    most: usize,
) -> Result<(), StoreError> {
    let mut all = records.list(&CHECKPOINTS.all()).await?;
    all.sort_by_key(|checkpoint| checkpoint.time);
    let too_old = all.partition_point(|it| Timestamp::now().duration_since(it.time) > KEPT_FOR);
    let (old, kept) = all.split_at(too_old.max(all.len().saturating_sub(most)));
    if old.is_empty() {
        return Ok(());
    }
    for cursors in only_in(old, kept, policy).chunks(WRITTEN_AT_ONCE) {
        let raise =
            |(target, cursor): &(Target, Cursor)| raise_cursor(records, target.clone(), *cursor);
        try_join_all(cursors.iter().map(raise)).await?;
    }
    let deletions = old
        .iter()
        .map(|it| records.delete(&CHECKPOINTS.key(&it.id)));
    try_join_all(deletions).await?;
    Ok(())
}

fn only_in(old: &[Checkpoint], kept: &[Checkpoint], policy: &PolicyStore) -> Vec<(Target, Cursor)> {
    let later = furthest_in(kept);
    let mut needed = furthest_in(old);
    needed.retain(|endpoint, cursor| later.get(endpoint).is_none_or(|later| later <= cursor));
    let mut cursors = Vec::new();
    for endpoint in policy.read().endpoints() {
        if let Some(cursor) = needed.get(&EndpointKey::of(endpoint)) {
            cursors.push((Target::Endpoint(endpoint.address.clone()), *cursor));
        }
    }
    cursors
}
