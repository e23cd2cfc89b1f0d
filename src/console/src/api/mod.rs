//! The routes under `/api/v1`, and what their handlers share.

mod channels;
mod identity;
mod messages;
mod operations;
mod preconditions;
mod principals;
mod search;
mod subscriptions;

use axum::Json;
use axum::extract::FromRequestParts;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::json;
use windrose_core::control::{Control, ControlError, ListPage, Session};
use windrose_http::{Bearer, Operation, Problem, Routes};

pub use self::channels::{CANCELLED_HEADER, STILL_READS_HEADER};

pub(crate) fn routes() -> Routes<Control> {
    subscriptions::routes()
        .merge(channels::routes())
        .merge(identity::routes())
        .merge(messages::routes())
        .merge(operations::routes())
        .merge(principals::routes())
        .merge(search::routes())
}

fn get(path: &str, summary: &str) -> Operation {
    Operation::new(Method::GET, &format!("/api/v1/{path}"), summary)
}

fn post(path: &str, summary: &str) -> Operation {
    Operation::new(Method::POST, &format!("/api/v1/{path}"), summary)
}

fn put(path: &str, summary: &str) -> Operation {
    Operation::new(Method::PUT, &format!("/api/v1/{path}"), summary)
}

fn delete(path: &str, summary: &str) -> Operation {
    Operation::new(Method::DELETE, &format!("/api/v1/{path}"), summary)
}

type Reply = Result<Response, Problem>;

/// The caller of one request.
struct Visitor {
    bearer: Bearer,
    control: Control,
}

impl FromRequestParts<Control> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, control: &Control) -> Result<Self, Problem> {
        Ok(Self {
            bearer: Bearer::from_request_parts(parts, control).await?,
            control: control.clone(),
        })
    }
}

impl Visitor {
    fn session(&self) -> Session {
        self.control.session(self.bearer.0.clone())
    }

    fn allowed<T>(&self, answer: Result<T, ControlError>) -> Result<T, Problem> {
        answer.map_err(|error| self.bearer.refused(error))
    }

    fn show(&self, answer: Result<impl Serialize, ControlError>) -> Reply {
        Ok(reply(StatusCode::OK, self.allowed(answer)?))
    }

    fn list(&self, name: &str, answer: Result<ListPage<impl Serialize>, ControlError>) -> Reply {
        let ListPage { items, next } = self.allowed(answer)?;
        let body = match next {
            Some(next) => json!({name: items, "next": next}),
            None => json!({name: items}),
        };
        Ok(reply(StatusCode::OK, body))
    }

    fn done(&self, answer: Result<(), ControlError>) -> Reply {
        self.allowed(answer)?;
        Ok(StatusCode::NO_CONTENT.into_response())
    }
}

fn reply(status: StatusCode, body: impl Serialize) -> Response {
    (status, [(CACHE_CONTROL, "no-store")], Json(body)).into_response()
}
