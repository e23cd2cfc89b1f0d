//! The stored form of an entry of the log.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::attachment::StoredAttachment;
use super::change::StoredChange;
use super::sender::StoredSender;
use crate::log::store::{DecodeError, StoreError, decode};
use crate::model::{
    Alias, Amendment, AuditAction, AuditRecord, Channel, Content, Digest, Event, EventId,
    EventKind, Metadata, Name, NoticeKind, Origin, Party, Payload, Trail,
};

pub fn encode_event(event: &Event) -> Result<String, StoreError> {
    /// What an event's other fields usually take.
    const USUAL_BYTES: usize = 512;
    let mut encoded = Vec::with_capacity(USUAL_BYTES + event.content.size());
    serde_json::to_writer(&mut encoded, &StoredEvent::of(event)).map_err(StoreError::failed)?;
    String::from_utf8(encoded).map_err(StoreError::failed)
}

pub fn decode_event(bytes: &[u8]) -> Result<Event, DecodeError> {
    decode::<StoredEvent<'_>>(bytes)?.into_event()
}

/// It borrows from the event that is written, and owns what is read.
#[derive(Serialize, Deserialize)]
pub struct StoredEvent<'a> {
    id: EventId,
    time: Timestamp,
    channel: Cow<'a, Channel>,
    sender: StoredSender<'a>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    recipient: Option<Cow<'a, Party>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    expires: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reply_to: Option<EventId>,
    content: StoredContent<'a>,
    origin: StoredOrigin<'a>,
    #[serde(default, skip_serializing_if = "super::is_default")]
    handling: Handling<'a>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct StoredContent<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<Cow<'a, str>>,
    text: Cow<'a, str>,
    #[serde(skip_serializing_if = "super::is_default")]
    action: bool,
    #[serde(skip_serializing_if = "<[String]>::is_empty")]
    tags: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<Cow<'a, Payload>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    attachments: Vec<StoredAttachment<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    jws: Option<Cow<'a, str>>,
}

#[derive(Serialize, Deserialize)]
struct StoredOrigin<'a> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    link: Option<Cow<'a, Name>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    program: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    occupant: Option<Digest>,
    #[serde(default, skip_serializing_if = "<[Alias]>::is_empty")]
    aliases: Cow<'a, [Alias]>,
    trail: Cow<'a, Trail>,
}

/// An event's metadata, and its kind. A message has none of the fields that name a kind, and no
/// entry has two.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Handling<'a> {
    #[serde(rename = "sealed_at", skip_serializing_if = "<[usize]>::is_empty")]
    secure_depths: Cow<'a, [usize]>,
    #[serde(skip_serializing_if = "super::is_default")]
    was_undeclared: bool,
    #[serde(skip_serializing_if = "<[Name]>::is_empty")]
    demanded_by: Cow<'a, [Name]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    came_by: Option<Cow<'static, str>>,
    #[serde(skip_serializing_if = "super::is_default")]
    is_hard_wrapped: bool,
    #[serde(skip_serializing_if = "super::is_default")]
    wants_receipt: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cites: Option<EventId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    change: Option<Box<StoredChange<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    aliases_of: Option<EventId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    notice_to: Option<Party>,
    #[serde(rename = "tidings", skip_serializing_if = "Option::is_none")]
    notice_kind: Option<Box<NoticeKind>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    amendment: Option<Amendment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    audit: Option<StoredAudit>,
    #[serde(skip_serializing_if = "super::is_default")]
    is_relayed: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct StoredAudit(#[serde(with = "AuditFields")] AuditRecord);

#[derive(Serialize, Deserialize)]
#[serde(remote = "AuditRecord")]
struct AuditFields {
    action: AuditAction,
    channel: Channel,
    refused: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    holder: Option<Party>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    omitted: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    from: Option<std::net::IpAddr>,
}

impl<'a> StoredEvent<'a> {
    pub(super) fn of(event: &'a Event) -> Self {
        Self {
            id: event.id,
            time: event.time,
            channel: Cow::Borrowed(&event.channel),
            sender: StoredSender::of(&event.sender),
            recipient: event.recipient.as_ref().map(Cow::Borrowed),
            expires: event.expires,
            reply_to: event.reply_to,
            content: StoredContent::of(&event.content),
            origin: StoredOrigin::of(&event.origin),
            handling: Handling::of(&event.kind, &event.metadata),
        }
    }

    pub fn into_event(self) -> Result<Event, DecodeError> {
        let (kind, metadata) = self.handling.into_parts()?;
        Ok(Event {
            id: self.id,
            kind,
            time: self.time,
            channel: self.channel.into_owned(),
            sender: self.sender.into_sender(),
            recipient: self.recipient.map(Cow::into_owned),
            expires: self.expires,
            reply_to: self.reply_to,
            content: self.content.into_content()?,
            origin: self.origin.into_origin(),
            metadata,
        })
    }
}

impl<'a> StoredContent<'a> {
    fn of(content: &'a Content) -> Self {
        Self {
            subject: content.subject.as_deref().map(Cow::Borrowed),
            text: Cow::Borrowed(&content.text),
            action: content.action,
            tags: Cow::Borrowed(&content.tags),
            key: content.key.as_deref().map(Cow::Borrowed),
            thread: content.thread.as_deref().map(Cow::Borrowed),
            payload: content.payload.as_ref().map(Cow::Borrowed),
            attachments: content
                .attachments
                .iter()
                .map(StoredAttachment::of)
                .collect(),
            jws: content.jws.as_deref().map(Cow::Borrowed),
        }
    }

    fn into_content(self) -> Result<Content, DecodeError> {
        let attachments = self
            .attachments
            .into_iter()
            .map(StoredAttachment::into_attachment);
        Ok(Content {
            subject: self.subject.map(Cow::into_owned),
            text: self.text.into_owned(),
            action: self.action,
            tags: self.tags.into_owned(),
            key: self.key.map(Cow::into_owned),
            thread: self.thread.map(Cow::into_owned),
            payload: self.payload.map(Cow::into_owned),
            attachments: attachments.collect::<Result<_, _>>()?,
            jws: self.jws.map(Cow::into_owned),
        })
    }
}

impl<'a> StoredOrigin<'a> {
    fn of(origin: &'a Origin) -> Self {
        Self {
            time: origin.time,
            link: origin.link.as_ref().map(Cow::Borrowed),
            program: origin.program,
            occupant: origin.occupant,
            aliases: Cow::Borrowed(&origin.aliases),
            trail: Cow::Borrowed(&origin.trail),
        }
    }

    fn into_origin(self) -> Origin {
        Origin {
            time: self.time,
            link: self.link.map(Cow::into_owned),
            program: self.program,
            occupant: self.occupant,
            aliases: self.aliases.into_owned(),
            trail: self.trail.into_owned(),
        }
    }
}

impl<'a> Handling<'a> {
    fn of(kind: &'a EventKind, metadata: &'a Metadata) -> Self {
        let mut handling = Self {
            secure_depths: Cow::Borrowed(&metadata.secure_depths),
            was_undeclared: metadata.was_undeclared,
            demanded_by: Cow::Borrowed(&metadata.demanded_by),
            came_by: metadata.came_by.clone(),
            is_hard_wrapped: metadata.is_hard_wrapped,
            wants_receipt: metadata.wants_receipt,
            cites: metadata.cites,
            ..Self::default()
        };
        match kind {
            EventKind::Message => {}
            EventKind::Change(change) => handling.change = Some(Box::new(StoredChange::of(change))),
            EventKind::Aliases { target } => handling.aliases_of = Some(*target),
            EventKind::Amendment(amendment) => handling.amendment = Some(*amendment),
            EventKind::Notice { to, about } => {
                handling.notice_to = Some(to.clone());
                handling.notice_kind.clone_from(about);
            }
            EventKind::Audit(record) => {
                handling.audit = Some(StoredAudit(AuditRecord::clone(record)))
            }
            EventKind::Relayed => handling.is_relayed = true,
        }
        handling
    }

    /// An entry of two kinds is damaged. Taking it for either could give it to the wrong readers.
    fn into_parts(self) -> Result<(EventKind, Metadata), DecodeError> {
        let notice = match (self.notice_to, self.notice_kind) {
            (Some(to), about) => Some(EventKind::Notice { to, about }),
            (None, None) => None,
            (None, Some(_)) => return Err(DecodeError::Damaged),
        };
        let named = [
            self.change
                .map(|change| EventKind::Change(change.into_change())),
            self.aliases_of.map(|target| EventKind::Aliases { target }),
            self.amendment.map(EventKind::Amendment),
            notice,
            self.audit
                .map(|StoredAudit(record)| EventKind::Audit(Box::new(record))),
            self.is_relayed.then_some(EventKind::Relayed),
        ];
        let mut kinds = named.into_iter().flatten();
        let kind = kinds.next().unwrap_or(EventKind::Message);
        if kinds.next().is_some() {
            return Err(DecodeError::Damaged);
        }
        let metadata = Metadata {
            secure_depths: self.secure_depths.into_owned(),
            was_undeclared: self.was_undeclared,
            demanded_by: self.demanded_by.into_owned(),
            came_by: self.came_by,
            is_hard_wrapped: self.is_hard_wrapped,
            wants_receipt: self.wants_receipt,
            cites: self.cites,
        };
        Ok((kind, metadata))
    }
}
