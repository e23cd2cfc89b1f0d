//! Seeing what the gateway does: status, dead letters, traces and explanations.

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::json;
use windrose_core::{Office, Question};
use windrose_http::{EventView, Params, Problem};

use super::{Reply, Visitor};

pub(super) fn routes() -> Router<Office> {
    Router::new()
        .route("/api/v1/status", get(status))
        .route("/api/v1/explain", get(explain))
        .route("/api/v1/trace/{id}", get(trace))
        .route("/api/v1/dead", get(dead_letters).delete(purge))
        .route("/api/v1/dead/replay", post(replay))
        .route("/api/v1/dead/{id}", get(dead_letter).delete(purge))
        .route("/api/v1/dead/{id}/replay", post(replay))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Paging {
    after: Option<String>,
}

async fn status(visitor: Visitor) -> Reply {
    visitor.show(visitor.desk().status().await)
}

async fn explain(visitor: Visitor, Params(question): Params<Question>) -> Reply {
    visitor.show(visitor.desk().explain(&question))
}

async fn trace(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.show(visitor.desk().trace(id.parse().map_err(Problem::bad_request)?).await)
}

async fn dead_letters(visitor: Visitor, Params(Paging { after }): Params<Paging>) -> Reply {
    visitor.list("dead_letters", visitor.desk().dead_letters(after).await)
}

async fn dead_letter(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.show(visitor.desk().dead_letter(id).await.map(|(letter, entry)| match entry {
        Some(entry) => json!({"dead_letter": letter, "event": EventView::from(&entry)}),
        None => json!({"dead_letter": letter}),
    }))
}

async fn replay(visitor: Visitor, id: Option<Path<String>>) -> Reply {
    visitor.show(visitor.desk().replay_dead(id.map(|id| id.0)).await.map(|count| json!({"replayed": count})))
}

async fn purge(visitor: Visitor, id: Option<Path<String>>) -> Reply {
    visitor.show(visitor.desk().purge_dead(id.map(|id| id.0)).await.map(|count| json!({"purged": count})))
}
