//! What both people and programs come to: `/`, and the paths that nobody serves.

use axum::Router;
use axum::extract::Request;
use axum::handler::Handler;
use axum::http::header::{ACCEPT, VARY};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::{MethodRouter, get};

use crate::Problem;

const NO_ROUTE: &str = "nothing is served at this path; check it against the manual, and that the settings name an adapter for it";
/// OpenStack's clients send one of these.
const PROGRAMS_HEADERS: [&str; 3] = ["client-id", "x-project-id", "x-auth-token"];

#[derive(Clone, Default)]
pub struct Root {
    pub for_browsers: Option<MethodRouter>,
    pub for_programs: Option<MethodRouter>,
    /// A browser gets this page when it asks for a path which nobody serves.
    pub not_found_page: Option<MethodRouter>,
}

impl Root {
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            for_browsers: self.for_browsers.or(other.for_browsers),
            for_programs: self.for_programs.or(other.for_programs),
            not_found_page: self.not_found_page.or(other.not_found_page),
        }
    }

    pub(crate) fn add_to(self, router: Router) -> Router {
        let router = router.fallback(async move |request: Request| match self.not_found_page {
            Some(page) if accepted(request.headers()).contains("html") => {
                Handler::call(page, request, ()).await
            }
            _ => Problem::new(StatusCode::NOT_FOUND, NO_ROUTE).into_response(),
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
