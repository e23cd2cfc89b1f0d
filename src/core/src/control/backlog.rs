//! An administrator's dealings with what waits for a destination.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{ControlError, ControlResult};
use super::paging::ListPage;
use super::services::Services;
use super::session::Session;
use super::status::age;
use crate::delivery::Destination;
use crate::model::{Address, Cursor, Name, Target};
use crate::policy::{BacklogControl, PolicyRecord};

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
pub enum BacklogAction {
    /// Holds its events.
    Pause,
    Resume,
    /// Gives up all that waits for it now.
    Skip,
}

/// The destinations that are paused, or for which events wait. Those that have waited longest come
/// first.
pub async fn list(session: &Session) -> ControlResult<ListPage<BacklogView>> {
    let services = &session.services;
    session.require_admin()?;
    let adapters = services.delivery.adapters();
    let mut targets: HashSet<Target> = adapters
        .all()
        .flat_map(|adapter| services.delivery.backlog_of(adapter).waiting)
        .collect();
    for control in services.policy.read().backlog_control.values() {
        if control.is_paused {
            targets.insert(control.target.clone());
        }
    }
    let destinations: Vec<Arc<Destination>> = targets
        .iter()
        .filter_map(|target| services.delivery.destination(target))
        .collect();
    let mut listed = backlog_views(session, &destinations).await?;
    listed
        .items
        .sort_by_key(|view| (Reverse(view.backlog_oldest_seconds), view.id.clone()));
    Ok(listed)
}

/// Pauses, resumes or skips a backlog. `wanted` is a link's name, an endpoint's address or an id
/// from the list. A skip shows what it gave up.
pub async fn change(
    session: &Session,
    wanted: String,
    action: BacklogAction,
) -> ControlResult<ListPage<BacklogView>> {
    session.require_admin()?;
    session
        .change_alone(async move |session| {
            let chosen = destinations_called(&session, &wanted)?;
            let head = session.services.log.head();
            let mut listed = backlog_views(&session, &chosen).await?;
            for (destination, view) in chosen.iter().zip(&mut listed.items) {
                change_one(&session.services, destination, view, action, head).await?;
            }
            Ok(listed)
        })
        .await
}

/// Records the action for one destination, and updates its view. A skip ends at `head`.
async fn change_one(
    services: &Services,
    destination: &Destination,
    view: &mut BacklogView,
    action: BacklogAction,
    head: Cursor,
) -> ControlResult<()> {
    let target = &destination.target;
    let mut skipped = match services.policy.read().backlog_control.get(target) {
        Some(earlier) => earlier.skipped,
        None => (Cursor::START, Cursor::START),
    };
    if action == BacklogAction::Skip {
        let cursor = destination.progress.lock().cursor;
        let (earlier_start, earlier_end) = skipped;
        // An earlier skip that the cursor has not passed must stay in force.
        let start = if cursor <= earlier_end {
            earlier_start
        } else {
            cursor
        };
        skipped = (start, head);
    } else {
        view.paused = action == BacklogAction::Pause;
        view.reason = None;
    }
    let record = PolicyRecord::BacklogControl(BacklogControl {
        target: target.clone(),
        is_paused: view.paused,
        skipped,
    });
    services.policy.record(vec![record]).await?;
    if action == BacklogAction::Skip {
        let counts = &destination.adapter.monitor.metrics.deliveries;
        counts.skipped.increment(view.backlog as u64);
    }
    tracing::warn!(
        to = %destination,
        action = ?action,
        backlog = view.backlog,
        "an administrator has changed a destination's backlog"
    );
    Ok(())
}

fn destinations_called(session: &Session, wanted: &str) -> ControlResult<Vec<Arc<Destination>>> {
    let state = session.services.policy.read();
    let endpoint = wanted
        .parse::<Address>()
        .ok()
        .map(|it| Target::Endpoint(state.spell_endpoint(&it).unwrap_or(it)));
    let is_called = |to: &Destination| {
        let link = to.leg.as_ref().map(|leg| leg.link.as_str());
        Some(&to.target) == endpoint.as_ref()
            || link.is_some_and(|link| link.eq_ignore_ascii_case(wanted))
            || to.target.id().eq_ignore_ascii_case(wanted)
    };
    let found = session.services.delivery.destinations.select(is_called);
    if found.is_empty() {
        return Err(ControlError::NotFound(
            "destination; give a link that sends, a subscriber's address, or an id from the list",
        ));
    }
    Ok(found)
}

async fn backlog_views(
    session: &Session,
    destinations: &[Arc<Destination>],
) -> ControlResult<ListPage<BacklogView>> {
    let mut items = Vec::new();
    for to in destinations {
        let (backlog, oldest) = session.services.delivery.count_waiting(to).await?;
        items.push(BacklogView {
            id: to.target.id(),
            adapter: to.adapter.info.name.clone(),
            destination: to.to_string(),
            paused: session.services.policy.read().is_paused(&to.target),
            backlog,
            backlog_oldest_seconds: age(oldest),
            reason: to.obstacle(),
        });
    }
    Ok(ListPage { items, next: None })
}
