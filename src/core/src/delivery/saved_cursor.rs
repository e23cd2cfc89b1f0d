//! Storing how far each destination has got.

use std::collections::HashMap;

use crate::log::store::StoreError;
use crate::log::stored::SavedCursor;
use crate::log::stored::tables::{CURSORS, ENDPOINT_RECORDS};
use crate::log::{Log, Records};
use crate::model::{Cursor, Target};

pub(crate) async fn saved_cursor_of(
    records: &Records,
    target: &Target,
) -> Result<Option<Cursor>, StoreError> {
    let saved = records.get(&CURSORS.key(target)).await?;
    Ok(saved.map(|SavedCursor(_, cursor)| cursor))
}

pub(crate) async fn saved_cursors_of_endpoints(
    records: &Records,
) -> Result<HashMap<Target, Cursor>, StoreError> {
    let saved = records
        .list(&CURSORS.starting_with(ENDPOINT_RECORDS))
        .await?;
    Ok(saved
        .into_iter()
        .map(|SavedCursor(target, cursor)| (target, cursor))
        .collect())
}

pub(crate) async fn save_cursor(
    log: &Log,
    target: Target,
    cursor: Cursor,
) -> Result<(), StoreError> {
    let key = CURSORS.key(&target);
    let new = SavedCursor(target, cursor);
    if log.is_alone() {
        return log.records.put(&key, &new).await;
    }
    // A write that was on its way when the lease ended must not undo the next holder's.
    loop {
        let (saved, expected) = log.records.get_for_update(&key).await?;
        let is_passed = saved.is_some_and(|SavedCursor(_, saved)| saved > cursor);
        if is_passed || log.records.put_if(&key, expected, &new).await? {
            return Ok(());
        }
    }
}
