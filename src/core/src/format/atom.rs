//! Events as Atom entries and feeds (RFC 4287), with replies (RFC 4685) and deletions (RFC 6721).

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use quick_xml::escape::escape;

use super::fallback::action_prefix;
use super::files;
use crate::model::urn::{self, PATH_SCHEME, TAG_SCHEME};
use crate::model::{Channel, Digest, Event, EventId, MessageChange};
use crate::text::printable;

pub const NAMESPACE: &str = "http://www.w3.org/2005/Atom";
const THREADING: &str = "http://purl.org/syndication/thread/1.0";
const TOMBSTONES: &str = "http://purl.org/atompub/tombstones/1.0";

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

/// An event in a feed, with what the feed's reader may know of the messages that it refers to.
pub struct FeedEntry<'a> {
    /// It is a message, a correction or a deletion.
    pub event: &'a Event,
    /// When its message was first published, if it is a correction.
    pub published: Option<Timestamp>,
    /// The id and the `key` of the message that it answers, which is on the same channel.
    pub parent: Option<(EventId, Option<&'a str>)>,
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

    fn extension(namespace: &'static str, name: &'static str) -> Self {
        Self {
            namespace,
            ..Self::new(name, "")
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
        // Many feed readers know an extension only by its usual prefix.
        let (prefix, declaration) = match self.namespace {
            THREADING => ("thr:", "xmlns:thr"),
            TOMBSTONES => ("at:", "xmlns:at"),
            _ => ("", "xmlns"),
        };
        write!(f, "<{prefix}{}", self.name)?;
        if self.namespace != NAMESPACE {
            write!(f, " {declaration}=\"{}\"", self.namespace)?;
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
        write!(f, "</{prefix}{}>", self.name)
    }
}

/// `path` leads from the channel that the reader follows to the event's own.
pub fn entry<'a>(event: &'a Event, path: &Channel, of: EntryOf) -> Node<'a> {
    // An item's id rests on its key, which the event of a reply does not have.
    let parent = event.reply_to.filter(|_| of == EntryOf::Event);
    let alone = FeedEntry {
        event,
        published: None,
        parent: parent.map(|id| (id, None)),
    };
    related_entry(&alone, path, of)
}

fn related_entry<'a>(entry: &FeedEntry<'a>, path: &Channel, of: EntryOf) -> Node<'a> {
    let event = entry.event;
    let (id, updated) = match of {
        EntryOf::Event => (urn_of(event.id), event.sent()),
        EntryOf::Item => (item_id(event), event.time),
    };
    let content = &event.content;
    let title = match &content.subject {
        Some(subject) => subject.into(),
        None => as_said(event, content.title()),
    };
    let mut children = vec![
        Node::new("id", id),
        Node::new("title", title),
        Node::time("published", entry.published.unwrap_or(event.sent())),
        Node::time("updated", updated),
        author(event),
    ];
    if let Some((id, key)) = entry.parent {
        let parent = id_of_item(&event.channel, id, key);
        children.push(Node::extension(THREADING, "in-reply-to").with("ref", parent));
    }
    children.extend(path_category(path));
    children.extend(
        content
            .tags
            .iter()
            .map(|tag| Node::category(TAG_SCHEME, tag)),
    );
    children.extend(enclosures(event));
    children.push(Node::new("content", text_of(event)).with("type", "text"));
    children.push(trail(event));
    if of == EntryOf::Item {
        children.push(message_mark(event));
    }
    Node::parent("entry", children)
}

/// Gives a link for each attachment that has a URL.
pub fn enclosures(event: &Event) -> impl Iterator<Item = Node<'_>> {
    event.content.attachments.iter().filter_map(|attachment| {
        let link = Node::new("link", "")
            .with("rel", "enclosure")
            .with("href", attachment.url()?)
            .with("type", attachment.info.media_type())
            .with("title", attachment.info.shown_name());
        Some(match attachment.size {
            Some(size) => link.with("length", size.to_string()),
            None => link,
        })
    })
}

/// A file that has no URL can be no enclosure, so the text names it.
fn text_of(event: &Event) -> Cow<'_, str> {
    let content = &event.content;
    if content.attachments.iter().all(|it| it.url().is_some()) {
        return as_said(event, &content.text);
    }
    let text = files::text_with_lines(content, |it| it.url().is_none());
    as_said(event, &text).into_owned().into()
}

fn as_said<'a>(event: &Event, words: &'a str) -> Cow<'a, str> {
    if event.content.action {
        (action_prefix(event) + words).into()
    } else {
        words.into()
    }
}

fn deleted_entry(deletion: &Event) -> Node<'static> {
    let mut node = Node::extension(TOMBSTONES, "deleted-entry")
        .with("ref", item_id(deletion))
        .with("when", format!("{:.3}", deletion.time));
    node.children.push(message_mark(deletion));
    node
}

/// Tells a gateway that follows the feed which message this is, since messages with one key share
/// an entry's id.
fn message_mark(event: &Event) -> Node<'static> {
    let mark =
        Node::extension(urn::NAMESPACE, "message").with("id", event.message_id().to_string());
    match event.replaces() {
        Some(_) => mark.with("corrected", "true"),
        None => mark,
    }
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

/// The id is the same for a message, for its changes, and for the messages that replace it.
pub fn item_id(event: &Event) -> String {
    id_of_item(
        &event.channel,
        event.message_id(),
        event.content.key.as_deref(),
    )
}

fn id_of_item(channel: &Channel, message: EventId, key: Option<&str>) -> String {
    let Some(key) = key else {
        return urn_of(message);
    };
    let item = Digest::of(&[channel.key().as_bytes(), key.as_bytes()]);
    format!("urn:windrose:item:{item}")
}

fn urn_of(id: EventId) -> String {
    format!("urn:uuid:{id}")
}

/// Writes a whole document. Each of `links` is a relation and a URL, and `entries` are newest first.
pub fn feed<'a>(
    id: &str,
    links: impl Iterator<Item = (&'static str, &'a str)>,
    channel: &Channel,
    entries: &[FeedEntry<'_>],
) -> String {
    let updated = entries
        .first()
        .map_or(Timestamp::UNIX_EPOCH, |newest| newest.event.time);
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
    // Atom has its extensions before its entries.
    let (deletions, others): (Vec<_>, Vec<_>) = entries
        .iter()
        .partition(|entry| matches!(entry.event.change(), Some(MessageChange::Deletion(_))));
    for deletion in deletions {
        document.push_str(&deleted_entry(deletion.event).to_string());
        document.push('\n');
    }
    for entry in others {
        let path = entry.event.channel.below(channel).unwrap_or_default();
        document.push_str(&related_entry(entry, &path, EntryOf::Item).to_string());
        document.push('\n');
    }
    document + "</feed>\n"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::EventKind;
    use crate::testing::event;

    fn alone(event: &Event) -> FeedEntry<'_> {
        FeedEntry {
            event,
            published: None,
            parent: None,
        }
    }

    #[test]
    fn a_correction_has_its_messages_id_and_a_reply_names_its_parents() {
        let first = event("help", "reboot db1");
        let mut correction = event("help", "reboot db2");
        correction.kind = EventKind::Change(MessageChange::Correction { target: first.id });
        assert_eq!(item_id(&correction), item_id(&first));

        let mut keyed = event("help", "disk full");
        keyed.content.key = Some("disk".into());
        let mut reply = event("help", "nods");
        reply.content.action = true;
        reply.reply_to = Some(keyed.id);
        let related = FeedEntry {
            parent: Some((keyed.id, Some("disk"))),
            ..alone(&reply)
        };
        let written = related_entry(&related, &Channel::root(), EntryOf::Item).to_string();
        let link = format!(
            "<thr:in-reply-to xmlns:thr=\"{THREADING}\" ref=\"{}\"/>",
            item_id(&keyed)
        );
        assert!(written.contains(&link), "{written}");
        let action = format!(">{}nods<", action_prefix(&reply));
        assert_eq!(written.matches(&action).count(), 2);
    }

    #[test]
    fn text_stays_text_in_elements_and_in_attributes() {
        let mut event = event("help/a\"b", "</content>&\u{7}");
        event.content.tags = vec!["\"><x".into()];
        let links = [("self", "https://a.example/?a&b")].into_iter();
        let written = feed("<id>", links, &"help".parse().unwrap(), &[alone(&event)]);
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
