//! Who is calling, by their bearer token.

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use windrose_core::control::Control;
use windrose_core::policy::Caller;

use crate::Problem;
use crate::admission::RequestContext;

/// The caller is the holder of the request's token or, if it has none, an anonymous caller.
pub struct Bearer(pub Caller);

impl Bearer {
    /// Admits a caller whose protocol carries its own proof. `shown` is `None` if that proof was
    /// not valid.
    pub fn admit(parts: &Parts, control: &Control, shown: Option<Caller>) -> Result<Self, Problem> {
        let is_valid = shown.is_some();
        let mut caller = shown.unwrap_or_else(Caller::anonymous);
        if let Some(context) = parts.extensions.get::<RequestContext>() {
            caller = caller.calling_from(context.from);
            context.count(&caller)?;
        }
        if !is_valid {
            control.session(caller).note_false_proof();
            return Err(Problem::new(
                StatusCode::UNAUTHORIZED,
                "this token or signature is not valid; ask for another",
            ));
        }
        Ok(Self(caller))
    }

    /// Makes the answer to an error. A caller who is refused and gave no token is asked for one.
    pub fn refused(&self, error: impl Into<Problem>) -> Problem {
        match error.into() {
            Problem {
                status: StatusCode::FORBIDDEN,
                detail,
            } if self.0.principal().is_none() => Problem::new(
                StatusCode::UNAUTHORIZED,
                format!("{detail}; send `Authorization: Bearer TOKEN`"),
            ),
            problem => problem,
        }
    }
}

impl<S: AsRef<Control> + Sync> FromRequestParts<S> for Bearer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let shown = match parts.headers.get(AUTHORIZATION).map(token_in) {
            None => Some(Caller::anonymous()),
            Some(Some(token)) => state.as_ref().bearer_of(token),
            Some(None) => {
                return Err(Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "write the header as `Authorization: Bearer TOKEN`",
                ));
            }
        };
        Self::admit(parts, state.as_ref(), shown)
    }
}

fn token_in(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}
