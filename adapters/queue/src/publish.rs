//! `POST /api/v1/events/CHANNEL`.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};
use windrose_core::{Accepted, Content, Draft, Durability, Party, Payload, Port, PrincipalName};
use windrose_http::{Bearer, Body, Params, Problem, channel_in};

use crate::{EVENTS, TagList};

/// An event as its sender writes it: in JSON with a list of tags, or in the query.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an event, such as {\"text\": \"hello\"}")]
pub(crate) struct Fields<Tags: Default = Vec<String>> {
    text: Option<String>,
    subject: Option<String>,
    tags: Tags,
    recipient: Option<PrincipalName>,
    key: Option<String>,
    thread: Option<String>,
    ttl: Option<u64>,
    ephemeral: bool,
    payload: Option<Payload>,
}

enum Submission {
    One(Box<Fields>),
    Array(Vec<Fields>),
}

pub(crate) async fn publish(
    State(port): State<Port>,
    bearer: Bearer,
    uri: Uri,
    headers: HeaderMap,
    query: Result<Params<Fields<TagList>>, Problem>,
    body: Result<Body, Problem>,
) -> Result<(StatusCode, Json<Value>), Problem> {
    let understood = || {
        let (events, is_array) = match submission(query?.0, &body?)? {
            Submission::One(event) => (vec![*event], false),
            Submission::Array(events) => (events, true),
        };
        let is_ephemeral = events.iter().all(|event| event.ephemeral);
        let drafts = events.into_iter().map(draft).collect::<Result<Vec<_>, _>>()?;
        Ok::<_, Problem>((channel_in(&uri, EVENTS)?, drafts, is_array, is_ephemeral))
    };
    let (channel, drafts, is_array, is_ephemeral) = understood().inspect_err(|_| port.count_invalid())?;

    let key = headers.get("idempotency-key").map(HeaderValue::as_bytes).filter(|key| !key.is_empty());
    // Only the store knows which id a repeated key was first given.
    let durability = if is_ephemeral && key.is_none() { Durability::Ephemeral } else { Durability::Synced };
    let verdict = port.publish(&bearer.0, &channel, drafts, key, durability).await;
    let (status, mut receipts): (_, Vec<Value>) = match verdict.map_err(|refusal| bearer.refused(refusal))? {
        Accepted::Stored(receipts) | Accepted::Repeated(receipts) => {
            (StatusCode::CREATED, receipts.iter().map(|receipt| json!(receipt)).collect())
        }
        Accepted::Queued(ids) => (StatusCode::ACCEPTED, ids.iter().map(|id| json!({"id": id})).collect()),
    };
    Ok((status, Json(if is_array { json!({"events": receipts}) } else { receipts.pop().unwrap_or_default() })))
}

fn submission(query: Fields<TagList>, body: &Body) -> Result<Submission, Problem> {
    let media_type = body.media_type.essence_str();
    if media_type == mime::APPLICATION_JSON {
        if query != Fields::default() {
            return Err(Problem::bad_request("with a JSON body, the fields go in the body and not in the query"));
        }
        let is_array = body.text()?.trim_start().starts_with('[');
        return if is_array { body.json().map(Submission::Array) } else { body.json().map(Submission::One) };
    }
    let Fields { mut text, subject, tags: TagList(tags), recipient, key, thread, ttl, ephemeral, .. } = query;
    let mut payload = None;
    // The second is what `curl -d` calls whatever it is given.
    if media_type != mime::TEXT_PLAIN && media_type != mime::APPLICATION_WWW_FORM_URLENCODED {
        payload = Some(Payload { media_type: body.media_type.to_string(), bytes: body.bytes.to_vec() });
    } else if !body.bytes.is_empty() && text.replace(body.text()?).is_some() {
        return Err(Problem::bad_request("give the text in the body or in the query, not in both"));
    }
    Ok(Submission::One(Box::new(Fields { text, subject, tags, recipient, key, thread, ttl, ephemeral, payload })))
}

fn draft(fields: Fields) -> Result<Draft, Problem> {
    let Fields { text, subject, tags, recipient, key, thread, ttl, payload, .. } = fields;
    if ttl == Some(0) {
        return Err(Problem::bad_request("a `ttl` of 0 would end the event at once; give seconds, or leave it out"));
    }
    let text = (text.filter(|text| !text.is_empty()))
        .or_else(|| payload.as_ref().map(Payload::as_text))
        .or_else(|| subject.clone())
        .ok_or_else(|| Problem::bad_request("the event is empty; give it a `text`, a `subject` or a `payload`"))?;
    let content = Content { subject, text, tags, key, thread, payload };
    Ok(Draft {
        content,
        recipient: recipient.map(Party::Member),
        ttl: ttl.map(Duration::from_secs),
        ..Draft::default()
    })
}
