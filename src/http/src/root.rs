//! What both people and programs come to: `/`, and the paths that nobody serves.

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::http::header::{ACCEPT, VARY};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};

use crate::{Form, Problem};

const NO_ROUTE: &str = "nothing is served at this path; check it against the manual, and that the settings name an adapter for it (events need `[adapter.api]` with `type = \"queue\"`)";
/// OpenStack's clients send one of these.
const PROGRAMS_HEADERS: [&str; 3] = ["client-id", "x-project-id", "x-auth-token"];

#[derive(Clone, Default)]
pub struct Root {
    pub for_browsers: Option<MethodRouter>,
    pub for_programs: Option<MethodRouter>,
    /// A browser gets this page when it asks for a path which nobody serves.
    pub not_found_page: Option<MethodRouter>,
    /// This takes `POST /NAME?filename=…` where nobody serves that path.
    pub for_uploads: Option<MethodRouter>,
}

impl Root {
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            for_browsers: self.for_browsers.or(other.for_browsers),
            for_programs: self.for_programs.or(other.for_programs),
            not_found_page: self.not_found_page.or(other.not_found_page),
            for_uploads: self.for_uploads.or(other.for_uploads),
        }
    }

    pub(crate) fn add_to(self, router: Router) -> Router {
        let router = router.fallback(async move |request: Request| {
            match (self.for_uploads, self.not_found_page) {
                (Some(uploads), _) if is_upload(&request) => {
                    Handler::call(uploads, request, ()).await
                }
                (_, Some(page)) if accepted(request.headers()).contains("html") => {
                    Handler::call(page, request, ()).await
                }
                _ => Problem::new(StatusCode::NOT_FOUND, NO_ROUTE).into_response(),
            }
        });
        let root = match (self.for_browsers, self.for_programs) {
            (Some(for_browsers), Some(for_programs)) => Some(get(async move |request: Request| {
                let chosen = if is_program(request.headers()) {
                    for_programs
                } else {
                    for_browsers
                };
                ([(VARY, "accept")], Handler::call(chosen, request, ()).await)
            })),
            (one, other) => one.or(other),
        };
        match root {
            Some(root) => router.route("/", root),
            None => router,
        }
    }
}

fn is_upload(request: &Request) -> bool {
    let uri = request.uri();
    let query = Form::read(uri.query().unwrap_or_default().as_bytes());
    request.method() == Method::POST
        && uri.path().matches('/').count() == 1
        && query.get("filename").is_some()
}

fn accepted(headers: &HeaderMap) -> &str {
    headers
        .get(ACCEPT)
        .and_then(|accept| accept.to_str().ok())
        .unwrap_or_default()
}

fn is_program(headers: &HeaderMap) -> bool {
    let accepted = accepted(headers);
    if accepted.contains("html") {
        return false;
    }
    let has_header = |name: &&str| headers.contains_key(*name);
    accepted.contains("json") || PROGRAMS_HEADERS.iter().any(has_header)
}
