//! Whoever asks for a page.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{StatusCode, Uri};
use windrose_core::control::Session;
use windrose_core::model::PrincipalName;
use windrose_core::policy::Caller;
use windrose_http::{Bearer, Problem, proxied_user};

use super::Console;
use super::cookie::Cookie;
use super::counts::Counts;

#[derive(Clone)]
pub(super) struct Visitor {
    pub(super) console: Arc<Console>,
    pub(super) session: Session,
    pub(super) uri: Uri,
    /// The visitor reaches the gateway at this URL.
    pub(super) base_url: String,
    /// A proxy names the visitor, who therefore cannot sign out here.
    pub(super) is_proxied: bool,
    pub(super) is_reading: bool,
    pub(super) counts: Counts,
}

impl Visitor {
    pub(super) fn anonymous(console: Arc<Console>, parts: &Parts) -> Self {
        let host = parts
            .headers
            .get(HOST)
            .and_then(|host| Authority::try_from(host.as_bytes()).ok());
        let scheme = if console.is_encrypted {
            "https"
        } else {
            "http"
        };
        let asked_for = || {
            let host = host.as_ref().map_or("localhost", Authority::as_str);
            format!("{scheme}://{host}")
        };
        Self {
            session: console.control.session(Caller::anonymous()),
            base_url: console.public_url.clone().unwrap_or_else(asked_for),
            uri: parts.uri.clone(),
            is_proxied: false,
            is_reading: parts.method.is_safe(),
            counts: Counts::default(),
            console,
        }
    }

    /// Finds out who the visitor is. One whose session has ended stays anonymous.
    pub(super) fn identified(&self, parts: &Parts) -> Result<Self, Problem> {
        let control = &self.console.control;
        let proxied = proxied_user(parts)?;
        let unknown = |name: &str| {
            let why = format!(
                "your sign-on calls you {name:?}, which is no principal here, or is disabled; tell the operator"
            );
            Problem::new(StatusCode::FORBIDDEN, why)
        };
        let caller = match proxied {
            Some(name) => Some(control.signed_on(name).ok_or_else(|| unknown(name))?),
            None => Cookie::Session
                .read(&self.console, &parts.headers)
                .and_then(|secret| control.session_of(secret)),
        };
        let caller = caller.unwrap_or_else(Caller::anonymous);
        let Bearer(caller) = Bearer::admit(parts, control, Some(caller))?;
        Ok(Self {
            session: control.session(caller),
            is_proxied: proxied.is_some(),
            ..self.clone()
        })
    }

    pub(super) fn principal(&self) -> Option<&PrincipalName> {
        self.session.caller().principal()
    }

    pub(super) fn signed_in(&self) -> Result<&PrincipalName, Problem> {
        self.principal().ok_or_else(|| {
            Problem::new(
                StatusCode::UNAUTHORIZED,
                "you are not signed in, or no longer",
            )
        })
    }

    pub(super) fn administering(&self) -> Result<(), Problem> {
        self.signed_in()?;
        Ok(self.session.require_admin()?)
    }

    /// Returns the page to come back to.
    pub(super) fn here(&self) -> String {
        match self.uri.path_and_query() {
            Some(path) if self.is_reading => path.to_string(),
            _ => "/".into(),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Visitor {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        parts
            .extensions
            .remove()
            .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}
