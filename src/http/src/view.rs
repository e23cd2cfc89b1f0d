//! An event as the native API shows it.

use schemars::JsonSchema;
use serde::Serialize;
use windrose_core::model::{Channel, Content, Cursor, Entry, EventId, Party, Sender, Trail};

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
    #[serde(flatten)]
    content: &'a Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires: Option<String>,
    /// The gateways that it has passed, for another gateway that asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trail: Option<&'a Trail>,
}

impl<'a> From<&'a Entry> for EventView<'a> {
    fn from(Entry { cursor, event }: &'a Entry) -> Self {
        let to_the_millisecond = |time| format!("{time:.3}");
        Self {
            id: event.id,
            cursor: *cursor,
            time: to_the_millisecond(event.time),
            sent: event.origin.time.map(to_the_millisecond),
            channel: &event.channel,
            sender: &event.sender,
            recipient: event.recipient.as_ref(),
            content: &event.content,
            expires: event.expires.map(to_the_millisecond),
            trail: None,
        }
    }
}
