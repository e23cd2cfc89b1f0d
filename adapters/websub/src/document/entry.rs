//! One entry of a feed, and the event that it becomes.

use std::sync::Arc;

use feed_rs::model;
use jiff::Timestamp;
use url::Url;
use windrose_core::html;
use windrose_core::text::shorten;
use windrose_core::urn::PATH_SCHEME;
use windrose_core::{Channel, Content, Digest, Inbound, Payload, Trail};

use super::links::resolve;
use super::mask::Mask;

const MAX_TEXT_BYTES: usize = 128 * 1024;
const MAX_ORIGINAL_BYTES: usize = 512 * 1024;
const MAX_LINE_BYTES: usize = 1000;

/// Text that is rendered only once it is known to be news.
#[derive(Default)]
struct Words {
    written: String,
    is_html: bool,
}

/// Its texts have the mask applied.
pub(crate) struct Entry {
    mask: Arc<Mask>,
    id: String,
    title: Words,
    body: Words,
    link: Option<Url>,
    tags: Vec<String>,
    path: Channel,
    pub(crate) time: Option<Timestamp>,
    original: Option<Payload>,
    trail: Option<Trail>,
}

impl Words {
    fn new(written: String, subtype: &str) -> Self {
        Self { written, is_html: subtype.contains("html") }
    }

    fn render(&self, mask: &Mask, most: usize) -> String {
        let written = mask.elide(&self.written);
        let text = if self.is_html { html::render(&written) } else { written };
        shorten(text.trim(), most)
    }
}

impl Entry {
    pub(super) fn of_feed(
        parsed: model::Entry,
        mask: &Arc<Mask>,
        original: Option<String>,
        trail: Option<Trail>,
    ) -> Self {
        let words = |text: model::Text| Words::new(text.content, text.content_type.as_str());
        let content = parsed.content.and_then(|content| Some(Words::new(content.body?, content.content_type.as_str())));
        let is_page =
            |link: &&model::Link| link.target.is_none() && link.rel.as_deref().is_none_or(|it| it == "alternate");
        let (paths, tags): (Vec<_>, Vec<_>) =
            parsed.categories.into_iter().partition(|it| it.scheme.as_deref() == Some(PATH_SCHEME));
        Self {
            mask: Arc::clone(mask),
            id: parsed.id,
            title: parsed.title.map(words).unwrap_or_default(),
            body: content.filter(|it| !it.written.trim().is_empty()).or(parsed.summary.map(words)).unwrap_or_default(),
            link: parsed.links.iter().find(is_page).and_then(|link| resolve(&mask.stand_in, &link.href)),
            tags: tags
                .iter()
                .take(Content::MAX_TAGS)
                .map(|tag| shorten(&mask.elide(&tag.term), MAX_LINE_BYTES))
                .collect(),
            path: paths.first().and_then(|path| Channel::from_foreign(&path.term).ok()).unwrap_or_default(),
            time: parsed
                .published
                .or(parsed.updated)
                .and_then(|time| Timestamp::from_millisecond(time.timestamp_millis()).ok()),
            original: original
                .map(|entry| Payload { media_type: "application/atom+xml".into(), bytes: mask.elide(&entry).into() }),
            trail,
        }
    }

    pub(super) fn of_page(html: &str, mask: &Arc<Mask>) -> Self {
        let text = shorten(html::render(html).trim(), MAX_TEXT_BYTES);
        Self::of_text(&text, mask)
    }

    pub(super) fn of_other(served: Payload, mask: &Arc<Mask>) -> Self {
        let id = Digest::of(&[&served.bytes]).to_string();
        let entry = Self::of_text(&served.as_text(), mask);
        let bytes = match String::from_utf8(served.bytes) {
            Ok(text) => mask.elide(&mask.apply(&text)).into(),
            Err(binary) => binary.into_bytes(),
        };
        Self { id, original: Some(Payload { media_type: served.media_type, bytes }), ..entry }
    }

    fn of_text(text: &str, mask: &Arc<Mask>) -> Self {
        Self {
            mask: Arc::clone(mask),
            id: String::new(),
            title: Words::default(),
            body: Words::new(mask.apply(text), "plain"),
            link: None,
            tags: Vec::new(),
            path: Channel::root(),
            time: None,
            original: None,
            trail: None,
        }
    }

    /// Changes with an edit, and not with a date, which many feeds make up anew each time.
    pub(crate) fn version(&self) -> Digest {
        let parts = [self.identity().unwrap_or_default(), &self.title.written, &self.body.written];
        let real = parts.map(|part| self.mask.reveal(part.trim()));
        Digest::of(&real.each_ref().map(String::as_bytes))
    }

    fn identity(&self) -> Option<&str> {
        Some(self.id.as_str()).filter(|id| !id.is_empty()).or(self.link.as_ref().map(Url::as_str))
    }

    pub(crate) fn into_inbound(self) -> Inbound {
        let short =
            |id: &str| if id.len() <= MAX_LINE_BYTES { id.into() } else { Digest::of(&[id.as_bytes()]).to_string() };
        let native_id = Some(self.version());
        let key = self.identity().map(|identity| short(&self.mask.elide(identity)));
        let title = self.title.render(&self.mask, MAX_LINE_BYTES);
        let body = self.body.render(&self.mask, MAX_TEXT_BYTES);
        let link = self.link.map(|link| self.mask.elide(link.as_str())).unwrap_or_default();
        let lines = [if body.is_empty() { title.clone() } else { body }, link];
        let text = Some(lines.join("\n").trim().to_owned())
            .filter(|text| !text.is_empty())
            .unwrap_or("(an empty entry)".into());
        // A gateway makes up a title from the first words.
        let subject =
            Some(title).filter(|title| !title.is_empty() && (self.trail.is_none() || !text.starts_with(title)));
        let payload = self.original.filter(|original| original.bytes.len() <= MAX_ORIGINAL_BYTES);
        let content = Content { subject, text, tags: self.tags, key, payload, ..Content::default() };
        Inbound { path: self.path, author: None, content, sent: self.time, native_id, trail: self.trail }
    }
}

/// RSS does not say which text is HTML, nor that an item has a link.
pub(super) fn mend_rss(mut item: model::Entry) -> model::Entry {
    item.title.iter_mut().for_each(|title| title.content = title.content.replace('<', "&lt;"));
    for (text, html) in
        item.title.iter_mut().chain(&mut item.summary).filter_map(|text| Some((text, "text/html".parse().ok()?)))
    {
        text.content_type = html;
    }
    let enclosure = item.media.iter().flat_map(|media| &media.content).find_map(|content| content.url.clone());
    let elsewhere = crate::web_url(&item.id).ok().or(enclosure).map(String::from);
    item.links.extend(elsewhere.map(|href| model::Link {
        href,
        target: None,
        rel: None,
        media_type: None,
        href_lang: None,
        title: None,
        length: None,
    }));
    item
}
