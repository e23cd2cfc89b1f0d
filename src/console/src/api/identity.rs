//! `/api/v1/tokens` and `/api/v1/addresses`.

use axum::Router;
use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use serde::Deserialize;
use windrose_core::{Address, Office};
use windrose_http::{Body, Params};

use super::{Reply, Visitor, reply};

pub(super) fn routes() -> Router<Office> {
    Router::new()
        .route("/api/v1/tokens", get(tokens).post(issue))
        .route("/api/v1/tokens/{id}", delete(revoke))
        .route("/api/v1/addresses", get(addresses).post(claim).delete(leave))
        .route("/api/v1/addresses/confirm", post(join))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Named {
    address: Address,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Proved {
    address: Address,
    code: String,
}

async fn tokens(visitor: Visitor) -> Reply {
    visitor.list("tokens", visitor.desk().tokens())
}

async fn issue(visitor: Visitor, body: Body) -> Reply {
    Ok(reply(StatusCode::CREATED, visitor.allowed(visitor.desk().issue_token(body.json()?).await)?))
}

async fn revoke(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.done(visitor.desk().revoke_token(id).await)
}

async fn addresses(visitor: Visitor) -> Reply {
    visitor.list("addresses", visitor.desk().addresses())
}

async fn claim(visitor: Visitor, body: Body) -> Reply {
    let Named { address } = body.json()?;
    visitor.allowed(visitor.desk().claim_address(address).await).map(|()| StatusCode::ACCEPTED.into_response())
}

async fn join(visitor: Visitor, body: Body) -> Reply {
    let Proved { address, code } = body.json()?;
    visitor.done(visitor.desk().join_address(address, code).await)
}

async fn leave(visitor: Visitor, Params(Named { address }): Params<Named>) -> Reply {
    visitor.done(visitor.desk().leave_address(address).await)
}
