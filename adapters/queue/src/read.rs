//! `GET /api/v1/events/CHANNEL`.

use std::num::NonZeroUsize;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use windrose_core::store::Cursor;
use windrose_core::{Audience, Depth, Filter, Port, Query, Scope};
use windrose_http::{Bearer, EventView, Params, Problem};

use crate::{TagList, channel_in};

const MOST_EVENTS: usize = 50;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wanted {
    after: Cursor,
    limit: Option<NonZeroUsize>,
    tags: TagList,
    subject: Option<String>,
    text: Option<String>,
    sender: Option<String>,
    depth: Depth,
    audience: Audience,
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
    let Wanted { after, limit, tags: TagList(tags), subject, text, sender, depth, audience } = wanted;
    let query = Query {
        scope: Scope { channel: channel_in(&uri)?, depth },
        audience,
        filter: Filter { tags, subject, text, sender },
        after,
        limit: limit.map_or(MOST_EVENTS, |limit| limit.get().min(MOST_EVENTS)),
    };
    let page = port.read(&bearer.0, &query).await.map_err(|error| bearer.refused(error))?;
    let headers = [("windrose-cursor", page.next.to_string()), ("cache-control", "no-store".into())];
    if page.entries.is_empty() {
        return Ok((StatusCode::NO_CONTENT, headers).into_response());
    }
    let events = page.entries.iter().map(EventView::from).collect();
    Ok((headers, Json(Events { events, next: page.next })).into_response())
}
