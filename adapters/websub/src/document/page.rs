//! An HTML page. Only its head names links, since visitors may write in the body.

use html2text::{Element, Handle};
use url::Url;
use windrose_core::text::start_of_html;

use super::links::resolve;
use super::{Document, Entry, Links};

const FEED_TYPES: [&str; 3] = ["application/atom+xml", "application/rss+xml", "application/feed+json"];

pub(super) fn read(html: &str, url: &Url) -> Document {
    let tree = html2text::config::plain().parse_html(start_of_html(html.as_bytes()));
    let heads = tree.iter().flat_map(|tree| children(&tree.document, "html")).flat_map(|root| children(&root, "head"));
    let (heads, mut links): (Vec<Handle>, _) = (heads.collect(), Links::default());
    let base =
        heads.iter().flat_map(|head| children(head, "base")).find_map(|base| resolve(url, &attribute(&base, "href")?));
    let url = base.as_ref().unwrap_or(url);
    for link in heads.iter().flat_map(|head| children(head, "link")) {
        let [relations, href, media_type] =
            ["rel", "href", "type"].map(|name| attribute(&link, name).unwrap_or_default());
        links.add(&relations, &href, url);
        if relations.to_ascii_lowercase().contains("alternate")
            && FEED_TYPES.contains(&media_type.to_ascii_lowercase().as_str())
        {
            links.feed = links.feed.or_else(|| resolve(url, &href));
        }
    }
    Document { is_feed: false, links, entries: vec![Entry::of_page(html)] }
}

fn children(parent: &Handle, wanted: &str) -> Vec<Handle> {
    let is_wanted = |child: &&Handle| matches!(&child.data, Element { name, .. } if &*name.local == wanted);
    parent.children.borrow().iter().filter(is_wanted).cloned().collect()
}

fn attribute(element: &Handle, wanted: &str) -> Option<String> {
    let Element { attrs, .. } = &element.data else { return None };
    attrs
        .borrow()
        .iter()
        .find(|attribute| &*attribute.name.local == wanted)
        .map(|attribute| attribute.value.to_string())
}
