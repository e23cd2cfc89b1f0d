//! An HTML page. Only its head names links, since visitors may write in the body.

use std::sync::Arc;

use url::Url;
use windrose_core::text::html;

use super::links::resolve;
use super::mask::Mask;
use super::{Deletions, Document, Entry, Links};

const MAX_LINKS: usize = 1000;
const FEED_TYPES: [&str; 3] = [
    "application/atom+xml",
    "application/rss+xml",
    "application/feed+json",
];

pub(super) fn read(page: &str, url: &Url, mask: &Arc<Mask>) -> Document {
    let tags = |name: &'static str| html::head(page).filter(move |tag| tag.name == name);
    let base = tags("base").find_map(|base| match base.attribute("href") {
        "" => None,
        href => resolve(url, href),
    });
    let url = base.as_ref().unwrap_or(url);
    let mut links = Links::default();
    for link in tags("link").take(MAX_LINKS) {
        let relations = link.attribute("rel");
        let href = link.attribute("href");
        let media_type = link.attribute("type");
        links.add(relations, href, url);
        if relations.to_ascii_lowercase().contains("alternate")
            && FEED_TYPES.contains(&media_type.to_ascii_lowercase().as_str())
        {
            links.feed = links.feed.or_else(|| resolve(url, href));
        }
    }
    Document {
        is_feed: false,
        links,
        entries: vec![Entry::of_page(page, mask)],
        deleted: Deletions::default(),
    }
}
