//! `/`, the one path that both people and programs come to.

use axum::extract::Request;
use axum::handler::Handler;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, VARY};
use axum::routing::{MethodRouter, get};

/// OpenStack's clients send one of these.
const PROGRAMS_HEADERS: [&str; 3] = ["client-id", "x-project-id", "x-auth-token"];

#[derive(Default)]
pub struct Root {
    pub for_people: Option<MethodRouter>,
    pub for_programs: Option<MethodRouter>,
}

impl Root {
    pub(crate) fn merge(self, other: Self) -> Self {
        Self {
            for_people: self.for_people.or(other.for_people),
            for_programs: self.for_programs.or(other.for_programs),
        }
    }

    pub(crate) fn into_route(self) -> Option<MethodRouter> {
        match (self.for_people, self.for_programs) {
            (Some(for_people), Some(for_programs)) => Some(get(async move |request: Request| {
                let chosen = if is_program(request.headers()) { for_programs } else { for_people };
                ([(VARY, "accept")], Handler::call(chosen, request, ()).await)
            })),
            (one, other) => one.or(other),
        }
    }
}

fn is_program(headers: &HeaderMap) -> bool {
    let accepted = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok()).unwrap_or_default();
    !accepted.contains("html")
        && (accepted.contains("json") || PROGRAMS_HEADERS.iter().any(|name| headers.contains_key(*name)))
}
