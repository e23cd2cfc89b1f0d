//! One entry as the feed parser gets it: alone, in Atom 1.0, RSS 2.0 or JSON Feed 1, and with only
//! what we use.
//!
//! The parser refuses a whole feed for one odd author, duration or type, and it knows no older
//! format.

use std::collections::BTreeMap;
use std::fmt::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use quick_xml::escape::escape;
use quick_xml::events::{BytesStart, Event};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use url::Url;
use windrose_core::model::Trail;
use windrose_core::text::charset;

use super::enclosure::Enclosure;
use super::error::FeedError;
use super::message_mark::MessageMark;
use super::outline::{FeedFormat, root_of};
use super::xml::{
    Scanner, attribute, base_in, has_tags, is_well_formed, local_name, prefix, text_of,
};

const RSS_START: &str =
    r#"<rss version="2.0" xmlns:c="http://purl.org/rss/1.0/modules/content/"><channel><item>"#;
const RSS_END: &str = "</item></channel></rss>";
const JSON_TEXTS: [&str; 8] = [
    "url",
    "external_url",
    "title",
    "content_html",
    "content_text",
    "summary",
    "date_published",
    "date_modified",
];

#[derive(Default)]
pub(super) struct Item {
    pub(super) for_parser: String,
    pub(super) is_rss: bool,
    /// These are what `xml:base` makes of the feed's address, for the entry and for its text.
    pub(super) base: Option<Url>,
    pub(super) text_base: Option<Url>,
    pub(super) extras: Extras,
}

/// What the parser passes over.
#[derive(Default)]
pub(super) struct Extras {
    /// These come from an extension such as Media RSS, Dublin Core or iTunes. It may be HTML.
    pub(super) title: Option<String>,
    pub(super) description: Option<String>,
    /// This is Atom's content, if that is XML or a file.
    pub(super) other_content: Option<String>,
    /// This link is written in the other format's way.
    pub(super) link: Option<String>,
    /// RSS 1.0 names the item by this.
    pub(super) about: Option<String>,
    pub(super) enclosures: Vec<Enclosure>,
    /// These files are named by an extension, such as Media RSS. The event's text does not list them.
    pub(super) media: Vec<Enclosure>,
    pub(super) trail: Option<Trail>,
    /// This is the id of the entry that it answers, by RFC 4685.
    pub(super) parent: Option<String>,
    pub(super) mark: Option<MessageMark>,
}

/// A child of an entry.
struct Field<'a> {
    tag: BytesStart<'a>,
    inner: &'a str,
}

impl Item {
    /// `base` is what holds around the entry, in a feed at `url`.
    pub(super) fn of_xml(
        entry: &str,
        format: FeedFormat,
        base: Option<Url>,
        url: &Url,
    ) -> Result<Self, FeedError> {
        let mut scanner = Scanner::new(entry);
        let (_, root) = root_of(&mut scanner)?;
        let mut item = Self {
            is_rss: format == FeedFormat::Rss,
            base: base_in(&root, base, url),
            ..Self::default()
        };
        item.extras.about = attribute(&root, "rdf:about");
        item.text_base.clone_from(&item.base);
        while let Ok(event) = scanner.next() {
            let Event::Start(tag) = event else { continue };
            let is_native = prefix(&tag) == prefix(&root) && !is_in_other_namespace(&tag);
            let name = local_name(&tag).to_ascii_lowercase();
            // Media RSS puts descriptions inside these.
            if !is_native && ["group", "content"].contains(&name.as_str()) {
                item.extras.media.extend(Enclosure::of_media_rss(&tag));
                continue;
            }
            let field = Field {
                inner: scanner.skip(&tag)?,
                tag,
            };
            if is_native && ["content", "summary", "description"].contains(&name.as_str()) {
                item.text_base = base_in(&field.tag, item.base.clone(), url);
            }
            match format {
                FeedFormat::Atom if is_native => item.add_atom(&name, &field),
                FeedFormat::Rss if is_native => item.add_rss(&name, &field),
                _ => item.add_extension(&name, &field),
            }
        }
        item.for_parser = match format {
            FeedFormat::Atom => format!("<entry>{}</entry>", item.for_parser),
            FeedFormat::Rss => format!("{RSS_START}{}{RSS_END}", item.for_parser),
        };
        Ok(item)
    }

    pub(super) fn of_json(entry: &RawValue) -> Result<Self, FeedError> {
        let written: BTreeMap<String, &RawValue> = serde_json::from_str(entry.get())?;
        let value = |name: &str| {
            written
                .get(name)
                .and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok())
        };
        let list = |name: &str| {
            value(name)
                .and_then(|value| value.as_array().cloned())
                .unwrap_or_default()
        };
        let mut fields = Map::new();
        for name in JSON_TEXTS {
            if let Some(text) = value(name).filter(Value::is_string) {
                fields.insert(name.into(), text);
            }
        }
        // A number is an id as it was written, however long.
        if let Some(id) = value("id").filter(|id| !id.is_null()) {
            let id = if id.is_string() {
                id
            } else {
                written["id"].get().into()
            };
            fields.insert("id".into(), id);
        }
        fields.insert(
            "tags".into(),
            list("tags").into_iter().filter(Value::is_string).collect(),
        );
        let enclosures = list("attachments")
            .iter()
            .filter_map(Enclosure::of_json)
            .collect();
        let feed =
            json!({"version": "https://jsonfeed.org/version/1", "title": "", "items": [fields]});
        Ok(Self {
            for_parser: feed.to_string(),
            extras: Extras {
                enclosures,
                ..Extras::default()
            },
            ..Self::default()
        })
    }

    fn add_atom(&mut self, name: &str, field: &Field<'_>) {
        match name {
            "id" | "published" | "updated" => self.add_text(name, &text_of(field.inner)),
            "issued" | "pubdate" => self.add_text("published", &text_of(field.inner)),
            "modified" => self.add_text("updated", &text_of(field.inner)),
            "category" => self.add_empty(name, field, &["term", "scheme"]),
            "link"
                if attribute(&field.tag, "rel").is_some_and(|relation| relation == "enclosure") =>
            {
                self.extras
                    .enclosures
                    .extend(Enclosure::of_xml(&field.tag, "href"));
            }
            "link" if attribute(&field.tag, "href").is_none() => {
                self.extras.link = Some(text_of(field.inner))
            }
            "link" => self.add_empty(name, field, &["href", "rel", "xml:base"]),
            "title" | "summary" | "content" => self.add_atom_text(name, field),
            _ => self.add_extension(name, field),
        }
    }

    /// Atom 0.3 names a media type and a mode, where 1.0 has `text`, `html` and `xhtml`.
    fn add_atom_text(&mut self, name: &str, field: &Field<'_>) {
        if let Some(source) = Enclosure::of_xml(&field.tag, "src") {
            self.extras.enclosures.push(source);
            return;
        }
        let kind = attribute(&field.tag, "type")
            .unwrap_or_default()
            .to_ascii_lowercase();
        let is_html = kind.contains("html") || (kind.is_empty() && has_tags(field.inner));
        let mut text = text_of(field.inner);
        if attribute(&field.tag, "mode").is_some_and(|mode| mode == "base64")
            && let Ok(bytes) = BASE64_STANDARD.decode(text.replace(char::is_whitespace, ""))
        {
            text = charset::decode(&bytes, None);
        }
        let (kind, inner) = match kind.as_str() {
            "xhtml" if is_well_formed(field.inner) => ("xhtml", field.inner.into()),
            _ if is_html => ("html", escape(text)),
            kind if kind.ends_with("xml") && name == "content" => {
                self.extras.other_content = Some(text);
                return;
            }
            // It is a file in base64, which the entry's payload keeps.
            kind if kind.contains('/') && !kind.starts_with("text/") => {
                self.extras.other_content = Some(format!("[A file of the type {kind:.100}]"));
                return;
            }
            _ => ("text", escape(text)),
        };
        let _ = write!(self.for_parser, "<{name} type=\"{kind}\">{inner}</{name}>");
    }

    fn add_rss(&mut self, name: &str, field: &Field<'_>) {
        match name {
            "link" if field.inner.is_empty() => self.add_extension(name, field),
            "title" | "link" | "description" | "guid" | "category" | "updated" => {
                self.add_text(name, &text_of(field.inner));
            }
            "pubdate" => self.add_text("pubDate", &text_of(field.inner)),
            "enclosure" => self
                .extras
                .enclosures
                .extend(Enclosure::of_xml(&field.tag, "url")),
            _ => self.add_extension(name, field),
        }
    }

    fn add_extension(&mut self, name: &str, field: &Field<'_>) {
        let text = text_of(field.inner);
        let said = Some(text.clone()).filter(|text| !text.trim().is_empty());
        match name {
            "encoded" | "body" | "fullitem" if self.is_rss => self.add_text("c:encoded", &text),
            "date" | "issued" if self.is_rss => self.add_text("pubDate", &text),
            "updated" | "modified" if self.is_rss => self.add_text("updated", &text),
            "title" => self.extras.title = self.extras.title.take().or(said),
            "description" | "summary" => {
                self.extras.description = self.extras.description.take().or(said)
            }
            "link"
                if attribute(&field.tag, "rel").is_none_or(|relation| relation == "alternate") =>
            {
                self.extras.link = attribute(&field.tag, "href");
            }
            "link" if attribute(&field.tag, "rel").is_some_and(|it| it == "enclosure") => {
                self.extras
                    .media
                    .extend(Enclosure::of_xml(&field.tag, "href"));
            }
            "in-reply-to" if self.extras.parent.is_none() => {
                self.extras.parent = attribute(&field.tag, "ref")
            }
            "message" if !self.is_rss => self.extras.mark = MessageMark::of(&field.tag),
            "trail" if !self.is_rss => self.extras.trail = text.parse().ok(),
            _ => {}
        }
    }

    fn add_text(&mut self, name: &str, text: &str) {
        let _ = write!(self.for_parser, "<{name}>{}</{name}>", escape(text));
    }

    fn add_empty(&mut self, name: &str, field: &Field<'_>, kept: &[&str]) {
        let _ = write!(self.for_parser, "<{name}");
        for key in kept {
            if let Some(value) = attribute(&field.tag, key) {
                let _ = write!(self.for_parser, " {key}=\"{}\"", escape(value));
            }
        }
        self.for_parser.push_str("/>");
    }
}

fn is_in_other_namespace(tag: &BytesStart<'_>) -> bool {
    let is_of_feeds = |namespace: &str| {
        namespace.is_empty()
            || namespace.ends_with("/rss/1.0/")
            || namespace.to_ascii_lowercase().contains("atom")
    };
    attribute(tag, "xmlns").is_some_and(|namespace| !is_of_feeds(&namespace))
}
