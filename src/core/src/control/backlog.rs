//! An administrator's dealings with what waits for a destination.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::error::{ControlError, ControlResult};
use super::paging::ListPage;
use super::session::Session;
use super::status::age;
use crate::delivery::Destination;
use crate::model::{Address, Digest, Name, Target};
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
    session.require_admin()?;
    let adapters = session.services.delivery.adapters();
    let mut targets: HashSet<Target> = adapters
        .all()
        .flat_map(|adapter| session.services.delivery.backlog_of(adapter).waiting)
        .collect();
    targets.extend(
        session
            .services
            .policy
            .read()
            .backlog_control
            .values()
            .filter(|it| it.is_paused)
            .map(|it| it.target.clone()),
    );
    let mut listed = backlog_views(
        session,
        &Vec::from_iter(
            targets
                .iter()
                .filter_map(|target| session.services.delivery.destination(target)),
        ),
    )
    .await?;
    listed
        .items
        .sort_by_key(|view| (Reverse(view.backlog_oldest_seconds), view.id.clone()));
    Ok(listed)
}

/// `wanted` is a link's name, an endpoint's address or an id from the list. A skip shows what it
/// gave up.
pub async fn change(
    session: &Session,
    wanted: String,
    action: BacklogAction,
) -> ControlResult<ListPage<BacklogView>> {
    session.require_admin()?;
    session.change_alone(async move |session| {
        let chosen = destinations_called(&session, &wanted)?;
let head = session.services.log.head();
        let mut listed = backlog_views(&session, &chosen).await?;
        for (destination, view) in chosen.iter().zip(&mut listed.items) {
            let earlier = session.services.policy.read().backlog_control.get(&destination.target).map(|it| it.skipped);
            let mut skipped = earlier.unwrap_or_default();
            if action == BacklogAction::Skip {
                let cursor = destination.progress.lock().cursor;
                skipped = (if cursor <= skipped.1 { skipped.0 } else { cursor }, head);
            } else {
                view.paused = action == BacklogAction::Pause;
view.reason = None;
            }
            let backlog_control = BacklogControl { target: destination.target.clone(), is_paused: view.paused, skipped };
            session.services.policy.record(vec![PolicyRecord::BacklogControl(backlog_control)]).await?;
            if action == BacklogAction::Skip {
                destination.adapter.monitor.metrics.deliveries.skipped.increment(view.backlog as u64);
            }
            tracing::warn!(to = %destination, action = ?action, backlog = view.backlog, "an administrator has changed a destination's backlog");
        }
        Ok(listed)
    })
    .await
}

fn destinations_called(session: &Session, wanted: &str) -> ControlResult<Vec<Arc<Destination>>> {
    let state = session.services.policy.read();
    let endpoint = wanted
        .parse::<Address>()
        .ok()
        .map(|it| Target::Endpoint(state.spell_endpoint(&it).unwrap_or(it)));
    let is_called = |to: &Destination| {
        Some(&to.target) == endpoint.as_ref()
            || to
                .leg
                .iter()
                .any(|leg| leg.link.as_str().eq_ignore_ascii_case(wanted))
            || id_of(to).eq_ignore_ascii_case(wanted)
    };
    let found = session.services.delivery.destinations.select(is_called);
    let unknown = ControlError::NotFound(
        "destination; give a link that sends, a subscriber's address, or an id from the list",
    );
    if found.is_empty() {
        Err(unknown)
    } else {
        Ok(found)
    }
}

async fn backlog_views(
    session: &Session,
    destinations: &[Arc<Destination>],
) -> ControlResult<ListPage<BacklogView>> {
    let mut items = Vec::new();
    for to in destinations {
        let (backlog, oldest) = session.services.delivery.count_waiting(to).await?;
        items.push(BacklogView {
            id: id_of(to),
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

fn id_of(destination: &Destination) -> String {
    format!(
        "{:016x}",
        Digest::of(&[destination.target.key().as_bytes()]).short()
    )
}
