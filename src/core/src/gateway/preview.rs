//! What a link would make of a message, with no gateway running.

use std::sync::Arc;

use jiff::Timestamp;

use crate::delivery::{Layout, Parcel};
use crate::model::{
    Channel, Content, Digest, Event, EventId, EventKind, Leg, Metadata, Name, Origin, Sender, Trail,
};
use crate::policy::Site;
use crate::text::template::TemplateError;

pub struct Preview {
    pub leg: Arc<Leg>,
    pub adapter: Name,
    pub parcel: Parcel,
    /// Why the parcel has the usual text.
    pub failure: Option<TemplateError>,
}

#[derive(Debug, thiserror::Error)]
pub enum PreviewError {
    #[error("there is no [link.{0}] that sends out; check its name")]
    NoLink(Name),
    #[error("the link does not carry {0}; give one of its channels")]
    OtherChannel(Channel),
    #[error("the link's `filter` leaves this message out")]
    Filtered,
}

/// With no `channel`, the message is on the link's first.
pub fn preview_link(
    site: &Site,
    link: &Name,
    channel: Option<Channel>,
    sender: Sender,
    content: Content,
) -> Result<Preview, PreviewError> {
    let mut legs = site
        .legs
        .iter()
        .filter(|leg| leg.link == *link && leg.direction.sends_out())
        .peekable();
    let first = legs
        .peek()
        .and_then(|leg| leg.channels.first())
        .ok_or_else(|| PreviewError::NoLink(link.clone()))?;
    let channel = channel.unwrap_or_else(|| first.clone());
    let leg = legs.find(|leg| leg.nearest_above(&channel).is_some());
    let leg = leg.ok_or_else(|| PreviewError::OtherChannel(channel.clone()))?;
    let adapter = site
        .adapters
        .iter()
        .find(|adapter| adapter.name == leg.adapter);
    let adapter = adapter.ok_or_else(|| PreviewError::NoLink(link.clone()))?;
    let abilities = leg
        .webhook
        .unwrap_or_else(|| (adapter.abilities)(&leg.remote));

    let path = channel.below(&leg.base).unwrap_or_default();
    let mut event = Arc::new(message(channel, sender, content));
    if !leg.filter.passes(&event) {
        return Err(PreviewError::Filtered);
    }
    let accepted = Arc::clone(&event);
    let layout = Layout::new(Some(leg), leg.flood_control.as_deref());
    let (wording, failure) = layout.apply(&mut event, abilities, &site.pages);
    let (mut parcel, _) = Parcel::new(event, path);
    parcel.wording = wording;
    parcel.accepted = Some(accepted);
    Ok(Preview {
        leg: Arc::clone(leg),
        adapter: leg.adapter.clone(),
        parcel,
        failure,
    })
}

fn message(channel: Channel, sender: Sender, content: Content) -> Event {
    let id = EventId::generate();
    Event {
        id,
        kind: EventKind::Message,
        time: Timestamp::now(),
        channel,
        sender,
        recipient: None,
        expires: None,
        reply_to: None,
        content,
        origin: Origin::of(Trail::of_original(Digest::of(&[id.as_bytes()]))),
        metadata: Metadata::default(),
    }
}
