//! Posting, listing and deleting messages.

use std::time::Duration;

use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use windrose_core::ingest::{Accepted, Draft, Durability, Refusal};
use windrose_core::model::{AuditAction, Entry, EventId};

use super::call::{Call, READ, Sent, within};
use super::fault::Fault;
use super::metadata::{DEFAULT_TTL, POST_SIZE, TTLS, setting};
use super::states::MessageStates;
use super::store::Held;
use super::{Reply, done, links, reply};
use crate::message;

#[derive(Default, Deserialize)]
struct Posted {
    messages: Vec<New>,
}

#[derive(Deserialize)]
struct New {
    body: Box<RawValue>,
    ttl: Option<u32>,
}

/// One more key would make python-zaqarclient raise.
#[derive(Serialize)]
pub(super) struct Message {
    id: EventId,
    #[serde(skip_serializing_if = "Option::is_none")]
    href: Option<String>,
    ttl: i64,
    age: i64,
    body: Box<RawValue>,
}

#[derive(Serialize)]
struct Messages {
    messages: Vec<Message>,
    #[serde(flatten)]
    more: Value,
}

impl Message {
    pub(super) fn new(call: &Call, states: &MessageStates, entry: &Entry) -> Self {
        let Entry { cursor, event } = entry;
        let now = Timestamp::now();
        let claim = states.holder_of(*cursor, now).map(|claim| format!("?claim_id={claim}")).unwrap_or_default();
        let lifetime = states.end_of(entry).unwrap_or(now).duration_since(event.time).as_secs();
        Self {
            id: event.id,
            href: Some(call.href(&format!("/messages/{}{claim}", event.id))),
            ttl: lifetime.min((*TTLS.end()).into()),
            age: now.duration_since(event.time).as_secs().max(0),
            body: message::body_of(event),
        }
    }
}

/// Stores what has changed, notes the messages as read, and answers with them and the members of `more`.
pub(super) async fn hand_out(
    call: &Call,
    held: Held,
    status: StatusCode,
    messages: Vec<Message>,
    more: Value,
) -> Reply {
    held.save().await?;
    call.by.session.note_read(&call.channel, messages.len());
    reply(status, Messages { messages, more })
}

pub(super) async fn post(call: Call, headers: HeaderMap, sent: Sent) -> Reply {
    let port = &call.by.shared.port;
    let profile = call.by.shared.queues.profile(&call.channel);
    // A link names the event that it posts. A worker who passes a marked body on makes a new message.
    let linked: Option<EventId> = headers.get("idempotency-key").and_then(|key| key.to_str().ok()?.parse().ok());
    let longest = call.by.longest_ttl(&call.channel);
    let draft = |New { body, ttl }: New| {
        let ttl = match ttl.map(|ttl| within("a message's ttl", ttl, TTLS)).transpose()? {
            // A link names a `ttl` only because Zaqar demands one.
            Some(ttl) if linked.is_some() => ttl.min(longest),
            Some(ttl) if ttl > longest => {
                return Err(Fault::invalid(format!("a message's ttl is at most this queue's `retain`, {longest} s")));
            }
            ttl => ttl.unwrap_or(setting(&profile.metadata, DEFAULT_TTL).min(longest)),
        };
        let (content, trail) = match linked.map(|_| message::read(&body)) {
            Some((content, Some(mark))) if Some(mark.id) == linked => (content, Some(mark.trail)),
            _ => (message::content_of(body.get().as_bytes()), None),
        };
        Ok(Draft {
            content,
            ttl: Some(Duration::from_secs(ttl.into())),
            program: Some(call.by.program),
            trail,
            ..Draft::default()
        })
    };
    let most = setting(&profile.metadata, POST_SIZE) as usize;
    let read_drafts = || -> Result<Vec<Draft>, Fault> {
        if sent.0.bytes.len() > most {
            return Err(Fault::invalid(format!("a post may hold {most} bytes; send less")));
        }
        let Posted { messages } = sent.read()?;
        messages.into_iter().map(draft).collect()
    };
    let drafts = read_drafts().inspect_err(|_| port.count_invalid())?;
    call.ensure_private().await?;
    let receipts = match port.publish(call.by.session.caller(), &call.channel, drafts, None, Durability::Synced).await {
        Ok(Accepted::Stored(receipts)) => receipts,
        Ok(_) | Err(Refusal::Echo | Refusal::Loop) => Vec::new(),
        Err(refusal) => return Err(refusal.into()),
    };
    let ids: Vec<String> = receipts.iter().map(|receipt| receipt.id.to_string()).collect();
    let resources: Vec<String> = ids.iter().map(|id| call.href(&format!("/messages/{id}"))).collect();
    let location = [(LOCATION, call.href(&format!("/messages?ids={}", ids.join(","))))];
    Ok((location, reply(StatusCode::CREATED, json!({"resources": resources}))).into_response())
}

pub(super) async fn list(call: Call) -> Reply {
    call.require(READ)?;
    let ids = call.by.ids()?;
    if !ids.is_empty() {
        let held = call.hold().await?;
        let found = held.find(&call.by.session, parse_ids(&ids)).await?;
        let messages: Vec<_> = found.iter().map(|entry| Message::new(&call, &held.states, entry)).collect();
        let answer = hand_out(&call, held, StatusCode::OK, messages, json!({})).await;
        return if found.is_empty() { Err(Fault::not_found("message")) } else { answer };
    }
    let limit = call.by.count("limit")?;
    let echo = call.by.switch("echo")?;
    let with_claimed = call.by.switch("include_claimed")?;
    let marker = call
        .by
        .parameter("marker")
        .map(str::parse)
        .transpose()
        .map_err(|why| Fault::invalid(format!("`marker`: {why}")))?;
    let mut held = call.hold().await?;
    let mut messages = Vec::new();
    let mut last = None;
    let now = Timestamp::now();
    let take = |states: &MessageStates, entry: Entry| {
        let is_own = entry.event.origin.program == Some(call.by.program);
        if (echo || !is_own) && (with_claimed || states.holder_of(entry.cursor, now).is_none()) {
            messages.push(Message::new(&call, states, &entry));
            last = Some(entry.cursor);
        }
        messages.len() == limit
    };
    held.walk(&call.by.session, marker.unwrap_or_default(), take).await?;
    let next = last.map(|last| call.by.next_page(&call.href("/messages"), &last.to_string()));
    hand_out(&call, held, StatusCode::OK, messages, json!({"links": links(next)})).await
}

pub(super) async fn show(call: Call) -> Reply {
    call.require(READ)?;
    let held = call.hold().await?;
    let message = held
        .find(&call.by.session, parse_ids(&[&call.id]))
        .await?
        .first()
        .map(|entry| Message::new(&call, &held.states, entry));
    held.save().await?;
    call.by.session.note_read(&call.channel, message.iter().count());
    reply(StatusCode::OK, message.ok_or_else(|| Fault::not_found("message"))?)
}

pub(super) async fn delete(call: Call) -> Reply {
    call.require_consumer()?;
    let mut held = call.hold().await?;
    let Some(entry) = held.find(&call.by.session, parse_ids(&[&call.id])).await?.pop() else {
        held.save().await?;
        return done();
    };
    let holder = held.states.holder_of(entry.cursor, Timestamp::now()).map(|claim| claim.to_string());
    let answer = match (holder.as_deref(), call.by.parameter("claim_id")) {
        (holder, given) if holder == given => {
            held.states.remove(entry.cursor);
            call.by.session.note(AuditAction::Retract, &call.channel);
            done()
        }
        (_, None) => Err(Fault::new(StatusCode::FORBIDDEN, "this message is claimed; give its `claim_id`")),
        (_, Some(_)) => Err(Fault::invalid("that claim has ended, or does not hold this message; claim it again")),
    };
    held.save().await?;
    answer
}

pub(super) async fn delete_some(call: Call) -> Reply {
    call.require_consumer()?;
    let ids = call.by.ids()?;
    let count = call.by.parameter("pop").map(|_| call.by.count("pop")).transpose()?;
    if ids.is_empty() == count.is_none() {
        return Err(Fault::invalid("give either `ids` or `pop`"));
    }
    let mut held = call.hold().await?;
    let taken = match count {
        Some(count) => held.unclaimed(&call.by.session, count).await?,
        None => held.find(&call.by.session, parse_ids(&ids)).await?,
    };
    let popped = taken.iter().filter(|_| count.is_some());
    let popped = popped.map(|entry| Message { href: None, ..Message::new(&call, &held.states, entry) }).collect();
    for entry in &taken {
        held.states.remove(entry.cursor);
    }
    if count.is_none() && !taken.is_empty() {
        call.by.session.note(AuditAction::Retract, &call.channel);
    }
    let answer = hand_out(&call, held, StatusCode::OK, popped, json!({})).await?;
    if count.is_some() { Ok(answer) } else { done() }
}

fn parse_ids(ids: &[&str]) -> Vec<EventId> {
    ids.iter().filter_map(|id| id.parse().ok()).collect()
}
