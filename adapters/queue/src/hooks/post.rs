//! What a tool has posted, and what a format makes of it.

use axum::http::HeaderMap;
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::LazyLock;
use windrose_core::model::{Channel, Content, Digest};
use windrose_core::text::compile;
use windrose_http::{Body, Form};

use super::error::FormatError;

/// These headers hold an id that stays the same when a delivery is tried again.
const DELIVERY_IDS: [&str; 3] = ["x-github-delivery", "idempotency-key", "webhook-id"];
/// GitLab before 17.4 has only this id, which the posts that one post has caused share with it.
const GITLAB_EVENT_ID: &str = "x-gitlab-event-uuid";

/// A request, with no secret in it.
pub(super) struct Post {
    pub(super) headers: HeaderMap,
    pub(super) json: String,
}

/// The event that a request becomes.
#[derive(Default)]
pub(super) struct Message {
    /// The path below the hook's channel.
    pub(super) child: Channel,
    pub(super) content: Content,
    /// It is absent where the format leaves this to the headers.
    pub(super) identity: Option<Identity>,
}

/// What a repeat has in common with its original.
pub(super) enum Identity {
    Delivery(Digest),
    /// Alerts have no id, so a repeat is told by what it says and when it comes.
    Alerts {
        group: String,
        content: Digest,
        source: Digest,
    },
}

impl Post {
    /// Takes JSON, or a form that holds it. The content decides, since `curl -d` calls anything a form.
    pub(super) fn json_in(body: &Body) -> Result<String, FormatError> {
        let text = body.text().map_err(|_| {
            FormatError::new("the body is not text in its `charset`; send JSON in UTF-8")
        })?;
        if !text.trim_start().starts_with(['{', '['])
            && let Some(json) = Form::read(text.as_bytes()).get("payload")
        {
            return Ok(without_lone_surrogates(json));
        }
        Ok(without_lone_surrogates(&text))
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        let value = self.headers.get(name)?.to_str().ok()?;
        (!value.is_empty()).then_some(value)
    }

    /// `expected` names the format, for the error.
    pub(super) fn parse<T: DeserializeOwned>(&self, expected: &str) -> Result<T, FormatError> {
        serde_json::from_str(&self.json).map_err(|error| FormatError::of_json(expected, &error))
    }

    pub(super) fn object(&self) -> Result<Value, FormatError> {
        let value: Value = self.parse("JSON")?;
        if !value.is_object() {
            return Err(FormatError::new("the body is not a JSON object"));
        }
        Ok(value)
    }

    pub(super) fn delivery(&self) -> Option<Identity> {
        let id = match DELIVERY_IDS.into_iter().find_map(|name| self.header(name)) {
            Some(id) => Digest::of(&[id.as_bytes()]),
            None => Digest::of(&[
                self.header(GITLAB_EVENT_ID)?.as_bytes(),
                self.json.as_bytes(),
            ]),
        };
        Some(Identity::Delivery(id))
    }
}

impl From<Content> for Message {
    fn from(content: Content) -> Self {
        Self {
            content,
            ..Self::default()
        }
    }
}

/// JavaScript writes half a character where it has cut a text, and that is no reason to refuse the rest.
fn without_lone_surrogates(json: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        compile(r"(?i-u)\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})")
    });
    let mend = |found: &Captures<'_>| {
        if found.get(1).is_some() {
            r"\ufffd"
        } else {
            &found[0]
        }
        .to_owned()
    };
    ESCAPE.replace_all(json, mend).into_owned()
}
