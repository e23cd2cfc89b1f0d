//! Claims: messages that one worker has to itself for a while.

use std::ops::RangeInclusive;

use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;
use windrose_core::model::EventId;

use super::call::{Call, Sent, within};
use super::fault::Fault;
use super::messages::{Message, hand_out};
use super::states::Claim;
use super::store::Held;
use super::{Reply, done};

const SECONDS: RangeInclusive<u32> = 60..=43_200;
const USUAL_TTL: u32 = 300;
const USUAL_GRACE: u32 = 60;
const MAX_CLAIMS: usize = 100_000;

#[derive(Default, Deserialize)]
struct Terms {
    ttl: Option<u32>,
    grace: Option<u32>,
}

impl Terms {
    fn of(sent: &Sent) -> Result<(u32, u32), Fault> {
        let Self { ttl, grace } = sent.read()?;
        let ttl = within("a claim's ttl", ttl.unwrap_or(USUAL_TTL), SECONDS)?;
        let grace = within("grace", grace.unwrap_or(USUAL_GRACE), SECONDS)?;
        Ok((ttl, grace))
    }
}

pub(super) async fn create(call: Call, sent: Sent) -> Reply {
    call.require_consumer()?;
    let limit = call.by.count("limit")?;
    let (ttl, grace) = Terms::of(&sent)?;
    let mut held = call.hold().await?;
    let renewed = Timestamp::now();
    held.states.tidy(renewed);
    let is_full = held.states.count_claims() >= MAX_CLAIMS;
    let free = if is_full { Vec::new() } else { held.unclaimed(&call.by.session, limit).await? };
    if free.is_empty() {
        held.save().await?;
        let why = format!("a queue holds {MAX_CLAIMS} claims; wait until some have passed their grace");
        return if is_full { Err(Fault::new(StatusCode::SERVICE_UNAVAILABLE, why)) } else { done() };
    }
    let id = EventId::generate();
    let messages = free.iter().map(|entry| (entry.cursor, entry.event.id)).collect();
    held.states.set_claim(Claim { id, renewed, ttl, grace, is_released: false, messages });
    let shown = free.iter().map(|entry| Message::new(&call, &held.states, entry)).collect();
    let answer = hand_out(&call, held, StatusCode::CREATED, shown, json!({})).await?;
    Ok(([(LOCATION, call.href(&format!("/claims/{id}")))], answer).into_response())
}

pub(super) async fn show(call: Call) -> Reply {
    let (held, Some(claim)) = named(&call).await? else { return Err(Fault::not_found("claim")) };
    let standing = held.find(&call.by.session, claim.messages.iter().map(|(_, id)| *id).collect()).await?;
    let shown = standing.iter().map(|entry| Message::new(&call, &held.states, entry)).collect();
    let age = Timestamp::now().duration_since(claim.renewed).as_secs();
    let href = call.href(&format!("/claims/{}", claim.id));
    hand_out(&call, held, StatusCode::OK, shown, json!({"age": age, "ttl": claim.ttl, "href": href})).await
}

pub(super) async fn renew(call: Call, sent: Sent) -> Reply {
    let (ttl, grace) = Terms::of(&sent)?;
    let (mut held, Some(claim)) = named(&call).await? else { return Err(Fault::not_found("claim")) };
    held.states.set_claim(Claim { renewed: Timestamp::now(), ttl, grace, ..claim });
    held.save().await?;
    done()
}

pub(super) async fn release(call: Call) -> Reply {
    let (mut held, claim) = named(&call).await?;
    if let Some(claim) = claim {
        held.states.set_claim(Claim { is_released: true, ..claim });
    }
    held.save().await?;
    done()
}

async fn named(call: &Call) -> Result<(Held, Option<Claim>), Fault> {
    call.require_consumer()?;
    let held = call.hold().await?;
    let claim = call.id.parse().ok().and_then(|id| held.states.claim(id, Timestamp::now())).cloned();
    Ok((held, claim))
}
