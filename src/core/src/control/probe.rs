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
    /// Until it was synced.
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
    /// Until the peer had taken or refused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ms: Option<f64>,
}

/// For an administrator who may publish there. It has the tag `probe`, beside `tags`.
pub async fn send(
    session: &Session,
    channel: &Channel,
    mut tags: Vec<String>,
    wait: Duration,
) -> ControlResult<ProbeReport> {
    session.require_admin()?;
    session.require_action(Action::Publish, channel)?;
    if session
        .services
        .policy
        .read()
        .legs
        .above(channel)
        .next()
        .is_none()
    {
        return Err(ControlError::NotFound(
            "link that sends this channel; `windrose status` lists them",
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
    let accepted = history::publish(
        session,
        channel,
        Draft {
            content,
            ttl: Some(LIFE),
            ..Draft::default()
        },
        mark.as_bytes(),
    )
    .await?;
    let id = accepted.first_id().ok_or(ControlError::NotFound("event"))?;
    let accepted_ms = elapsed_ms();

    let mut waiting = legs_awaiting(session, id).await?;
    let mut took = HashMap::new();
    while !waiting.is_empty() && began.elapsed() < wait.min(LONGEST_WAIT) {
        sleep(LOOK_EVERY).await;
        for (to, _) in
            waiting.extract_if(.., |(to, entry)| to.progress.lock().cursor >= entry.cursor)
        {
            took.extend(to.leg.iter().map(|leg| {
                (
                    (leg.link.clone(), leg.remote(Channel::to_string)),
                    elapsed_ms(),
                )
            }));
        }
    }
    let links = trace::get(session, id)
        .await?
        .destinations
        .into_iter()
        .filter_map(|hop| {
            let TraceDestination::Link { link, remote } = hop.place? else {
                return None;
            };
            let ms = took.get(&(link.clone(), remote.clone())).copied();
            Some(ProbeResult {
                link,
                remote,
                state: hop.state,
                reason: hop.reason,
                ms,
            })
        });
    Ok(ProbeReport {
        id,
        accepted_ms,
        links: links.collect(),
    })
}

async fn legs_awaiting(
    session: &Session,
    id: EventId,
) -> ControlResult<Vec<(Arc<Destination>, Entry)>> {
    let entry = session
        .services
        .log
        .store
        .find(Lookup::Id(id))
        .await?
        .ok_or(ControlError::NotFound("event"))?;
    let state = session.services.policy.read();
    let wanting = state
        .legs
        .above(&entry.event.channel)
        .filter(|to| state.is_wanted(&to.target, &entry));
    Ok(wanting
        .filter_map(|route| {
            Some((
                session.services.delivery.destination(&route.target)?,
                entry.clone(),
            ))
        })
        .collect())
}
