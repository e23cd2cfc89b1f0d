//! Events as an Atom feed (RFC 4287).

use std::sync::Arc;

use jiff::Timestamp;
use windrose_core::model::urn::{NAMESPACE, PATH_SCHEME, TAG_SCHEME};
use windrose_core::model::{Channel, Digest, Event};
use windrose_core::text::printable;

pub(crate) const MEDIA_TYPE: &str = "application/atom+xml; charset=utf-8";

/// Where a feed is, and who tells of its changes.
pub(crate) struct FeedUrls<'a> {
    pub(crate) topic: &'a str,
    pub(crate) hubs: Vec<&'a str>,
}

impl FeedUrls<'_> {
    fn links(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.hubs
            .iter()
            .map(|hub| ("hub", *hub))
            .chain([("self", self.topic)])
    }

    pub(crate) fn link_header(&self) -> String {
        Vec::from_iter(
            self.links()
                .map(|(relation, url)| format!("<{url}>; rel=\"{relation}\"")),
        )
        .join(", ")
    }
}

/// `events` are newest first.
pub(crate) fn feed(feed_urls: &FeedUrls<'_>, channel: &Channel, events: &[Arc<Event>]) -> String {
    let id = escape(feed_urls.topic);
    let title = escape(&channel.to_string());
    let updated = events
        .first()
        .map_or(Timestamp::UNIX_EPOCH, |newest| newest.time);
    let links: String = feed_urls
        .links()
        .map(|(relation, url)| format!("<link rel=\"{relation}\" href=\"{}\"/>", escape(url)))
        .collect();
    let entries: String = events.iter().map(|event| entry(channel, event)).collect();
    format!(
        "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<feed xmlns=\"http://www.w3.org/2005/Atom\">\n\
         <id>{id}</id><title>{title}</title><updated>{updated:.3}</updated>{links}\n{entries}</feed>\n"
    )
}

/// The id is the same for an event and for those that replace it.
pub(crate) fn id_of(event: &Event) -> String {
    match &event.content.key {
        Some(key) => format!(
            "urn:windrose:item:{}",
            Digest::of(&[event.channel.key().as_bytes(), key.as_bytes()])
        ),
        None => format!("urn:uuid:{}", event.id),
    }
}

fn entry(top: &Channel, event: &Event) -> String {
    let path = event.channel.below(top).filter(|path| !path.is_root());
    let path = path.map(|path| {
        format!(
            "<category scheme=\"{PATH_SCHEME}\" term=\"{}\"/>",
            escape(&path.to_foreign())
        )
    });
    let tags = event.content.tags.iter().map(|tag| {
        format!(
            "<category scheme=\"{TAG_SCHEME}\" term=\"{}\"/>",
            escape(tag)
        )
    });
    let categories: String = path.into_iter().chain(tags).collect();
    let title = escape(event.content.title());
    let author = escape(&event.sender.label());
    let text = escape(&event.content.text);
    let id = id_of(event);
    let sent = event.sent();
    let updated = event.time;
    let trail = &event.origin.trail;
    format!(
        "<entry><id>{id}</id><title>{title}</title><published>{sent:.3}</published><updated>{updated:.3}</updated>\
         <author><name>{author}</name></author>{categories}<content type=\"text\">{text}</content>\
         <trail xmlns=\"{NAMESPACE}\">{trail}</trail></entry>\n"
    )
}

fn escape(text: &str) -> String {
    quick_xml::escape::escape(printable(text)).into_owned()
}
