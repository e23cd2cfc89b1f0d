//! The copy of an XML feed that the parser gets: only the elements that we use, with common slips mended.
//!
//! The parser fails on some ordinary authors, durations and media, none of which we read.

use quick_xml::escape::escape;
use quick_xml::events::{BytesStart, Event};

use super::outline::is_entry;

const IN_A_FEED: [&str; 4] = ["channel", "item", "entry", "link"];
const IN_AN_ENTRY: [&str; 11] = [
    "id",
    "guid",
    "title",
    "content",
    "summary",
    "description",
    "category",
    "published",
    "updated",
    "pubDate",
    "enclosure",
];
/// RSS borrows these from other namespaces.
const BORROWED: [&str; 3] = ["link", "encoded", "date"];

#[derive(Default)]
pub(super) struct Trimmed {
    pub(super) text: String,
    /// That of the root element.
    prefix: Option<String>,
    /// The depth of the element that is being left out.
    skipped: Option<usize>,
}

impl Trimmed {
    /// `path` ends in the element that `event` starts, ends or lies in.
    pub(super) fn add(&mut self, path: &[String], event: &Event<'_>, written: &str) {
        if let (Event::Start(tag), None) = (event, self.skipped) {
            let prefix = tag.name().0.split_once(':').map(|(prefix, _)| prefix.to_owned());
            if path.len() == 1 {
                self.prefix.clone_from(&prefix);
            }
            self.skipped = (!is_used(path, prefix.is_none() || prefix == self.prefix)).then_some(path.len());
        }
        if self.skipped.is_some() || path.is_empty() {
            self.skipped.take_if(|depth| *depth == path.len() && matches!(event, Event::End(_)));
            return;
        }
        match event {
            Event::Start(tag) if path == ["rss"] => self.text += &as_rss_2(tag, written),
            Event::Text(_) => self.text += &written.replace('&', "&amp;"),
            // HTML that should have been escaped.
            Event::Start(_) | Event::End(_) if path.len() > 4 && path[3] == "description" => {
                self.text += &escape(written)
            }
            _ => self.text += written,
        }
    }
}

fn is_used(path: &[String], is_native: bool) -> bool {
    let Some((name, parent)) = path.split_last().map(|(name, parent)| (name.as_str(), parent)) else { return false };
    if is_entry(parent) || parent == ["entry"] {
        return BORROWED.contains(&name) || (is_native && IN_AN_ENTRY.contains(&name));
    }
    !matches!(parent, [_] | [_, _] if parent[0] != "entry") || IN_A_FEED.contains(&name)
}

/// Each earlier version is a part of it.
fn as_rss_2(root: &BytesStart<'_>, written: &str) -> String {
    let mut attributes = root.attributes();
    let others = attributes.with_checks(false).map_while(Result::ok).filter(|it| it.key.0 != "version");
    let others: String = others.map(|it| format!(" {}=\"{}\"", it.key.0, it.value.replace('"', "&quot;"))).collect();
    format!("<rss version=\"2.0\"{others}{}", if written.ends_with("/>") { "/>" } else { ">" })
}
