//! An administrator's dealings with what waits for a destination.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{ControlResult, Objection};
use super::paging::Listed;
use super::session::Desk;
use super::status::age;
use crate::delivery::Destination;
use crate::model::{Address, Digest, Name, Target};
use crate::policy::{Fact, Steering};

#[derive(Debug, Serialize, JsonSchema)]
pub struct BacklogView {
    pub id: String,
    pub adapter: Name,
    pub destination: String,
    pub paused: bool,
    pub backlog: usize,
    pub backlog_oldest_seconds: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Steer {
    /// Holds its events.
    Pause,
    Resume,
    /// Gives up all that waits for it now.
    Skip,
}

/// The destinations that are paused, or for which events wait. Those that have waited longest come first.
pub async fn list(desk: &Desk) -> ControlResult<Listed<BacklogView>> {
    desk.require_admin()?;
    let adapters = desk.services.delivery.adapters();
    let mut targets: HashSet<Target> =
        adapters.all().flat_map(|adapter| desk.services.delivery.backlog_of(adapter).waiting).collect();
    targets.extend(desk.services.policy.read().steering.values().filter(|it| it.is_paused).map(|it| it.target.clone()));
    let mut listed = backlog_views(
        desk,
        &Vec::from_iter(targets.iter().filter_map(|target| desk.services.delivery.destination(target))),
    )
    .await?;
    listed.items.sort_by_key(|view| (Reverse(view.backlog_oldest_seconds), view.id.clone()));
    Ok(listed)
}

/// `wanted` is a link's name, an endpoint's address or an id from the list. A skip shows what it gave up.
pub async fn steer(desk: &Desk, wanted: String, steer: Steer) -> ControlResult<Listed<BacklogView>> {
    desk.require_admin()?;
    desk.change_alone(async move |desk| {
        let (chosen, head) = (destinations_called(&desk, &wanted)?, desk.services.log.head());
        let mut listed = backlog_views(&desk, &chosen).await?;
        for (destination, view) in chosen.iter().zip(&mut listed.items) {
            let earlier = desk.services.policy.read().steering.get(&destination.target).map(|it| it.skipped);
            let mut skipped = earlier.unwrap_or_default();
            if steer == Steer::Skip {
                let cursor = destination.progress.lock().cursor;
                skipped = (if cursor <= skipped.1 { skipped.0 } else { cursor }, head);
            } else {
                (view.paused, view.reason) = (steer == Steer::Pause, None);
            }
            let steering = Steering { target: destination.target.clone(), is_paused: view.paused, skipped };
            desk.services.policy.record(vec![Fact::Steering(steering)]).await?;
            if steer == Steer::Skip {
                destination.adapter.monitor.meters.deliveries.skipped.increment(view.backlog as u64);
            }
            tracing::warn!(to = %destination, action = ?steer, backlog = view.backlog, "an administrator steered a destination");
        }
        Ok(listed)
    })
    .await
}

fn destinations_called(desk: &Desk, wanted: &str) -> ControlResult<Vec<Arc<Destination>>> {
    let state = desk.services.policy.read();
    let endpoint = wanted.parse::<Address>().ok().map(|it| Target::Endpoint(state.spell_endpoint(&it).unwrap_or(it)));
    let is_called = |to: &Destination| {
        Some(&to.target) == endpoint.as_ref()
            || to.leg.iter().any(|leg| leg.link.as_str().eq_ignore_ascii_case(wanted))
            || id_of(to).eq_ignore_ascii_case(wanted)
    };
    let found = desk.services.delivery.destinations.select(is_called);
    let unknown =
        Objection::NotFound("destination; give a link that sends, a subscriber's address, or an id from the list");
    if found.is_empty() { Err(unknown) } else { Ok(found) }
}

async fn backlog_views(desk: &Desk, destinations: &[Arc<Destination>]) -> ControlResult<Listed<BacklogView>> {
    let mut items = Vec::new();
    for to in destinations {
        let (backlog, oldest) = desk.services.delivery.count_waiting(to).await?;
        items.push(BacklogView {
            id: id_of(to),
            adapter: to.adapter.info.name.clone(),
            destination: to.to_string(),
            paused: desk.services.policy.read().is_paused(&to.target),
            backlog,
            backlog_oldest_seconds: age(oldest),
            reason: to.obstacle(),
        });
    }
    Ok(Listed { items, next: None })
}

fn id_of(destination: &Destination) -> String {
    format!("{:016x}", Digest::of(&[destination.target.key().as_bytes()]).short())
}
