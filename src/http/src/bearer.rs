//! Who is calling, by their bearer token.

use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use windrose_core::{Caller, Office};

use crate::Problem;

/// The holder of the request's token or, if it has none, an anonymous caller.
pub struct Bearer(pub Caller);

impl Bearer {
    /// The answer to an error. A caller who is refused and gave no token is asked for one.
    pub fn refused(&self, error: impl Into<Problem>) -> Problem {
        match error.into() {
            Problem { status: StatusCode::FORBIDDEN, detail } if self.0.principal().is_none() => {
                Problem::new(StatusCode::UNAUTHORIZED, format!("{detail}; send `Authorization: Bearer TOKEN`"))
            }
            problem => problem,
        }
    }
}

impl<S: AsRef<Office> + Sync> FromRequestParts<S> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let unauthorized = |detail: &str| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let caller = match parts.headers.get(AUTHORIZATION).map(token_in) {
            None => Caller::anonymous(),
            Some(None) => return Err(unauthorized("write the header as `Authorization: Bearer TOKEN`")),
            Some(Some(token)) => (state.as_ref().bearer_of(token))
                .ok_or_else(|| unauthorized("this token is not valid; ask the operator for one"))?,
        };
        Ok(Self(match parts.extensions.get::<ConnectInfo<SocketAddr>>() {
            Some(ConnectInfo(peer)) => caller.calling_from(peer.ip()),
            None => caller,
        }))
    }
}

fn token_in(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
