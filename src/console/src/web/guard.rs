//! What holds for every page: who asks, where a form may come from, and how a refusal is shown.

use std::sync::Arc;

use axum::extract::{FromRequest, Request, State};
use axum::http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, ORIGIN, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use windrose_http::{Body, Form, Problem, media_type_of};

use super::counts::Counts;
use super::refusal::{self, Typed};
use super::visitor::Visitor;
use super::{Console, Reply, live};

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(HeaderName, &str); 4] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (CACHE_CONTROL, "no-store"),
    (REFERRER_POLICY, "same-origin"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

pub(super) async fn middleware(
    State(console): State<Arc<Console>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    let is_by_script = parts
        .headers
        .get(ACCEPT)
        .is_some_and(|accept| accept == "application/json");
    let anonymous = Visitor::anonymous(console, &parts);
    let identified = require_origin(&parts).and_then(|()| anonymous.identified(&parts));
    let (visitor, mut response) = match identified {
        Ok(mut visitor) => {
            if visitor.principal().is_some() && !is_by_script && parts.uri.path() != live::PATH {
                visitor.counts = Counts::of(&visitor.session).await;
            }
            parts.extensions.insert(visitor.clone());
            let request = Request::from_parts(parts, body);
            (
                visitor,
                run_keeping_typed(request, next).await.into_response(),
            )
        }
        Err(problem) => (anonymous, problem.into_response()),
    };
    if is_by_script {
        response = for_script(response);
    } else if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        response = refusal::page(&visitor, &problem, response.extensions().get());
    }
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .append(name, HeaderValue::from_static(value));
    }
    response
}

/// A form with files is too large to hold, so its own page keeps what was typed.
async fn run_keeping_typed(request: Request, next: Next) -> Reply {
    if request.method().is_safe() || media_type_of(request.headers())?.type_() == "multipart" {
        return Ok(next.run(request).await);
    }
    let (parts, body) = request.into_parts();
    let Body { bytes, .. } =
        Body::from_request(Request::from_parts(parts.clone(), body), &()).await?;
    let typed = Typed(Form::read(&bytes));
    let response = next.run(Request::from_parts(parts, bytes.into())).await;
    Ok((Extension(typed), response).into_response())
}

/// The server has refused a post from any other origin. One that names none may not use a cookie
/// either.
fn require_origin(parts: &Parts) -> Result<(), Problem> {
    let Parts {
        method, headers, ..
    } = parts;
    if method.is_safe() || headers.contains_key(ORIGIN) || headers.contains_key("sec-fetch-site") {
        Ok(())
    } else {
        Err(Problem::new(
            StatusCode::FORBIDDEN,
            "this form is for a browser; a program uses /api/v1",
        ))
    }
}

/// A script cannot read where a redirect leads.
fn for_script(response: Response) -> Response {
    let (mut parts, body) = response.into_parts();
    match parts.headers.remove(LOCATION) {
        Some(location) => (parts.headers, Json(location.to_str().unwrap_or("/"))).into_response(),
        None => Response::from_parts(parts, body),
    }
}
