//! Another gateway's native API.

use std::convert::Infallible;

use axum::http::Method;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use windrose_core::delivery::Parcel;
use windrose_core::ingest::Inbound;
use windrose_core::model::{Channel, Content, Cursor, Digest, EventId, Sender, Trail};
use windrose_core::runtime::Reconnector;
use windrose_http::{PROBLEM_TYPE, path_of};

use super::error::LinkError;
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
    events: Vec<RemoteEvent>,
    #[serde(default)]
    gap: bool,
}

#[derive(Deserialize)]
struct RemoteEvent {
    id: EventId,
    time: Timestamp,
    channel: Channel,
    sender: Sender,
    trail: Option<Trail>,
    #[serde(flatten)]
    content: Content,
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
    loop {
        let query = [
            ("after", after.as_deref().unwrap_or("now")),
            ("wait", wait),
            ("trail", "true"),
        ];
        let answer = link.ask(Method::GET, link.url("", &query), None).await?;
        // A proxy's 400 says nothing of the cursor.
        let is_unknown =
            answer.status == 400 && answer.header("content-type") == Some(PROBLEM_TYPE);
        if is_unknown
            && let Some(cursor) = &after
            && *cursor != Cursor::START.to_string()
        {
            link.port.report_gap(
                Some(link.leg()),
                "it no longer knows our cursor, so its log is read from the start",
            );
            after = Some(Cursor::START.to_string());
            continue;
        }
        let Page { events, gap } = parse_body(&answer)?;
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
        link.take_in(recent.map(|event| inbound(link, &top, event)).collect())
            .await?;
        let has_moved = after.as_deref() != Some(next);
        after = Some(next.into());
        if has_moved && !is_past {
            save(&Bookmark::After(next.into())).await?;
        }
        link.mark_up(reconnector);
        wait = LONG_POLL_SECONDS;
    }
}

fn inbound(link: &Link, top: &Channel, event: RemoteEvent) -> Inbound {
    Inbound {
        path: event.channel.below(top).unwrap_or_default(),
        author: Some(link.author(&event.sender.label())),
        // Only the first gateway could say whose signature it was.
        content: Content {
            jws: None,
            ..event.content
        },
        sent: Some(event.time),
        native_id: Some(Digest::of(&[event.id.as_bytes()])),
        trail: event.trail,
    }
}

pub(super) fn request_for(Parcel { event, path, .. }: &Parcel) -> (String, String) {
    let mut body = json!(Content {
        jws: None,
        ..event.content.clone()
    });
    body["trail"] = json!(event.origin.trail);
    let seconds_left = |end: Timestamp| end.duration_since(Timestamp::now()).as_secs().max(1);
    body["ttl"] = json!(event.expires.map(seconds_left));
    (format!("/{}", path_of(path)), body.to_string())
}

#[cfg(test)]
mod tests {
    use windrose_core::log::stored::tables::bookmarks;
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("native-bookmarks", &bookmarks::<Bookmark>());
    }
}
