//! What holds for every page: who asks, where a form may come from, and how a refusal is shown.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{
    ACCEPT, CACHE_CONTROL, CONTENT_SECURITY_POLICY, LOCATION, ORIGIN, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use maud::html;
use windrose_http::Problem;

use super::layout::{Page, Section};
use super::visitor::Visitor;
use super::widgets::sentence;
use super::{Console, paths};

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
        Ok(visitor) => {
            parts.extensions.insert(visitor.clone());
            (visitor, next.run(Request::from_parts(parts, body)).await)
        }
        Err(problem) => (anonymous, problem.into_response()),
    };
    if is_by_script {
        response = for_script(response);
    } else if let Some(problem) = response.extensions_mut().remove::<Problem>() {
        response = refusal(&visitor, &problem);
    }
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .append(name, HeaderValue::from_static(value));
    }
    response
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

fn refusal(visitor: &Visitor, Problem { status, detail }: &Problem) -> Response {
    let may_be_theirs = matches!(status.as_u16(), 401 | 403 | 404) && visitor.principal().is_none();
    let title = match status.as_u16() {
        401 => "Sign in to go on",
        403 => "This is not open to you",
        404 => "Nothing here",
        500.. => "The gateway is in trouble",
        _ => "That did not work",
    };
    let content = html! {
        div.empty {
            p { (sentence(detail)) }
            p.actions {
                @if may_be_theirs {
                    a.button.primary href=(paths::sign_in(&visitor.here())) { "Sign in" }
                }
                a.button href="/" { "See the channels" }
            }
        }
    };
    let page = Page::new(Section::None, title, content).render(visitor);
    (*status, page).into_response()
}
