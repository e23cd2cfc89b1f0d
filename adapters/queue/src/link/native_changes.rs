//! What another gateway's readers get, as messages and changes to take in.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use windrose_core::ingest::{Inbound, InboundChange, InboundChangeKind, Reference, Refusal};
use windrose_core::model::{Channel, Content, Digest, EventId, MessageName, Sender, Trail};

use super::Link;
use super::error::LinkError;
use crate::attachments::attachments_in;

/// An event, a reaction or a deletion.
#[derive(Deserialize)]
pub(super) struct RemoteEntry {
    id: EventId,
    pub(super) time: Timestamp,
    channel: Channel,
    sender: Sender,
    trail: Option<Trail>,
    reply_to: Option<EventId>,
    replaces: Option<EventId>,
    kind: Option<RemoteChangeKind>,
    target: Option<EventId>,
    #[serde(default)]
    reactions: Vec<String>,
    /// They are read apart from the content, which refuses what it does not know of a file.
    #[serde(default)]
    attachments: Value,
    #[serde(flatten)]
    content: Content,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RemoteChangeKind {
    Reaction,
    Deletion,
    /// A later release may have more, which are passed over.
    #[serde(other)]
    Unknown,
}

/// Plain messages share their syncs. One that names another waits for all before it.
pub(super) async fn take_in_order(
    link: &Link,
    top: &Channel,
    entries: impl Iterator<Item = RemoteEntry>,
) -> Result<(), LinkError> {
    let mut plain = Vec::new();
    for entry in entries {
        if entry.kind.is_none() && entry.reply_to.is_none() && entry.replaces.is_none() {
            plain.push(inbound(link, top, entry));
            continue;
        }
        link.take_in(std::mem::take(&mut plain)).await?;
        match entry.kind {
            Some(kind) => take_change(link, kind, entry).await?,
            None => {
                link.take_in(vec![inbound(link, top, entry)]).await?;
            }
        }
    }
    link.take_in(plain).await?;
    Ok(())
}

async fn take_change(
    link: &Link,
    kind: RemoteChangeKind,
    entry: RemoteEntry,
) -> Result<(), LinkError> {
    let kind = match kind {
        RemoteChangeKind::Reaction => InboundChangeKind::Reactions(entry.reactions),
        // That gateway has decided who may delete there, and that holds for what came from there.
        RemoteChangeKind::Deletion => InboundChangeKind::Moderation,
        RemoteChangeKind::Unknown => return Ok(()),
    };
    let Some(target) = entry.target.and_then(|id| name_of(link, id)) else {
        return Ok(());
    };
    let change = InboundChange {
        target,
        kind,
        author: Some(link.author(&entry.sender.label())),
        occupant: Some(occupant_of(&entry.sender)),
        native_id: Some(Digest::of(&[entry.id.as_bytes()])),
        trail: entry.trail,
    };
    match link.port.take_in_change(link.leg(), change).await {
        Err(Refusal::Unavailable(error)) => Err(error.into()),
        _ => Ok(()),
    }
}

fn inbound(link: &Link, top: &Channel, event: RemoteEntry) -> Inbound {
    let reference = match (event.replaces, event.reply_to) {
        (Some(id), _) => name_of(link, id).map(Reference::Replaces),
        (None, Some(id)) => Some(Reference::ReplyIfKnown(Vec::from_iter(name_of(link, id)))),
        (None, None) => None,
    };
    Inbound {
        path: event.channel.below(top).unwrap_or_default(),
        author: Some(link.author(&event.sender.label())),
        // Only the first gateway could say whose signature it was.
        content: Content {
            jws: None,
            attachments: attachments_in(&event.attachments, Some(link.remote.gateway_url())),
            ..event.content
        },
        uploads: Vec::new(),
        sent: Some(event.time),
        native_id: Some(Digest::of(&[event.id.as_bytes()])),
        trail: event.trail,
        reference,
        aliases: Vec::from_iter(link.remote.id_source().alias(&event.id.to_string())),
        occupant: Some(occupant_of(&event.sender)),
    }
}

fn name_of(link: &Link, id: EventId) -> Option<MessageName> {
    link.remote
        .id_source()
        .alias(&id.to_string())
        .map(MessageName::Alias)
}

/// The label stands for the author, since a principal may write from several addresses.
fn occupant_of(sender: &Sender) -> Digest {
    Digest::of(&[sender.label().as_bytes()])
}
