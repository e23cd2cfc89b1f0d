//! Claims: messages that one worker has to itself for a while.

use std::ops::RangeInclusive;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use windrose_core::model::EventId;

use super::error::ZaqarError;
use super::messages::{Message, save_and_reply};
use super::request::{JsonBody, QueueRequest, within};
use super::states::Claim;
use super::store::LockedQueue;
use super::{Reply, no_content};

const SECONDS: RangeInclusive<u32> = 60..=43_200;
const DEFAULT_TTL: u32 = 300;
const DEFAULT_GRACE: u32 = 60;
const MAX_CLAIMS: usize = 100_000;

#[derive(Default, Deserialize)]
struct ClaimOptions {
    ttl: Option<u32>,
    grace: Option<u32>,
}

impl ClaimOptions {
    fn of(body: &JsonBody) -> Result<(u32, u32), ZaqarError> {
        let Self { ttl, grace } = body.read()?;
        let ttl = within("a claim's ttl", ttl.unwrap_or(DEFAULT_TTL), SECONDS)?;
        let grace = within("grace", grace.unwrap_or(DEFAULT_GRACE), SECONDS)?;
        Ok((ttl, grace))
    }
}

pub(super) async fn create(request: QueueRequest, body: JsonBody) -> Reply {
    request.require_consumer()?;
    let limit = request.client.count("limit")?;
    let (ttl, grace) = ClaimOptions::of(&body)?;
    let mut queue = request.lock_queue().await?;
    let renewed = Timestamp::now();
    queue.states.prune(renewed);
    let is_full = queue.states.count_claims() >= MAX_CLAIMS;
    let free = if is_full {
        Vec::new()
    } else {
        queue.unclaimed(&request.client.session, limit).await?
    };
    if free.is_empty() {
        queue.save().await?;
        let why =
            format!("a queue holds {MAX_CLAIMS} claims; wait until some have passed their grace");
        return if is_full {
            Err(ZaqarError::new(StatusCode::SERVICE_UNAVAILABLE, why))
        } else {
            no_content()
        };
    }
    let id = EventId::generate();
    let messages = free
        .iter()
        .map(|entry| (entry.cursor, entry.event.id))
        .collect();
    queue.states.set_claim(Claim {
        id,
        renewed,
        ttl,
        grace,
        is_released: false,
        messages,
    });
    let shown = free
        .iter()
        .map(|entry| Message::new(&request, &queue.states, entry))
        .collect();
    let answer = save_and_reply(&request, queue, StatusCode::CREATED, shown, json!({})).await?;
    Ok(([(LOCATION, request.href(&format!("/claims/{id}")))], answer).into_response())
}

pub(super) async fn show(request: QueueRequest) -> Reply {
    let (queue, Some(claim)) = named(&request).await? else {
        return Err(ZaqarError::not_found("claim"));
    };
    let ids = claim.messages.iter().map(|(_, id)| *id).collect();
    let present = queue.find(&request.client.session, ids).await?;
    let shown = present
        .iter()
        .map(|entry| Message::new(&request, &queue.states, entry))
        .collect();
    let age = Timestamp::now().duration_since(claim.renewed).as_secs();
    let href = request.href(&format!("/claims/{}", claim.id));
    let more = json!({"age": age, "ttl": claim.ttl, "href": href});
    save_and_reply(&request, queue, StatusCode::OK, shown, more).await
}

pub(super) async fn renew(request: QueueRequest, body: JsonBody) -> Reply {
    let (ttl, grace) = ClaimOptions::of(&body)?;
    let (mut queue, Some(claim)) = named(&request).await? else {
        return Err(ZaqarError::not_found("claim"));
    };
    queue.states.set_claim(Claim {
        renewed: Timestamp::now(),
        ttl,
        grace,
        ..claim
    });
    queue.save().await?;
    no_content()
}

pub(super) async fn release(request: QueueRequest) -> Reply {
    let (mut queue, claim) = named(&request).await?;
    if let Some(claim) = claim {
        queue.states.set_claim(Claim {
            is_released: true,
            ..claim
        });
    }
    queue.save().await?;
    no_content()
}

async fn named(request: &QueueRequest) -> Result<(LockedQueue, Option<Claim>), ZaqarError> {
    request.require_consumer()?;
    let queue = request.lock_queue().await?;
    let claim = match request.id.parse() {
        Ok(id) => queue.states.claim(id, Timestamp::now()).cloned(),
        Err(_) => None,
    };
    Ok((queue, claim))
}
