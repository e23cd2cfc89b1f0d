//! `POST /v2/queues/NAME/share`, which makes a pre-signed URL.

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use windrose_core::model::{AuditAction, PrincipalName};
use windrose_core::policy::Action;

use super::error::ZaqarError;
use super::request::{JsonBody, QueueRequest, READ};
use super::signed_url::{UrlScope, sorted, time_in};
use super::{Reply, reply};

const RESOURCES: [&str; 3] = ["messages", "subscriptions", "claims"];
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "DELETE"];
const DEFAULT_LIFETIME: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct ShareRequest {
    paths: Option<Vec<String>>,
    methods: Option<Vec<String>>,
    expires: Option<String>,
}

pub(super) async fn share(request: QueueRequest, body: JsonBody) -> Reply {
    if !request.client.session.may(READ, &request.channel) {
        request.require(Action::Publish)?;
    }
    let ShareRequest {
        paths,
        methods,
        expires,
    } = body.read()?;
    let paths = chosen("paths", paths, &RESOURCES)?
        .iter()
        .map(|path| request.href(&format!("/{path}")))
        .collect();
    let expires = match expires {
        Some(written) => time_in(&written),
        None => Some(Timestamp::now() + DEFAULT_LIFETIME),
    };
    let expires = expires.filter(|end| *end > Timestamp::now());
    let expires = expires.ok_or_else(|| {
        ZaqarError::invalid(
            "give a later time for `expires`, written as 2030-01-31T12:00:00, in UTC",
        )
    })?;
    let expires = format!("{expires:.0}").trim_end_matches('Z').to_owned();
    let scope = UrlScope {
        paths,
        methods: chosen("methods", methods, &METHODS)?,
        project: request.client.project.clone(),
        expires,
    };
    // Its holder names the project, so nothing that they do would make the queue private.
    let session = &request.client.session;
    if session.may(Action::Publish, &request.channel) {
        request.ensure_private().await?;
    }
    let mut answer = json!(scope);
    let shared = &request.client.shared;
    let caller = session.caller();
    let signer = caller.principal().map_or("", PrincipalName::as_str);
    let token_digest = shared.port.control().token_digest_of(caller);
    answer["signature"] = scope.signature(shared, signer, token_digest).into();
    session.note(AuditAction::Share, &request.channel);
    reply(StatusCode::OK, answer)
}

/// The first of `known` is the default.
fn chosen(
    name: &str,
    given: Option<Vec<String>>,
    known: &[&str],
) -> Result<Vec<String>, ZaqarError> {
    let mut given = given.unwrap_or_default();
    if given.is_empty() {
        given.push(known[0].into());
    }
    if !given.iter().all(|item| known.contains(&item.as_str())) {
        return Err(ZaqarError::invalid(format!(
            "choose `{name}` from {}",
            known.join(", ")
        )));
    }
    Ok(sorted(given))
}
