//! What hubs send to a link: verifications, denials and deliveries.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, RawQuery, State};
use axum::http::header::X_CONTENT_TYPE_OPTIONS;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use windrose_core::model::Payload;
use windrose_http::{Body, Form};

use super::Follower;
use super::bookmark::Terms;
use super::error::FollowError;
use super::intake::{ALL_NEW, take_in};
use crate::{Service, Shared, document, signature};

/// For a hub that names none.
const USUAL_LEASE: u64 = 24 * 3600;

fn follower_at(shared: &Shared, token: &str) -> Option<Arc<Follower>> {
    shared.followers.find(|follower| token.starts_with(&follower.handle()))
}

pub(crate) async fn verify(
    State(service): State<Service>,
    Path(token): Path<String>,
    RawQuery(query): RawQuery,
) -> Result<Response, StatusCode> {
    let form = Form::read(query.unwrap_or_default().as_bytes());
    let follower = follower_at(&service, &token).ok_or(StatusCode::NOT_FOUND)?;
    let mut bookmark = follower.bookmark(&service).await;
    let now = Timestamp::now();
    let terms = bookmark
        .terms_at(&token)
        .find(|terms| form.get("hub.topic") == Some(&terms.topic))
        .cloned()
        .ok_or(StatusCode::NOT_FOUND)?;
    let echo = match (form.get("hub.mode"), form.get("hub.challenge")) {
        // Also for one that we hold: a hub of PubSubHubbub 0.3 asks again by itself.
        (Some("subscribe"), Some(challenge)) => {
            let lease = form.get("hub.lease_seconds").and_then(|lease| lease.parse().ok()).unwrap_or(USUAL_LEASE);
            bookmark.schedule.granted(now, Duration::from_secs(lease));
            bookmark.asked.take_if(|asked| *asked == terms);
            // What was published between our fetch and now is not delivered.
            if bookmark.held.as_ref() != Some(&terms) {
                bookmark.schedule.poll_soon(now);
            }
            bookmark.held = Some(terms);
            challenge
        }
        (Some("denied"), _) => {
            bookmark.schedule.denied(now, follower.settings.poll_every);
            bookmark.asked.take_if(|asked| *asked == terms);
            bookmark.held.take_if(|held| *held == terms);
            let reason = form.get("hub.reason").unwrap_or("it gave no reason");
            service.port.note_error(&follower.remote.leg, &format!("the hub denied the subscription: {reason:.200}"));
            ""
        }
        _ => return Err(StatusCode::NOT_FOUND),
    };
    follower.rescheduled.notify_one();
    follower.save(&service, &bookmark).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(([(X_CONTENT_TYPE_OPTIONS, "nosniff")], echo.to_owned()).into_response())
}

/// 2xx is said only once the entries are synced.
pub(crate) async fn receive(
    State(service): State<Service>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> StatusCode {
    let Some(follower) = follower_at(&service, &token) else { return StatusCode::GONE };
    let mut bookmark = follower.bookmark(&service).await;
    let signed = headers.get(signature::HEADER).and_then(|header| header.to_str().ok()).unwrap_or_default();
    let holds =
        |terms: &&Terms| terms.secret.as_ref().is_none_or(|secret| signature::holds(signed, secret, &body.bytes));
    let Some(topic) = bookmark.terms_at(&token).find(holds).and_then(|terms| terms.topic.parse().ok()) else {
        service.port.count_invalid();
        // A forger is told nothing.
        return if bookmark.terms_at(&token).next().is_some() { StatusCode::ACCEPTED } else { StatusCode::GONE };
    };
    let served = Payload { media_type: body.media_type.to_string(), bytes: body.bytes.into() };
    let expects_feed = bookmark.source.as_ref().map(|source| source.is_feed);
    let read = document::read(served, topic, vec![follower.remote.url.clone()]).await;
    let Some(document) = read.ok().filter(|it| Some(it.is_feed) == expects_feed) else {
        // It still says that something has changed.
        bookmark.schedule.poll_soon(Timestamp::now());
        follower.rescheduled.notify_one();
        return follower
            .save(&service, &bookmark)
            .await
            .map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::ACCEPTED);
    };
    bookmark.schedule.is_hub_silent = false;
    let stored = async {
        // A hub may send only what is new. As many entries as a poll finds are probably the whole feed.
        let history = bookmark.history.clone();
        let look = move || {
            let is_whole = history.listed > 1 && document.entries.len() >= history.listed;
            (is_whole && history.may_have_missed(&document.entries), document.entries)
        };
        let (has_gap, entries) = document::aside(look).await?;
        let has_news = take_in(&follower, &service, &mut bookmark, entries).await?;
        if has_gap {
            service.port.report_gap(Some(&follower.remote.leg), ALL_NEW);
        }
        if !bookmark.waiting.is_empty() {
            // The poll shows why they wait.
            bookmark.schedule.poll_soon(Timestamp::now());
            follower.rescheduled.notify_one();
        }
        if has_news {
            follower.save(&service, &bookmark).await?;
        }
        Ok::<(), FollowError>(())
    };
    stored.await.map_or(StatusCode::SERVICE_UNAVAILABLE, |()| StatusCode::ACCEPTED)
}
