//! CloudEvents 1.0 over HTTP. One that comes in is kept whole, and goes out again as it came, unless it has
//! the form of the gateway's own.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use base64::prelude::{BASE64_STANDARD, Engine};
use mime::Mime;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use serde_json::{Map, Value, json};
use windrose_core::text::fold;
use windrose_core::{Content, Draft, Event, Payload};
use windrose_http::{Body, Problem};

use crate::webhook::CONFIRMATION;

pub(crate) const STRUCTURED: &str = "application/cloudevents+json";
pub(crate) const BATCH: &str = "application/cloudevents-batch+json";
/// Its data names a sender, so only the gateway may give this type.
const OWN_TYPE: &str = "windrose.event";
const PREFIX: &str = "ce-";
const IN_A_HEADER: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');
const IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'/');
const TRAIL: &str = "windrosetrail";
/// Servers refuse many more headers, so an event with more attributes is written as a document.
const MAX_HEADERS: usize = 80;

type Attributes = Map<String, Value>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Structured,
    Binary,
}

pub(crate) struct Received {
    pub(crate) drafts: Vec<Draft>,
    pub(crate) is_batch: bool,
    /// Each `source` and `id`, which are the same in a repeat.
    pub(crate) id: Vec<u8>,
}

/// Nothing, if the request is no CloudEvent.
pub(crate) fn read(headers: &HeaderMap, body: &Body) -> Result<Option<Received>, Problem> {
    let (events, is_batch): (Vec<Attributes>, _) = match body.media_type.essence_str() {
        STRUCTURED => (vec![body.json()?], false),
        BATCH => (body.json()?, true),
        _ if headers.contains_key("ce-specversion") => (vec![from_binary(headers, body)?], false),
        _ => return Ok(None),
    };
    let id =
        Value::from_iter(events.iter().map(|event| json!([event.get("source"), event.get("id")]))).to_string().into();
    // Only a gateway's webhook passes an event on. Anybody else who copies the attribute makes a new one.
    let is_relayed = headers.contains_key("webhook-id") && !is_batch;
    let drafts =
        events.into_iter().map(|event| draft(event).map(|it| Draft { trail: it.trail.filter(|_| is_relayed), ..it }));
    Ok(Some(Received { drafts: drafts.collect::<Result<_, _>>()?, is_batch, id }))
}

fn from_binary(headers: &HeaderMap, body: &Body) -> Result<Attributes, Problem> {
    let attribute = |(name, value): (&HeaderName, &HeaderValue)| {
        Some((
            name.as_str().strip_prefix(PREFIX)?.to_owned(),
            percent_decode(value.as_bytes()).decode_utf8_lossy().into(),
        ))
    };
    let mut event: Attributes = headers.iter().filter_map(attribute).collect();
    event.extend(
        headers.contains_key(CONTENT_TYPE).then(|| ("datacontenttype".into(), body.media_type.to_string().into())),
    );
    let data = match str::from_utf8(&body.bytes) {
        Ok("") => return Ok(event),
        _ if is_json(&body.media_type) => ("data", body.json()?),
        // With no type, a reader would take text for JSON.
        Ok(text) if headers.contains_key(CONTENT_TYPE) => ("data", text.into()),
        _ => ("data_base64", BASE64_STANDARD.encode(&body.bytes).into()),
    };
    event.insert(data.0.into(), data.1);
    Ok(event)
}

fn draft(mut event: Attributes) -> Result<Draft, Problem> {
    let trail = event.remove(TRAIL).and_then(|trail| trail.as_str()?.parse().ok());
    let text_of = |name: &str| event.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let (Some("1.0"), Some(kind), Some(_), Some(_)) =
        (text_of("specversion"), text_of("type"), text_of("source"), text_of("id"))
    else {
        return Err(Problem::bad_request("a CloudEvent needs `specversion` 1.0, and an `id`, a `source` and a `type`"));
    };
    let data = data_of(&event).ok_or_else(|| Problem::bad_request("its `data_base64` is not base64"))?;
    let text = text_of("data").or_else(|| event.get("data")?["text"].as_str()).map(str::to_owned);
    let content = Content {
        subject: text_of("subject").map(str::to_owned),
        text: text.unwrap_or_else(|| if data.bytes.is_empty() { kind.into() } else { data.as_text() }),
        tags: vec![kind.into()],
        payload: Some(Payload { media_type: STRUCTURED.into(), bytes: json!(event).to_string().into() }),
        ..Content::default()
    };
    Ok(Draft { content, sent: text_of("time").and_then(|time| time.parse().ok()), trail, ..Draft::default() })
}

pub(crate) fn of(event: &Event) -> Attributes {
    let mut attributes = as_it_came(event).unwrap_or_else(|| wrapped(event));
    attributes.insert(TRAIL.into(), event.origin.trail.to_string().into());
    attributes
}

/// Nothing, if it is no CloudEvent, or if a reader could take it for the gateway's own words.
fn as_it_came(event: &Event) -> Option<Attributes> {
    let payload = event.content.payload.as_ref().filter(|payload| payload.media_type == STRUCTURED)?;
    let attributes: Attributes = serde_json::from_slice(&payload.bytes).ok()?;
    (attributes.contains_key("specversion") && !has_own_type(&attributes)).then_some(attributes)
}

/// Headers, and some parsers of JSON, ignore the case of a name.
fn has_own_type(attributes: &Attributes) -> bool {
    let types = attributes.iter().filter(|(name, _)| fold(name) == "type").filter_map(|(_, value)| value.as_str());
    types.map(|written| fold(written.trim())).any(|written| [OWN_TYPE, CONFIRMATION].contains(&written.as_str()))
}

/// The event as the data of a CloudEvent of the gateway's own.
fn wrapped(event: &Event) -> Attributes {
    let source = format!("/{}", utf8_percent_encode(&event.channel.to_foreign(), IN_A_PATH));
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
    all.into_iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.into(), value)).collect()
}

/// Whether a reader would take this data, as a request's whole body, for a message of its own.
fn passes_for_a_message(data: &Payload) -> bool {
    data.media_type.to_ascii_lowercase().contains("application/cloudevents")
        || serde_json::from_slice(&data.bytes).is_ok_and(|object| has_own_type(&object))
}

pub(crate) fn write(event: &Event, mode: Mode) -> (HeaderMap, Vec<u8>) {
    let attributes = of(event);
    let is_binary = mode == Mode::Binary && attributes.len() <= MAX_HEADERS;
    let Some(data) = data_of(&attributes).filter(|data| is_binary && !passes_for_a_message(data)) else {
        return (
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(STRUCTURED))]),
            json!(attributes).to_string().into(),
        );
    };
    let header = |(name, value): (&String, &Value)| {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let value = utf8_percent_encode(&text, IN_A_HEADER).to_string().try_into().ok().filter(|_| !value.is_null())?;
        Some((format!("{PREFIX}{name}").try_into().ok()?, value))
    };
    let listed =
        attributes.iter().filter(|(name, _)| !["data", "data_base64", "datacontenttype"].contains(&name.as_str()));
    let media_type = data.media_type.try_into().ok().map(|value| (CONTENT_TYPE, value));
    (listed.filter_map(header).chain(media_type).collect(), data.bytes)
}

fn data_of(event: &Attributes) -> Option<Payload> {
    let named = event.get("datacontenttype").and_then(Value::as_str);
    let (bytes, usual_type) = match (event.get("data_base64"), event.get("data")) {
        (Some(coded), _) => (BASE64_STANDARD.decode(coded.as_str()?).ok()?, "application/octet-stream"),
        (_, Some(Value::String(text))) if named.is_some_and(|it| !it.parse().is_ok_and(|it| is_json(&it))) => {
            (text.clone().into(), "")
        }
        (_, data) => (data.map(|data| data.to_string().into()).unwrap_or_default(), "application/json"),
    };
    Some(Payload { media_type: named.unwrap_or(usual_type).into(), bytes })
}

fn is_json(media_type: &Mime) -> bool {
    media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON)
}
