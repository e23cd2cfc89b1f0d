//! Reading stored cursors, and writing one by itself.

use std::collections::HashMap;

use crate::log::Records;
use crate::log::store::StoreError;
use crate::log::stored::tables::{CHECKPOINTS, CURSORS, ENDPOINT_RECORDS};
use crate::log::stored::{Checkpoint, EndpointKey, SavedCursor};
use crate::model::{Cursor, Target};
use crate::policy::Endpoint;

/// Gives what a destination's own record says. That is all there is to know of a leg.
pub(crate) async fn saved_cursor_of(
    records: &Records,
    target: &Target,
) -> Result<Option<Cursor>, StoreError> {
    let saved = records.get(&CURSORS.key(target)).await?;
    Ok(saved.map(|SavedCursor(_, cursor)| cursor))
}

pub(crate) async fn saved_cursor_of_endpoint(
    records: &Records,
    endpoint: &Endpoint,
) -> Result<Cursor, StoreError> {
    let checkpoints = records.list(&CHECKPOINTS.all()).await?;
    let own = saved_cursor_of(records, &Target::Endpoint(endpoint.address.clone())).await?;
    let shared = furthest_in(&checkpoints).remove(&EndpointKey::of(endpoint));
    Ok(own.max(shared).unwrap_or_default())
}

/// The stored cursors of all endpoints.
pub(crate) struct SavedCursors {
    own: HashMap<Target, Cursor>,
    in_checkpoints: HashMap<EndpointKey, Cursor>,
}

impl SavedCursors {
    /// The checkpoints are read first, since a cursor gets its own record before it leaves them.
    pub(crate) async fn load(records: &Records) -> Result<Self, StoreError> {
        let checkpoints = records.list(&CHECKPOINTS.all()).await?;
        let own = records
            .list(&CURSORS.starting_with(ENDPOINT_RECORDS))
            .await?;
        let own = own
            .into_iter()
            .map(|SavedCursor(target, cursor)| (target, cursor));
        Ok(Self {
            own: own.collect(),
            in_checkpoints: furthest_in(&checkpoints),
        })
    }

    pub(crate) fn of(&self, endpoint: &Endpoint) -> Cursor {
        let own = self.own.get(&Target::Endpoint(endpoint.address.clone()));
        let shared = self.in_checkpoints.get(&EndpointKey::of(endpoint));
        own.max(shared).copied().unwrap_or_default()
    }
}

pub(super) fn furthest_in(checkpoints: &[Checkpoint]) -> HashMap<EndpointKey, Cursor> {
    let mut furthest: HashMap<EndpointKey, Cursor> = HashMap::new();
    for (endpoint, cursor) in checkpoints.iter().flat_map(Checkpoint::entries) {
        let known = furthest.entry(endpoint).or_default();
        *known = cursor.max(*known);
    }
    furthest
}

/// Writes a destination's own record, unless that is further already. So a write that was on its way when a lease ended
/// does not undo the next holder's.
pub(super) async fn raise_cursor(
    records: &Records,
    target: Target,
    cursor: Cursor,
) -> Result<(), StoreError> {
    let key = CURSORS.key(&target);
    let new = SavedCursor(target, cursor);
    loop {
        let (saved, expected) = records.get_for_update(&key).await?;
        let is_passed = saved.is_some_and(|SavedCursor(_, saved)| saved >= cursor);
        if is_passed || records.put_if(&key, expected, &new).await? {
            return Ok(());
        }
    }
}
