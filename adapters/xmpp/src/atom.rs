//! Atom entries (RFC 4287) in stanzas, and what an event can be made of them.

use jiff::Timestamp;
use windrose_core::format::atom::{self, EntryOf, Node};
use windrose_core::model::urn::{PATH_SCHEME, TAG_SCHEME};
use windrose_core::model::{Attachment, Channel, Content, Event};
use windrose_core::text::html;

use crate::files::attachment_at;
use crate::trail::{WINDROSE, trail_element};
use crate::xml::{Build, Element, element, serialize};

pub(crate) const ATOM: &str = atom::NAMESPACE;

/// An entry is read into these parts, from which an event can be made.
pub(crate) struct Entry {
    pub(crate) path: Channel,
    pub(crate) content: Content,
    pub(crate) author: Option<String>,
    pub(crate) updated: Option<Timestamp>,
}

pub(crate) fn write(event: &Event, path: &Channel) -> Element {
    element_of(&atom::entry(event, path, EntryOf::Event))
}

fn element_of(node: &Node<'_>) -> Element {
    let mut built = element(node.name, node.namespace);
    for (name, value) in &node.attributes {
        built = built.with(name, value);
    }
    if !node.text.is_empty() {
        built = built.with_text(&node.text);
    }
    built.with_children(node.children.iter().map(element_of))
}

/// Makes the event's sender the author of an entry. Those whom it named become contributors.
pub(crate) fn attribute(mut entry: Element, event: &Event) -> Element {
    for node in entry.take_nodes() {
        if let Some(author) = node.as_element().filter(|child| child.is("author", ATOM)) {
            let contributor =
                element("contributor", ATOM).with_children(author.children().cloned());
            entry.append_node(contributor.into());
        } else {
            entry.append_node(node);
        }
    }
    entry.with_child(element_of(&atom::author(event)))
}

/// Gives an entry the event's path and trail, in place of any that it had.
pub(crate) fn mark(mut entry: Element, event: &Event, path: &Channel) -> Element {
    let is_mark =
        |child: &Element| child.has_ns(WINDROSE) || child.attr("scheme") == Some(PATH_SCHEME);
    for node in entry.take_nodes() {
        if !node.as_element().is_some_and(is_mark) {
            entry.append_node(node);
        }
    }
    entry
        .with_children(atom::path_category(path).as_ref().map(element_of))
        .with_child(trail_element(&event.origin.trail))
}

/// Gives an entry the event's files, unless it has enclosures of its own, from which those were read.
pub(crate) fn enclose(entry: Element, event: &Event) -> Element {
    if enclosures_in(&entry).next().is_some() {
        return entry;
    }
    entry.with_children(atom::enclosures(event).map(|link| element_of(&link)))
}

fn enclosures_in(entry: &Element) -> impl Iterator<Item = &Element> {
    let is_enclosure =
        |link: &&Element| link.is("link", ATOM) && link.attr("rel") == Some("enclosure");
    entry.children().filter(is_enclosure)
}

fn attachment_of(link: &Element) -> Option<Attachment> {
    let size = link.attr("length").and_then(|size| size.parse().ok());
    let url = link.attr("href")?;
    Some(attachment_at(
        url,
        link.attr("title"),
        link.attr("type"),
        size,
    ))
}

pub(crate) fn read(entry: &Element) -> Entry {
    let field = |name: &str| {
        entry
            .get_child(name, ATOM)
            .map(text_of)
            .filter(|text| !text.trim().is_empty())
    };
    let terms = |scheme: Option<&str>| -> Vec<&str> {
        let categories = entry
            .children()
            .filter(|child| child.is("category", ATOM) && child.attr("scheme") == scheme);
        categories
            .filter_map(|category| category.attr("term"))
            .collect()
    };
    // Somebody who writes an entry by hand gives the path as its one category.
    let (path, plain_tags) = match (terms(Some(PATH_SCHEME)).first(), terms(None)) {
        (None, mut plain) if plain.len() == 1 => (plain.pop(), plain),
        (path, plain) => (path.copied(), plain),
    };
    let title = field("title");
    let mut text = field("content")
        .or_else(|| field("summary"))
        .unwrap_or_else(|| title_and_link(entry, title.as_deref()));
    let mut files = enclosures_in(entry).filter_map(attachment_of);
    let attachments = files.by_ref().take(Attachment::MAX_COUNT).collect();
    // A node's item cannot be sent back, and its payload keeps them all.
    if let more @ 1.. = files.count() {
        text.push_str(&format!("\n(and {more} more files)"));
    }
    Entry {
        path: path
            .and_then(|path| Channel::from_foreign(path).ok())
            .unwrap_or_default(),
        content: Content {
            subject: title.filter(|title| !text.starts_with(title)),
            tags: terms(Some(TAG_SCHEME))
                .into_iter()
                .chain(plain_tags)
                .take(Content::MAX_TAGS)
                .map(str::to_owned)
                .collect(),
            text,
            attachments,
            ..Content::default()
        },
        author: entry
            .get_child("author", ATOM)
            .and_then(|author| author.get_child("name", ATOM))
            .map(Element::text),
        updated: field("updated")
            .or_else(|| field("published"))
            .and_then(|time| time.trim().parse().ok()),
    }
}
/// Returns the text that stands in for an entry that has neither content nor a summary.
fn title_and_link(entry: &Element, title: Option<&str>) -> String {
    let is_page = |link: &&Element| {
        link.is("link", ATOM) && link.attr("rel").is_none_or(|rel| rel == "alternate")
    };
    let page = entry
        .children()
        .find(is_page)
        .and_then(|link| link.attr("href"));
    let lines: Vec<&str> = title.into_iter().chain(page).collect();
    lines.join("\n")
}

fn text_of(construct: &Element) -> String {
    match (construct.attr("type"), construct.children().next()) {
        (Some("html" | "text/html"), _) => html::render(&construct.text()),
        (_, Some(xhtml)) => html::render(&String::from_utf8_lossy(&serialize(xhtml))),
        _ => construct.text(),
    }
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;
    use crate::trail::trail_in;
    use crate::xml::stanza;

    fn entry(inside: &str) -> Entry {
        read(&stanza(&format!("<entry xmlns='{ATOM}'>{inside}</entry>")))
    }

    #[test]
    fn an_event_survives_the_trip() {
        let mut event = event("help", "first <line>\nsecond");
        for (subject, path) in [
            (None, "/"),
            (Some("Toner".to_owned()), "printers/2nd floor"),
        ] {
            event.content = Content {
                subject,
                tags: vec!["urgent".into()],
                ..event.content
            };
            let written = write(&event, &path.parse().unwrap());
            let entry = read(&written);
            assert_eq!(
                (&entry.content, entry.path),
                (&event.content, path.parse().unwrap())
            );
            assert_eq!(
                (entry.author.as_deref(), trail_in(&written)),
                (Some("alice"), Some(event.origin.trail.clone()))
            );
        }
    }

    #[test]
    fn each_kind_of_content_becomes_plain_text() {
        for (inside, text) in [
            (
                "<content type='html'>&lt;p>a &amp;amp; &lt;b>b&lt;/b>&lt;script>c&lt;/script></content>",
                "a & b",
            ),
            (
                "<content type='xhtml'><div xmlns='http://www.w3.org/1999/xhtml'>a <i>b</i> c</div></content>",
                "a b c",
            ),
            ("<title>T</title><summary>short</summary>", "short"),
            (
                "<title>T</title><link rel='edit' href='e'/><link href='https://a.example/'/>",
                "T\nhttps://a.example/",
            ),
        ] {
            assert_eq!(entry(inside).content.text, text);
        }
    }

    #[test]
    fn one_plain_category_is_the_path_and_several_are_tags() {
        assert_eq!(
            entry("<category term='printers'/>").path.to_string(),
            "printers"
        );
        let tagged = entry("<category term='a'/><category term='b'/>");
        assert_eq!(
            (tagged.path, tagged.content.tags),
            (Channel::root(), vec!["a".to_owned(), "b".to_owned()])
        );
    }

    #[test]
    fn deeply_nested_html_is_cut_short() {
        for tag in ["div", "b", "blockquote", "ul>&lt;li", "table>&lt;td"] {
            let html = format!(
                "<content type='html'>start{}</content>",
                format!("&lt;{tag}>x").repeat(20_000)
            );
            assert!(entry(&html).content.text.starts_with("start"), "{tag}");
        }
    }
}
