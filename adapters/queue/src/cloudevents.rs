//! CloudEvents 1.0 over HTTP. One that comes in is kept whole, and goes out again as it came,
//! unless it has the form of the gateway's own.

use std::collections::BTreeMap;

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use mime::Mime;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use windrose_core::ingest::Draft;
use windrose_core::model::{Attachment, Content, Event, Payload};
use windrose_core::text::{charset, fold};
use windrose_http::{Body, Problem};

use crate::attachments::attachments_in;

pub(crate) const STRUCTURED: &str = "application/cloudevents+json";
pub(crate) const BATCH: &str = "application/cloudevents-batch+json";
/// Its data names a sender, so only the gateway may give this type.
const OWN_TYPE: &str = "windrose.event";
/// The post that hands a webhook's receiver its secret has this `type`.
pub(crate) const CONFIRMATION: &str = "confirmation";
const PREFIX: &str = "ce-";
/// A request with this header is a CloudEvent in binary mode.
pub(crate) const VERSION_HEADER: &str = "ce-specversion";
const IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'/');
const TRAIL: &str = "windrosetrail";
/// Servers refuse many more headers, so an event with more attributes is written as a document.
const MAX_HEADERS: usize = 80;

/// Each value is as its sender wrote it.
type Attributes = BTreeMap<String, Box<RawValue>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Structured,
    Binary,
}

pub(crate) struct Received {
    pub(crate) drafts: Vec<Draft>,
    pub(crate) is_batch: bool,
    /// These are made of each event's `source` and `id`, which are the same in a repeat.
    pub(crate) keys: Vec<Vec<u8>>,
}

/// Returns `None` if the request is no CloudEvent.
pub(crate) fn read(headers: &HeaderMap, body: &Body) -> Result<Option<Received>, Problem> {
    let is_batch = body.media_type.essence_str() == BATCH;
    let events: Vec<Box<RawValue>> = match body.media_type.essence_str() {
        STRUCTURED => vec![body.json()?],
        BATCH => body.json()?,
        _ if headers.contains_key(VERSION_HEADER) => vec![raw(from_binary(headers, body)?)],
        _ => return Ok(None),
    };
    // Only a gateway's webhook passes an event on. Anybody else who copies the attribute makes a
    // new one.
    let is_relayed = headers.contains_key("webhook-id") && !is_batch;
    let mut received = Received {
        drafts: Vec::new(),
        is_batch,
        keys: Vec::new(),
    };
    for written in &events {
        let event: Attributes = serde_json::from_str(written.get()).map_err(|error| {
            Problem::bad_request(format!("a CloudEvent is a JSON object: {error}"))
        })?;
        let key = json!([[text_of(&event, "source"), text_of(&event, "id")]]);
        received.keys.push(key.to_string().into());
        let mut draft = draft(event, written)?;
        if !is_relayed {
            draft.trail = None;
        }
        received.drafts.push(draft);
    }
    Ok(Some(received))
}

fn from_binary(headers: &HeaderMap, body: &Body) -> Result<Attributes, Problem> {
    let mut event = Attributes::new();
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix(PREFIX) else {
            continue;
        };
        let value = unquoted(value.as_bytes());
        let Ok(text) = percent_decode(&value).decode_utf8() else {
            return Err(Problem::bad_request(format!("{header} is not UTF-8")));
        };
        event.insert(name.into(), raw(text));
    }
    if headers.contains_key(CONTENT_TYPE) {
        event.insert("datacontenttype".into(), raw(body.media_type.to_string()));
    }
    let (name, data) = match str::from_utf8(&body.bytes) {
        Ok("") => return Ok(event),
        _ if is_json(&body.media_type) => ("data", body.json()?),
        // With no type, a reader would take text for JSON.
        Ok(text) if headers.contains_key(CONTENT_TYPE) => ("data", raw(text)),
        _ => ("data_base64", raw(BASE64_STANDARD.encode(&body.bytes))),
    };
    event.insert(name.into(), data);
    Ok(event)
}

/// Older senders write a header as a quoted string (RFC 7230).
fn unquoted(value: &[u8]) -> Vec<u8> {
    let [b'"', inner @ .., b'"'] = value else {
        return value.into();
    };
    let mut unescaped = Vec::new();
    let mut bytes = inner.iter().copied();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => unescaped.extend(bytes.next()),
            _ => unescaped.push(byte),
        }
    }
    unescaped
}

fn draft(mut event: Attributes, written: &RawValue) -> Result<Draft, Problem> {
    let trail = text_of(&event, TRAIL).and_then(|trail| trail.parse().ok());
    let whole = if event.remove(TRAIL).is_some() {
        &raw(&event)
    } else {
        written
    };
    let text_of = |name: &str| text_of(&event, name).filter(|text| !text.is_empty());
    let (Some("1.0"), Some(kind), Some(_), Some(_)) = (
        text_of("specversion").as_deref(),
        text_of("type"),
        text_of("source"),
        text_of("id"),
    ) else {
        return Err(Problem::bad_request(
            "a CloudEvent needs `specversion` 1.0, and an `id`, a `source` and a `type`",
        ));
    };
    let data =
        data_of(&event).ok_or_else(|| Problem::bad_request("its `data_base64` is not base64"))?;
    let inner_text = || {
        let members = serde_json::from_str(event.get("data")?.get()).ok()?;
        self::text_of(&members, "text")
    };
    let text = match text_of("data").or_else(inner_text) {
        Some(text) => text,
        None if data.bytes.is_empty() => kind.clone(),
        None => text_in(&data),
    };
    // Another gateway's webhook has the event's fields as its data.
    let attachments = if kind == OWN_TYPE {
        let fields: Value = serde_json::from_slice(&data.bytes).unwrap_or_default();
        attachments_in(&fields["attachments"], None)
    } else {
        Vec::new()
    };
    let content = Content {
        subject: text_of("subject"),
        text,
        attachments,
        tags: vec![kind],
        payload: Some(Payload {
            media_type: STRUCTURED.into(),
            bytes: whole.get().into(),
        }),
        ..Content::default()
    };
    Ok(Draft {
        content,
        sent: text_of("time").and_then(|time| time.parse().ok()),
        trail,
        ..Draft::default()
    })
}

fn text_in(data: &Payload) -> String {
    if let Ok(media_type) = data.media_type.parse::<Mime>()
        && let Some(label) = media_type.get_param(mime::CHARSET)
        && let Some(encoding) = charset::named(label.as_str())
    {
        let decoded = Payload {
            bytes: charset::decode(&data.bytes, Some(encoding)).into(),
            ..data.clone()
        };
        return decoded.as_text();
    }
    data.as_text()
}

fn text_of(event: &Attributes, name: &str) -> Option<String> {
    serde_json::from_str(event.get(name)?.get()).ok()
}

fn raw(value: impl Serialize) -> Box<RawValue> {
    to_raw_value(&value).unwrap_or_default()
}

pub(crate) fn of(event: &Event) -> Attributes {
    let mut attributes = original_attributes(event).unwrap_or_else(|| wrapped(event));
    attributes.insert(TRAIL.into(), raw(&event.origin.trail));
    attributes
}

/// Returns `None` if it is no CloudEvent, if it lacks some of the event's files, or if a reader could take it for the
/// gateway's own words.
fn original_attributes(event: &Event) -> Option<Attributes> {
    if !event
        .content
        .attachments
        .iter()
        .all(Attachment::is_in_payload)
    {
        return None;
    }
    let payload = event
        .content
        .payload
        .as_ref()
        .filter(|payload| payload.media_type == STRUCTURED)?;
    let attributes: Attributes = serde_json::from_slice(&payload.bytes).ok()?;
    (attributes.contains_key("specversion") && !has_own_type(&attributes)).then_some(attributes)
}

/// Headers, and some parsers of JSON, ignore the case of a name.
fn has_own_type(attributes: &Attributes) -> bool {
    let types = attributes
        .keys()
        .filter(|name| fold(name) == "type")
        .filter_map(|name| text_of(attributes, name));
    types
        .map(|written| fold(written.trim()))
        .any(|written| [OWN_TYPE, CONFIRMATION].contains(&written.as_str()))
}

/// Wraps the event as the data of a CloudEvent of the gateway's own.
fn wrapped(event: &Event) -> Attributes {
    let source = format!(
        "/{}",
        utf8_percent_encode(&event.channel.to_foreign(), IN_A_PATH)
    );
    let all = [
        ("specversion", json!("1.0")),
        ("id", json!(event.id)),
        ("source", json!(source)),
        ("type", json!(OWN_TYPE)),
        ("time", json!(event.sent().to_string())),
        ("subject", json!(event.content.subject)),
        ("datacontenttype", json!("application/json")),
        ("data", crate::message::envelope(event)),
    ];
    attributes_of(all)
}

fn attributes_of<const N: usize>(all: [(&str, Value); N]) -> Attributes {
    all.into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(name, value)| (name.into(), raw(value)))
        .collect()
}

/// Writes the request for a receiver's consent. Its body has the plain form's fields at the top in
/// either mode.
pub(crate) fn confirmation(event: &Event, fields: &Value, mode: Mode) -> (HeaderMap, Vec<u8>) {
    let mut attributes = attributes_of([
        ("specversion", json!("1.0")),
        ("id", json!(event.id)),
        ("source", json!("/")),
        ("type", json!(CONFIRMATION)),
        ("datacontenttype", json!("application/json")),
        ("data", fields.clone()),
    ]);
    if mode == Mode::Binary {
        let data = Payload {
            media_type: "application/json".into(),
            bytes: fields.to_string().into(),
        };
        return binary(&attributes, data);
    }
    for name in ["text", "subscription", "code", "secret"] {
        attributes.insert(name.into(), raw(&fields[name]));
    }
    structured(&attributes)
}

/// Tells whether a reader would take this data, as a request's whole body, for a message of its
/// own.
fn resembles_own_message(data: &Payload) -> bool {
    data.media_type
        .to_ascii_lowercase()
        .contains("application/cloudevents")
        || serde_json::from_slice(&data.bytes).is_ok_and(|object| has_own_type(&object))
}

pub(crate) fn write(event: &Event, mode: Mode) -> (HeaderMap, Vec<u8>) {
    let attributes = of(event);
    let is_binary = mode == Mode::Binary && attributes.len() <= MAX_HEADERS;
    if is_binary
        && let Some(data) = data_of(&attributes)
        && !resembles_own_message(&data)
    {
        return binary(&attributes, data);
    }
    structured(&attributes)
}

fn structured(attributes: &Attributes) -> (HeaderMap, Vec<u8>) {
    let mut headers = HeaderMap::new();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(STRUCTURED));
    (headers, raw(attributes).get().into())
}

fn binary(attributes: &Attributes, data: Payload) -> (HeaderMap, Vec<u8>) {
    let mut headers = HeaderMap::new();
    for (name, value) in attributes {
        if ["data", "data_base64", "datacontenttype"].contains(&name.as_str())
            || value.get() == "null"
        {
            continue;
        }
        let text = text_of(attributes, name).unwrap_or_else(|| value.get().into());
        if let Ok(name) = HeaderName::try_from(format!("{PREFIX}{name}"))
            && let Ok(value) =
                HeaderValue::try_from(utf8_percent_encode(&text, IN_A_HEADER).to_string())
        {
            headers.append(name, value);
        }
    }
    if let Ok(media_type) = HeaderValue::try_from(data.media_type) {
        headers.append(CONTENT_TYPE, media_type);
    }
    (headers, data.bytes)
}

fn data_of(event: &Attributes) -> Option<Payload> {
    let named = text_of(event, "datacontenttype");
    let is_text = named
        .as_ref()
        .is_some_and(|it| !it.parse().is_ok_and(|it| is_json(&it)));
    let coded = event
        .get("data_base64")
        .filter(|coded| coded.get() != "null");
    let (bytes, usual_type) = match (coded, text_of(event, "data")) {
        (Some(_), _) => {
            let encoded = text_of(event, "data_base64")?;
            let bytes = BASE64_STANDARD.decode(encoded).ok()?;
            (bytes, "application/octet-stream")
        }
        (None, Some(text)) if is_text => (text.into(), ""),
        (None, _) => {
            let json = event.get("data").map_or("", |data| data.get());
            (json.into(), "application/json")
        }
    };
    Some(Payload {
        media_type: named.unwrap_or_else(|| usual_type.into()),
        bytes,
    })
}

fn is_json(media_type: &Mime) -> bool {
    media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
}
