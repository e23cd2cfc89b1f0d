//! `POST /v2/queues/NAME/share`, which makes a pre-signed URL.

use axum::http::StatusCode;
use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use windrose_core::model::{AuditAction, PrincipalName};
use windrose_core::policy::Action;

use super::call::{Call, READ, Sent};
use super::fault::Fault;
use super::signed_url::{Terms, sorted, time_in};
use super::{Reply, reply};

const RESOURCES: [&str; 3] = ["messages", "subscriptions", "claims"];
const METHODS: [&str; 7] = ["GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "DELETE"];
const USUAL_LIFE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Wanted {
    paths: Option<Vec<String>>,
    methods: Option<Vec<String>>,
    expires: Option<String>,
}

pub(super) async fn share(call: Call, sent: Sent) -> Reply {
    if !call.by.session.may(READ, &call.channel) {
        call.require(Action::Publish)?;
    }
    let Wanted { paths, methods, expires } = sent.read()?;
    let paths = chosen("paths", paths, &RESOURCES)?.iter().map(|path| call.href(&format!("/{path}"))).collect();
    let expires = expires
        .map_or(Some(Timestamp::now() + USUAL_LIFE), |written| time_in(&written))
        .filter(|end| *end > Timestamp::now());
    let expires = expires
        .ok_or_else(|| Fault::invalid("give a later time for `expires`, written as 2030-01-31T12:00:00, in UTC"))?;
    let expires = format!("{expires:.0}").trim_end_matches('Z').to_owned();
    let terms =
        Terms { paths, methods: chosen("methods", methods, &METHODS)?, project: call.by.project.clone(), expires };
    // Its holder names the project, so nothing that they do would make the queue private.
    if call.by.session.may(Action::Publish, &call.channel) {
        call.ensure_private().await?;
    }
    let mut answer = json!(terms);
    let shared = &call.by.shared;
    let caller = call.by.session.caller();
    let signer = caller.principal().map_or("", PrincipalName::as_str);
    answer["signature"] = terms.signature(shared, signer, shared.port.control().token_digest_of(caller)).into();
    call.by.session.note(AuditAction::Share, &call.channel);
    reply(StatusCode::OK, answer)
}

/// The first that is known is the default.
fn chosen(name: &str, given: Option<Vec<String>>, known: &[&str]) -> Result<Vec<String>, Fault> {
    let mut given = given.unwrap_or_default();
    if given.is_empty() {
        given.push(known[0].into());
    }
    if !given.iter().all(|item| known.contains(&item.as_str())) {
        return Err(Fault::invalid(format!("choose `{name}` from {}", known.join(", "))));
    }
    Ok(sorted(given))
}
