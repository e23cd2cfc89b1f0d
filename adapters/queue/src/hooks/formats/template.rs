//! Any JSON, by the operator's template.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;
use windrose_core::model::{Channel, Content, Digest};
use windrose_core::text::template::{Escaping, Rendered, Template, TemplateError};

use super::fields::{as_line, scalar};
use crate::hooks::error::FormatError;
use crate::hooks::post::{Identity, Message, Post};

const VARIABLES: [&str; 2] = ["data", "headers"];
const EXPORTS: [&str; 7] = [
    "subject",
    "tags",
    "key",
    "thread",
    "channel",
    "delivery_id",
    "skip",
];

#[derive(Debug, Clone)]
pub(in crate::hooks) struct HookTemplate(Template);

#[derive(Default, Serialize)]
struct Variables<'a> {
    data: Value,
    /// The names are in lower case.
    headers: BTreeMap<&'a str, &'a str>,
}

impl HookTemplate {
    pub(in crate::hooks) fn new(source: &str) -> Result<Self, TemplateError> {
        let template = Template::new(source, Escaping::None, &VARIABLES)?;
        template.try_on(&Variables::default())?;
        Ok(Self(template))
    }

    /// Gives nothing if the template skips the request.
    pub(in crate::hooks) fn read(&self, post: &Post) -> Result<Option<Message>, FormatError> {
        let headers = post.headers.iter();
        let variables = Variables {
            data: post.parse("JSON")?,
            headers: headers
                .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)))
                .collect(),
        };
        let Rendered { text, exports } = self.0.render_with_exports(&variables, &EXPORTS)?;
        if exports.get("skip").is_some_and(is_true) {
            return Ok(None);
        }
        let field = |name: &str| exported_text(name, exports.get(name));
        let line = |name: &str| Ok::<_, FormatError>(field(name)?.as_deref().map(as_line));
        let subject = line("subject")?;
        let text = match (text.trim(), &subject) {
            ("", Some(subject)) => subject.clone(),
            ("", None) => {
                return Err(FormatError::new(
                    "the template wrote no text for this body; have it write some, or set `skip`",
                ));
            }
            (text, _) => text.to_owned(),
        };
        let child = match field("channel")? {
            Some(path) => Channel::from_foreign(path.trim_matches('/')),
            None => Ok(Channel::root()),
        };
        let content = Content {
            subject,
            text,
            tags: tags_in(exports.get("tags"))?,
            key: line("key")?,
            thread: line("thread")?,
            ..Content::default()
        };
        // A number of so many digits has been rounded, and would pass for its neighbours.
        if exports.get("delivery_id").is_some_and(Value::is_f64) {
            return Err(FormatError::new(
                "`delivery_id` is no whole number of up to 19 digits; give a string",
            ));
        }
        let delivery = |id: String| Identity::Delivery(Digest::of(&[id.as_bytes()]));
        Ok(Some(Message {
            child: child.map_err(FormatError::new)?,
            content,
            identity: field("delivery_id")?.map(delivery),
        }))
    }
}

/// Takes a value as `{% if %}` would.
fn is_true(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(value) => *value,
        Value::Number(number) => number.as_f64() != Some(0.0),
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
    }
}

fn exported_text(name: &str, value: Option<&Value>) -> Result<Option<String>, FormatError> {
    match value {
        Some(Value::Array(_) | Value::Object(_)) => Err(FormatError::new(format!(
            "the template put a list or a map in `{name}`, where text belongs"
        ))),
        value => Ok(value.and_then(scalar)),
    }
}

/// Takes a list, or one tag.
fn tags_in(value: Option<&Value>) -> Result<Vec<String>, FormatError> {
    let written = match value {
        Some(Value::Array(items)) => items.as_slice(),
        Some(one) => std::slice::from_ref(one),
        None => &[],
    };
    if written.len() > Content::MAX_TAGS {
        return Err(FormatError::new(format!(
            "the template set over {} tags; have it set fewer",
            Content::MAX_TAGS
        )));
    }
    let mut tags = Vec::new();
    for tag in written {
        tags.extend(exported_text("tags", Some(tag))?.as_deref().map(as_line));
    }
    Ok(tags)
}
