//! `POST /api/v1/events/CHANNEL`.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use windrose_core::adapter::Port;
use windrose_core::ingest::{Accepted, Dedupe, Draft, Durability, Refusal, Submission};
use windrose_core::model::{Channel, Cursor, EventId, Payload};
use windrose_http::{Bearer, Body, Params, Problem, channel_in};

use super::{EVENTS, TagList};
use crate::cloudevents;
use crate::event_fields::{Fields, draft, signed_draft};
use crate::jws::{self, JwsError, Signed};

pub(super) const JOSE: &str = "application/jose";

#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "Submission")]
pub(super) enum PublishBody {
    One(Box<Fields>),
    Array(Vec<Fields>),
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum Published {
    One(EventReceipt),
    Array { events: Vec<EventReceipt> },
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct EventReceipt {
    id: EventId,
    /// An ephemeral event has none yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<Cursor>,
}

/// A request to publish, after its body has been parsed.
struct PublishRequest {
    drafts: Vec<Draft>,
    is_array: bool,
    is_ephemeral: bool,
    /// These keys name each event in its own format.
    own_keys: Option<Vec<Vec<u8>>>,
}

pub(super) async fn publish(
    State(port): State<Port>,
    bearer: Bearer,
    uri: Uri,
    headers: HeaderMap,
    query: Result<Params<Fields<TagList>>, Problem>,
    body: Result<Body, Problem>,
) -> Result<Response, Problem> {
    let parse = || {
        let channel = channel_in(&uri, EVENTS)?;
        let Params(query) = query?;
        let body = body?;
        let has_own_fields = [JOSE, "application/json"].contains(&body.media_type.essence_str());
        let request = match cloudevents::read(&headers, &body)? {
            cloud if (cloud.is_some() || has_own_fields) && query != Fields::default() => {
                return Err(Problem::bad_request(
                    "with this body, the fields go in the body and not in the query",
                ));
            }
            Some(cloudevents::Received {
                drafts,
                is_batch,
                keys,
            }) => PublishRequest {
                drafts,
                is_array: is_batch,
                is_ephemeral: false,
                own_keys: Some(keys),
            },
            None if body.media_type.essence_str() == JOSE => {
                signed_request(&port, &bearer, &channel, body.text()?.trim())?
            }
            None => PublishRequest::of(submission(query, &body)?)?,
        };
        Ok((channel, request))
    };
    let (channel, request) = parse().inspect_err(|_| port.count_invalid())?;
    let PublishRequest {
        drafts,
        is_array,
        is_ephemeral,
        own_keys,
    } = request;
    let idempotency_key = headers.get("idempotency-key").filter(|key| !key.is_empty());
    let dedupe = match (idempotency_key, own_keys) {
        (Some(key), _) if !drafts.is_empty() => Dedupe::IdempotencyKey(key.as_bytes().to_vec()),
        (_, Some(keys)) => Dedupe::NativeIds(keys),
        _ => Dedupe::None,
    };
    // Only the store knows which id a repeated key was first given, so a request with one is never
    // ephemeral.
    let is_ephemeral = is_ephemeral && matches!(dedupe, Dedupe::None);
    let durability = if is_ephemeral {
        Durability::Ephemeral
    } else {
        Durability::Synced
    };
    let submission = Submission {
        dedupe,
        durability,
        ..Submission::of(drafts)
    };
    match port.publish(&bearer.0, &channel, submission).await {
        Ok(accepted) => Ok(Published::answer(accepted, is_array)),
        Err(Refusal::Echo | Refusal::Loop) => Ok(StatusCode::ALREADY_REPORTED.into_response()),
        Err(refusal) => Err(bearer.refused(refusal)),
    }
}

impl Published {
    pub(crate) fn answer(accepted: Accepted, is_array: bool) -> Response {
        let (status, mut events): (_, Vec<_>) = match accepted {
            Accepted::Stored(receipts)
            | Accepted::Repeated(receipts)
            | Accepted::Unheard(receipts) => (
                StatusCode::CREATED,
                receipts
                    .iter()
                    .map(|it| EventReceipt {
                        id: it.id,
                        cursor: Some(it.cursor),
                    })
                    .collect(),
            ),
            Accepted::Queued(ids) => (
                StatusCode::ACCEPTED,
                ids.into_iter()
                    .map(|id| EventReceipt { id, cursor: None })
                    .collect(),
            ),
        };
        let published = if !is_array && let Some(event) = events.pop() {
            Self::One(event)
        } else {
            Self::Array { events }
        };
        (status, Json(published)).into_response()
    }
}

impl PublishRequest {
    fn of(submission: PublishBody) -> Result<Self, Problem> {
        let (events, is_array) = match submission {
            PublishBody::One(event) => (vec![*event], false),
            PublishBody::Array(events) => (events, true),
        };
        let is_ephemeral = events.iter().all(|event| event.ephemeral);
        Ok(Self {
            drafts: events.into_iter().map(draft).collect::<Result<_, _>>()?,
            is_array,
            is_ephemeral,
            own_keys: None,
        })
    }
}

fn signed_request(
    port: &Port,
    bearer: &Bearer,
    channel: &Channel,
    jws: &str,
) -> Result<PublishRequest, Problem> {
    let forbidden = |why: &dyn ToString| {
        port.control().session(bearer.0.clone()).note_false_proof();
        bearer.refused(Problem::new(StatusCode::FORBIDDEN, why.to_string()))
    };
    let key = bearer
        .0
        .principal()
        .and_then(|name| port.control().public_key_of(name));
    let key = key.ok_or_else(|| {
        forbidden(&"a signed event needs a principal with a `public_key` in the settings")
    })?;
    match jws::verify(jws, &key) {
        Err(JwsError::Forged) => Err(forbidden(&JwsError::Forged)),
        Err(error) => Err(Problem::bad_request(error)),
        Ok(signed) if signed.channel != *channel => Err(Problem::bad_request(
            "it was signed for another `channel`; post it there",
        )),
        Ok(Signed { fields, .. }) => {
            let is_ephemeral = fields.get("ephemeral") == Some(&Value::Bool(true));
            Ok(PublishRequest {
                drafts: vec![signed_draft(fields, jws)?],
                is_array: false,
                is_ephemeral,
                own_keys: None,
            })
        }
    }
}

fn submission(query: Fields<TagList>, body: &Body) -> Result<PublishBody, Problem> {
    let media_type = body.media_type.essence_str();
    if media_type == mime::APPLICATION_JSON {
        let is_array = body.text()?.trim_start().starts_with('[');
        return if is_array {
            body.json().map(PublishBody::Array)
        } else {
            body.json().map(PublishBody::One)
        };
    }
    let Fields {
        mut text,
        subject,
        tags: TagList(tags),
        recipient,
        key,
        thread,
        reply_to,
        replaces,
        action,
        ttl,
        ephemeral,
        trail,
        ..
    } = query;
    let mut payload = None;
    // `curl -d` calls whatever it is given a form, so a form counts as text.
    if media_type != mime::TEXT_PLAIN && media_type != mime::APPLICATION_WWW_FORM_URLENCODED {
        payload = Some(Payload {
            media_type: body.media_type.to_string(),
            bytes: body.bytes.to_vec(),
        });
    } else if !body.bytes.is_empty() {
        let in_body = body.text()?;
        if text.is_some() {
            return Err(Problem::bad_request(
                "give the text in the body or in the query, not in both",
            ));
        }
        text = Some(in_body);
    }
    Ok(PublishBody::One(Box::new(Fields {
        text,
        subject,
        tags,
        recipient,
        key,
        thread,
        reply_to,
        replaces,
        action,
        ttl,
        ephemeral,
        payload,
        trail,
    })))
}
