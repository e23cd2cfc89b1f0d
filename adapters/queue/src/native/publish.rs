//! `POST /api/v1/events/CHANNEL`.

use axum::Json;
use axum::extract::{FromRequest, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use windrose_core::adapter::Port;
use windrose_core::control::Session;
use windrose_core::ingest::{Accepted, Dedupe, Draft, Durability, Refusal, Submission};
use windrose_core::model::{Channel, Cursor, EventId};
use windrose_http::{Bearer, Body, Params, Problem, UploadBody, channel_in, media_type_of};

use super::upload::{self, Uploaded};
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

/// What a request's body is, by its headers and its query.
enum BodyKind {
    /// Text, an event's fields, a signed event or a CloudEvent.
    Whole,
    Form,
    Bytes,
}

impl BodyKind {
    fn of(headers: &HeaderMap, query: &Fields<TagList>) -> Result<Self, Problem> {
        // `curl -d` calls whatever it is given a form, so a form counts as text.
        const WHOLE: [&str; 6] = [
            "application/json",
            "text/plain",
            "application/x-www-form-urlencoded",
            JOSE,
            cloudevents::STRUCTURED,
            cloudevents::BATCH,
        ];
        let kind = match media_type_of(headers)?.essence_str() {
            _ if headers.contains_key(cloudevents::VERSION_HEADER) => Self::Whole,
            "multipart/form-data" => Self::Form,
            essence if WHOLE.contains(&essence) && query.filename.is_none() => Self::Whole,
            _ => Self::Bytes,
        };
        Ok(kind)
    }
}

pub(super) async fn publish(
    State(port): State<Port>,
    bearer: Bearer,
    query: Result<Params<Fields<TagList>>, Problem>,
    request: Request,
) -> Result<Response, Problem> {
    let idempotency_key = request
        .headers()
        .get("idempotency-key")
        .filter(|key| !key.is_empty())
        .cloned();
    let (channel, request) = parse(&port, &bearer, query, request)
        .await
        .map_err(|problem| {
            port.count_invalid();
            bearer.refused(problem)
        })?;
    let PublishRequest {
        drafts,
        is_array,
        is_ephemeral,
        own_keys,
    } = request;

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

async fn parse(
    port: &Port,
    bearer: &Bearer,
    query: Result<Params<Fields<TagList>>, Problem>,
    request: Request,
) -> Result<(Channel, PublishRequest), Problem> {
    let head = channel_in(request.uri(), EVENTS)
        .map_err(Problem::from)
        .and_then(|channel| {
            let Params(query) = query?;
            Ok((channel, BodyKind::of(request.headers(), &query)?, query))
        });
    let (channel, kind, query) = match head {
        Ok(head) => head,
        Err(problem) => {
            UploadBody::discard(request);
            return Err(problem);
        }
    };
    let parsed = match kind {
        BodyKind::Whole => {
            let headers = request.headers().clone();
            let body = Body::from_request(request, &()).await?;
            parse_whole(port, bearer, &channel, &headers, query, &body)?
        }
        // An upload's state is large, and would otherwise be moved about with each post.
        BodyKind::Form | BodyKind::Bytes => {
            let session = port.control().session(bearer.0.clone());
            Box::pin(parse_upload(session, &channel, kind, query, request))
                .await?
                .into()
        }
    };
    Ok((channel, parsed))
}

async fn parse_upload(
    session: Session,
    channel: &Channel,
    kind: BodyKind,
    fields: Fields<TagList>,
    request: Request,
) -> Result<Uploaded, Problem> {
    let query = request.uri().query().unwrap_or_default().to_owned();
    let body = UploadBody::from_request(request, &()).await?;
    if matches!(kind, BodyKind::Form) {
        upload::read_form(&session, channel, &query, body).await
    } else {
        upload::read_bytes(&session, channel, fields.into_body_fields(), body).await
    }
}

fn parse_whole(
    port: &Port,
    bearer: &Bearer,
    channel: &Channel,
    headers: &HeaderMap,
    query: Fields<TagList>,
    body: &Body,
) -> Result<PublishRequest, Problem> {
    let has_own_fields = [JOSE, "application/json"].contains(&body.media_type.essence_str());
    match cloudevents::read(headers, body)? {
        cloud if (cloud.is_some() || has_own_fields) && query != Fields::default() => Err(
            Problem::bad_request("with this body, the fields go in the body and not in the query"),
        ),
        Some(cloudevents::Received {
            drafts,
            is_batch,
            keys,
        }) => Ok(PublishRequest {
            drafts,
            is_array: is_batch,
            is_ephemeral: false,
            own_keys: Some(keys),
        }),
        None if body.media_type.essence_str() == JOSE => {
            signed_request(port, bearer, channel, body.text()?.trim())
        }
        None => PublishRequest::of(submission(query, body)?),
    }
}

impl From<Uploaded> for PublishRequest {
    fn from(
        Uploaded {
            draft,
            is_ephemeral,
        }: Uploaded,
    ) -> Self {
        Self {
            drafts: vec![draft],
            is_array: false,
            is_ephemeral,
            own_keys: None,
        }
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
        forbidden(
            &"a signed event needs the token of a principal with a `public_key` in the settings",
        )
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
        let is_array = body.decoded()?.trim_start().starts_with('[');
        return if is_array {
            body.json().map(PublishBody::Array)
        } else {
            body.json().map(PublishBody::One)
        };
    }
    let mut fields = query.into_body_fields();
    if !body.bytes.is_empty() && fields.text.replace(body.text()?).is_some() {
        return Err(Problem::bad_request(
            "give the text in the body or in the query, not in both",
        ));
    }
    Ok(PublishBody::One(Box::new(fields)))
}
