//! `GET /api/v1/events/CHANNEL`.

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use windrose_core::store::Cursor;
use windrose_core::{Audience, Depth, Filter, Port, Query, Scope};
use windrose_http::{Bearer, EventView, Params, Problem, channel_in};

use crate::{EVENTS, TagList};

const MOST_EVENTS: usize = 50;
const FROM_NOW: &str = "now";

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wanted {
    after: Option<String>,
    limit: Option<NonZeroUsize>,
    tags: TagList,
    subject: Option<String>,
    text: Option<String>,
    sender: Option<String>,
    depth: Depth,
    audience: Audience,
    wait: u64,
}

#[derive(Serialize)]
struct Events<'a> {
    events: Vec<EventView<'a>>,
    next: Cursor,
}

pub(crate) async fn read(
    State(port): State<Port>,
    bearer: Bearer,
    uri: Uri,
    Params(wanted): Params<Wanted>,
) -> Result<Response, Problem> {
    let Wanted { after, limit, tags: TagList(tags), subject, text, sender, depth, audience, wait } = wanted;
    let after = match after.as_deref() {
        None => Some(Cursor::START),
        Some(FROM_NOW) => None,
        Some(cursor) => Some(cursor.parse().map_err(|why| Problem::bad_request(format!("`after`: {why}")))?),
    };
    let query = Query {
        scope: Scope { channel: channel_in(&uri, EVENTS)?, depth },
        audience,
        filter: Filter { tags, subject, text, sender },
        after,
        limit: limit.map_or(MOST_EVENTS, |limit| limit.get().min(MOST_EVENTS)),
        wait: Duration::from_secs(wait),
    };
    let page = port.read(&bearer.0, &query).await.map_err(|error| bearer.refused(error))?;
    let headers = [("windrose-cursor", page.next.to_string()), ("cache-control", "no-store".into())];
    if page.entries.is_empty() {
        return Ok((StatusCode::NO_CONTENT, headers).into_response());
    }
    let events = page.entries.iter().map(EventView::from).collect();
    Ok((headers, Json(Events { events, next: page.next })).into_response())
}
