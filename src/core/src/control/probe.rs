//! Sending a marked event through a channel's links, to see what comes of it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::Serialize;
use tokio::time::sleep;

use super::error::{ControlError, ControlResult};
use super::session::Session;
use super::trace::{TraceDestination, TraceState};
use super::{history, trace};
use crate::delivery::Destination;
use crate::ingest::Draft;
use crate::log::LONGEST_WAIT;
use crate::log::store::Lookup;
use crate::model::{Channel, Content, Entry, EventId, Name};
use crate::policy::Action;

const LOOK_EVERY: Duration = Duration::from_millis(1);
/// A probe that could not go at once would only puzzle people later.
const LIFE: Duration = Duration::from_secs(300);

#[derive(Debug, Serialize, JsonSchema)]
pub struct ProbeReport {
    pub id: EventId,
    /// The time until it was synced.
    pub accepted_ms: f64,
    pub links: Vec<ProbeResult>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct ProbeResult {
    pub link: Name,
    pub remote: String,
    pub state: TraceState,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The time until the peer had taken or refused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<f64>,
}

/// Sends a probe, for an administrator who may publish on the channel. It has the tag `probe`,
/// beside `tags`.
pub async fn send(
    session: &Session,
    channel: &Channel,
    mut tags: Vec<String>,
    wait: Duration,
) -> ControlResult<ProbeReport> {
    let services = &session.services;
    session.require_admin()?;
    session.require_action(Action::Publish, channel)?;
    let is_linked = services.policy.read().legs.above(channel).next().is_some();
    if !is_linked {
        return Err(ControlError::NotFound(
            "link that sends this channel; `windrose status --all` lists the links",
        ));
    }
    let mark = format!("{:08x}", rand::random::<u32>());
    tags.push("probe".into());
    let content = Content {
        text: format!("Windrose probe {mark}: a test, please ignore it"),
        tags,
        ..Content::default()
    };
    let began = Instant::now();
    let elapsed_ms = || (began.elapsed().as_secs_f64() * 1e4).round() / 10.0;
    let draft = Draft {
        content,
        ttl: Some(LIFE),
        ..Draft::default()
    };
    let accepted = history::publish(session, channel, draft, mark.as_bytes()).await?;
    let id = accepted.first_id().ok_or(ControlError::NotFound("event"))?;
    let accepted_ms = elapsed_ms();

    let mut waiting = legs_awaiting(session, id).await?;
    let mut took = HashMap::new();
    while !waiting.is_empty() && began.elapsed() < wait.min(LONGEST_WAIT) {
        sleep(LOOK_EVERY).await;
        let done = waiting.extract_if(.., |(to, entry)| to.progress.lock().cursor >= entry.cursor);
        for (to, _) in done {
            if let Some(leg) = &to.leg {
                let key = (leg.link.clone(), leg.shown_remote());
                took.insert(key, elapsed_ms());
            }
        }
    }
    let mut links = Vec::new();
    for hop in trace::get(session, id).await?.destinations {
        let Some(TraceDestination::Link { link, remote }) = hop.place else {
            continue;
        };
        let ms = took.get(&(link.clone(), remote.clone())).copied();
        links.push(ProbeResult {
            link,
            remote,
            state: hop.state,
            reason: hop.reason,
            ms,
        });
    }
    Ok(ProbeReport {
        id,
        accepted_ms,
        links,
    })
}

async fn legs_awaiting(
    session: &Session,
    id: EventId,
) -> ControlResult<Vec<(Arc<Destination>, Entry)>> {
    let services = &session.services;
    let found = services.log.store.find(Lookup::Id(id)).await?;
    let entry = found.ok_or(ControlError::NotFound("event"))?;
    let state = services.policy.read();
    let mut awaiting = Vec::new();
    for route in state.legs.above(&entry.event.channel) {
        if state.is_wanted(&route.target, &entry)
            && let Some(destination) = services.delivery.destination(&route.target)
        {
            awaiting.push((destination, entry.clone()));
        }
    }
    Ok(awaiting)
}
