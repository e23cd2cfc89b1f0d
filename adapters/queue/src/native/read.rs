//! `GET /api/v1/events/CHANNEL`: a page, or a stream.

use std::num::NonZeroUsize;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::form_urlencoded;
use windrose_core::adapter::Port;
use windrose_core::log::{Query, Reading};
use windrose_core::model::{Audience, Cursor, Depth, Filter, Scope};
use windrose_http::{Bearer, EncodingCache, EntryView, Params, Problem, ReaderSlots, channel_in};

use super::{EVENTS, TagList, start_at, stream};
use crate::cloudevents;

const JSON: &str = "application/json";
const MAX_EVENTS: usize = 50;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ReadParams {
    /// A cursor, or `now`.
    after: Option<String>,
    limit: Option<NonZeroUsize>,
    tags: TagList,
    subject: Option<String>,
    text: Option<String>,
    sender: Option<String>,
    depth: Depth,
    audience: Audience,
    /// Seconds.
    wait: u64,
    /// Give reactions and deletions too.
    changes: bool,
    /// For another gateway: show each event's trail.
    trail: bool,
    /// A redirect sets this, to carry on the gap that its request has found.
    gap: bool,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Events<'a> {
    events: Vec<EntryView<'a>>,
    next: Cursor,
    /// Events after the cursor that was given may have passed their `retain` time.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    gap: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Page,
    Stream,
    CloudEvents,
    CloudEvent(cloudevents::Mode),
}

impl Format {
    fn asked_in(headers: &HeaderMap) -> Self {
        let accepted = headers
            .get(ACCEPT)
            .and_then(|header| header.to_str().ok())
            .unwrap_or_default();
        for range in accepted.split(',') {
            let Ok(range) = range.trim().parse::<mime::Mime>() else {
                continue;
            };
            let is_binary = range.get_param("mode").is_some_and(|mode| mode == "binary");
            return match range.essence_str() {
                JSON => Self::Page,
                stream::MEDIA_TYPE => Self::Stream,
                cloudevents::BATCH => Self::CloudEvents,
                cloudevents::STRUCTURED if is_binary => Self::CloudEvent(cloudevents::Mode::Binary),
                cloudevents::STRUCTURED => Self::CloudEvent(cloudevents::Mode::Structured),
                _ => continue,
            };
        }
        Self::Page
    }
}

pub(super) async fn read(
    State(port): State<Port>,
    bearer: Bearer,
    slots: ReaderSlots,
    uri: Uri,
    headers: HeaderMap,
    Params(params): Params<ReadParams>,
) -> Result<Response, Problem> {
    let ReadParams {
        after,
        limit,
        tags: TagList(tags),
        subject,
        text,
        sender,
        depth,
        audience,
        wait,
        changes,
        trail,
        gap,
    } = params;
    let format = Format::asked_in(&headers);
    if changes && !matches!(format, Format::Page | Format::Stream) {
        return Err(Problem::bad_request(
            "CloudEvents have no form for `changes`; ask for JSON or for a stream",
        ));
    }
    // A browser that reconnects repeats its first URL.
    let resumed = headers
        .get("last-event-id")
        .and_then(|id| id.to_str().ok())
        .filter(|id| format == Format::Stream && !id.is_empty());
    let query = Query {
        scope: Scope {
            channel: channel_in(&uri, EVENTS)?,
            depth,
        },
        audience,
        filter: Filter {
            tags,
            subject,
            text,
            sender,
        },
        with_changes: changes,
        after: start_at(resumed.or(after.as_deref()))?,
        limit: if matches!(format, Format::CloudEvent(_)) {
            1
        } else {
            page_size(limit)
        },
        wait: if format == Format::Stream {
            Duration::ZERO
        } else {
            Duration::from_secs(wait)
        },
    };
    let slot = (format == Format::Stream || wait > 0)
        .then(|| slots.take())
        .transpose()?;
    let wait = query.wait;
    let mut follower = port.follow(bearer.0.clone(), query);
    let found = follower
        .next(wait)
        .await
        .map_err(|error| bearer.refused(error))?;
    let Reading {
        entries,
        next,
        has_gap,
        is_unfinished,
    } = &found;
    let has_gap = *has_gap || gap;
    let body = match format {
        Format::Stream => {
            return Ok(stream::respond(
                follower,
                &found,
                slots.encodings().clone(),
                slot,
            ));
        }
        Format::Page => found
            .has_news()
            .then(|| page(&found, has_gap, trail, slots.encodings())),
        Format::CloudEvents if entries.is_empty() && !is_unfinished => None,
        Format::CloudEvents => {
            let batch: Vec<_> = entries
                .iter()
                .map(|entry| cloudevents::of(&entry.event))
                .collect();
            Some(([(CONTENT_TYPE, cloudevents::BATCH)], Json(batch)).into_response())
        }
        // This form has no way to say "nothing yet, go on".
        Format::CloudEvent(_) if entries.is_empty() && *is_unfinished => {
            Some(redirect_after(&uri, *next, has_gap))
        }
        Format::CloudEvent(mode) => entries
            .first()
            .map(|entry| cloudevents::write(&entry.event, mode).into_response()),
    };
    let gap_header = has_gap.then_some([("windrose-gap", "true")]);
    Ok((gap_header, poll_response(*next, body)).into_response())
}

fn page(found: &Reading, has_gap: bool, with_trail: bool, cache: &EncodingCache) -> Response {
    let write = || {
        let events = found
            .entries
            .iter()
            .map(|entry| EntryView::of(entry, with_trail));
        let page = Events {
            events: events.collect(),
            next: found.next,
            gap: has_gap,
        };
        let written = serde_json::to_vec(&page).unwrap_or_default();
        written.into_boxed_slice().into()
    };
    let body = if has_gap || with_trail {
        write()
    } else {
        cache.get_or_write(JSON, Some(found.next), &found.entries, write)
    };
    ([(CONTENT_TYPE, JSON)], body).into_response()
}

fn redirect_after(uri: &Uri, next: Cursor, has_gap: bool) -> Response {
    let fields = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields.filter(|(name, _)| name != "after" && name != "gap"))
        .extend_pairs(has_gap.then_some(("gap", "true")))
        .append_pair("after", &next.to_string())
        .finish();
    Redirect::temporary(&format!("?{query}")).into_response()
}

pub(super) fn page_size(limit: Option<NonZeroUsize>) -> usize {
    limit.map_or(MAX_EVENTS, |limit| limit.get().min(MAX_EVENTS))
}

pub(super) fn poll_response(next: Cursor, body: Option<impl IntoResponse>) -> Response {
    let headers = [
        ("windrose-cursor", next.to_string()),
        ("cache-control", "no-store".into()),
    ];
    (headers, body.ok_or(StatusCode::NO_CONTENT)).into_response()
}
