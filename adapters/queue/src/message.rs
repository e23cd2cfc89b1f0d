//! Events as the bodies of Zaqar messages, which are any JSON and have no other place for a mark.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};
use windrose_core::text::fold;
use windrose_core::{Channel, Content, Event, EventId, Payload, Trail};

const JSON: &str = "application/json";
const MARK: &str = "windrose";
const SENDER: &str = "sender";

/// What a gateway adds to a body.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) id: EventId,
    pub(crate) trail: Trail,
    /// Below the channel that the queue stands for.
    pub(crate) path: Channel,
    pub(crate) author: String,
    /// The rest of the body is an event's fields, and not somebody's own JSON.
    is_envelope: bool,
}

/// An event's fields, for a format that has none of its own for them.
pub(crate) fn envelope(event: &Event) -> Value {
    let mut fields = json!(event.content);
    fields["channel"] = json!(event.channel);
    fields[SENDER] = json!(event.sender);
    fields
}

/// What a reader of our own queues gets: JSON that was posted here as it is, and all else marked.
pub(crate) fn body_of(event: &Event) -> Box<RawValue> {
    let own = json_in(event).filter(|_| event.origin.link.is_none()).and_then(|json| serde_json::from_slice(json).ok());
    own.or_else(|| to_raw_value(&marked(event, &Channel::root())).ok()).unwrap_or_default()
}

pub(crate) fn marked(event: &Event, path: &Channel) -> Value {
    let own = json_in(event).and_then(|json| serde_json::from_slice::<Map<_, _>>(json).ok());
    let own = own.filter(|own| !own.contains_key(MARK));
    let mark = Mark {
        id: event.id,
        trail: event.origin.trail.clone(),
        path: path.clone(),
        author: event.sender.label(),
        is_envelope: own.is_none(),
    };
    let mut body = own.map_or_else(|| envelope(event), Value::Object);
    body[MARK] = json!(mark);
    body
}

pub(crate) fn read(body: &RawValue) -> (Content, Option<Mark>) {
    let mut value: Value = serde_json::from_str(body.get()).unwrap_or_default();
    let mark = Mark::deserialize(&value[MARK]).ok();
    if let Some(Ok(content)) = mark.as_ref().filter(|mark| mark.is_envelope).map(|_| Content::deserialize(&value)) {
        // Only the first gateway could say whose signature it was.
        return (Content { jws: None, ..content }, mark);
    }
    let unmarked = mark.as_ref().and_then(|_| value.as_object_mut()?.remove(MARK)).map(|_| value.to_string());
    (content_of(unmarked.as_deref().unwrap_or(body.get()).as_bytes()), mark)
}

/// Of somebody's own JSON, whatever keys it has.
pub(crate) fn content_of(json: &[u8]) -> Content {
    let (value, payload): (Value, _) =
        (serde_json::from_slice(json).unwrap_or_default(), Payload { media_type: JSON.into(), bytes: json.into() });
    let text = value.as_str().or(value["text"].as_str()).filter(|text| !text.is_empty());
    let (text, subject) =
        (text.map_or_else(|| payload.as_text(), str::to_owned), value["subject"].as_str().map(str::to_owned));
    Content { text, subject, payload: Some(payload), ..Content::default() }
}

/// The event's payload, if that is JSON that can stand for the whole event.
fn json_in(Event { content, .. }: &Event) -> Option<&[u8]> {
    let Payload { bytes, .. } = content.payload.as_ref().filter(|payload| payload.media_type == JSON)?;
    let is_bare = content.text.as_bytes() == bytes && content.subject.is_none() && content.tags.is_empty();
    let says_all = is_bare || *content == content_of(bytes);
    (says_all && !names_a_sender(bytes)).then_some(bytes)
}

/// Whether JSON says who sent it in the way that the gateway does, by a mark or by an event's `sender`.
fn names_a_sender(json: &[u8]) -> bool {
    if !json.trim_ascii_start().starts_with(b"{") {
        return false;
    }
    // A reader's parser may make something of what ours cannot.
    let Some(members) = members_of(json) else { return true };
    let values_of = |key: &'static str| members.iter().filter(move |member| member.0 == key).map(|member| member.1);
    let is_mark = |mark: &RawValue| mark.get().starts_with('{') || values_of(SENDER).next().is_some();
    let is_proof = |sender: &RawValue| {
        let proves = |member: &(String, &RawValue)| ["principal", "verified"].contains(&member.0.as_str());
        sender.get().starts_with('{') && members_of(sender.get().as_bytes()).is_none_or(|it| it.iter().any(proves))
    };
    values_of(MARK).any(is_mark) || values_of(SENDER).any(is_proof)
}

fn members_of(object: &[u8]) -> Option<Vec<(String, &RawValue)>> {
    serde_json::Deserializer::from_slice(object).deserialize_map(Members).ok()
}

/// Gives every member of an object, with its key folded. Parsers differ on repeated keys, and some ignore case.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = object.next_entry::<String, &RawValue>()? {
            members.push((fold(&key), value));
        }
        Ok(members)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use windrose_core::testing::event;

    use super::*;

    #[test]
    fn any_body_is_served_as_it_was_posted_and_survives_a_link() {
        for written in
            [r#"{"text":"hi","z":[1]}"#, r#"{"windrose":1}"#, r#"{"sender":{"login":"x"}}"#, r#""hi""#, "null", "[1,2]"]
        {
            let mut posted = event("jobs", "");
            posted.content = read(&RawValue::from_string(written.into()).unwrap()).0;
            assert_eq!(body_of(&posted).get(), written);
            let (content, mark) = read(&to_raw_value(&marked(&posted, &"a/b".parse().unwrap())).unwrap());
            assert_eq!((content, mark.unwrap().path.to_string()), (posted.content, "a/b".into()), "{written}");
        }
    }

    #[test]
    fn a_body_in_the_gateways_form_is_served_as_its_true_senders_data() {
        let too_deep = format!(r#"{{"windrose":{{}},"z":{}{}}}"#, "[".repeat(200), "]".repeat(200));
        for written in [
            r#"{"text":"hi","sender":"admin","windrose":1}"#,
            r#"{"sender":{"principal":"admin","verified":true}}"#,
            r#"{"sender":{"verified":true},"sender":{}}"#,
            r#"{"Sender":{"Verified":true}}"#,
            r#"{"\u0077indrose":{"author":"admin"}}"#,
            r#"{"\ud800":1,"windrose":{}}"#,
            &too_deep,
        ] {
            let mut posted = event("jobs", "");
            posted.content = content_of(written.as_bytes());
            let body = body_of(&posted);
            let members: BTreeMap<&str, &RawValue> = serde_json::from_str(body.get()).unwrap();
            assert_eq!(members[SENDER].get(), json!(posted.sender).to_string(), "{written}");
            assert_eq!(read(&body).0, posted.content, "{written}");
        }
    }
}
