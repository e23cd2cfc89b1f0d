//! A message as it stands, its reactions, and deleting it.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use windrose_core::control::Control;
use windrose_core::control::messages::{self, Deleted, MessageState};
use windrose_core::model::{EventId, MessageName, Trail};
use windrose_http::{Body, EventView, Problem, Routes};

use super::{Reply, Visitor, delete, get, put, reply};

pub(super) fn routes() -> Routes<Control> {
    let showing = get("messages/{id}", "Show a message as it stands")
        .gives::<MessageView<'_>>(200, "Its newest text, its reactions and its replies");
    let deleting = delete("messages/{id}", "Erase a message and its corrections")
        .gives::<Deleted>(200, "Who had it already");
    let reacting = put(
        "messages/{id}/reactions",
        "Set all your reactions to a message",
    )
    .takes::<Reactions>()
    .gives::<Reactions>(200, "They are synced");
    Routes::default()
        .on(show, showing)
        .on(erase, deleting)
        .on(react, reacting)
}

#[derive(Serialize, JsonSchema)]
struct MessageView<'a> {
    #[serde(flatten)]
    event: EventView<'a>,
    /// It has been corrected.
    edited: bool,
    /// Who has given each reaction.
    reactions: &'a BTreeMap<String, Vec<String>>,
    /// The replies that you may read, the oldest first.
    replies: &'a [EventId],
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "an object, such as {\"reactions\": [\"👍\"]}"
)]
struct Reactions {
    /// Your whole set. An empty one takes them all back.
    reactions: Vec<String>,
    /// Set by another gateway.
    #[serde(default, skip_serializing)]
    trail: Option<Trail>,
}

async fn show(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let id = id.parse().map_err(Problem::bad_request)?;
    let found = messages::get(&visitor.session(), id).await;
    let MessageState { message, replies } = &visitor.allowed(found)?;
    let view = MessageView {
        event: (&message.entry).into(),
        edited: message.is_edited,
        reactions: &message.reactions,
        replies,
    };
    Ok(reply(StatusCode::OK, view))
}

async fn erase(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let id = id.parse().map_err(Problem::bad_request)?;
    visitor.show(messages::delete(&visitor.session(), &MessageName::Id(id)).await)
}

async fn react(visitor: Visitor, Path(id): Path<String>, body: Body) -> Reply {
    let id = id.parse().map_err(Problem::bad_request)?;
    let set: Reactions = body.json()?;
    let stored = messages::react(
        &visitor.session(),
        id,
        set.reactions.clone(),
        set.trail.clone(),
    )
    .await;
    visitor.show(stored.map(|()| set))
}
