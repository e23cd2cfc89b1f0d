//! One entry of a feed, and the event that it becomes.

use std::sync::Arc;

use feed_rs::model;
use jiff::Timestamp;
use url::Url;
use windrose_core::ingest::Inbound;
use windrose_core::model::urn::PATH_SCHEME;
use windrose_core::model::{Attachment, Channel, Content, Digest, Payload, Trail};
use windrose_core::runtime::contain_panic;
use windrose_core::text::{html, shorten};

use super::enclosure;
use super::error::FeedError;
use super::item::{Extras, Item};
use super::links::resolve;
use super::mask::Mask;
use super::message_mark::MessageMark;
use crate::urls::web_url;

const MAX_TEXT_BYTES: usize = 128 * 1024;
const MAX_ORIGINAL_BYTES: usize = 512 * 1024;
const MAX_LINE_BYTES: usize = 1000;
const MAX_ENCLOSURES_IN_TEXT: usize = 16;
const UNREADABLE: &str = "[This entry is not valid. What can be read of it follows.]";

#[derive(Default)]
struct Text {
    written: String,
    is_html: bool,
}

/// Its texts have the mask applied.
pub(crate) struct Entry {
    mask: Arc<Mask>,
    id: String,
    /// A page is the same entry whatever it says, and is as it was when it was fetched.
    is_page: bool,
    title: Text,
    body: Text,
    /// Links in the body are relative to this URL.
    base: Url,
    link: Option<Url>,
    /// The text lists these, for programs that read nothing else.
    enclosures: Vec<Url>,
    attachments: Vec<Attachment>,
    tags: Vec<String>,
    path: Channel,
    /// This is when the entry was published, or else changed.
    pub(crate) time: Option<Timestamp>,
    /// This is when the entry was changed, or else published.
    pub(crate) changed: Option<Timestamp>,
    /// A bookmark of format 1 knows the entry by this digest.
    format_1_version: Option<Digest>,
    original: Option<Payload>,
    trail: Option<Trail>,
    /// This is the id of the entry that it answers.
    parent: Option<String>,
    pub(crate) mark: Option<MessageMark>,
}

impl Text {
    fn new(written: String, subtype: &str) -> Self {
        Self {
            written,
            is_html: subtype.contains("html"),
        }
    }

    /// Extensions do not say whether their text is HTML.
    fn of_extension(written: String) -> Self {
        Self {
            is_html: written.contains("</") || written.contains("<br"),
            written,
        }
    }

    fn or(self, other: Option<Self>) -> Self {
        if self.written.trim().is_empty() {
            other.unwrap_or(self)
        } else {
            self
        }
    }

    fn render(&self, resolve: &dyn Fn(&str) -> Option<String>) -> String {
        let text = if self.is_html {
            html::render_with(&self.written, resolve)
        } else {
            self.written.clone()
        };
        text.trim().to_owned()
    }
}

impl Entry {
    pub(super) fn of_feed(
        item: Result<Item, FeedError>,
        written: &str,
        original: Option<String>,
        mask: &Arc<Mask>,
    ) -> Self {
        let entry = if let Ok(item) = item
            && let Some(parsed) = parse(&item, mask)
        {
            Self::of_parsed(parsed, item, mask)
        } else {
            let words = html::render_with(&written.replace("><", "> <"), &|_| None);
            Self::of_text(&format!("{UNREADABLE}\n{words}"), mask)
        };
        let payload = |entry: String| Payload {
            media_type: "application/atom+xml".into(),
            bytes: mask.elide(&entry).into(),
        };
        Self {
            original: original.map(payload),
            ..entry
        }
    }

    fn of_parsed(parsed: model::Entry, item: Item, mask: &Arc<Mask>) -> Self {
        let Extras {
            title,
            description,
            other_content,
            link: other_link,
            about,
            enclosures,
            media,
            trail,
            parent,
            mark,
        } = item.extras;
        let words = |text: model::Text| Text::new(text.content, text.content_type.as_str());
        let content = parsed
            .content
            .and_then(|content| Some(Text::new(content.body?, content.content_type.as_str())));
        let base = item.base.as_ref().unwrap_or(&mask.masked_url);
        let attachments = enclosure::attachments(enclosures.iter().chain(&media), base, mask);
        let enclosures: Vec<Url> = enclosures
            .iter()
            .filter_map(|enclosure| resolve(base, &enclosure.href))
            .take(MAX_ENCLOSURES_IN_TEXT)
            .collect();
        let is_page = |link: &&model::Link| link.rel.as_deref().is_none_or(|it| it == "alternate");
        let mut link = parsed
            .links
            .iter()
            .find(is_page)
            .and_then(|link| resolve(base, &link.href));
        let mut own_title = parsed.title.map(words).unwrap_or_default();
        // RSS does not say which text is HTML, nor that an item has a link.
        if item.is_rss {
            own_title = Text::new(own_title.written.replace('<', "&lt;"), "html");
            link = link
                .or(web_url(&parsed.id).ok())
                .or(enclosures.first().cloned());
        }
        let (paths, tags): (Vec<_>, Vec<_>) = parsed
            .categories
            .into_iter()
            .partition(|it| it.scheme.as_deref() == Some(PATH_SCHEME));
        let published = parsed
            .published
            .and_then(|time| Timestamp::from_millisecond(time.timestamp_millis()).ok());
        let updated = parsed
            .updated
            .and_then(|time| Timestamp::from_millisecond(time.timestamp_millis()).ok());
        let mut entry = Self {
            id: parsed.id,
            title: own_title,
            body: content.unwrap_or_default().or(parsed.summary.map(words)),
            base: item
                .text_base
                .or(link.clone())
                .unwrap_or_else(|| base.clone()),
            link,
            enclosures,
            attachments,
            tags: tags
                .iter()
                .take(Content::MAX_TAGS)
                .map(|tag| shorten(&mask.elide(&tag.term), MAX_LINE_BYTES))
                .collect(),
            path: paths
                .first()
                .and_then(|path| Channel::from_foreign(&path.term).ok())
                .unwrap_or_default(),
            time: published.or(updated),
            changed: updated.max(published),
            trail,
            parent,
            mark,
            ..Self::of_text("", mask)
        };
        entry.format_1_version = Some(entry.digest_as_written());
        entry.title = entry.title.or(title.map(Text::of_extension));
        entry.body = entry.body.or(description.map(Text::of_extension));
        entry.body = entry
            .body
            .or(other_content.map(|content| Text::new(content, "plain")));
        if entry.link.is_none()
            && let Some(href) = other_link
            && !href.is_empty()
        {
            entry.link = resolve(base, &href);
        }
        if entry.identity().is_none() {
            entry.id = about.unwrap_or_default();
        }
        entry
    }

    pub(super) fn of_page(html: &str, mask: &Arc<Mask>) -> Self {
        let body = Text::new(mask.apply(html), "html");
        Self {
            body,
            is_page: true,
            changed: Some(Timestamp::now()),
            ..Self::of_text("", mask)
        }
    }

    pub(super) fn of_other(served: Payload, mask: &Arc<Mask>) -> Self {
        let id = Digest::of(&[&served.bytes]).to_string();
        let entry = Self::of_text(&served.as_text(), mask);
        let bytes = match String::from_utf8(served.bytes) {
            Ok(text) => mask.elide(&mask.apply(&text)).into(),
            Err(binary) => binary.into_bytes(),
        };
        Self {
            id,
            original: Some(Payload {
                media_type: served.media_type,
                bytes,
            }),
            ..entry
        }
    }

    fn of_text(text: &str, mask: &Arc<Mask>) -> Self {
        Self {
            mask: Arc::clone(mask),
            id: String::new(),
            is_page: false,
            title: Text::default(),
            body: Text::new(mask.apply(text), "plain"),
            base: mask.masked_url.clone(),
            link: None,
            enclosures: Vec::new(),
            attachments: Vec::new(),
            tags: Vec::new(),
            path: Channel::root(),
            time: None,
            changed: None,
            format_1_version: None,
            original: None,
            trail: None,
            parent: None,
            mark: None,
        }
    }

    pub(crate) fn has_id(&self) -> bool {
        !self.id.is_empty()
    }

    /// Returns the digest of the entry's id, or else its link.
    pub(crate) fn name(&self) -> Option<Digest> {
        let identity = self.identity().or(self.is_page.then_some(""));
        identity.map(|identity| name_of(identity, &self.mask))
    }

    /// Returns the [`Self::name`] of the entry that this one answers.
    pub(crate) fn parents_name(&self) -> Option<Digest> {
        self.parent.as_deref().map(|id| name_of(id, &self.mask))
    }

    /// Returns the digest of what a reader sees, which neither markup nor the target of a link
    /// changes.
    pub(crate) fn words(&self) -> Digest {
        let words = [&self.title, &self.body].map(|text| {
            let shown = self.mask.reveal(&text.render(&|_| None));
            let words: Vec<&str> = shown.split_whitespace().collect();
            words.join(" ")
        });
        Digest::of(&words.each_ref().map(String::as_bytes))
    }

    pub(crate) fn digest_in_format_1(&self) -> Digest {
        if self.is_page {
            // Format 1 knew a page by its text, which it rendered alike unless the markup is rich.
            let text = html::render(&self.body.written);
            return Self::of_text(&text, &self.mask).digest_as_written();
        }
        self.format_1_version
            .unwrap_or_else(|| self.digest_as_written())
    }

    pub(crate) fn digest_as_written(&self) -> Digest {
        let parts = [
            self.identity().unwrap_or_default(),
            &self.title.written,
            &self.body.written,
        ];
        let real = parts.map(|part| self.mask.reveal(part.trim()));
        Digest::of(&real.each_ref().map(String::as_bytes))
    }

    /// Returns the digest of all that tells the entry from another entry in the same document, but
    /// for its date.
    pub(crate) fn digest_of_all(&self) -> Digest {
        let written = self.digest_as_written();
        let targets: Vec<String> = self
            .link
            .iter()
            .chain(&self.enclosures)
            .map(|url| self.mask.reveal(url.as_str()))
            .collect();
        Digest::of(&[written.as_bytes(), targets.join(" ").as_bytes()])
    }

    fn identity(&self) -> Option<&str> {
        if self.has_id() {
            return Some(&self.id);
        }
        self.link.as_ref().map(Url::as_str)
    }

    /// `suffix` tells it from other entries with its id or its link.
    pub(crate) fn into_inbound(self, native_id: Digest, suffix: &str) -> Inbound {
        let short = |id: &str| {
            if id.len() <= MAX_LINE_BYTES {
                id.into()
            } else {
                Digest::of(&[id.as_bytes()]).to_string()
            }
        };
        let key = self
            .identity()
            .map(|identity| short(&(self.mask.elide(identity) + suffix)));
        let target_of = |href: &str| {
            if href.is_empty() || href.starts_with('#') {
                return None;
            }
            let target = self.base.join(href.trim()).ok()?;
            Some(self.mask.elide(target.as_str()))
        };
        let title = self.mask.elide(&self.title.render(&|_| None));
        let title = shorten(&title, MAX_LINE_BYTES);
        let body = self.mask.elide(&self.body.render(&target_of));
        let body = shorten(&body, MAX_TEXT_BYTES);
        let mut lines = vec![if body.is_empty() { title.clone() } else { body }];
        let enclosures = self
            .enclosures
            .iter()
            .filter(|url| Some(*url) != self.link.as_ref());
        for url in self.link.iter().chain(enclosures) {
            lines.push(self.mask.elide(url.as_str()));
        }
        let mut text = lines.join("\n").trim().to_owned();
        if text.is_empty() {
            text = "(an empty entry)".into();
        }
        // A gateway makes up a title from the first words.
        let is_made_up = self.trail.is_some() && text.starts_with(&title);
        let subject = (!title.is_empty() && !is_made_up).then_some(title);
        let payload = self
            .original
            .filter(|original| original.bytes.len() <= MAX_ORIGINAL_BYTES);
        let content = Content {
            subject,
            text,
            tags: self.tags,
            key,
            payload,
            attachments: self.attachments,
            ..Content::default()
        };
        Inbound {
            path: self.path,
            author: None,
            content,
            sent: self.time,
            native_id: Some(native_id),
            trail: self.trail,
            ..Inbound::default()
        }
    }
}

pub(super) fn name_of(identity: &str, mask: &Mask) -> Digest {
    Digest::of(&[mask.reveal(identity.trim()).as_bytes()])
}

fn parse(item: &Item, mask: &Mask) -> Option<model::Entry> {
    let base = item.base.as_ref().unwrap_or(&mask.masked_url);
    // The parser's own ids would be random, or change with the title.
    let parser = || {
        feed_rs::parser::Builder::new()
            .base_uri(Some(base))
            .id_generator(|_, _, _| String::new())
            .build()
    };
    let parsed = contain_panic(|| parser().parse(item.for_parser.as_bytes()))?;
    parsed.ok()?.entries.pop()
}
