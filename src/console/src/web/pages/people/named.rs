//! The person whom a path names.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use windrose_core::model::PrincipalName;
use windrose_http::Problem;

pub(super) struct Named(pub(super) PrincipalName);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(written) = Path::<String>::from_request_parts(parts, state)
            .await
            .map_err(Problem::bad_request)?;
        // A NUL keeps a URL from dropping a name such as `..`.
        PrincipalName::in_any_case(written.trim_matches('\0'))
            .map(Self)
            .map_err(Problem::bad_request)
    }
}
