//! Posting, listing and deleting messages.

use std::time::Duration;

use axum::http::header::LOCATION;
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use windrose_core::ingest::{Accepted, Draft, Refusal, Submission};
use windrose_core::model::{AuditAction, Entry, EventId};

use super::error::ZaqarError;
use super::metadata::{DEFAULT_TTL, POST_SIZE, TTLS, setting};
use super::request::{JsonBody, QueueRequest, READ, within};
use super::states::MessageStates;
use super::store::LockedQueue;
use super::{Reply, links, no_content, reply};
use crate::message;

#[derive(Default, Deserialize)]
struct PostRequest {
    messages: Vec<NewMessage>,
}

#[derive(Deserialize)]
struct NewMessage {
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
    pub(super) fn new(request: &QueueRequest, states: &MessageStates, entry: &Entry) -> Self {
        let Entry { cursor, event } = entry;
        let now = Timestamp::now();
        let claim = states
            .holder_of(*cursor, now)
            .map(|claim| format!("?claim_id={claim}"))
            .unwrap_or_default();
        let lifetime = states
            .end_of(entry)
            .unwrap_or(now)
            .duration_since(event.time)
            .as_secs();
        Self {
            id: event.id,
            href: Some(request.href(&format!("/messages/{}{claim}", event.id))),
            ttl: lifetime.min((*TTLS.end()).into()),
            age: now.duration_since(event.time).as_secs().max(0),
            body: message::body_of(event),
        }
    }
}

/// Stores what has changed, notes the messages as read, and answers with them and the members of
/// `more`.
pub(super) async fn save_and_reply(
    request: &QueueRequest,
    queue: LockedQueue,
    status: StatusCode,
    messages: Vec<Message>,
    more: Value,
) -> Reply {
    queue.save().await?;
    request
        .client
        .session
        .note_read(&request.channel, messages.len());
    reply(status, Messages { messages, more })
}

pub(super) async fn post(request: QueueRequest, headers: HeaderMap, body: JsonBody) -> Reply {
    let port = &request.client.shared.port;
    let profile = request.client.shared.queues.profile(&request.channel);
    // A link names the event that it posts. A worker who passes a marked body on makes a new
    // message.
    let linked: Option<EventId> = headers
        .get("idempotency-key")
        .and_then(|key| key.to_str().ok()?.parse().ok());
    let longest = request.client.longest_ttl(&request.channel);
    let draft = |NewMessage { body, ttl }: NewMessage| {
        if let Some(ttl) = ttl {
            within("a message's ttl", ttl, TTLS)?;
        }
        let ttl = match ttl {
            // A link names a `ttl` only because Zaqar demands one.
            Some(ttl) if linked.is_some() => ttl.min(longest),
            Some(ttl) if ttl > longest => {
                return Err(ZaqarError::invalid(format!(
                    "a message's ttl is at most this queue's `retain`, {longest} s"
                )));
            }
            ttl => ttl.unwrap_or(setting(&profile.metadata, DEFAULT_TTL).min(longest)),
        };
        let (content, trail) = match linked.map(|_| message::read(&body, None)) {
            Some((content, Some(mark))) if Some(mark.id) == linked => (content, Some(mark.trail)),
            _ => (message::content_of(body.get().as_bytes()), None),
        };
        Ok(Draft {
            content,
            ttl: Some(Duration::from_secs(ttl.into())),
            program: Some(request.client.program),
            trail,
            ..Draft::default()
        })
    };
    let most = setting(&profile.metadata, POST_SIZE) as usize;
    let read_drafts = || -> Result<Vec<Draft>, ZaqarError> {
        if body.0.bytes.len() > most {
            return Err(ZaqarError::invalid(format!(
                "a post may hold {most} bytes; send less"
            )));
        }
        let PostRequest { messages } = body.read()?;
        messages.into_iter().map(draft).collect()
    };
    let drafts = read_drafts().inspect_err(|_| port.count_invalid())?;
    request.ensure_private().await?;
    let caller = request.client.session.caller();
    let submission = Submission::of(drafts);
    let receipts = match port.publish(caller, &request.channel, submission).await {
        Ok(Accepted::Stored(receipts)) => receipts,
        Ok(_) | Err(Refusal::Echo | Refusal::Loop) => Vec::new(),
        Err(refusal) => return Err(refusal.into()),
    };
    let ids: Vec<String> = receipts
        .iter()
        .map(|receipt| receipt.id.to_string())
        .collect();
    let resources: Vec<String> = ids
        .iter()
        .map(|id| request.href(&format!("/messages/{id}")))
        .collect();
    let location = request.href(&format!("/messages?ids={}", ids.join(",")));
    let created = reply(StatusCode::CREATED, json!({"resources": resources}));
    Ok(([(LOCATION, location)], created).into_response())
}

pub(super) async fn list(request: QueueRequest) -> Reply {
    request.require(READ)?;
    let ids = request.client.ids()?;
    if !ids.is_empty() {
        let queue = request.lock_queue().await?;
        let found = queue.find(&request.client.session, parse_ids(&ids)).await?;
        let messages: Vec<_> = found
            .iter()
            .map(|entry| Message::new(&request, &queue.states, entry))
            .collect();
        let answer = save_and_reply(&request, queue, StatusCode::OK, messages, json!({})).await;
        return if found.is_empty() {
            Err(ZaqarError::not_found("message"))
        } else {
            answer
        };
    }
    let limit = request.client.count("limit")?;
    let echo = request.client.flag("echo")?;
    let with_claimed = request.client.flag("include_claimed")?;
    let marker = request
        .client
        .parameter("marker")
        .map(str::parse)
        .transpose()
        .map_err(|why| ZaqarError::invalid(format!("`marker`: {why}")))?;
    let mut queue = request.lock_queue().await?;
    let mut messages = Vec::new();
    let mut last = None;
    let now = Timestamp::now();
    let take = |states: &MessageStates, entry: Entry| {
        let is_own = entry.event.origin.program == Some(request.client.program);
        if (echo || !is_own) && (with_claimed || states.holder_of(entry.cursor, now).is_none()) {
            messages.push(Message::new(&request, states, &entry));
            last = Some(entry.cursor);
        }
        messages.len() == limit
    };
    queue
        .walk(&request.client.session, marker.unwrap_or_default(), take)
        .await?;
    let next = last.map(|last| {
        request
            .client
            .next_page(&request.href("/messages"), &last.to_string())
    });
    let more = json!({"links": links(next)});
    save_and_reply(&request, queue, StatusCode::OK, messages, more).await
}

pub(super) async fn show(request: QueueRequest) -> Reply {
    request.require(READ)?;
    let queue = request.lock_queue().await?;
    let session = &request.client.session;
    let found = queue.find(session, parse_ids(&[&request.id])).await?;
    let message = found
        .first()
        .map(|entry| Message::new(&request, &queue.states, entry));
    queue.save().await?;
    session.note_read(&request.channel, usize::from(message.is_some()));
    let message = message.ok_or_else(|| ZaqarError::not_found("message"))?;
    reply(StatusCode::OK, message)
}

pub(super) async fn delete(request: QueueRequest) -> Reply {
    request.require_consumer()?;
    let mut queue = request.lock_queue().await?;
    let session = &request.client.session;
    let mut found = queue.find(session, parse_ids(&[&request.id])).await?;
    let Some(entry) = found.pop() else {
        queue.save().await?;
        return no_content();
    };
    let holder = queue
        .states
        .holder_of(entry.cursor, Timestamp::now())
        .map(|claim| claim.to_string());
    let answer = match (holder.as_deref(), request.client.parameter("claim_id")) {
        (holder, given) if holder == given => {
            queue.states.remove(entry.cursor);
            session.note(AuditAction::Retract, &request.channel);
            no_content()
        }
        (_, None) => Err(ZaqarError::new(
            StatusCode::FORBIDDEN,
            "this message is claimed; give its `claim_id`",
        )),
        (_, Some(_)) => Err(ZaqarError::invalid(
            "that claim has ended, or does not hold this message; claim it again",
        )),
    };
    queue.save().await?;
    answer
}

pub(super) async fn delete_some(request: QueueRequest) -> Reply {
    request.require_consumer()?;
    let ids = request.client.ids()?;
    let count = match request.client.parameter("pop") {
        Some(_) => Some(request.client.count("pop")?),
        None => None,
    };
    if ids.is_empty() == count.is_none() {
        return Err(ZaqarError::invalid("give either `ids` or `pop`"));
    }
    let mut queue = request.lock_queue().await?;
    let taken = match count {
        Some(count) => queue.unclaimed(&request.client.session, count).await?,
        None => queue.find(&request.client.session, parse_ids(&ids)).await?,
    };
    let mut popped = Vec::new();
    if count.is_some() {
        for entry in &taken {
            popped.push(Message {
                href: None,
                ..Message::new(&request, &queue.states, entry)
            });
        }
    }
    for entry in &taken {
        queue.states.remove(entry.cursor);
    }
    if count.is_none() && !taken.is_empty() {
        request
            .client
            .session
            .note(AuditAction::Retract, &request.channel);
    }
    let answer = save_and_reply(&request, queue, StatusCode::OK, popped, json!({})).await?;
    if count.is_some() {
        Ok(answer)
    } else {
        no_content()
    }
}

fn parse_ids(ids: &[&str]) -> Vec<EventId> {
    ids.iter().filter_map(|id| id.parse().ok()).collect()
}
