//! The files that a message points to.

use percent_encoding::percent_decode_str;
use windrose_core::format::chat;
use windrose_core::model::{Attachment, Channel, Content, Disposition, FileInfo};
use windrose_core::text::one_line;

use super::{INSTANCE, OOB, SFS, SIMS, URL_DATA};
use crate::trail::WINDROSE;
use crate::xml::Element;

/// This is one more than the core takes, so that it refuses the message and no file is dropped in silence.
const MAX_READ: usize = Attachment::MAX_COUNT + 1;
/// Any one source of a file serves as well as the others.
const MAX_SOURCES: usize = 16;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct SharedFiles {
    pub(crate) attachments: Vec<Attachment>,
    descriptions: Vec<String>,
    /// Another gateway names here the instance of a message that is only a file.
    pub(crate) path: Channel,
}

impl SharedFiles {
    /// A file counts once, in however many forms the message has it.
    pub(crate) fn in_message(message: &Element) -> Self {
        let described = message.children().filter_map(Offer::described_in);
        let mut offers: Vec<Offer> = described.take(MAX_READ).collect();
        let is_about_one = offers.len() == 1;
        let links = message.children().filter_map(Offer::linked_in);
        for link in links.take(2 * MAX_READ) {
            let same = offers
                .iter_mut()
                .find(|offer| offer.shares_source(&link) || (is_about_one && !offer.is_on_web()));
            match same {
                Some(offer) => offer.merge(link),
                None => offers.push(link),
            }
        }
        let mut files = Self::default();
        for offer in offers {
            let attachment = offer.attachment();
            if let Some(description) = offer.description
                && description != attachment.info.name()
                && !files.descriptions.contains(&description)
            {
                files.descriptions.push(description);
            }
            files.attachments.push(attachment);
        }
        if let Some(instance) = message.get_child(INSTANCE, WINDROSE)
            && !files.attachments.is_empty()
        {
            files.path = chat::read(&format!("{} file", instance.text().trim())).0;
        }
        files
    }

    /// Adds the files to a message's words. Programs expect a body unchanged, so descriptions go beside it.
    pub(crate) fn add_to(&self, mut content: Content) -> Content {
        content.attachments.clone_from(&self.attachments);
        let descriptions = self.descriptions.iter().map(String::as_str);
        let mut unsaid: Vec<&str> = descriptions
            .filter(|description| !content.text.contains(description))
            .collect();
        if content.text.is_empty() {
            content.text = unsaid.join("\n");
        } else if !unsaid.is_empty() {
            unsaid.splice(0..0, content.subject.as_deref());
            content.subject = Some(one_line(&unsaid.join("; ")));
        }
        content
    }
}

/// Makes the attachment for a URL of any scheme. One that the gateway does not pass on still leaves the file's name.
pub(crate) fn attachment_at(
    url: &str,
    name: Option<&str>,
    media_type: Option<&str>,
    size: Option<u64>,
) -> Attachment {
    Attachment::remote(url, name, media_type, size).unwrap_or_else(|| {
        // The fragment of an aesgcm: URL is its key.
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let last_segment = path.rsplit('/').next().unwrap_or_default();
        let name_in_url = percent_decode_str(last_segment).decode_utf8_lossy();
        let info = FileInfo::new(name.or(Some(&name_in_url)), media_type);
        Attachment::unavailable(info, size)
    })
}

/// One file, as its sender wrote of it.
#[derive(Default)]
struct Offer {
    /// The preferred one comes first.
    sources: Vec<String>,
    name: Option<String>,
    media_type: Option<String>,
    size: Option<u64>,
    description: Option<String>,
    is_inline: bool,
}

impl Offer {
    /// Reads XEP-0447 or XEP-0385.
    fn described_in(child: &Element) -> Option<Self> {
        let sharing = if child.is("file-sharing", SFS) {
            child
        } else {
            child.get_child("media-sharing", SIMS)?
        };
        let part = |name: &str| sharing.children().find(|part| part.name() == name);
        let field = |name: &str| text_in(part("file")?, name);
        Some(Self {
            sources: part("sources").map(urls_in).unwrap_or_default(),
            name: field("name"),
            media_type: field("media-type"),
            size: field("size").and_then(|size| size.parse().ok()),
            description: field("desc"),
            is_inline: sharing.attr("disposition") == Some("inline"),
        })
    }

    /// Reads XEP-0066, or the sources that XEP-0447 sends once an upload has ended.
    fn linked_in(child: &Element) -> Option<Self> {
        let sources = if child.is("x", OOB) {
            vec![text_in(child, "url")?]
        } else if child.is("sources", SFS) {
            urls_in(child)
        } else {
            return None;
        };
        (!sources.is_empty()).then(|| Self {
            sources,
            description: text_in(child, "desc"),
            ..Self::default()
        })
    }

    fn shares_source(&self, other: &Self) -> bool {
        other.sources.iter().any(|url| self.sources.contains(url))
    }

    /// The link's URL is preferred, since it is the one that the body has.
    fn merge(&mut self, link: Self) {
        self.sources.splice(0..0, link.sources);
        self.sources.truncate(2 * MAX_SOURCES);
        self.description = self.description.take().or(link.description);
    }

    fn web_source(&self) -> Option<&String> {
        let is_on_web = |url: &&String| Attachment::remote(url, None, None, None).is_some();
        self.sources.iter().find(is_on_web)
    }

    fn is_on_web(&self) -> bool {
        self.web_source().is_some()
    }

    fn attachment(&self) -> Attachment {
        let url = self.web_source().or(self.sources.first());
        let mut attachment = attachment_at(
            url.map_or("", String::as_str),
            self.name.as_deref(),
            self.media_type.as_deref(),
            self.size,
        );
        if self.is_inline {
            attachment.info.disposition = Disposition::Inline;
        }
        attachment
    }
}

fn urls_in(sources: &Element) -> Vec<String> {
    let url_of = |source: &Element| {
        let is_url_data = source.is("url-data", URL_DATA);
        let url = source.attr(if is_url_data { "target" } else { "uri" })?;
        Some(url.trim().to_owned())
    };
    let urls = sources.children().filter_map(url_of);
    urls.take(MAX_SOURCES).collect()
}

fn text_in(parent: &Element, name: &str) -> Option<String> {
    let text = parent.children().find(|it| it.name() == name)?.text();
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
