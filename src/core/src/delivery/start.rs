//! Taking delivery up where the last run left it.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::try_join_all;

use super::destination::Starts;
use super::{DeadLetters, Destination, Fate, Position, Target, history};
use crate::adapter_state::AdapterState;
use crate::gateway::Core;
use crate::notes::bookmark_key;
use crate::records::Records;
use crate::store::{Entry, StoreError};
use crate::{Channel, Leg, LegId, meters};

pub(crate) async fn route_new_events(core: Arc<Core>) {
    let announce = |entry: &Entry| core.state.read().route(&entry.event, |to| to.call(&core, Some(entry.cursor)));
    core.log.follow(announce).await;
}

/// For destinations that no courier has served yet.
pub(crate) async fn resume(core: &Arc<Core>, fresh: Vec<Arc<Destination>>) -> Result<(), StoreError> {
    let (legs, endpoints): (Vec<_>, Vec<_>) = fresh.into_iter().partition(|to| to.leg.is_some());
    legs.iter().for_each(|leg| leg.call(core, None));
    core.spawn(|core| resume_endpoints(core, endpoints));
    let (mut pages, mut dead) = (DeadLetters(&core.records).pages(None), 0);
    while let Some(page) = pages.next().await? {
        dead += page.iter().filter(|letter| letter.fate == Fate::Dead).count();
        for letter in page.iter().filter(|letter| letter.fate == Fate::Replaying) {
            core.destination(&letter.target).iter().for_each(|destination| destination.replay(core, letter.event));
        }
    }
    meters::dead_letters().set(dead as f64);
    Ok(())
}

/// Calls a courier for each endpoint that has a backlog. Asking one at a time keeps a large site's
/// start from taking a task for every endpoint.
async fn resume_endpoints(core: Arc<Core>, destinations: Vec<Arc<Destination>>) {
    for destination in destinations {
        let scopes = core.state.read().scopes_of(&destination);
        let cursor = destination.progress.lock().cursor;
        if !core.log.read(&scopes, cursor, 1).await.is_ok_and(|page| page.entries.is_empty()) {
            destination.call(&core, None);
        }
        tokio::task::coop::consume_budget().await;
    }
}

/// Each of a leg's channels starts at the point where it first appears in the settings.
pub(crate) async fn open_leg(
    records: &Records,
    leg: &Arc<Leg>,
    adapter: &Arc<AdapterState>,
) -> Result<(LegId, Arc<Destination>), StoreError> {
    let (head, [start_key, cursor_key]) = (*records.0.head().borrow(), progress_keys(leg));
    let follow_settings = |starts: &mut Starts| {
        let earlier =
            |channel: &Channel| starts.iter().filter(|(top, _)| top.contains(channel)).map(|(_, at)| *at).min();
        *starts = leg.channels.iter().map(|channel| (channel.clone(), earlier(channel).unwrap_or(head))).collect();
    };
    records.update(&start_key, follow_settings).await?;
    let (starts, saved) = (records.get(&start_key).await?.unwrap_or_default(), records.get(&cursor_key).await?);
    Ok((
        leg.id.clone(),
        Destination::of_leg(Arc::clone(leg), Arc::clone(adapter), starts, saved.map(|Position(_, cursor)| cursor)),
    ))
}

fn progress_keys(leg: &Leg) -> [String; 2] {
    let target = Target::Leg(leg.id.clone());
    [format!("{}/start", target.key()), Position::key(&target)]
}

/// A link that is removed and later put back must not relay what was said in between.
pub(crate) async fn forget_removed_legs(core: &Core) -> Result<(), StoreError> {
    let (legs, steering) = (&core.setup().legs, core.state.read().steering_of_none());
    let cursors = legs.iter().filter(|leg| leg.direction.sends_out()).flat_map(|leg| progress_keys(leg));
    let in_use: HashSet<String> = cursors.chain(legs.iter().map(|leg| bookmark_key(leg))).collect();
    history::close_link_terms(core).await?;
    let mut stale = core.store.records("leg/".into()).await?;
    stale.retain(|record| !in_use.contains(&record.key));
    try_join_all(stale.into_iter().map(|record| core.records.delete(&record.key))).await?;
    core.erase(steering).await
}
