//! Taking delivery up where the last run left it.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;

use super::{DeadLetters, Destination, Fate, Target};
use crate::adapter_state::AdapterState;
use crate::gateway::Core;
use crate::port::bookmark_key;
use crate::records::Records;
use crate::store::{Expect, Store, StoreError};
use crate::{Leg, LegId, meters};

pub(crate) async fn start(core: &Arc<Core>) -> Result<(), StoreError> {
    let letters = DeadLetters(&core.records).all().await?;
    meters::dead_letters().set(letters.iter().filter(|letter| letter.fate == Fate::Dead).count() as f64);
    for letter in letters.iter().filter(|letter| letter.fate == Fate::Replaying) {
        core.destination(&letter.target).iter().for_each(|destination| destination.replay(core, letter.event));
    }
    core.outward_legs.values().for_each(|destination| destination.call(core, None));

    core.spawn(async |core| {
        let follow = core.log.follow(|entry| {
            core.state.read().route(&entry.event, |destination| destination.call(&core, Some(entry.cursor)));
        });
        tokio::join!(follow, resume_endpoints(&core));
    });
    Ok(())
}

/// Calls a courier for each endpoint that has a backlog. Asking one at a time keeps a large site's
/// start from taking a task for every endpoint.
async fn resume_endpoints(core: &Arc<Core>) {
    let destinations: Vec<_> = core.state.read().destinations().cloned().collect();
    for destination in destinations {
        let scopes = core.state.read().scopes_of(&destination);
        let cursor = destination.progress.lock().cursor;
        if !core.log.read(&scopes, cursor, 1).await.is_ok_and(|page| page.entries.is_empty()) {
            destination.call(core, None);
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// A leg starts at the point where it first appears in the settings.
pub(crate) async fn open_leg(
    records: &Records,
    leg: &Arc<Leg>,
    adapter: &Arc<AdapterState>,
) -> Result<(LegId, Arc<Destination>), StoreError> {
    let head = *records.0.head().borrow();
    let [start_key, cursor_key] = progress_keys(leg);
    let start = records.get_or_put(&start_key, head).await?;
    let cursor = records.get(&cursor_key).await?.unwrap_or(start);
    Ok((leg.id.clone(), Destination::of_leg(Arc::clone(leg), Arc::clone(adapter), start, cursor)))
}

fn progress_keys(leg: &Leg) -> [String; 2] {
    let target = Target::Leg(leg.id.clone());
    [format!("{}/start", target.key()), Destination::cursor_key(&target)]
}

/// A link that is removed and later put back must not relay what was said in between.
pub(crate) async fn forget_removed_legs(store: &dyn Store, legs: &[Arc<Leg>]) -> Result<(), StoreError> {
    let cursors = legs.iter().filter(|leg| leg.direction.sends_out()).flat_map(|leg| progress_keys(leg));
    let in_use: HashSet<String> = cursors.chain(legs.iter().map(|leg| bookmark_key(leg))).collect();
    let mut stale = store.records("leg/".into()).await?;
    stale.retain(|record| !in_use.contains(&record.key));
    try_join_all(stale.into_iter().map(|record| store.swap(record.key, Expect::Anything, None))).await?;
    Ok(())
}
