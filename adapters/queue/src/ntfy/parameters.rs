//! ntfy's parameters, which come in headers, in the query or in JSON, under several names each.

use std::collections::BTreeMap;

use axum::http::request::Parts;
use mail_parser::MessageParser;
use serde_json::{Map, Value};
use windrose_core::model::Channel;
use windrose_http::{Form, Problem};

/// Each parameter's name in JSON, and its names in headers and in the query.
const NAMES: [(&str, &[&str]); 18] = [
    ("message", &["x-message", "message", "m"]),
    ("title", &["x-title", "title", "t"]),
    ("priority", &["x-priority", "priority", "prio", "p"]),
    ("tags", &["x-tags", "tags", "tag", "ta"]),
    ("click", &["x-click", "click"]),
    ("actions", &["x-actions", "actions", "action"]),
    ("attach", &["x-attach", "attach", "a"]),
    ("filename", &["x-filename", "filename", "file", "f"]),
    ("icon", &["x-icon", "icon"]),
    ("markdown", &["x-markdown", "markdown", "md"]),
    ("sequence_id", &["x-sequence-id", "sequence-id", "sid"]),
    ("delay", &["x-delay", "delay", "x-at", "at", "x-in", "in"]),
    (
        "email",
        &["x-email", "x-e-mail", "email", "e-mail", "mail", "e"],
    ),
    ("call", &["x-call", "call"]),
    ("cache", &["x-cache", "cache"]),
    ("template", &["x-template", "template", "tpl"]),
    ("unifiedpush", &["x-unifiedpush", "unifiedpush", "up"]),
    ("poll_id", &["x-poll-id", "poll-id"]),
];

/// The values that were given and are not blank, by their names in JSON.
pub(super) struct Parameters(BTreeMap<&'static str, String>);

impl Parameters {
    /// A header comes before the query.
    pub(super) fn of(head: &Parts) -> Self {
        let query = Form::read(head.uri.query().unwrap_or_default().as_bytes());
        let in_header = |name: &&str| {
            let value = decoded(head.headers.get(*name)?.as_bytes());
            // Browsers and proxies send HTTP's own Priority header (RFC 9218).
            let is_urgency = *name == "priority" && (value.starts_with("u=") || value == "i");
            (!is_urgency && !value.is_empty()).then_some(value)
        };
        let in_query = |name: &&str| query.get(name).map(str::to_owned);
        let mut parameters = Self(BTreeMap::new());
        for (key, names) in NAMES {
            let in_header = names.iter().find_map(in_header);
            match in_header.or_else(|| names.iter().find_map(in_query)) {
                // A header can hold no line break.
                Some(value) if key == "message" => parameters.set(key, &value.replace("\\n", "\n")),
                Some(value) => parameters.set(key, &value),
                None => {}
            }
        }
        parameters
    }

    /// Lays the fields of a JSON body over the others, and gives its topic.
    pub(super) fn add_json(&mut self, fields: Map<String, Value>) -> Result<Channel, Problem> {
        for (key, _) in NAMES {
            match (key, fields.get(key)) {
                (_, None | Some(Value::Null)) => {}
                ("priority", Some(none)) if none == 0 => {}
                (_, Some(Value::String(text))) => self.set(key, text),
                ("tags", Some(Value::Array(tags))) => {
                    let tags: Option<Vec<&str>> = tags.iter().map(Value::as_str).collect();
                    let tags = tags.ok_or_else(|| Problem::bad_request("each tag is a string"))?;
                    self.set(key, &tags.join(","));
                }
                (_, Some(value)) => self.set(key, &value.to_string()),
            }
        }
        let topic = fields.get("topic").and_then(Value::as_str);
        let topic: Channel = topic.unwrap_or_default().parse()?;
        if topic.is_root() {
            return Err(Problem::bad_request(
                "the JSON has no `topic`; name the channel there, or post text to /ntfy/CHANNEL",
            ));
        }
        Ok(topic)
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Whether it is given, and is not a no.
    pub(super) fn is_on(&self, key: &str) -> bool {
        let is_no = |value: &str| matches!(&*value.to_lowercase(), "0" | "no" | "false");
        self.get(key).is_some_and(|value| !is_no(value))
    }

    fn set(&mut self, key: &'static str, value: &str) {
        if !value.trim().is_empty() {
            self.0.insert(key, value.trim().to_owned());
        }
    }
}

/// Takes UTF-8, the Latin-1 that Python's clients send, and the encoded words of RFC 2047.
fn decoded(header: &[u8]) -> String {
    let text = match str::from_utf8(header) {
        Ok(text) => text.to_owned(),
        Err(_) => header.iter().copied().map(char::from).collect(),
    };
    if !text.starts_with("=?") && !text.contains(" =?") && !text.contains(",=?") {
        return text;
    }
    let as_mail = format!("Subject: {text}\r\n\r\n");
    let parsed = MessageParser::default().parse_headers(as_mail.as_bytes());
    let subject = parsed.as_ref().and_then(|parsed| parsed.subject());
    subject.map_or(text, str::to_owned)
}
