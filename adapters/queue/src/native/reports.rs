//! The audit log, statistics, and publishers' keys.

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use windrose_core::adapter::Port;
use windrose_core::control;
use windrose_core::control::statistics::Statistics;
use windrose_core::log::AuditEntry;
use windrose_core::model::{Channel, Cursor, Filter};
use windrose_http::{Bearer, Params, Problem, ReaderSlots};

use super::read::{page_size, poll_response};
use super::{TagList, start_at};
use crate::Jwks;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuditParams {
    /// Only entries about this channel and those below it.
    channel: Channel,
    after: Option<String>,
    limit: Option<NonZeroUsize>,
    wait: u64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "River")]
pub(super) struct AuditPage {
    events: Vec<AuditEntry>,
    next: Cursor,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    gap: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct StatisticsParams {
    channel: Channel,
    tags: TagList,
    /// A poller's cursor, to count its backlog from.
    after: Option<Cursor>,
}

pub(super) async fn audit(
    State(port): State<Port>,
    bearer: Bearer,
    slots: ReaderSlots,
    Params(params): Params<AuditParams>,
) -> Result<Response, Problem> {
    let session = port.control().session(bearer.0.clone());
    let after = start_at(params.after.as_deref())?;
    let wait = Duration::from_secs(params.wait);
    let _slot = (params.wait > 0).then(|| slots.take()).transpose()?;
    let limit = page_size(params.limit);
    let found = control::audit::read(&session, &params.channel, after, limit, wait).await;
    let found = found.map_err(|error| bearer.refused(error))?;
    let next = found.next;
    let has_news = found.has_news();
    let page = AuditPage {
        events: found.entries,
        next,
        gap: found.has_gap,
    };
    Ok(poll_response(next, has_news.then_some(Json(page))))
}

pub(super) async fn statistics(
    State(port): State<Port>,
    bearer: Bearer,
    Params(params): Params<StatisticsParams>,
) -> Result<Json<Statistics>, Problem> {
    let filter = Filter {
        tags: params.tags.0,
        ..Filter::default()
    };
    let session = port.control().session(bearer.0);
    let statistics =
        control::statistics::count(&session, params.channel, &filter, params.after).await?;
    Ok(Json(statistics))
}

pub(super) async fn keys(State(port): State<Port>) -> Json<Jwks> {
    Json(Jwks::of(port.control().public_keys()))
}
