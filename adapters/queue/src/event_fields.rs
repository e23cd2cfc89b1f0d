//! An event as a publisher writes it, signed or not.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use windrose_core::ingest::Draft;
use windrose_core::model::{Content, Party, Payload, PrincipalName, Trail};
use windrose_http::Problem;

/// An event as its sender writes it: in JSON with a list of tags, or in the query.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "an event, such as {\"text\": \"hello\"}")]
pub(crate) struct Fields<Tags: Default = Vec<String>> {
    pub(crate) text: Option<String>,
    pub(crate) subject: Option<String>,
    pub(crate) tags: Tags,
    pub(crate) recipient: Option<PrincipalName>,
    pub(crate) key: Option<String>,
    pub(crate) thread: Option<String>,
    /// Seconds.
    pub(crate) ttl: Option<u64>,
    pub(crate) ephemeral: bool,
    pub(crate) payload: Option<Payload>,
    /// Set by another gateway.
    pub(crate) trail: Option<Trail>,
}

pub(crate) fn signed_draft(fields: Map<String, Value>, jws: &str) -> Result<Draft, Problem> {
    let fields = Fields::deserialize(fields)
        .map_err(|error| Problem::bad_request(format!("the signed JSON is not valid: {error}")))?;
    draft(fields).map(|draft| Draft { content: Content { jws: Some(jws.into()), ..draft.content }, ..draft })
}

pub(crate) fn draft(fields: Fields) -> Result<Draft, Problem> {
    let Fields { text, subject, tags, recipient, key, thread, ttl, payload, trail, .. } = fields;
    if ttl == Some(0) {
        return Err(Problem::bad_request("a `ttl` of 0 would end the event at once; give seconds, or leave it out"));
    }
    let text = (text.filter(|text| !text.is_empty()))
        .or_else(|| payload.as_ref().map(Payload::as_text))
        .or_else(|| subject.clone())
        .ok_or_else(|| Problem::bad_request("the event is empty; give it a `text`, a `subject` or a `payload`"))?;
    let content = Content { subject, text, tags, key, thread, payload, jws: None };
    Ok(Draft {
        content,
        recipient: recipient.map(Party::Member),
        ttl: ttl.map(Duration::from_secs),
        trail,
        ..Draft::default()
    })
}
