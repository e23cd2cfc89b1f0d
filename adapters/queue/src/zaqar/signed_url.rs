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
pub(super) struct UrlScope {
    pub(super) paths: Vec<String>,
    pub(super) methods: Vec<String>,
    pub(super) project: String,
    /// The time is in UTC, and is written with no zone.
    pub(super) expires: String,
}

impl UrlScope {
    /// The signature starts with the signer's name, which is empty for nobody.
    pub(super) fn signature(
        &self,
        shared: &Shared,
        signer: &str,
        token_digest: Option<Digest>,
    ) -> String {
        let mark = shared
            .signing_key
            .mark("share", &self.signed_text(signer, token_digest));
        format!("{}.{mark}", hex::encode(signer))
    }

    /// URLs that were given out must stay valid, so this text may never change.
    fn signed_text(&self, signer: &str, token_digest: Option<Digest>) -> String {
        format!(
            r#"[{signer},{token},{{"expires":{expires},"methods":{methods},"paths":{paths},"project":{project}}}]"#,
            signer = json!(signer),
            token = json!(token_digest.map(|digest| digest.to_string())),
            expires = json!(self.expires),
            methods = json!(self.methods),
            paths = json!(self.paths),
            project = json!(self.project),
        )
    }
}

/// Returns the signer, with the rights that they have today, if the signature covers this request.
pub(super) fn holder_of(shared: &Shared, parts: &Parts, signature: &str) -> Option<Caller> {
    let list = |name: &str| {
        let items = header(parts, name)?.split(',');
        Some(sorted(items.map(|item| item.trim().to_owned()).collect()))
    };
    let project = header(parts, "x-project-id")?.into();
    let expires = header(parts, "url-expires")?.into();
    let scope = UrlScope {
        paths: list("url-paths")?,
        methods: list("url-methods")?,
        project,
        expires,
    };
    let (signer_in_hex, _) = signature.split_once('.')?;
    let signer = String::from_utf8(hex::decode(signer_in_hex).ok()?).ok()?;
    let is_signed = |token_digest| {
        SigningKey::is_same(&scope.signature(shared, &signer, token_digest), signature)
    };
    let caller = match signer.parse() {
        Ok(name) => shared
            .port
            .control()
            .acting_for(&name, |token_digest| is_signed(Some(token_digest)))?,
        Err(_) if is_signed(None) => Caller::anonymous(),
        Err(_) => return None,
    };

    let covers = |path: &String| {
        parts
            .uri
            .path()
            .strip_prefix(path)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    let is_covered = scope.paths.iter().any(covers)
        && scope
            .methods
            .iter()
            .any(|method| method == parts.method.as_str());
    let expires = time_in(&scope.expires)?;
    (is_covered && Timestamp::now() < expires).then(|| caller.until(expires))
}

pub(super) fn sorted(mut list: Vec<String>) -> Vec<String> {
    list.sort();
    list
}

pub(super) fn time_in(written: &str) -> Option<Timestamp> {
    if let Ok(time) = written.parse() {
        return Some(time);
    }
    let civil: DateTime = written.parse().ok()?;
    Offset::UTC.to_timestamp(civil).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_signed_text_never_changes() {
        let scope = UrlScope {
            paths: vec!["/v2/queues/q/claims".into(), "/v2/queues/q/messages".into()],
            methods: vec!["GET".into(), "POST".into()],
            project: "é \"p\"".into(),
            expires: "2030-01-31T12:00:00".into(),
        };
        let fields = r#"{"expires":"2030-01-31T12:00:00","methods":["GET","POST"],"paths":["/v2/queues/q/claims","/v2/queues/q/messages"],"project":"é \"p\""}"#;
        let token = "00112233445566778899aabbccddeeff";
        assert_eq!(
            scope.signed_text("ann", token.parse().ok()),
            format!(r#"["ann","{token}",{fields}]"#)
        );
        assert_eq!(
            scope.signed_text("", None),
            format!(r#"["",null,{fields}]"#)
        );
    }
}
