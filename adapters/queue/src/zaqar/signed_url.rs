//! Pre-signed URLs: part of a principal's rights on one queue, for whoever holds the signature.

use axum::http::request::Parts;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Serialize;
use serde_json::json;
use windrose_core::log::SigningKey;
use windrose_core::model::Digest;
use windrose_core::policy::Caller;

use super::header;
use crate::Shared;

#[derive(Serialize)]
pub(super) struct Terms {
    pub(super) paths: Vec<String>,
    pub(super) methods: Vec<String>,
    pub(super) project: String,
    /// In UTC, with no zone.
    pub(super) expires: String,
}

impl Terms {
    /// It starts with the signer's name, which is empty for nobody.
    pub(super) fn signature(&self, shared: &Shared, signer: &str, warrant: Option<Digest>) -> String {
        format!(
            "{}.{}",
            hex::encode(signer),
            shared.signing_key.mark("share", &json!([signer, warrant, self]).to_string())
        )
    }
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

pub(super) fn sorted(mut list: Vec<String>) -> Vec<String> {
    list.sort();
    list
}

pub(super) fn time_in(written: &str) -> Option<Timestamp> {
    written.parse().ok().or_else(|| Offset::UTC.to_timestamp(written.parse::<DateTime>().ok()?).ok())
}
