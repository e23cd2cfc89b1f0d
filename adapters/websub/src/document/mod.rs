//! Reading what a topic serves: a feed, a page, or anything else.

mod entry;
mod links;
mod mask;
mod outline;
mod page;
mod trimming;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use encoding_rs::{Encoding, UTF_8};
use feed_rs::model::FeedType;
use mime::Mime;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use tokio::sync::Semaphore;
use url::Url;
use windrose_core::{Digest, Payload, contain_panic};

pub(crate) use self::entry::Entry;
pub(crate) use self::links::Links;
use self::mask::Mask;
use self::outline::Outline;

pub(crate) const MAX_DOCUMENT_BYTES: usize = 8 << 20;
/// Later ones are the oldest, and are passed over.
pub(crate) const MAX_ENTRIES: usize = 5000;

pub(crate) struct Document {
    /// Anything else has itself as its one entry.
    pub(crate) is_feed: bool,
    pub(crate) links: Links,
    /// In its own order.
    pub(crate) entries: Vec<Entry>,
}

/// What a feed holds beyond some entries.
pub(crate) struct News {
    /// Absent if it holds nothing more.
    pub(crate) feed: Option<Vec<u8>>,
    pub(crate) entries: HashSet<Digest>,
}

/// For work that would hold up the runtime, and needs many times a document's size in memory.
pub(crate) async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    static TURNS: Semaphore = Semaphore::const_new(4);
    let _turn = TURNS.acquire().await.ok()?;
    tokio::task::spawn_blocking(work).await.ok()
}

/// `remote` is the link's own, which led to `url`.
pub(crate) async fn read(served: Payload, url: Url, remote: Url) -> Result<Document, String> {
    aside(move || read_now(served, &url, &remote)).await.ok_or("the gateway is stopping")?
}

/// A byte order mark counts first, then the type's charset, then the XML declaration (RFC 7303).
pub(crate) fn decode(bytes: &[u8], media_type: Option<&Mime>) -> String {
    let named = media_type.and_then(|it| Encoding::for_label(it.get_param(mime::CHARSET)?.as_str().as_bytes()));
    named.or_else(|| outline::declared_encoding(bytes)).unwrap_or(UTF_8).decode(bytes).0.into_owned()
}

/// Entries are cut out of the original, which keeps all else as it was. Nothing, if it is no XML feed in UTF-8.
pub(crate) fn without(feed: &[u8], known: &HashSet<Digest>) -> Option<News> {
    let whole = str::from_utf8(feed).ok()?;
    let text = whole.trim_start_matches('\u{feff}');
    let outline = Outline::of(text).ok().filter(|outline| !outline.entries.is_empty())?;
    let (mut kept, mut at, mut entries) = (whole[..whole.len() - text.len()].to_owned(), 0, HashSet::new());
    for span in outline.entries.iter().map(|entry| entry.span.clone()) {
        let digest = Digest::of(&[text[span.clone()].as_bytes()]);
        kept += &text[at..if known.contains(&digest) { span.start } else { span.end }];
        at = span.end;
        entries.insert(digest);
    }
    Some(News { feed: (!entries.is_subset(known)).then(|| (kept + &text[at..]).into()), entries })
}

fn read_now(served: Payload, url: &Url, remote: &Url) -> Result<Document, String> {
    let media_type = served.media_type.parse::<Mime>().ok();
    let text = decode(&served.bytes, media_type.as_ref());
    let text = text.trim_start();
    let kind = media_type.as_ref().map_or("", Mime::essence_str);
    let mask = Arc::new(Mask::of(url, remote));
    // Servers give feeds any type at all.
    read_feed(&mask.apply(text), url, &mask).or_else(|flaw| match kind {
        "text/html" | "application/xhtml+xml" => Ok(page::read(text, url, &mask)),
        _ if text.is_empty() || kind.ends_with("xml") || kind == "application/feed+json" => {
            Err(format!("this is no valid feed: {flaw}"))
        }
        _ => Ok(Document { is_feed: false, links: Links::default(), entries: vec![Entry::of_other(served, &mask)] }),
    })
}

/// `text` has the mask applied.
fn read_feed(text: &str, url: &Url, mask: &Arc<Mask>) -> Result<Document, String> {
    let is_json = text.starts_with('{');
    let outline = if is_json { Outline::default() } else { Outline::of(text)? };
    // Its own ids would be random, or change with the title.
    let parser =
        || feed_rs::parser::Builder::new().base_uri(Some(&mask.stand_in)).id_generator(|_, _, _| String::new()).build();
    let given =
        if is_json { &with_first_items(text).map_err(|error| error.to_string())? } else { &outline.trimmed.text };
    let parsed = contain_panic(|| parser().parse(given.as_bytes())).ok_or("the feed parser fails on it")?;
    let feed = parsed.map_err(|error| error.to_string())?;
    if feed.entries.is_empty() && !outline.entries.is_empty() {
        return Err("its entries are of a format before Atom 1.0 and RSS 0.91".into());
    }
    let is_rss = !matches!(feed.feed_type, FeedType::Atom | FeedType::JSON);

    let mut links = Links::default();
    for link in &feed.links {
        links.add(link.rel.as_deref().unwrap_or_default(), &mask.reveal(&link.href), url);
    }
    if is_json {
        let whole: Value = serde_json::from_str(given).unwrap_or_default();
        let hubs = whole["hubs"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|hub| hub["type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("websub")));
        let named = hubs.map(|hub| ("hub", &hub["url"])).chain([("self", &whole["feed_url"])]);
        for (relation, href) in named.filter_map(|(relation, href)| Some((relation, href.as_str()?))) {
            links.add(relation, &mask.reveal(href), url);
        }
    }
    let are_originals = feed.feed_type == FeedType::Atom && outline.entries.len() == feed.entries.len();
    let entries = feed.entries.into_iter().enumerate().map(|(place, parsed)| {
        let parsed = if is_rss { entry::mend_rss(parsed) } else { parsed };
        let original = outline.entries.get(place).filter(|_| are_originals);
        Entry::of_feed(
            parsed,
            mask,
            original.and_then(|it| outline.standalone(it, text, &mask.stand_in)),
            original.and_then(|it| it.trail.clone()),
        )
    });
    Ok(Document { is_feed: true, links, entries: entries.collect() })
}

fn with_first_items(json_feed: &str) -> serde_json::Result<String> {
    let mut fields: BTreeMap<String, Box<RawValue>> = serde_json::from_str(json_feed)?;
    if let Some(items) = fields.get_mut("items") {
        let all: Vec<&RawValue> = serde_json::from_str(items.get())?;
        *items = to_raw_value(&all[..all.len().min(MAX_ENTRIES)])?;
    }
    serde_json::to_string(&fields)
}

#[cfg(test)]
mod tests {
    use windrose_core::Content;

    use super::*;

    fn read(media_type: &str, bytes: impl Into<Vec<u8>>) -> Result<Document, String> {
        read_now(
            Payload { media_type: media_type.into(), bytes: bytes.into() },
            &"http://example.org/blog/feed".parse().unwrap(),
            &"http://example.org/".parse().unwrap(),
        )
    }

    fn texts(document: Result<Document, String>) -> Vec<String> {
        document.unwrap().entries.into_iter().map(|entry| entry.into_inbound().content.body().into()).collect()
    }

    #[test]
    fn a_feed_reads_the_same_however_it_is_saved_and_served() {
        let rss = |declared: &str| {
            format!(
                "{declared}<rss version='2.0'><channel><item><title>Café</title><link>post/1</link><pubDate>soon</pubDate>\r\n<description>&lt;p>a&amp;nbsp;&lt;b>b</description></item></channel></rss>"
            )
        };
        let latin1 = |text: String| encoding_rs::WINDOWS_1252.encode(&text).0.into_owned();
        let utf16 = format!("\u{feff}{}", rss("<?xml version='1.0' encoding='UTF-16'?>"))
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        for (media_type, bytes) in [
            ("text/html", rss("\u{feff}\r\n<?xml version='1.0'?>\n").into()),
            ("text/xml", latin1(rss("<?xml version='1.0' encoding='ISO-8859-1'?>"))),
            ("text/xml; charset=latin1", latin1(rss(""))),
            ("", utf16),
        ] {
            assert_eq!(texts(read(media_type, bytes)), ["Café\na\u{a0}b\nhttp://example.org/…/post/1"], "{media_type}");
        }
    }

    #[test]
    fn the_slips_of_real_feeds_are_borne() {
        for (item, text) in [
            (
                "<title>a</title><author>张三（a@example.org）</author><i:duration>４５分</i:duration><i:title>b</i:title>",
                "a",
            ),
            ("<title>AT&T</title><link>/?a=1&b=2</link>", "AT&T\nhttp://example.org/?a=1&b=2"),
            ("<title><![CDATA[It&#8217;s Vec<T> &amp; Caf&eacute;]]></title>", "It’s Vec<T> & Café"),
            (
                "<description><p>a <b>b</b></p></description><guid>http://example.org/1</guid>",
                "a b\nhttp://example.org/1",
            ),
            ("<title>a</title><enclosure url='http://example.org/a.ogg'/>", "a\nhttp://example.org/a.ogg"),
        ] {
            let feed = format!(
                "<rss xmlns:i='http://www.itunes.com/dtds/podcast-1.0.dtd'><channel><webMaster>张（a@b.example）</webMaster><item>{item}</item></channel></rss>"
            );
            assert_eq!(texts(read("text/xml", feed)), [text]);
        }
    }

    #[test]
    fn what_is_broken_or_hostile_is_refused() {
        let deep = format!("<feed><entry>{}</entry></feed>", "<a>".repeat(50_000));
        for (feed, cause) in [
            ("<feed><entry><id>1</id></entry>", "breaks off"),
            ("<!DOCTYPE feed [<!ENTITY a 'b'>]><feed/>", "entities"),
            (&deep, "nested"),
            ("", "valid"),
            ("<feed xmlns='http://purl.org/atom/ns#'><entry/></feed>", "format before"),
        ] {
            assert!(read("application/atom+xml", feed).err().unwrap().contains(cause), "{cause}");
        }
    }

    #[test]
    fn entries_past_the_limit_are_not_read() {
        let (items, objects) =
            ("<item><title>a</title></item><item/>".repeat(MAX_ENTRIES), r#"{"id":"a"},"#.repeat(MAX_ENTRIES));
        for feed in [
            format!("<rss><channel>{items}</channel></rss>"),
            format!(r#"{{"version":"https://jsonfeed.org/version/1","title":"t","items":[{objects}"no entry"]}}"#),
        ] {
            assert_eq!(read("", feed).unwrap().entries.len(), MAX_ENTRIES);
        }
    }

    #[test]
    fn an_entry_keeps_what_it_inherited() {
        let feed = "<feed xmlns='http://www.w3.org/2005/Atom' xmlns:g='urn:g' xml:base='/x/'><entry xml:lang='de'><id>1</id><g:p/></entry></feed>";
        let payload = read("", feed).unwrap().entries.remove(0).into_inbound().content.payload.unwrap();
        let whole = r#"<entry xml:base="http://example.org/x/" xmlns="http://www.w3.org/2005/Atom" xmlns:g="urn:g" xml:lang='de'><id>1</id><g:p/></entry>"#;
        assert_eq!(String::from_utf8(payload.bytes).unwrap(), whole);
    }

    #[test]
    fn nothing_of_a_feeds_own_address_reaches_its_readers() {
        let url: Url = "http://example.org/feeds/SECRET/atom?a=SECRET&b=SECRET".parse().unwrap();
        let remote: Url = "http://example.org/old/SECRET".parse().unwrap();
        let json = r#"{"version":"https://jsonfeed.org/version/1","title":"t","items":[{"id":"1","title":"t","url":"URL#e1"}]}"#;
        let encoded: String = url::form_urlencoded::byte_serialize(url.as_str().as_bytes()).collect();
        let own = url.as_str().replace('&', "&amp;");
        let atom = |base: &str, id: &str, href: &str| {
            let entry = format!("<entry><id>{id}</id><title>t</title><link href='{href}'/></entry>");
            format!("<feed xmlns='http://www.w3.org/2005/Atom' {base}><link rel='self' href='{own}'/>{entry}</feed>")
        };
        let rss = format!("<rss><channel><item><title>t</title><link>{own}#e1</link></item></channel></rss>");
        for (feed, link) in [
            (atom("", "1", "#e1"), "/…#e1"),
            (atom("", "", "post/1"), "/…/post/1"),
            (atom("xml:base='sub/'", "1", "../../1"), "/…/1"),
            (atom(&format!("xml:base='{own}'"), &format!("{own}#1"), "post"), "/…/post"),
            (atom("", "1", "/feeds/public"), "/feeds/public"),
            (atom("xml:base='/feeds/SECRET/atom'", &format!("See {own}."), "post"), "/…/post"),
            (atom("", &format!("https://other.example/?u={encoded}"), "/feeds/SECRET/atom#e1"), "/…#e1"),
            (atom("", &own.replace("http:", "https:"), "http://example.org/old/SECRET#e1"), "/…#e1"),
            (json.replace("URL", &url.as_str().replace('/', "\\/")), "/…#e1"),
            (rss, "/…#e1"),
        ] {
            let mut document =
                read_now(Payload { media_type: String::new(), bytes: feed.clone().into() }, &url, &remote).unwrap();
            assert!(document.links.topic.is_none_or(|topic| topic == url), "{feed}");
            let Content { text, key, payload, .. } = document.entries.remove(0).into_inbound().content;
            assert_eq!(text, format!("t\nhttp://example.org{link}"));
            let others = format!("{key:?} {:?}", payload.map(|payload| String::from_utf8(payload.bytes)));
            assert!(!others.contains("SECRET") && !others.contains("hidden"), "{others}");
        }
    }

    #[test]
    fn other_addresses_that_resemble_the_feeds_stay() {
        for link in
            ["http://example.org/blog/feedback", "http://example.org/blog/feed?p=1", "http://b.example/blog/feed"]
        {
            let feed = format!("<rss><channel><item><title>t</title><link>{link}</link></item></channel></rss>");
            assert_eq!(texts(read("", feed)), [format!("t\n{link}")]);
        }
    }

    #[test]
    fn a_feed_may_have_the_name_of_one_of_its_elements() {
        let url: Url = "http://example.org/feed".parse().unwrap();
        let feed = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><id>1</id><title>the /feed</title></entry></feed>";
        assert_eq!(
            texts(read_now(Payload { media_type: String::new(), bytes: feed.into() }, &url, &url)),
            ["the /feed"]
        );
    }

    #[test]
    fn an_entry_is_known_by_its_real_link() {
        let read = read("", "<rss><channel><item><title>t</title><link>post/1</link></item></channel></rss>");
        let version = Digest::of(&[b"http://example.org/blog/post/1", b"t", b""]);
        assert_eq!(read.unwrap().entries[0].version(), version);
    }

    #[test]
    fn only_known_entries_are_cut_out() {
        let first = without(b"<rss><channel><item>1</item><item>2</item></channel></rss>", &HashSet::new()).unwrap();
        let second = without(
            "\u{feff}<rss><channel><item>3</item> <item>1</item><item>2!</item></channel></rss>".as_bytes(),
            &first.entries,
        )
        .unwrap();
        assert_eq!(
            second.feed.unwrap(),
            "\u{feff}<rss><channel><item>3</item> <item>2!</item></channel></rss>".as_bytes()
        );
        assert!(without(b"<rss><channel><item>1</item></channel></rss>", &first.entries).unwrap().feed.is_none());
        assert!(without(b"<list><item>1</item></list>", &first.entries).is_none());
    }
}
