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
use super::bookmark::HubSubscription;
use super::error::FollowError;
use super::intake::{GAP_WARNING, take_in, take_in_deletions};
use crate::{Service, Shared, document, signature};

/// This lease is assumed if a hub names none.
const DEFAULT_LEASE: u64 = 24 * 3600;

fn follower_at(shared: &Shared, token: &str) -> Option<Arc<Follower>> {
    shared
        .followers
        .find(|follower| token.starts_with(&follower.callback_prefix()))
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
    let subscription = bookmark
        .subscriptions_at(&token)
        .find(|subscription| form.get("hub.topic") == Some(&subscription.topic))
        .cloned()
        .ok_or(StatusCode::NOT_FOUND)?;
    let echo = match (form.get("hub.mode"), form.get("hub.challenge")) {
        // An active subscription is verified too, since a hub of PubSubHubbub 0.3 asks again by
        // itself.
        (Some("subscribe"), Some(challenge)) => {
            let lease = form
                .get("hub.lease_seconds")
                .and_then(|lease| lease.parse().ok())
                .unwrap_or(DEFAULT_LEASE);
            bookmark.schedule.granted(now, Duration::from_secs(lease));
            if bookmark.requested.as_ref() == Some(&subscription) {
                bookmark.requested = None;
            }
            // What was published between our fetch and now is not delivered.
            if bookmark.active.as_ref() != Some(&subscription) {
                bookmark.schedule.poll_soon(now);
            }
            bookmark.active = Some(subscription);
            challenge
        }
        (Some("denied"), _) => {
            bookmark.schedule.denied(now, follower.settings.poll_every);
            if bookmark.requested.as_ref() == Some(&subscription) {
                bookmark.requested = None;
            }
            if bookmark.active.as_ref() == Some(&subscription) {
                bookmark.active = None;
            }
            let reason = form.get("hub.reason").unwrap_or("it gave no reason");
            service.port.note_error(
                &follower.remote.leg,
                &format!("the hub denied the subscription: {reason:.200}"),
            );
            ""
        }
        _ => return Err(StatusCode::NOT_FOUND),
    };
    follower.rescheduled.notify_one();
    follower
        .save(&service, &bookmark)
        .await
        .map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    Ok(([(X_CONTENT_TYPE_OPTIONS, "nosniff")], echo.to_owned()).into_response())
}

/// 2xx is said only once the entries are synced.
pub(crate) async fn receive(
    State(service): State<Service>,
    Path(token): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> StatusCode {
    let Some(follower) = follower_at(&service, &token) else {
        return StatusCode::GONE;
    };
    let mut bookmark = follower.bookmark(&service).await;
    let signed = headers
        .get(signature::HEADER)
        .and_then(|header| header.to_str().ok())
        .unwrap_or_default();
    let is_signed = |subscription: &&HubSubscription| {
        subscription
            .secret
            .as_ref()
            .is_none_or(|secret| signature::verify(signed, secret, &body.bytes))
    };
    let subscription = bookmark.subscriptions_at(&token).find(is_signed);
    let Some(topic) = subscription.and_then(|subscription| subscription.topic.parse().ok()) else {
        service.port.count_invalid();
        // A forger is told nothing.
        return if bookmark.subscriptions_at(&token).next().is_some() {
            StatusCode::ACCEPTED
        } else {
            StatusCode::GONE
        };
    };
    let served = Payload {
        media_type: body.media_type.to_string(),
        bytes: body.bytes.into(),
    };
    let expects_feed = bookmark.source.as_ref().map(|source| source.is_feed);
    let read = document::read(served, topic, vec![follower.remote.url.clone()]).await;
    let Some(document) = read.ok().filter(|it| Some(it.is_feed) == expects_feed) else {
        // It still says that something has changed.
        bookmark.schedule.poll_soon(Timestamp::now());
        follower.rescheduled.notify_one();
        return status_after(follower.save(&service, &bookmark).await);
    };
    bookmark.schedule.is_hub_silent = false;
    let stored = async {
        take_in_deletions(&follower, &service, &mut bookmark, document.deleted).await?;
        // A hub may send only what is new. As many entries as a poll finds are probably the whole
        // feed.
        let history = bookmark.history.clone();
        let look = move || {
            let is_whole = history.listed > 1 && document.entries.len() >= history.listed;
            let has_gap = is_whole && history.may_have_missed(&document.entries);
            (has_gap, document.entries)
        };
        let (has_gap, entries) = document::run_blocking(look).await?;
        let has_news = take_in(&follower, &service, &mut bookmark, entries).await?;
        if has_gap {
            service
                .port
                .report_gap(Some(&follower.remote.leg), GAP_WARNING);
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
    status_after(stored.await)
}

/// A failure to store has the hub deliver again.
fn status_after<E>(stored: Result<(), E>) -> StatusCode {
    match stored {
        Ok(()) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}
