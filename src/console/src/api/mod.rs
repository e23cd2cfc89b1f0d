//! The routes under `/api/v1`, and what their handlers share.

mod channels;
mod identity;
mod operations;
mod subscriptions;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde::Serialize;
use serde_json::json;
use windrose_core::{Desk, Listed, Objection, Office};
use windrose_http::{Bearer, Problem};

pub(crate) fn routes() -> Router<Office> {
    subscriptions::routes().merge(channels::routes()).merge(identity::routes()).merge(operations::routes())
}

type Reply = Result<Response, Problem>;

/// The caller of one request.
struct Visitor {
    bearer: Bearer,
    office: Office,
}

impl FromRequestParts<Office> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, office: &Office) -> Result<Self, Problem> {
        Ok(Self { bearer: Bearer::from_request_parts(parts, office).await?, office: office.clone() })
    }
}

impl Visitor {
    fn desk(&self) -> Desk {
        self.office.desk(self.bearer.0.clone())
    }

    fn allowed<T>(&self, answer: Result<T, Objection>) -> Result<T, Problem> {
        answer.map_err(|objection| self.bearer.refused(objection))
    }

    fn show(&self, answer: Result<impl Serialize, Objection>) -> Reply {
        Ok(reply(StatusCode::OK, self.allowed(answer)?))
    }

    fn list(&self, name: &str, answer: Result<Listed<impl Serialize>, Objection>) -> Reply {
        self.show(answer.map(|Listed { items, next }| match next {
            Some(next) => json!({name: items, "next": next}),
            None => json!({name: items}),
        }))
    }

    fn done(&self, answer: Result<(), Objection>) -> Reply {
        self.allowed(answer).map(|()| StatusCode::NO_CONTENT.into_response())
    }
}

fn reply(status: StatusCode, body: impl Serialize) -> Response {
    (status, [(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}
