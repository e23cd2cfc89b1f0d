//! Pre-signed URLs: part of a principal's rights on one queue, for whoever holds the signature.

use axum::http::StatusCode;
use axum::http::request::Parts;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::json;
use windrose_core::log::SigningKey;
use windrose_core::model::{AuditAction, Digest, PrincipalName};
use windrose_core::policy::{Action, Caller};

use super::call::{Call, READ, Sent, header};
use super::fault::Fault;
use super::{Reply, reply};
use crate::Shared;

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

#[derive(Serialize)]
struct Terms {
    paths: Vec<String>,
    methods: Vec<String>,
    project: String,
    /// In UTC, with no zone.
    expires: String,
}

impl Terms {
    /// It starts with the signer's name, which is empty for nobody.
    fn signature(&self, shared: &Shared, signer: &str, warrant: Option<Digest>) -> String {
        format!(
            "{}.{}",
            hex::encode(signer),
            shared.signing_key.mark("share", &json!([signer, warrant, self]).to_string())
        )
    }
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
    let (shared, caller) = (&call.by.shared, call.by.session.caller());
    let signer = caller.principal().map_or("", PrincipalName::as_str);
    answer["signature"] = terms.signature(shared, signer, shared.port.control().token_digest_of(caller)).into();
    call.by.session.note(AuditAction::Share, &call.channel);
    reply(StatusCode::OK, answer)
}

/// The one who signed, with the rights that they have today, if the signature covers this request.
pub(super) fn holder_of(shared: &Shared, parts: &Parts, signature: &str) -> Option<Caller> {
    let list = |name: &str| Some(sorted(header(parts, name)?.split(',').map(|item| item.trim().to_owned()).collect()));
    let (project, expires) = (header(parts, "x-project-id")?.into(), header(parts, "url-expires")?.into());
    let terms = Terms { paths: list("url-paths")?, methods: list("url-methods")?, project, expires };
    let signer = String::from_utf8(hex::decode(signature.split_once('.')?.0).ok()?).ok()?;
    let is_signed = |warrant| SigningKey::is_same(&terms.signature(shared, &signer, warrant), signature);
    let caller = match signer.parse() {
        Ok(name) => shared.port.control().acting_for(&name, |warrant| is_signed(Some(warrant)))?,
        Err(_) => is_signed(None).then(Caller::anonymous)?,
    };

    let covers = |path: &String| {
        parts.uri.path().strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let is_covered =
        terms.paths.iter().any(covers) && terms.methods.iter().any(|method| method == parts.method.as_str());
    (is_covered && Timestamp::now() < time_in(&terms.expires)?).then_some(caller)
}

/// The first that is known is the default.
fn chosen(name: &str, given: Option<Vec<String>>, known: &[&str]) -> Result<Vec<String>, Fault> {
    let given = given
        .filter(|given| !given.is_empty())
        .unwrap_or_else(|| known.iter().take(1).map(|it| (*it).into()).collect());
    match given.iter().all(|item| known.contains(&item.as_str())) {
        true => Ok(sorted(given)),
        false => Err(Fault::invalid(format!("choose `{name}` from {}", known.join(", ")))),
    }
}

fn sorted(mut list: Vec<String>) -> Vec<String> {
    list.sort();
    list
}

fn time_in(written: &str) -> Option<Timestamp> {
    written.parse().ok().or_else(|| Offset::UTC.to_timestamp(written.parse::<DateTime>().ok()?).ok())
}
