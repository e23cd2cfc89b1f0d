//! The files that an entry points to. None is ever fetched.

use std::collections::HashSet;

use quick_xml::events::BytesStart;
use serde_json::Value;
use url::Url;
use windrose_core::model::{Attachment, Digest};

use super::links::resolve;
use super::mask::Mask;
use super::xml::attribute;

/// YouTube gives its player as the content of each entry.
const PLAYER_TYPE: &str = "application/x-shockwave-flash";

pub(super) struct Enclosure {
    pub(super) href: String,
    title: Option<String>,
    media_type: Option<String>,
    size: Option<u64>,
}

impl Enclosure {
    /// The formats differ in the attribute that has the URL.
    pub(super) fn of_xml(tag: &BytesStart<'_>, url_attribute: &str) -> Option<Self> {
        let size = attribute(tag, "length").or_else(|| attribute(tag, "fileSize"));
        Some(Self {
            href: attribute(tag, url_attribute)?,
            title: attribute(tag, "title"),
            media_type: attribute(tag, "type"),
            size: size.and_then(|size| size.trim().parse().ok()),
        })
    }

    pub(super) fn of_media_rss(tag: &BytesStart<'_>) -> Option<Self> {
        Self::of_xml(tag, "url").filter(|it| it.media_type.as_deref() != Some(PLAYER_TYPE))
    }

    pub(super) fn of_json(attachment: &Value) -> Option<Self> {
        let text = |name: &str| attachment[name].as_str().map(str::to_owned);
        Some(Self {
            href: text("url")?,
            title: text("title"),
            media_type: text("mime_type"),
            size: attachment["size_in_bytes"].as_u64(),
        })
    }

    fn to_attachment(&self, url: &Url, mask: &Mask) -> Option<Attachment> {
        let title = self.title.as_ref().map(|title| mask.elide(title));
        let media_type = self.media_type.as_deref().filter(|it| !it.is_empty());
        // RSS demands a length, and has 0 for one that is not known.
        let size = self.size.filter(|size| *size > 0);
        let shown_url = mask.elide(url.as_str());
        let attachment = Attachment::remote(&shown_url, title.as_deref(), media_type, size)?;
        // Without the part that it has from the feed's address, the URL leads nowhere.
        if Mask::hides(url) {
            return Some(Attachment::unavailable(attachment.info, size));
        }
        Some(attachment)
    }
}

/// Podcasts often list one file in two formats, so a URL counts once.
pub(super) fn attachments<'a>(
    enclosures: impl Iterator<Item = &'a Enclosure>,
    base: &Url,
    mask: &Mask,
) -> Vec<Attachment> {
    let mut seen = HashSet::new();
    let attachments = enclosures
        .filter(|enclosure| !enclosure.href.trim().is_empty())
        .filter_map(|enclosure| Some((enclosure, resolve(base, &enclosure.href)?)))
        .filter(|(_, url)| seen.insert(Digest::of(&[url.as_str().as_bytes()])))
        .filter_map(|(enclosure, url)| enclosure.to_attachment(&url, mask));
    Attachment::fit(attachments)
}
