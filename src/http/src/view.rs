//! An event as the native API shows it.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use windrose_core::model::{
    Channel, Content, Cursor, Entry, EventId, MessageChange, Party, Sender, Trail,
};

/// Absent fields are left out.
#[derive(Debug, Serialize, JsonSchema)]
pub struct EventView<'a> {
    id: EventId,
    cursor: Cursor,
    time: String,
    /// The time that its own protocol gave it.
    #[serde(skip_serializing_if = "Option::is_none")]
    sent: Option<String>,
    channel: &'a Channel,
    sender: &'a Sender,
    #[serde(skip_serializing_if = "Option::is_none")]
    recipient: Option<&'a Party>,
    /// The message that it answers.
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<EventId>,
    /// The message whose whole new text it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    replaces: Option<EventId>,
    #[serde(flatten)]
    content: &'a Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<String>,
    /// The gateways that it has passed, for another gateway that asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    trail: Option<&'a Trail>,
}

impl<'a> From<&'a Entry> for EventView<'a> {
    fn from(Entry { cursor, event }: &'a Entry) -> Self {
        Self {
            id: event.id,
            cursor: *cursor,
            time: to_the_millisecond(event.time),
            sent: event.origin.time.map(to_the_millisecond),
            channel: &event.channel,
            sender: &event.sender,
            recipient: event.recipient.as_ref(),
            reply_to: event.reply_to,
            replaces: event.replaces(),
            content: &event.content,
            expires: event.expires.map(to_the_millisecond),
            trail: None,
        }
    }
}

/// A reaction or a deletion, for a reader who has asked for changes.
#[derive(Debug, Serialize, JsonSchema)]
pub struct ChangeView<'a> {
    #[serde(flatten)]
    kind: ChangeKind<'a>,
    target: EventId,
    id: EventId,
    cursor: Cursor,
    time: String,
    channel: &'a Channel,
    sender: &'a Sender,
    /// The gateways that it has passed, for another gateway that asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    trail: Option<&'a Trail>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum ChangeKind<'a> {
    /// The sender's whole set.
    Reaction {
        reactions: &'a [String],
    },
    Deletion {
        by_author: bool,
    },
}

/// Anything that a read gives.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(untagged)]
pub enum EntryView<'a> {
    Event(EventView<'a>),
    Change(ChangeView<'a>),
}

impl<'a> EntryView<'a> {
    pub fn of(entry: &'a Entry, with_trail: bool) -> Self {
        let event = &entry.event;
        let trail = with_trail.then_some(&event.origin.trail);
        let kind = match event.change() {
            Some(MessageChange::Reaction { reactions, .. }) => ChangeKind::Reaction { reactions },
            Some(MessageChange::Deletion(deleted)) => ChangeKind::Deletion {
                by_author: deleted.is_by_author,
            },
            Some(MessageChange::Correction { .. }) | None => {
                return Self::Event(EventView {
                    trail,
                    ..EventView::from(entry)
                });
            }
        };
        Self::Change(ChangeView {
            kind,
            target: event.message_id(),
            id: event.id,
            cursor: entry.cursor,
            time: to_the_millisecond(event.time),
            channel: &event.channel,
            sender: &event.sender,
            trail,
        })
    }
}

fn to_the_millisecond(time: Timestamp) -> String {
    format!("{time:.3}")
}
