//! `/api/v1/subscriptions`.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;
use windrose_core::{Channel, Objection, Office, Standing, SubscriptionId};
use windrose_http::{Body, Params, Problem};

use super::{Reply, Visitor, reply};

pub(super) fn routes() -> Router<Office> {
    Router::new()
        .route("/api/v1/subscriptions", get(list).post(add))
        .route("/api/v1/subscriptions/{id}", get(show).delete(remove))
        .route("/api/v1/subscriptions/{id}/approve", post(approve))
        .route("/api/v1/subscriptions/{id}/deny", post(deny))
        .route("/api/v1/subscriptions/{id}/pause", post(pause))
        .route("/api/v1/subscriptions/{id}/resume", post(resume))
        .route("/api/v1/subscriptions/{id}/confirm", post(confirm))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Wanted {
    channel: Channel,
    state: Option<Standing>,
    after: Option<SubscriptionId>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Denial {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Confirmation {
    code: String,
}

async fn list(visitor: Visitor, Params(wanted): Params<Wanted>) -> Reply {
    visitor.list("subscriptions", visitor.desk().subscriptions(&wanted.channel, wanted.state, wanted.after))
}

async fn add(visitor: Visitor, body: Body) -> Reply {
    let added = visitor.allowed(visitor.desk().subscribe(body.json()?).await)?;
    Ok(reply(if added.state == Standing::Pending { StatusCode::ACCEPTED } else { StatusCode::CREATED }, added))
}

async fn show(visitor: Visitor, id: Path<String>) -> Reply {
    visitor.show(visitor.desk().subscription(parse(&id)?))
}

async fn remove(visitor: Visitor, id: Path<String>) -> Reply {
    visitor.done(visitor.desk().unsubscribe(parse(&id)?).await)
}

async fn approve(visitor: Visitor, id: Path<String>) -> Reply {
    visitor.show(visitor.desk().approve(parse(&id)?).await)
}

async fn deny(visitor: Visitor, id: Path<String>, body: Body) -> Reply {
    let Denial { reason } = if body.bytes.is_empty() { Denial::default() } else { body.json()? };
    visitor.show(visitor.desk().deny(parse(&id)?, reason).await)
}

async fn pause(visitor: Visitor, id: Path<String>) -> Reply {
    visitor.show(visitor.desk().pause(parse(&id)?).await)
}

async fn resume(visitor: Visitor, id: Path<String>) -> Reply {
    visitor.show(visitor.desk().resume(parse(&id)?).await)
}

async fn confirm(visitor: Visitor, id: Path<String>, body: Body) -> Reply {
    let (id, Confirmation { code }) = (parse(&id)?, body.json()?);
    visitor.show(visitor.desk().confirm(id, code).await.map(|state| json!({"id": id, "state": state})))
}

fn parse(id: &str) -> Result<SubscriptionId, Problem> {
    id.parse().map_err(|_| Objection::NotFound("subscription").into())
}
