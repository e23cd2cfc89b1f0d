//! Reading a feed in XML or JSON, one entry at a time.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use url::Url;

use super::error::FeedError;
use super::item::Item;
use super::mask::Mask;
use super::outline::{FeedFormat, Outline};
use super::xml::attribute;
use super::{Deletions, Document, Entry, Links, MAX_ENTRIES};

#[derive(Deserialize)]
struct JsonFeed<'a> {
    version: String,
    #[serde(default, borrow)]
    items: Vec<&'a RawValue>,
    #[serde(default)]
    hubs: Value,
    #[serde(default)]
    feed_url: Value,
    #[serde(default)]
    next_url: Value,
}

/// `text` has the mask applied.
pub(super) fn read(text: &str, url: &Url, mask: &Arc<Mask>) -> Result<Document, FeedError> {
    if text.starts_with('{') {
        read_json(text, url, mask)
    } else {
        read_xml(text, url, mask)
    }
}

fn read_xml(text: &str, url: &Url, mask: &Arc<Mask>) -> Result<Document, FeedError> {
    let outline = Outline::of(text)?;
    let base = outline.base(&mask.masked_url);
    let real_base = base
        .as_ref()
        .and_then(|base| mask.reveal(base.as_str()).parse().ok());
    let mut links = Links::default();
    for link in &outline.links {
        if let Some(relations) = attribute(link, "rel")
            && let Some(href) = attribute(link, "href")
        {
            links.add(
                &relations,
                &mask.reveal(&href),
                real_base.as_ref().unwrap_or(url),
            );
        }
    }
    let read_entry = |span: &std::ops::Range<usize>| {
        let written = text.get(span.clone()).unwrap_or_default();
        let item = Item::of_xml(written, outline.format, base.clone(), &mask.masked_url);
        let original = match outline.format {
            FeedFormat::Atom => outline.standalone(written, &mask.masked_url),
            FeedFormat::Rss => None,
        };
        Entry::of_feed(item, written, original, mask)
    };
    let document = newest(&outline.entries, read_entry, links);
    Ok(Document {
        deleted: Deletions::of(&outline.deleted_entries, &document.entries, mask),
        ..document
    })
}

fn read_json(text: &str, url: &Url, mask: &Arc<Mask>) -> Result<Document, FeedError> {
    let feed: JsonFeed<'_> = serde_json::from_str(text)?;
    if !feed.version.contains("jsonfeed.org") {
        return Err(FeedError::NotJsonFeed);
    }
    let is_websub = |hub: &&Value| {
        hub["type"]
            .as_str()
            .is_some_and(|it| it.eq_ignore_ascii_case("websub"))
    };
    let hubs = feed.hubs.as_array().into_iter().flatten().filter(is_websub);
    let named = hubs
        .map(|hub| ("hub", &hub["url"]))
        .chain([("self", &feed.feed_url), ("next", &feed.next_url)]);
    let mut links = Links::default();
    for (relation, href) in named {
        if let Some(href) = href.as_str() {
            links.add(relation, &mask.reveal(href), url);
        }
    }
    let read_entry = |item: &&RawValue| Entry::of_feed(Item::of_json(item), item.get(), None, mask);
    Ok(newest(&feed.items, read_entry, links))
}

/// Most feeds list the newest first, but not all.
fn newest<T>(all: &[T], read: impl Fn(&T) -> Entry, links: Links) -> Document {
    let excess = all.len().saturating_sub(MAX_ENTRIES);
    let time_of = |entry: Option<&T>| entry.and_then(|entry| read(entry).time);
    let is_rising = excess > 0 && time_of(all.first()) < time_of(all.last());
    let kept = all
        .iter()
        .skip(if is_rising { excess } else { 0 })
        .take(MAX_ENTRIES);
    Document {
        is_feed: true,
        links,
        entries: kept.map(read).collect(),
        deleted: Deletions::default(),
    }
}
