//! Events as a stream of server-sent events.

use std::convert::Infallible;
use std::io::Write;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use windrose_core::log::{Follower, Reading};
use windrose_core::model::Entry;
use windrose_http::{EncodingCache, EntryView, ReaderSlot};

pub(super) const MEDIA_TYPE: &str = "text/event-stream";
/// A stream that has nothing to say moves its reader's place on this often, which also keeps proxies from closing it.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

/// It ends when the rules or the token no longer let its reader in.
pub(super) fn respond(
    follower: Follower,
    first: &Reading,
    cache: EncodingCache,
    slot: Option<ReaderSlot>,
) -> Response {
    let first = messages(first, &cache);
    let later = stream::unfold(
        (follower, cache, slot),
        async |(mut follower, cache, slot)| {
            let found = follower.next(LONGEST_SILENCE).await.ok()?;
            Some((messages(&found, &cache), (follower, cache, slot)))
        },
    );
    let all = stream::iter([first]).chain(later).map(Ok::<_, Infallible>);
    let headers = [
        ("content-type", MEDIA_TYPE),
        // nginx would otherwise hold the stream back.
        ("x-accel-buffering", "no"),
        ("cache-control", "no-store"),
    ];
    (headers, Body::from_stream(all)).into_response()
}

fn messages(found: &Reading, cache: &EncodingCache) -> Bytes {
    let events = match &found.entries[..] {
        [] => format!("id: {}\n\n", found.next).into(),
        entries => cache.get_or_write(MEDIA_TYPE, None, entries, || write_events(entries)),
    };
    if found.has_gap {
        [b"event: gap\ndata: {}\n\n", &events[..]].concat().into()
    } else {
        events
    }
}

/// JSON that is written compactly has no line break, so it is one `data` line.
fn write_events(entries: &[Entry]) -> Bytes {
    let mut written = Vec::new();
    for entry in entries {
        // Neither can fail on a vector.
        let _ = write!(written, "id: {}\ndata: ", entry.cursor);
        let _ = serde_json::to_writer(&mut written, &EntryView::of(entry, false));
        written.extend(b"\n\n");
    }
    written.into_boxed_slice().into()
}
