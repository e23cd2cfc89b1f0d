//! Following another gateway's native API.

use std::convert::Infallible;

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use windrose_core::model::Cursor;
use windrose_core::runtime::Reconnector;
use windrose_http::PROBLEM_TYPE;

use super::error::LinkError;
use super::native_changes::{RemoteEntry, take_in_order};
use super::{Link, parse_body};
use crate::native::EVENTS;

const LONG_POLL_SECONDS: &str = "20";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Bookmark {
    /// The link was made at this time. This is the bookmark until it has reached what was published
    /// there since.
    Since(Timestamp),
    After(String),
}

#[derive(Default, Deserialize)]
struct Page {
    events: Vec<RemoteEntry>,
    #[serde(default)]
    gap: bool,
}

pub(super) async fn follow(
    link: &Link,
    reconnector: &mut Reconnector,
) -> Result<Infallible, LinkError> {
    let top = link
        .remote
        .url
        .path()
        .split_once(EVENTS)
        .and_then(|(_, path)| path.parse().ok())
        .unwrap_or_default();
    let save = async |bookmark: &Bookmark| link.port.set_bookmark(link.leg(), bookmark).await;
    let recalled: Option<Bookmark> = link.port.bookmark(link.leg()).await?;
    let (mut after, since) = match recalled {
        Some(Bookmark::After(cursor)) => (Some(cursor), Timestamp::MIN),
        Some(Bookmark::Since(made)) => (Some(Cursor::START.to_string()), made),
        None => {
            save(&Bookmark::Since(Timestamp::now())).await?;
            (None, Timestamp::MIN)
        }
    };
    // The first answer comes at once, so that the link is known to be up.
    let mut wait = "0";
    let mut with_changes = true;
    loop {
        let query = [
            ("after", after.as_deref().unwrap_or("now")),
            ("wait", wait),
            ("trail", "true"),
            ("changes", "true"),
        ];
        let query = &query[..query.len() - usize::from(!with_changes)];
        let answer = link.ask(Method::GET, link.url("", query), None).await?;
        // A proxy's 400 says nothing of the cursor.
        let is_unknown =
            answer.status == 400 && answer.header("content-type") == Some(PROBLEM_TYPE);
        // A gateway of release 0.1 refuses to be asked for changes.
        if is_unknown && std::mem::take(&mut with_changes) {
            continue;
        }
        if is_unknown
            && let Some(cursor) = &after
            && *cursor != Cursor::START.to_string()
        {
            link.port.report_gap(
                Some(link.leg()),
                "it no longer knows our cursor, so its log is read from the start",
            );
            after = Some(Cursor::START.to_string());
            with_changes = true;
            continue;
        }
        let Page { events, gap } = parse_body(&answer)?;
        // It may have been upgraded by the time that it is next idle.
        with_changes |= events.is_empty() && wait != "0";
        let next = answer
            .header("windrose-cursor")
            .ok_or(LinkError::NotAGateway)?;
        if gap {
            link.port.report_gap(
                Some(link.leg()),
                "events passed their `retain` time there before we read them",
            );
        }
        let is_past = events.last().is_some_and(|newest| newest.time < since);
        let recent = events.into_iter().filter(|event| event.time >= since);
        take_in_order(link, &top, recent).await?;
        let has_moved = after.as_deref() != Some(next);
        after = Some(next.into());
        if has_moved && !is_past {
            save(&Bookmark::After(next.into())).await?;
        }
        link.mark_up(reconnector);
        wait = LONG_POLL_SECONDS;
    }
}
