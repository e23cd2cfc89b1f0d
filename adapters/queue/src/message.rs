//! Events as the bodies of Zaqar messages, which are any JSON and have no other place for a mark.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use windrose_core::model::{Channel, Content, Digest, Event, EventId, Payload, Trail};
use windrose_core::text::fold;

use crate::attachments::attachments_in;

const JSON: &str = "application/json";
const MARK: &str = "windrose";
const SENDER: &str = "sender";

/// What a gateway adds to a body.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub(crate) id: EventId,
    pub(crate) trail: Trail,
    /// This path lies below the channel that the queue stands for.
    pub(crate) path: Channel,
    pub(crate) author: String,
    /// The rest of the body is an event's fields, and not somebody's own JSON.
    is_envelope: bool,
    /// The digest covers the rest of the body, so that a worker's message that has copied the mark
    /// is not taken for ours.
    digest: Option<Digest>,
}

/// What [`envelope`] has written, at any gateway.
#[derive(Deserialize)]
struct RemoteEnvelope {
    #[serde(default)]
    attachments: Value,
    #[serde(flatten)]
    content: Content,
}

/// Returns an event's fields, for a format that has none of its own for them.
pub(crate) fn envelope(event: &Event) -> Value {
    let mut fields = json!(event.content);
    fields["channel"] = json!(event.channel);
    fields[SENDER] = json!(event.sender);
    for (name, id) in [("reply_to", event.reply_to), ("replaces", event.replaces())] {
        if let Some(id) = id {
            fields[name] = json!(id);
        }
    }
    fields
}

/// Returns what a reader of our own queues gets: JSON that was posted here as it is, and all else
/// marked.
pub(crate) fn body_of(event: &Event) -> Box<RawValue> {
    if event.origin.link.is_none()
        && let Some(json) = json_in(event)
        && let Ok(own) = serde_json::from_slice(json)
    {
        return own;
    }
    marked(event, &Channel::root())
}

/// The members of somebody's own object stay as they were written.
pub(crate) fn marked(event: &Event, path: &Channel) -> Box<RawValue> {
    let can_take_mark = |json: &&[u8]| {
        members_of(json).is_some_and(|members| members.iter().all(|it| it.0 != MARK))
    };
    let own = json_in(event)
        .filter(can_take_mark)
        .and_then(|json| str::from_utf8(json).ok());
    let object = match own {
        Some(own) => own.to_owned(),
        None => envelope(event).to_string(),
    };
    let mark = json!(Mark {
        id: event.id,
        trail: event.origin.trail.clone(),
        path: path.clone(),
        author: event.sender.label(),
        is_envelope: own.is_none(),
        digest: Some(digest_of(&object)),
    });
    let open = object.trim_end().strip_suffix('}').unwrap_or("{");
    let comma = if open.trim() == "{" { "" } else { "," };
    RawValue::from_string(format!("{open}{comma}\"{MARK}\":{mark}}}")).unwrap_or_default()
}

/// `gateway_url` is where the body was read, unless it was posted to us.
pub(crate) fn read(body: &RawValue, gateway_url: Option<&str>) -> (Content, Option<Mark>) {
    let Some((mark, rest)) = split_mark(body) else {
        return (content_of(body.get().as_bytes()), None);
    };
    let content = match serde_json::from_str(&rest) {
        // Only the first gateway could say whose signature it was.
        Ok(RemoteEnvelope {
            attachments,
            content,
        }) if mark.is_envelope => Content {
            jws: None,
            attachments: attachments_in(&attachments, gateway_url),
            ..content
        },
        _ => content_of(rest.as_bytes()),
    };
    (content, Some(mark))
}

/// Returns `None` unless the body has a mark that was made for it.
fn split_mark(body: &RawValue) -> Option<(Mark, String)> {
    let (marks, others): (Vec<_>, Vec<_>) = members_of(body.get().as_bytes())?
        .into_iter()
        .partition(|it| it.0 == MARK);
    let (_, last_mark) = marks.last()?;
    let mark: Mark = serde_json::from_str(last_mark.get()).ok()?;
    let members: Vec<String> = others
        .iter()
        .map(|(key, value)| format!("{}:{value}", json!(key)))
        .collect();
    let rest = format!("{{{}}}", members.join(","));
    let is_for_rest = mark.digest.is_none_or(|digest| digest == digest_of(&rest));
    is_for_rest.then_some((mark, rest))
}

/// Zaqar writes a body anew, with its own spaces, escapes and order of keys.
fn digest_of(json: &str) -> Digest {
    let mut value: Value = serde_json::from_str(json).unwrap_or_default();
    value.sort_all_objects();
    Digest::of(&[value.to_string().as_bytes()])
}

/// Makes content of somebody's own JSON, whatever keys it has.
pub(crate) fn content_of(json: &[u8]) -> Content {
    let value: Value = serde_json::from_slice(json).unwrap_or_default();
    let payload = Payload {
        media_type: JSON.into(),
        bytes: json.into(),
    };
    let text = match value.as_str().or(value["text"].as_str()) {
        Some(text) if !text.is_empty() => text.to_owned(),
        _ => payload.as_text(),
    };
    let subject = value["subject"].as_str().map(str::to_owned);
    Content {
        text,
        subject,
        payload: Some(payload),
        ..Content::default()
    }
}

/// Returns the event's payload, if that is JSON that can stand for the whole event.
fn json_in(event: &Event) -> Option<&[u8]> {
    let content = &event.content;
    if event.reply_to.is_some() || event.replaces().is_some() || content.action {
        return None;
    }
    if !content.attachments.is_empty() {
        return None;
    }
    let Payload { bytes, .. } = content
        .payload
        .as_ref()
        .filter(|payload| payload.media_type == JSON)?;
    let is_bare =
        content.text.as_bytes() == bytes && content.subject.is_none() && content.tags.is_empty();
    let says_all = is_bare || *content == content_of(bytes);
    (says_all && !names_a_sender(bytes)).then_some(bytes)
}

/// Tells whether JSON says who sent it in the way that the gateway does, by a mark or by an event's
/// `sender`.
fn names_a_sender(json: &[u8]) -> bool {
    if !json.trim_ascii_start().starts_with(b"{") {
        return false;
    }
    // A reader's parser may make something of what ours cannot.
    let Some(members) = members_of(json) else {
        return true;
    };
    // Some parsers ignore the case of a key.
    let values_of = |key: &'static str| {
        members
            .iter()
            .filter(move |member| fold(&member.0) == key)
            .map(|member| member.1)
    };
    let is_mark =
        |mark: &RawValue| mark.get().starts_with('{') || values_of(SENDER).next().is_some();
    let is_proof = |sender: &RawValue| {
        let proves = |member: &(String, &RawValue)| {
            ["principal", "verified"].contains(&fold(&member.0).as_str())
        };
        sender.get().starts_with('{')
            && members_of(sender.get().as_bytes()).is_none_or(|it| it.iter().any(proves))
    };
    values_of(MARK).any(is_mark) || values_of(SENDER).any(is_proof)
}

fn members_of(object: &[u8]) -> Option<Vec<(String, &RawValue)>> {
    serde_json::Deserializer::from_slice(object)
        .deserialize_map(Members)
        .ok()
}

/// Gives every member of an object in its order, since parsers differ on repeated keys.
struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some((key, value)) = object.next_entry::<String, &RawValue>()? {
            members.push((key, value));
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
        for written in [
            r#"{"text":"hi","z":[1]}"#,
            r#"{"windrose":1}"#,
            r#"{"sender":{"login":"x"}}"#,
            r#""hi""#,
            "null",
            "[1,2]",
            "{}",
            r#"{"z":0.10,"a":123456789012345678901234567890}"#,
        ] {
            let mut posted = event("jobs", "");
            posted.content = read(&RawValue::from_string(written.into()).unwrap(), None).0;
            assert_eq!(body_of(&posted).get(), written);
            let (content, mark) = read(&marked(&posted, &"a/b".parse().unwrap()), None);
            assert_eq!(
                (content, mark.unwrap().path.to_string()),
                (posted.content, "a/b".into()),
                "{written}"
            );
        }
    }

    #[test]
    fn a_body_in_the_gateways_form_is_served_as_its_true_senders_data() {
        let too_deep = format!(
            r#"{{"windrose":{{}},"z":{}{}}}"#,
            "[".repeat(200),
            "]".repeat(200)
        );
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
            assert_eq!(
                members[SENDER].get(),
                json!(posted.sender).to_string(),
                "{written}"
            );
            assert_eq!(read(&body, None).0, posted.content, "{written}");
        }
    }
}
