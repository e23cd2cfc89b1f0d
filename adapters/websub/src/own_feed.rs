//! The feed of one of our own channels.

use windrose_core::delivery::Relations;
use windrose_core::format::atom::{self, FeedEntry};
use windrose_core::model::{Channel, Event};
use windrose_core::policy::{Abilities, Support};

/// A callback gets each event as it was accepted. A hub that is pinged must hear of the same.
pub(crate) const ABILITIES: Abilities = Abilities {
    replies: Support::Native,
    deletions: Support::Native,
    actions: Support::Native,
    ..Abilities::EVENTS
};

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
        let links: Vec<String> = self
            .links()
            .map(|(relation, url)| format!("<{url}>; rel=\"{relation}\""))
            .collect();
        links.join(", ")
    }
}

pub(crate) fn entry_of<'a>(event: &'a Event, relations: Option<&'a Relations>) -> FeedEntry<'a> {
    let target = relations.and_then(|relations| relations.target.as_ref());
    let parent = relations.and_then(|relations| relations.parent.as_ref());
    FeedEntry {
        event,
        published: target.map(|message| message.time),
        parent: parent.map(|parent| (parent.envelope.id, parent.key.as_deref())),
    }
}

/// `entries` are newest first.
pub(crate) fn write(urls: &FeedUrls<'_>, channel: &Channel, entries: &[FeedEntry<'_>]) -> String {
    atom::feed(urls.topic, urls.links(), channel, entries)
}
