//! Writing events as items, and answering requests for them.

use std::borrow::Cow;

use tokio_xmpp::parsers::ns;
use windrose_core::control;
use windrose_core::control::items::Items;
use windrose_core::format::fallback::action_prefix;
use windrose_core::model::{Channel, Content, Depth, Event};
use windrose_core::policy::Access;
use windrose_core::text::shorten;

use super::nodes;
use super::request::{Request, read_refusal};
use crate::component::context::{Answer, StanzaContext};
use crate::component::paging::Page;
use crate::component::service::{ITEM_BYTES, Service};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::trail::{asks_for_trails, with_trail};
use crate::xml::{Build, Element, element, serialize};
use crate::{SCHEME, atom, item};

pub(super) const MAX_ID_BYTES: usize = 512;

/// Escaping can make text five times as long, and an entry has other parts too.
const PAYLOAD_TO_TEXT: usize = 8;

/// Writes an item with no payload. A key that another protocol made too long gives way to the
/// event's id.
pub(super) fn bare(service: &Service, event: &Event, namespace: &str) -> Element {
    let publisher = match &event.sender {
        sender if sender.verified && sender.address.scheme() == SCHEME => {
            Some(sender.address.clone())
        }
        sender => sender
            .party()
            .and_then(|party| service.port.control().address_of(&party, SCHEME)),
    };
    element("item", namespace)
        .with("id", id_of(event))
        .with_optional("publisher", publisher.as_ref().map(|it| it.name()))
}

pub(super) fn id_of(event: &Event) -> String {
    let id = event.item_id();
    if (1..=MAX_ID_BYTES).contains(&id.len()) {
        id.into_owned()
    } else {
        event.message_id().to_string()
    }
}

/// An item that would not fit in a stanza goes as an entry with the start of its text.
pub(super) fn whole(service: &Service, event: &Event, namespace: &str) -> Element {
    let event = &*with_action_as_text(event);
    let root = Channel::root();
    let most = service.max_payload_bytes();
    let payload = (!item::is_bare(event)).then(|| {
        let payload = item::payload_of(event, &root);
        let surely_fits = event.content.size() * 2 * PAYLOAD_TO_TEXT + ITEM_BYTES <= most;
        if surely_fits || serialize(&payload).len() <= most + ITEM_BYTES / 4 {
            return payload;
        }
        atom::write(&shortened(event, most / PAYLOAD_TO_TEXT), &root)
    });
    bare(service, event, namespace).with_children(payload)
}

/// Keeps about `most` bytes of an event. Its files come first, and may take half.
fn shortened(event: &Event, most: usize) -> Event {
    let mut content = Content::default();
    for file in &event.content.attachments {
        content.attachments.push(file.clone());
        if content.size() > most / 2 {
            content.attachments.pop();
            break;
        }
    }
    let room_for_text = most - content.size();
    content.text = shorten(&event.content.body(), room_for_text);
    if let more @ 1.. = event.content.attachments.len() - content.attachments.len() {
        content.text.push_str(&format!("\n(and {more} more files)"));
    }
    let mut shortened = event.clone();
    shortened.content = content;
    shortened
}

/// An item has no mark for an action, whether it is announced or fetched.
pub(super) fn with_action_as_text(event: &Event) -> Cow<'_, Event> {
    if !event.content.action {
        return Cow::Borrowed(event);
    }
    let mut written = event.clone();
    written.content.text.insert_str(0, &action_prefix(event));
    written.content.action = false;
    Cow::Owned(written)
}

pub(super) async fn retrieve(context: &StanzaContext, request: Request<'_>) -> Answer {
    let channel = request.existing_channel(context).await?;
    let items = readable(context, &channel).await?;
    nodes::require_persistence(context, &channel)?;
    let named: Vec<&str> = request
        .changes()?
        .into_iter()
        .filter_map(|item| item.attr("id"))
        .collect();
    let mut positions: Vec<usize> = if named.is_empty() {
        (0..items.count()).collect()
    } else {
        named.iter().filter_map(|id| items.position(id)).collect()
    };
    positions.sort_unstable();
    positions.dedup();
    let position = |id: &str| positions.binary_search(&items.position(id)?).ok();
    let mut page = Page::new(
        request.whole,
        positions.len(),
        context.service.max_answer_bytes(),
        position,
    )?;
    if let Some(most) = request.action.attr("max_items") {
        let invalid = |_| ErrorKind::BAD_REQUEST.because("max_items takes a whole number");
        let most = most.trim().parse().map_err(invalid)?;
        page.keep_to_last(most);
    }
    let listed = |event: &Event| match whole(&context.service, event, ns::PUBSUB) {
        item if asks_for_trails(request.action) => with_trail(item, &event.origin.trail),
        item => item,
    };
    let given = fill(&mut page, &items, &positions, listed).await?;
    context.session.note_read(&channel, given);
    request.answer_with_page(page)
}

/// Lists a node's items for service discovery. `entry` makes an element of an item's id.
pub(in crate::component) async fn item_names(
    context: &StanzaContext,
    node: &str,
    query: &Element,
    entry: impl Fn(&str) -> Element,
) -> Result<Page, ErrorReply> {
    let channel = control::listing::get(&context.session, Channel::from_foreign(node)?)
        .await?
        .channel;
    let items = readable(context, &channel).await?;
    let mut page = Page::new(
        query,
        items.count(),
        context.service.max_answer_bytes(),
        |id| items.position(id),
    )?;
    let positions: Vec<usize> = (0..items.count()).collect();
    fill(&mut page, &items, &positions, |event| entry(&id_of(event))).await?;
    Ok(page)
}

async fn readable(context: &StanzaContext, channel: &Channel) -> Result<Items, ErrorReply> {
    match context.session.access(channel, Depth::Exact) {
        Access::Open => Ok(control::items::list(&context.session, channel).await?),
        _ => Err(read_refusal(context, channel)),
    }
}

/// Returns how many items it fetched.
async fn fill(
    page: &mut Page,
    items: &Items,
    positions: &[usize],
    entry: impl Fn(&Event) -> Element,
) -> Result<usize, ErrorReply> {
    let mut fetched = 0;
    while let Some(index) = page.wanted()
        && let Some(&position) = positions.get(index)
    {
        if let Some(event) = items.get(position).await? {
            page.add(index, &id_of(&event), entry(&event));
            fetched += 1;
        }
    }
    Ok(fetched)
}
