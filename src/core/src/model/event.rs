//! The one kind of thing that every protocol's messages become.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::amendment::Amendment;
use super::attachment::{Attachment, FileHash};
use super::audit::AuditRecord;
use super::channel::Channel;
use super::digest::Digest;
use super::ids::EventId;
use super::notice::NoticeKind;
use super::party::Party;
use super::reserved::chat_channel;
use super::sender::Sender;
use super::setting::Name;
use super::trail::Trail;
use super::{Alias, MessageChange};

/// One entry of the log. Its [`EventKind`] says who may ever be given it.
#[derive(Debug, Clone, PartialEq)]
pub struct Event {
    pub id: EventId,
    pub kind: EventKind,
    /// When the gateway accepted it.
    pub time: Timestamp,
    pub channel: Channel,
    pub sender: Sender,
    /// The one party who can read the event, if it is personal.
    pub recipient: Option<Party>,
    pub expires: Option<Timestamp>,
    /// The message that it answers.
    pub reply_to: Option<EventId>,
    pub content: Content,
    pub origin: Origin,
    pub(crate) metadata: Metadata,
}

/// What an entry of the log is.
///
/// Code that decides who gets an entry matches on every variant, so a new kind does not compile
/// until each has decided on it.
#[derive(Debug, Clone, PartialEq)]
pub enum EventKind {
    /// Something that a sender said, to a channel's readers or to its `recipient`.
    Message,
    /// A correction, a reaction or a deletion.
    Change(MessageChange),
    /// Ids that a place gave to a message on its delivery. They are in the entry's origin, and nobody is sent or shown it.
    Aliases { target: EventId },
    /// A change to a channel's items. It says nothing itself.
    Amendment(Amendment),
    /// The gateway's own word to one party, who needs no subscription and no right.
    Notice {
        to: Party,
        about: Option<Box<NoticeKind>>,
    },
    /// A record for administrators, which nobody is sent or shown as an event.
    Audit(Box<AuditRecord>),
    /// Somebody else's document, which goes only to the subscriptions that ask for such.
    Relayed,
}

/// What the gateway noted about an event when it was written.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Metadata {
    /// The depths at which its channel's path was secure.
    pub(crate) secure_depths: Vec<usize>,
    /// Its channel was unlisted, since nothing declared it.
    pub(crate) was_undeclared: bool,
    /// The links whose `*` covered its channel, and whose class had a subscriber.
    pub(crate) demanded_by: Vec<Name>,
    /// The protocol that it came in by.
    pub(crate) came_by: Option<Cow<'static, str>>,
    /// That protocol's users break their lines by hand.
    pub(crate) is_hard_wrapped: bool,
    /// Its sender is to be told when it has reached its recipient.
    pub(crate) wants_receipt: bool,
    /// The message that it names but is not shown to answer. It may quote that, so a deletion must find it.
    pub(crate) cites: Option<EventId>,
}

impl Event {
    /// When it was written, as well as we know. It is never before 1970, since formats have no
    /// years before the first.
    pub fn sent(&self) -> Timestamp {
        self.origin
            .time
            .unwrap_or(self.time)
            .max(Timestamp::UNIX_EPOCH)
    }

    /// The protocol that it came in by. The gateway's own word has none.
    pub fn came_by(&self) -> Option<&str> {
        self.metadata.came_by.as_deref()
    }

    /// Whether its line breaks may be only where its sender's screen ended.
    pub fn is_hard_wrapped(&self) -> bool {
        self.metadata.is_hard_wrapped
    }

    pub fn wants_receipt(&self) -> bool {
        self.metadata.wants_receipt
    }

    pub fn change(&self) -> Option<&MessageChange> {
        match &self.kind {
            EventKind::Change(change) => Some(change),
            _ => None,
        }
    }

    /// The message that it corrects.
    pub fn replaces(&self) -> Option<EventId> {
        match self.change() {
            Some(MessageChange::Correction { target }) => Some(*target),
            _ => None,
        }
    }

    /// The id of the message that it is, or that it concerns.
    pub fn message_id(&self) -> EventId {
        match &self.kind {
            EventKind::Change(change) => change.target(),
            EventKind::Aliases { target } => *target,
            _ => self.id,
        }
    }

    /// Whether it has words of its own, as a message, a correction or a notice does.
    pub fn has_words(&self) -> bool {
        match &self.kind {
            EventKind::Message
            | EventKind::Change(MessageChange::Correction { .. })
            | EventKind::Notice { .. }
            | EventKind::Relayed => true,
            EventKind::Change(MessageChange::Reaction { .. } | MessageChange::Deletion(_))
            | EventKind::Aliases { .. }
            | EventKind::Amendment(_)
            | EventKind::Audit(_) => false,
        }
    }

    /// What names it where state is shown.
    pub fn item_id(&self) -> Cow<'_, str> {
        match &self.content.key {
            Some(key) => Cow::Borrowed(key),
            None => Cow::Owned(self.message_id().to_string()),
        }
    }

    /// The amendment, if the event says nothing itself, but changes its channel's items.
    pub fn amendment(&self) -> Option<Amendment> {
        match self.kind {
            EventKind::Amendment(amendment) => Some(amendment),
            _ => None,
        }
    }

    /// What a notice says, for a protocol that has its own way to say it.
    pub fn notice_kind(&self) -> Option<&NoticeKind> {
        match &self.kind {
            EventKind::Notice { about, .. } => about.as_deref(),
            _ => None,
        }
    }

    /// Whether it is the gateway's own word to somebody.
    pub fn is_notice(&self) -> bool {
        matches!(self.kind, EventKind::Notice { .. })
    }

    /// Whether it is personal and about no channel in particular.
    pub fn is_chat(&self) -> bool {
        self.is_notice() || (self.recipient.is_some() && self.channel == chat_channel())
    }

    /// Whether it is for whoever may read its channel.
    pub fn is_broadcast(&self) -> bool {
        match self.kind {
            EventKind::Message | EventKind::Change(_) | EventKind::Amendment(_) => {
                self.recipient.is_none()
            }
            EventKind::Aliases { .. }
            | EventKind::Notice { .. }
            | EventKind::Audit(_)
            | EventKind::Relayed => false,
        }
    }

    pub(crate) fn has_expired(&self, now: Timestamp) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

/// What the sender said.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Content {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// The text, which a person can always read.
    pub text: String,
    /// The text says what its sender does, as after `/me`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub action: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// A later event with the same key replaces this one where state is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// The original, so that leaving by the same protocol loses nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub attachments: Vec<Attachment>,
    /// The signed form in which its sender gave it, untouched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jws: Option<String>,
}

impl Content {
    /// An event with more tags is refused.
    pub const MAX_TAGS: usize = 64;

    /// Subject and text together, for a protocol that has one body.
    pub fn body(&self) -> Cow<'_, str> {
        match &self.subject {
            Some(subject) if self.text.is_empty() => subject.into(),
            Some(subject) if !self.text.starts_with(subject) => {
                format!("{subject}\n{}", self.text).into()
            }
            _ => (&self.text).into(),
        }
    }

    /// The subject or, for a protocol that needs one, the first words.
    pub fn title(&self) -> &str {
        const MAX_CHARS: usize = 80;
        if let Some(subject) = &self.subject {
            return subject;
        }
        let line = self.text.lines().next().unwrap_or_default();
        match line.char_indices().nth(MAX_CHARS) {
            Some((end, _)) => &line[..end],
            None => line,
        }
    }

    /// The bytes in all fields. Those of its files are not among them.
    pub fn size(&self) -> usize {
        let optional = [&self.subject, &self.key, &self.thread, &self.jws]
            .into_iter()
            .flatten();
        let texts: usize = optional
            .chain(&self.tags)
            .chain([&self.text])
            .map(String::len)
            .sum();
        let payload = self.payload.as_ref();
        let payload = payload.map_or(0, |payload| payload.media_type.len() + payload.bytes.len());
        let descriptions: usize = self
            .attachments
            .iter()
            .map(Attachment::description_size)
            .sum();
        texts + payload + descriptions
    }

    /// The files that the store keeps for it.
    pub(crate) fn stored_files(&self) -> impl Iterator<Item = FileHash> {
        self.attachments.iter().filter_map(Attachment::hash)
    }

    pub fn stored_file_bytes(&self) -> u64 {
        let stored = self.attachments.iter().filter(|it| it.hash().is_some());
        stored.filter_map(|attachment| attachment.size).sum()
    }
}

/// Bytes of some media type. Written as `text` if they are UTF-8, and as `base64` if not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Payload {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

impl Payload {
    /// Whether it is no text in any sense.
    pub fn is_binary(&self) -> bool {
        const KINDS: [&str; 5] = [
            "image/",
            "audio/",
            "video/",
            "application/pdf",
            "application/octet-stream",
        ];
        let is_of_kind = |kind: &&str| self.media_type.starts_with(kind);
        KINDS.iter().any(is_of_kind)
            || self.bytes.contains(&0)
            || str::from_utf8(&self.bytes).is_err()
    }

    /// What to show a person when the sender gave no text.
    pub fn as_text(&self) -> String {
        const LONGEST: usize = 16 * 1024;
        match str::from_utf8(&self.bytes) {
            Ok(text) if (1..=LONGEST).contains(&text.len()) && !text.contains('\0') => {
                text.to_owned()
            }
            _ => format!("({} bytes of {})", self.bytes.len(), self.media_type),
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WrittenPayload<'a> {
    #[serde(rename = "type")]
    media_type: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
}

crate::schema_of!(Payload, WrittenPayload<'_>);

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = str::from_utf8(&self.bytes).ok().map(Cow::Borrowed);
        let base64 = text.is_none().then(|| BASE64_STANDARD.encode(&self.bytes));
        let written = WrittenPayload {
            media_type: (&self.media_type).into(),
            text,
            base64,
        };
        written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let written = WrittenPayload::deserialize(input)?;
        let bytes = match (written.text, written.base64) {
            (Some(text), None) => text.into_owned().into_bytes(),
            (None, Some(base64)) => BASE64_STANDARD.decode(base64).map_err(|error| {
                de::Error::custom(format!("the payload's base64 is bad: {error}"))
            })?,
            _ => {
                return Err(de::Error::custom(
                    "a payload needs either `text` or `base64`",
                ));
            }
        };
        Ok(Self {
            media_type: written.media_type.into_owned(),
            bytes,
        })
    }
}

/// How an event reached this gateway.
#[derive(Debug, Clone, PartialEq)]
pub struct Origin {
    /// The time that its own protocol gave it.
    pub time: Option<Timestamp>,
    pub link: Option<Name>,
    /// Which of its sender's programs gave it, where a protocol tells them apart.
    pub program: Option<Digest>,
    /// Tells its author from the others who write by its link, where they have proved no name.
    pub occupant: Option<Digest>,
    /// The ids that it came with.
    pub aliases: Vec<Alias>,
    /// The gateways that it has passed, this one last. Adapters send it along.
    pub trail: Trail,
}

impl Origin {
    /// The origin of what came by no link, and with nothing but a trail.
    pub(crate) fn of(trail: Trail) -> Self {
        Self {
            time: None,
            link: None,
            program: None,
            occupant: None,
            aliases: Vec::new(),
            trail,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_claimed_time_is_one_that_every_format_can_write() {
        let mut event = crate::testing::event("help", "hi");
        event.origin.time = Some(Timestamp::MIN);
        assert_eq!(event.sent().to_string(), "1970-01-01T00:00:00Z");
    }

    #[test]
    fn a_payload_is_text_when_it_can_be() {
        for (bytes, written) in [
            (&b"<a/>"[..], json!({"type": "t", "text": "<a/>"})),
            (&b"\xff"[..], json!({"type": "t", "base64": "/w=="})),
        ] {
            let payload = Payload {
                media_type: "t".into(),
                bytes: bytes.into(),
            };
            assert_eq!(serde_json::to_value(&payload).unwrap(), written);
            assert_eq!(serde_json::from_value::<Payload>(written).unwrap(), payload);
        }
    }
}
