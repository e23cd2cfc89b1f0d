//! A Zaqar queue. Its Redis store restarts listings, and hides messages behind a page of expired
//! ones.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use axum::http::Method;
use hashlink::LruCache;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::time::sleep;
use url::form_urlencoded;
use windrose_core::delivery::Parcel;
use windrose_core::ingest::Inbound;
use windrose_core::log::store::DEDUPE_WINDOW;
use windrose_core::model::Digest;
use windrose_core::runtime::{Backoff, Reconnector};

use super::error::LinkError;
use super::{Link, parse_body};
use crate::message;

const PAGE: &str = "20";
/// Zaqar on Redis lists claimed messages only after a marker. Each of its stores, and a gateway,
/// takes this for the head.
const HEAD: &str = "0000000000000000";
/// Zaqar has no long poll.
const POLL_EVERY: Duration = Duration::from_millis(500);
/// These waits lie between listings from the head, while those from the marker stay empty.
const RESCAN: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(120));
/// Zaqar counts an age in whole seconds, so a new message can seem older than the link.
const AGE_ERROR: SignedDuration = SignedDuration::from_secs(2);
const MAX_SEEN_IDS: usize = 16 * 1024;
const SHORTEST_TTL: i64 = 60;
/// This is Zaqar's own default, which no operator is likely to forbid.
const DEFAULT_TTL: i64 = 3600;
const LONGEST_TTL: i64 = 1_209_600;

#[derive(Default, Deserialize)]
struct Page {
    messages: Vec<Message>,
    #[serde(default)]
    links: Vec<Href>,
}

#[derive(Deserialize)]
struct Href {
    href: String,
}

#[derive(Deserialize)]
struct Message {
    id: String,
    href: String,
    age: u32,
    body: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
struct Bookmark {
    /// Messages from before the link was made are not news.
    since: Timestamp,
    marker: Option<String>,
}

/// How the listing that is under way began.
enum ScanPhase {
    Onward,
    /// It finds claimed messages, but may stop at a page of expired ones.
    FromHead,
    /// It starts at the first free message, past any that have expired.
    Unmarked {
        end_of_last: Option<String>,
    },
}

pub(super) async fn follow(
    link: &Link,
    reconnector: &mut Reconnector,
) -> Result<Infallible, LinkError> {
    let save = async |bookmark: &Bookmark| link.port.set_bookmark(link.leg(), bookmark).await;
    let recalled = link.port.bookmark(link.leg()).await?;
    let mut bookmark = recalled.unwrap_or_else(|| Bookmark {
        since: Timestamp::now() - AGE_ERROR,
        marker: None,
    });
    save(&bookmark).await?;
    let mut seen = LruCache::new(MAX_SEEN_IDS);
    let mut rescans = RESCAN;
    let mut marker = bookmark.marker.clone().or(Some(HEAD.into()));
    let mut phase = if bookmark.marker.is_some() {
        ScanPhase::Onward
    } else {
        ScanPhase::FromHead
    };
    let mut rescan_at = Instant::now() + rescans.next_wait();
    loop {
        let mut query = vec![("echo", "true"), ("limit", PAGE)];
        if let Some(marker) = &marker {
            query.extend([("marker", marker.as_str()), ("include_claimed", "true")]);
        }
        let answer = link
            .ask(Method::GET, link.url("/messages", &query), None)
            .await?;
        let Page {
            mut messages,
            links,
        } = parse_body(&answer)?;
        // The core has forgotten the ids of older ones.
        let since = bookmark
            .since
            .max(Timestamp::now() - DEDUPE_WINDOW + SignedDuration::from_hours(1));
        messages.retain(|message| {
            let is_new = seen
                .insert(Digest::of(&[message.id.as_bytes()]), ())
                .is_none();
            is_new && message.time() >= since
        });
        let arrivals = messages.iter().map(|message| inbound(link, message));
        link.take_in(arrivals.collect()).await?;
        link.mark_up(reconnector);

        let next = links
            .first()
            .and_then(|next| parameter(&next.href, "marker"))
            .filter(|next| marker.as_ref() != Some(next));
        if !messages.is_empty() {
            bookmark.marker = next.clone().or(marker.clone());
            save(&bookmark).await?;
            rescans.reset();
            rescan_at = Instant::now() + rescans.next_wait();
        }
        if next.is_some() {
            marker = next;
            continue;
        }
        match std::mem::replace(&mut phase, ScanPhase::Onward) {
            ScanPhase::FromHead => {
                phase = ScanPhase::Unmarked {
                    end_of_last: marker.take(),
                };
                continue;
            }
            ScanPhase::Unmarked { end_of_last } => marker = marker.or(end_of_last),
            ScanPhase::Onward => {}
        }
        sleep(POLL_EVERY).await;
        let is_due = rescan_at <= Instant::now();
        if is_due {
            rescan_at = Instant::now() + rescans.next_wait();
        }
        if is_due || marker.as_deref() == Some(HEAD) {
            marker = Some(HEAD.into());
            phase = ScanPhase::FromHead;
        }
    }
}

/// A message is deleted only once it is synced here. One that is refused is left for other
/// consumers.
pub(super) async fn consume(
    link: &Link,
    reconnector: &mut Reconnector,
) -> Result<Infallible, LinkError> {
    loop {
        let options = json!({"ttl": SHORTEST_TTL, "grace": SHORTEST_TTL});
        let url = link.url("/claims", &[("limit", PAGE)]);
        let answer = link.ask(Method::POST, url, Some(options)).await?;
        let Page { messages, .. } = parse_body(&answer)?;
        let arrivals = messages.iter().map(|message| inbound(link, message));
        let verdicts = link.take_in(arrivals.collect()).await?;
        for (message, verdict) in messages.iter().zip(verdicts) {
            if verdict.is_err() {
                continue;
            }
            let id: String = form_urlencoded::byte_serialize(message.id.as_bytes()).collect();
            let claim = parameter(&message.href, "claim_id").unwrap_or_default();
            let url = link.url(&format!("/messages/{id}"), &[("claim_id", &claim)]);
            let answer = link.ask(Method::DELETE, url, None).await?;
            parse_body::<Value>(&answer)?;
        }
        link.mark_up(reconnector);
        if messages.is_empty() {
            sleep(POLL_EVERY).await;
        }
    }
}

/// Tells whether Zaqar refuses the queue itself, and not just one message.
pub(super) async fn is_refused(link: &Link) -> bool {
    let listing = link
        .ask(Method::GET, link.url("/messages", &[("limit", "1")]), None)
        .await;
    listing.is_ok_and(|answer| answer.status == 400)
}

pub(super) fn request_for(Parcel { event, path, .. }: &Parcel) -> (String, String) {
    let left = event.expires.map(|end| {
        end.duration_since(Timestamp::now())
            .as_secs()
            .clamp(SHORTEST_TTL, LONGEST_TTL)
    });
    let ttl = left.unwrap_or(DEFAULT_TTL);
    let body = message::marked(event, path);
    (
        "/messages".into(),
        format!(r#"{{"messages":[{{"ttl":{ttl},"body":{body}}}]}}"#),
    )
}

impl Message {
    fn time(&self) -> Timestamp {
        Timestamp::now() - SignedDuration::from_secs(self.age.into())
    }
}

fn inbound(link: &Link, message: &Message) -> Inbound {
    let (content, mark) = message::read(&message.body, Some(link.remote.gateway_url()));
    let plain = Inbound {
        content,
        sent: Some(message.time()),
        native_id: Some(Digest::of(&[message.id.as_bytes()])),
        ..Inbound::default()
    };
    let Some(mark) = mark else { return plain };
    // A gateway that retries a post makes a second message of the same event.
    let native_id = Some(Digest::of(&[mark.id.as_bytes()]));
    Inbound {
        path: mark.path,
        author: Some(link.author(&mark.author)),
        trail: Some(mark.trail),
        native_id,
        ..plain
    }
}

fn parameter(href: &str, wanted: &str) -> Option<String> {
    let (_, query) = href.split_once('?')?;
    form_urlencoded::parse(query.as_bytes())
        .find(|(name, _)| name == wanted)
        .map(|(_, value)| value.into())
}

#[cfg(test)]
mod tests {
    use windrose_core::log::stored::tables::bookmarks;
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_golden("zaqar-bookmarks", &bookmarks::<Bookmark>());
    }
}
