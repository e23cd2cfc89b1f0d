//! Events as Atom entries and feeds (RFC 4287).

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use quick_xml::escape::escape;

use crate::model::urn::{self, PATH_SCHEME, TAG_SCHEME};
use crate::model::{Channel, Digest, Event};
use crate::text::printable;

pub const NAMESPACE: &str = "http://www.w3.org/2005/Atom";

/// An XML element, for an adapter to put in a tree of its own. Its texts are not escaped yet.
pub struct Node<'a> {
    pub name: &'static str,
    pub namespace: &'static str,
    pub attributes: Vec<(&'static str, Cow<'a, str>)>,
    pub text: Cow<'a, str>,
    pub children: Vec<Self>,
}

/// What an entry's id and its time of update stand for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EntryOf {
    /// The one event, for a protocol that has ids of its own for items.
    Event,
    /// The item, which a later event with the same key updates.
    Item,
}

impl<'a> Node<'a> {
    fn new(name: &'static str, text: impl Into<Cow<'a, str>>) -> Self {
        Self {
            name,
            namespace: NAMESPACE,
            attributes: Vec::new(),
            text: text.into(),
            children: Vec::new(),
        }
    }

    fn parent(name: &'static str, children: Vec<Self>) -> Self {
        Self {
            children,
            ..Self::new(name, "")
        }
    }

    fn time(name: &'static str, time: Timestamp) -> Self {
        Self::new(name, format!("{time:.3}"))
    }

    fn category(scheme: &'static str, term: impl Into<Cow<'a, str>>) -> Self {
        Self::new("category", "")
            .with("scheme", scheme)
            .with("term", term)
    }

    fn with(mut self, attribute: &'static str, value: impl Into<Cow<'a, str>>) -> Self {
        self.attributes.push((attribute, value.into()));
        self
    }
}

/// It writes the element as it stands inside one of Atom's.
impl fmt::Display for Node<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{}", self.name)?;
        if self.namespace != NAMESPACE {
            write!(f, " xmlns=\"{}\"", self.namespace)?;
        }
        for (name, value) in &self.attributes {
            write!(f, " {name}=\"{}\"", escape(printable(value)))?;
        }
        if self.text.is_empty() && self.children.is_empty() {
            return f.write_str("/>");
        }
        write!(f, ">{}", escape(printable(&self.text)))?;
        for child in &self.children {
            child.fmt(f)?;
        }
        write!(f, "</{}>", self.name)
    }
}

/// `path` leads from the channel that the reader follows to the event's own.
pub fn entry<'a>(event: &'a Event, path: &Channel, of: EntryOf) -> Node<'a> {
    let (id, updated) = match of {
        EntryOf::Event => (event_id(event), event.sent()),
        EntryOf::Item => (item_id(event), event.time),
    };
    let content = &event.content;
    let mut children = vec![
        Node::new("id", id),
        Node::new("title", content.title()),
        Node::time("published", event.sent()),
        Node::time("updated", updated),
        author(event),
    ];
    children.extend(path_category(path));
    children.extend(
        content
            .tags
            .iter()
            .map(|tag| Node::category(TAG_SCHEME, tag)),
    );
    children.push(Node::new("content", &content.text).with("type", "text"));
    children.push(trail(event));
    Node::parent("entry", children)
}

pub fn author(event: &Event) -> Node<'static> {
    Node::parent("author", vec![Node::new("name", event.sender.label())])
}

/// An event on the followed channel itself has none.
pub fn path_category(path: &Channel) -> Option<Node<'static>> {
    (!path.is_root()).then(|| Node::category(PATH_SCHEME, path.to_foreign()))
}

fn trail(event: &Event) -> Node<'static> {
    Node {
        namespace: urn::NAMESPACE,
        ..Node::new("trail", event.origin.trail.to_string())
    }
}

/// The id is the same for an event and for those that replace it.
pub fn item_id(event: &Event) -> String {
    let Some(key) = &event.content.key else {
        return event_id(event);
    };
    let item = Digest::of(&[event.channel.key().as_bytes(), key.as_bytes()]);
    format!("urn:windrose:item:{item}")
}

fn event_id(event: &Event) -> String {
    format!("urn:uuid:{}", event.id)
}

/// Writes a whole document. Each of `links` is a relation and a URL, and `events` are newest first.
pub fn feed<'a>(
    id: &str,
    links: impl Iterator<Item = (&'static str, &'a str)>,
    channel: &Channel,
    events: &[Arc<Event>],
) -> String {
    let updated = events
        .first()
        .map_or(Timestamp::UNIX_EPOCH, |newest| newest.time);
    let mut head = vec![
        Node::new("id", id),
        Node::new("title", channel.to_string()),
        Node::time("updated", updated),
    ];
    for (relation, url) in links {
        head.push(
            Node::new("link", "")
                .with("rel", relation)
                .with("href", url),
        );
    }
    let mut document =
        format!("<?xml version=\"1.0\" encoding=\"utf-8\"?>\n<feed xmlns=\"{NAMESPACE}\">\n");
    document.extend(head.iter().map(Node::to_string));
    document.push('\n');
    for event in events {
        let path = event.channel.below(channel).unwrap_or_default();
        document.push_str(&entry(event, &path, EntryOf::Item).to_string());
        document.push('\n');
    }
    document + "</feed>\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::event;

    #[test]
    fn text_stays_text_in_elements_and_in_attributes() {
        let mut event = event("help/a\"b", "</content>&\u{7}");
        event.content.tags = vec!["\"><x".into()];
        let links = [("self", "https://a.example/?a&b")].into_iter();
        let written = feed("<id>", links, &"help".parse().unwrap(), &[event.into()]);
        for expected in [
            "<id>&lt;id&gt;</id>",
            "href=\"https://a.example/?a&amp;b\"/>",
            "term=\"a&quot;b\"/>",
            "term=\"&quot;&gt;&lt;x\"/>",
            "<content type=\"text\">&lt;/content&gt;&amp;␇</content>",
        ] {
            assert!(written.contains(expected), "{expected} in {written}");
        }
    }

    #[test]
    fn events_share_an_id_only_with_the_same_key_on_the_same_channel() {
        let id = |channel, key: Option<&str>| {
            let mut event = event(channel, "text");
            event.content.key = key.map(Into::into);
            item_id(&event)
        };
        assert_eq!(id("a", Some("k")), id("a", Some("k")));
        assert_ne!(id("a", Some("k")), id("b", Some("k")));
        assert_ne!(id("a", None), id("a", None));
    }
}
