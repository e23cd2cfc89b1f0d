//! An event as a publisher writes it, signed or not.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};
use windrose_core::ingest::{Draft, Reference};
use windrose_core::log::Upload;
use windrose_core::model::{
    Attachment, Content, EventId, MessageName, Party, Payload, PrincipalName, Trail,
};
use windrose_http::Problem;

/// An event as its sender writes it: in JSON with a list of tags, or in the query.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an event, such as {\"text\": \"hello\"}"
)]
pub(crate) struct Fields<Tags: Default = Vec<String>> {
    pub(crate) text: Option<String>,
    pub(crate) subject: Option<String>,
    pub(crate) tags: Tags,
    pub(crate) recipient: Option<PrincipalName>,
    pub(crate) key: Option<String>,
    pub(crate) thread: Option<String>,
    /// The id of the message that it answers.
    pub(crate) reply_to: Option<EventId>,
    /// The id of your own message whose whole new text it is.
    pub(crate) replaces: Option<EventId>,
    /// The text says what you do, as after `/me`.
    pub(crate) action: bool,
    /// Seconds.
    pub(crate) ttl: Option<u64>,
    pub(crate) ephemeral: bool,
    pub(crate) payload: Option<Payload>,
    /// Files that lie elsewhere. They are never fetched.
    pub(crate) attachments: Vec<Attachment>,
    /// In a query, it makes the body a file of this name.
    pub(crate) filename: Option<String>,
    /// Set by another gateway.
    pub(crate) trail: Option<Trail>,
}

/// Why some fields make no event.
#[derive(Debug, thiserror::Error)]
pub enum FieldsError {
    #[error("the signed JSON is not valid: {0}")]
    SignedJson(#[source] serde_json::Error),
    #[error("a `ttl` of 0 would end the event at once; give seconds, or leave it out")]
    ZeroTtl,
    #[error("the event is empty; give it a `text`, a `subject`, a `payload` or a file")]
    Empty,
    #[error("`filename` names a request's whole body; put it in the query, or leave it out")]
    MisplacedFilename,
}

impl From<FieldsError> for Problem {
    fn from(error: FieldsError) -> Self {
        Self::bad_request(error)
    }
}

pub(crate) fn signed_draft(fields: Map<String, Value>, jws: &str) -> Result<Draft, FieldsError> {
    let fields = Fields::deserialize(fields).map_err(FieldsError::SignedJson)?;
    let mut draft = draft(fields)?;
    draft.content.jws = Some(jws.into());
    Ok(draft)
}

pub(crate) fn draft(fields: Fields) -> Result<Draft, FieldsError> {
    draft_with(fields, Vec::new())
}

pub(crate) fn draft_with(fields: Fields, uploads: Vec<Upload>) -> Result<Draft, FieldsError> {
    let Fields {
        text,
        subject,
        tags,
        recipient,
        key,
        thread,
        reply_to,
        replaces,
        action,
        ttl,
        payload,
        attachments,
        filename,
        trail,
        ..
    } = fields;
    if ttl == Some(0) {
        return Err(FieldsError::ZeroTtl);
    }
    if filename.is_some() {
        return Err(FieldsError::MisplacedFilename);
    }
    let has_files = !uploads.is_empty() || !attachments.is_empty();
    let text = text
        .filter(|text| !text.is_empty())
        .or_else(|| payload.as_ref().map(Payload::as_text))
        .or_else(|| subject.clone())
        .or_else(|| has_files.then(String::new))
        .ok_or(FieldsError::Empty)?;
    let content = Content {
        subject,
        text,
        action,
        tags,
        key,
        thread,
        payload,
        attachments,
        jws: None,
    };
    Ok(Draft {
        content,
        uploads,
        reference: reference(replaces, reply_to),
        recipient: recipient.map(Party::Member),
        ttl: ttl.map(Duration::from_secs),
        trail,
        ..Draft::default()
    })
}

/// A correction stays the reply that its message was, and so needs no `reply_to`.
pub(crate) fn reference(replaces: Option<EventId>, reply_to: Option<EventId>) -> Option<Reference> {
    match (replaces, reply_to) {
        (Some(id), _) => Some(Reference::Replaces(MessageName::Id(id))),
        (None, Some(id)) => Some(Reference::ReplyTo(MessageName::Id(id))),
        (None, None) => None,
    }
}
