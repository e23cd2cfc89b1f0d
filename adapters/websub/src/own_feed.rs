//! The feed of one of our own channels.

use std::sync::Arc;

use windrose_core::format::atom;
use windrose_core::model::{Channel, Event};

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

/// `events` are newest first.
pub(crate) fn write(urls: &FeedUrls<'_>, channel: &Channel, events: &[Arc<Event>]) -> String {
    atom::feed(urls.topic, urls.links(), channel, events)
}
