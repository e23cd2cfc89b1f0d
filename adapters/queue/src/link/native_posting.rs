//! Sending events and changes to another gateway, under the ids that it has given to their messages.

use axum::http::{HeaderMap, Method, StatusCode};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use url::Url;
use windrose_core::format::{fallback, files};
use windrose_core::model::{Content, Envelope, EventId, MessageChange};
use windrose_core::policy::{Abilities, Support};
use windrose_core::{Outcome, Parcel};
use windrose_http::{HttpResponse, RequestError, outcome_of, path_of};

use super::{Link, idempotency_key};
use crate::native::EVENTS;

pub(crate) const GATEWAY_ABILITIES: Abilities = Abilities {
    replies: Support::Native,
    deletions: Support::Native,
    reactions: Support::Native,
    ..Abilities::EVENTS
};

/// Whether a destination is a link to another gateway. An endpoint's name has no scheme.
pub(crate) fn names_gateway(destination: &str) -> bool {
    !destination.starts_with("//") && destination.contains(EVENTS)
}

/// How an event names an earlier message, by that message's id at the other gateway.
enum Relation {
    ReplyTo(String),
    Replaces(String),
}

#[derive(Deserialize)]
struct Receipt {
    id: EventId,
}

pub(super) async fn send(link: &Link, parcel: &Parcel) -> Outcome {
    let relations = parcel.relations.as_deref().cloned().unwrap_or_default();
    let their_id = |message: &Envelope| message.id_from(link.remote.id_source()).map(str::to_owned);
    let target = relations.target.as_ref().and_then(their_id);
    let parent = relations
        .parent
        .as_ref()
        .and_then(|parent| their_id(&parent.envelope));
    match (parcel.event.change(), target) {
        (Some(MessageChange::Reaction { .. }), Some(target)) => {
            let body =
                json!({"reactions": relations.all_reactions, "trail": parcel.event.origin.trail});
            change(
                link,
                Method::PUT,
                &format!("{target}/reactions"),
                body.to_string(),
            )
            .await
        }
        (Some(MessageChange::Deletion(_)), _) => delete(link, relations.target.as_ref()).await,
        // That gateway had the message by another way, and gets its changes by that too.
        (Some(MessageChange::Reaction { .. }), None) => Outcome::Done,
        (Some(MessageChange::Correction { .. }), target) => {
            post(link, parcel, target.map(Relation::Replaces)).await
        }
        (None, _) => post(link, parcel, parent.map(Relation::ReplyTo)).await,
    }
}

/// A correction that went as a plain message is a message of its own there, so every id is deleted.
async fn delete(link: &Link, message: Option<&Envelope>) -> Outcome {
    let aliases = message.map_or(&[][..], |message| &message.aliases);
    let mut outcome = Outcome::Done;
    for id in link.remote.id_source().ids_among(aliases) {
        match change(link, Method::DELETE, id, String::new()).await {
            Outcome::Done => {}
            refusal @ Outcome::Undeliverable(_) => outcome = refusal,
            failure => return failure,
        }
    }
    outcome
}

async fn change(link: &Link, method: Method, path: &str, body: String) -> Outcome {
    let url = format!("{}/api/v1/messages/{path}", link.remote.gateway_url());
    let Ok(url) = Url::parse(&url) else {
        return Outcome::Undeliverable("its id there fits in no URL".into());
    };
    match link.send(method, url, HeaderMap::new(), body).await {
        // The message is gone there, or the link's token may not see it.
        Ok(answer) if answer.status == StatusCode::NOT_FOUND => Outcome::Done,
        // Other events may still go, so this is no reason to hold them.
        Ok(answer) if answer.status == StatusCode::FORBIDDEN => {
            Outcome::Undeliverable("the link's token may not change that message there".into())
        }
        answer => outcome_of(answer.as_ref()),
    }
}

async fn post(link: &Link, parcel: &Parcel, relation: Option<Relation>) -> Outcome {
    let event = &parcel.event;
    let mut answer = send_event(link, parcel, &full_body(parcel, relation.as_ref())).await;
    let status = answer.as_ref().ok().map(|answer| answer.status.as_u16());
    let is_plain = relation.is_none() && !event.content.action;
    match (status, relation) {
        // Posting it anew would bring back what was deleted there.
        (Some(404), Some(Relation::Replaces(_))) => return Outcome::Done,
        // That gateway may have lost the parent, or be of a release that knows no such fields.
        (Some(400 | 403 | 404), _) if !is_plain => {
            let content = as_plain_message(parcel, event.content.clone());
            answer = send_event(link, parcel, &body_of(parcel, content)).await;
        }
        _ => {}
    }
    // A gateway of release 0.1 knows no attachments.
    let is_refused = matches!(&answer, Ok(answer) if answer.status == StatusCode::BAD_REQUEST);
    if is_refused && !event.content.attachments.is_empty() {
        let content = as_plain_message(parcel, with_files_as_lines(event.content.clone()));
        answer = send_event(link, parcel, &body_of(parcel, content)).await;
    }
    if let Ok(HttpResponse {
        body: Ok(body),
        status: StatusCode::CREATED,
        ..
    }) = &answer
        && let Ok(Receipt { id }) = serde_json::from_slice(body)
        && let Some(alias) = link.remote.id_source().alias(&id.to_string())
        && let Err(error) = link.port.note_alias(link.leg(), event.id, alias).await
    {
        return Outcome::Retry(error.to_string());
    }
    outcome_of(answer.as_ref())
}

async fn send_event(
    link: &Link,
    parcel: &Parcel,
    body: &Value,
) -> Result<HttpResponse, RequestError> {
    let url = link.url(&format!("/{}", path_of(&parcel.path)), &[]);
    link.send(Method::POST, url, idempotency_key(parcel), body.to_string())
        .await
}

fn full_body(parcel: &Parcel, relation: Option<&Relation>) -> Value {
    let content = parcel.event.content.clone();
    let Some(relation) = relation else {
        return body_of(parcel, marked_if_correction(parcel, content));
    };
    let mut body = body_of(parcel, content);
    match relation {
        Relation::ReplyTo(id) => body["reply_to"] = json!(id),
        Relation::Replaces(id) => {
            body["replaces"] = json!(id);
            // A correction lasts as long as its message.
            body["ttl"] = Value::Null;
        }
    }
    body
}

/// A file that lies in the payload goes with that, and needs no line.
fn with_files_as_lines(mut content: Content) -> Content {
    content.attachments.retain(|file| !file.is_in_payload());
    content.text = files::text_with_lines(&content, |_| true);
    content.attachments.clear();
    content
}

fn as_plain_message(parcel: &Parcel, mut content: Content) -> Content {
    if std::mem::take(&mut content.action) {
        content
            .text
            .insert_str(0, &fallback::action_prefix(&parcel.event));
    }
    marked_if_correction(parcel, content)
}

fn marked_if_correction(parcel: &Parcel, mut content: Content) -> Content {
    if parcel.event.replaces().is_some() {
        content.text.insert_str(0, fallback::CORRECTED);
    }
    content
}

fn body_of(Parcel { event, .. }: &Parcel, content: Content) -> Value {
    let mut body = json!(Content {
        jws: None,
        ..content
    });
    body["trail"] = json!(event.origin.trail);
    let seconds_left = |end: Timestamp| end.duration_since(Timestamp::now()).as_secs().max(1);
    body["ttl"] = json!(event.expires.map(seconds_left));
    body
}
