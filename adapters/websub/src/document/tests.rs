use windrose_core::model::Content;

use super::*;

fn read(media_type: &str, bytes: impl Into<Vec<u8>>) -> Result<Document, DocumentError> {
    read_now(
        Payload {
            media_type: media_type.into(),
            bytes: bytes.into(),
        },
        &"http://example.org/blog/feed".parse().unwrap(),
        &["http://example.org/".parse().unwrap()],
    )
}

fn texts(document: Result<Document, DocumentError>) -> Vec<String> {
    document
        .unwrap()
        .entries
        .into_iter()
        .map(|entry| {
            entry
                .into_inbound(Digest::of(&[]), "")
                .content
                .body()
                .into()
        })
        .collect()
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
        (
            "text/html",
            rss("\u{feff}\r\n<?xml version='1.0'?>\n").into(),
        ),
        (
            "text/xml",
            latin1(rss("<?xml version='1.0' encoding='ISO-8859-1'?>")),
        ),
        ("text/xml; charset=latin1", latin1(rss(""))),
        ("", utf16),
    ] {
        assert_eq!(
            texts(read(media_type, bytes)),
            ["Café\na\u{a0}b\nhttp://example.org/…/post/1"],
            "{media_type}"
        );
    }
}

#[test]
fn the_slips_of_real_feeds_are_borne() {
    for (item, text) in [
        (
            "<title>a</title><author>张三（a@example.org）</author><i:duration>４５分</i:duration><i:title>b</i:title>",
            "a",
        ),
        (
            "<title>AT&T</title><link>/?a=1&b=2</link>",
            "AT&T\nhttp://example.org/?a=1&b=2",
        ),
        (
            "<title><![CDATA[It&#8217;s Vec<T> &amp; Caf&eacute;]]></title>",
            "It’s Vec<T> & Café",
        ),
        (
            "<description><p>a <b>b</b></p></description><guid>http://example.org/1</guid>",
            "a b\nhttp://example.org/1",
        ),
        (
            "<title>a</title><enclosure url='http://example.org/a.ogg'/>",
            "a\nhttp://example.org/a.ogg",
        ),
    ] {
        let feed = format!(
            "<rss xmlns:i='http://www.itunes.com/dtds/podcast-1.0.dtd'><channel><webMaster>张（a@b.example）</webMaster><item>{item}</item></channel></rss>"
        );
        assert_eq!(texts(read("text/xml", feed)), [text]);
    }
}

#[test]
fn one_odd_entry_is_read_and_blocks_no_other() {
    let deep = format!(
        "<summary type='xhtml'>{}deep</summary>",
        "<div>".repeat(50_000)
    );
    for (odd, text) in [
        (
            "<content type='application/xml'><a><b>1</b></a></content>",
            "<a><b>1</b></a>",
        ),
        (
            "<title type='HTML '>&lt;b>a</title><content type='odd'>b</content>",
            "b",
        ),
        (
            "<title>a</title><content type='image/png'>AAAA</content>",
            "a",
        ),
        (
            "<title>a</title><content src='/b.pdf'> </content>",
            "a\nhttp://example.org/b.pdf",
        ),
        (
            "<content type='xhtml'><div>a<br>b &amp; c</div></content>",
            "a\nb & c",
        ),
        (
            "<title>a<content>b</content>",
            "[This entry is not valid. What can be read of it follows.]",
        ),
        (&deep, "deep"),
    ] {
        let feed = format!("<feed><entry>{odd}</entry><entry><title>next</title></entry></feed>");
        let texts = texts(read("", feed));
        assert!(
            texts[0].contains(text) && texts[1] == "next",
            "{odd:.80}: {texts:?}"
        );
    }
    let json = r#"{"version":"https://jsonfeed.org/version/1.1","items":[
        {"id":12345678901234567890123,"content_text":"a","tags":"x","attachments":[{"url":"/a.ogg"}]}]}"#;
    let Content { key, text, .. } = read("", json)
        .unwrap()
        .entries
        .remove(0)
        .into_inbound(Digest::of(&[]), "")
        .content;
    assert_eq!(
        (key.unwrap(), text),
        (
            "12345678901234567890123".into(),
            "a\nhttp://example.org/a.ogg".into()
        )
    );
}

#[test]
fn old_formats_and_extensions_are_read() {
    let rss = |item: &str| format!("<rss><channel><item>{item}</item></channel></rss>");
    let rdf = |namespace: &str, item: &str| {
        format!("<rdf:RDF xmlns='{namespace}'><channel/><item>{item}</item></rdf:RDF>")
    };
    let atom_03 = "<feed xmlns='http://purl.org/atom/ns#'><entry><title mode='base64'>YQ==</title>\
        <content type='text/html' mode='escaped'>&lt;p>b</content></entry></feed>";
    let youtube = "<feed><entry><title>a</title><media:group><media:description>b\nc</media:description></media:group></entry></feed>";
    for (feed, text) in [
        (atom_03.into(), "a\nb"),
        (youtube.into(), "a\nb\nc"),
        (
            rdf(
                "http://my.netscape.com/rdf/simple/0.9/",
                "<title>a</title><link>/1</link>",
            ),
            "a\nhttp://example.org/1",
        ),
        (
            rdf("http://purl.org/rss/1.0/", "<title>no link</title>"),
            "no link",
        ),
        (
            rss("<link>/1</link><enclosure url='/1.ogg'/>"),
            "http://example.org/1\nhttp://example.org/1.ogg",
        ),
        (
            rss(
                "<link>http://b.example/p/1</link><description>&lt;a href='2'>b&lt;/a></description>",
            ),
            "b <http://b.example/p/2>\nhttp://b.example/p/1",
        ),
    ] {
        assert_eq!(texts(read("", feed)), [text]);
    }
}

#[test]
fn what_is_broken_or_hostile_is_refused() {
    for (feed, cause) in [
        ("<feed><entry><id>1</id></entry>", "breaks off"),
        ("<!DOCTYPE feed [<!ENTITY a 'b'>]><feed/>", "entities"),
        ("", "valid"),
    ] {
        assert!(
            read("application/atom+xml", feed)
                .err()
                .unwrap()
                .to_string()
                .contains(cause),
            "{cause}"
        );
    }
}

#[test]
fn entries_past_the_limit_are_not_read() {
    let items = "<item><title>a</title></item><item/>".repeat(MAX_ENTRIES);
    let objects = r#"{"id":"a"},"#.repeat(MAX_ENTRIES);
    for feed in [
        format!("<rss><channel>{items}</channel></rss>"),
        format!(
            r#"{{"version":"https://jsonfeed.org/version/1","title":"t","items":[{objects}"no entry"]}}"#
        ),
    ] {
        assert_eq!(read("", feed).unwrap().entries.len(), MAX_ENTRIES);
    }
}

#[test]
fn an_entry_keeps_what_it_inherited() {
    let feed = "<feed xmlns='http://www.w3.org/2005/Atom' xmlns:g='urn:g' xml:base='/x/'><entry xml:lang='de'><id>1</id><g:p/></entry></feed>";
    let payload = read("", feed)
        .unwrap()
        .entries
        .remove(0)
        .into_inbound(Digest::of(&[]), "")
        .content
        .payload
        .unwrap();
    let whole = r#"<entry xml:base="http://example.org/x/" xmlns="http://www.w3.org/2005/Atom" xmlns:g="urn:g" xml:lang='de'><id>1</id><g:p/></entry>"#;
    assert_eq!(String::from_utf8(payload.bytes).unwrap(), whole);
}

#[test]
fn nothing_of_a_feeds_own_address_reaches_its_readers() {
    let url: Url = "http://example.org/feeds/SECRET/atom?a=SECRET&b=SECRET"
        .parse()
        .unwrap();
    let remote: Url = "http://example.org/old/SECRET".parse().unwrap();
    let json = r#"{"version":"https://jsonfeed.org/version/1","title":"t","items":[{"id":"1","title":"t","url":"URL#e1"}]}"#;
    let encoded: String = url::form_urlencoded::byte_serialize(url.as_str().as_bytes()).collect();
    let own = url.as_str().replace('&', "&amp;");
    let atom = |base: &str, id: &str, href: &str| {
        let entry = format!("<entry><id>{id}</id><title>t</title><link href='{href}'/></entry>");
        format!(
            "<feed xmlns='http://www.w3.org/2005/Atom' {base}><link rel='self' href='{own}'/>{entry}</feed>"
        )
    };
    let rss =
        format!("<rss><channel><item><title>t</title><link>{own}#e1</link></item></channel></rss>");
    for (feed, link) in [
        (atom("", "1", "#e1"), "/…#e1"),
        (atom("", "", "post/1"), "/…/post/1"),
        (atom("xml:base='sub/'", "1", "../../1"), "/…/1"),
        (
            atom(&format!("xml:base='{own}'"), &format!("{own}#1"), "post"),
            "/…/post",
        ),
        (atom("", "1", "/feeds/public"), "/feeds/public"),
        (
            atom(
                "xml:base='/feeds/SECRET/atom'",
                &format!("See {own}."),
                "post",
            ),
            "/…/post",
        ),
        (
            atom(
                "",
                &format!("https://other.example/?u={encoded}"),
                "/feeds/SECRET/atom#e1",
            ),
            "/…#e1",
        ),
        (
            atom(
                "",
                &own.replace("http:", "https:"),
                "http://example.org/old/SECRET#e1",
            ),
            "/…#e1",
        ),
        (
            json.replace("URL", &url.as_str().replace('/', "\\/")),
            "/…#e1",
        ),
        (rss, "/…#e1"),
    ] {
        let mut document = read_now(
            Payload {
                media_type: String::new(),
                bytes: feed.clone().into(),
            },
            &url,
            std::slice::from_ref(&remote),
        )
        .unwrap();
        assert!(
            document.links.topic.is_none_or(|topic| topic == url),
            "{feed}"
        );
        let Content {
            text, key, payload, ..
        } = document
            .entries
            .remove(0)
            .into_inbound(Digest::of(&[]), "")
            .content;
        assert_eq!(text, format!("t\nhttp://example.org{link}"));
        let others = format!(
            "{key:?} {:?}",
            payload.map(|payload| String::from_utf8(payload.bytes))
        );
        assert!(
            !others.contains("SECRET") && !others.contains("hidden"),
            "{others}"
        );
    }
}

#[test]
fn other_addresses_that_resemble_the_feeds_stay() {
    for link in [
        "http://example.org/blog/feedback",
        "http://example.org/blog/feed?p=1",
        "http://b.example/blog/feed",
    ] {
        let feed = format!(
            "<rss><channel><item><title>t</title><link>{link}</link></item></channel></rss>"
        );
        assert_eq!(texts(read("", feed)), [format!("t\n{link}")]);
    }
}

#[test]
fn a_feed_may_have_the_name_of_one_of_its_elements() {
    let url: Url = "http://example.org/feed".parse().unwrap();
    let feed = "<feed xmlns='http://www.w3.org/2005/Atom'><entry><id>1</id><title>the /feed</title></entry></feed>";
    assert_eq!(
        texts(read_now(
            Payload {
                media_type: String::new(),
                bytes: feed.into()
            },
            &url,
            &[]
        )),
        ["the /feed"]
    );
}

#[test]
fn an_entry_is_known_by_its_real_link() {
    let read = read(
        "",
        "<rss><channel><item><title>t</title><link>post/1</link></item></channel></rss>",
    );
    let version = Digest::of(&[b"http://example.org/blog/post/1", b"t", b""]);
    assert_eq!(read.unwrap().entries[0].digest_in_format_1(), version);
}

#[test]
fn only_known_entries_are_cut_out() {
    let first = without(
        b"<rss><channel><item>1</item><item>2</item></channel></rss>",
        &HashSet::new(),
    )
    .unwrap();
    let second = without(
        "\u{feff}<rss><channel><item>3</item> <item>1</item><item>2!</item></channel></rss>"
            .as_bytes(),
        &first.entries,
    )
    .unwrap();
    assert_eq!(
        second.feed.unwrap(),
        "\u{feff}<rss><channel><item>3</item> <item>2!</item></channel></rss>".as_bytes()
    );
    assert!(
        without(
            b"<rss><channel><item>1</item></channel></rss>",
            &first.entries
        )
        .unwrap()
        .feed
        .is_none()
    );
    assert!(without(b"<list><item>1</item></list>", &first.entries).is_none());
}

#[test]
fn each_formats_files_become_attachments() {
    let content_of = |feed: String| {
        let entry = read("", feed).unwrap().entries.remove(0);
        entry.into_inbound(Digest::of(&[]), "").content
    };
    let rss =
        |item: &str| format!("<rss><channel><item><title>a</title>{item}</item></channel></rss>");
    let url = "http://example.org/1.ogg";
    let plain = serde_json::json!([{"name": "1.ogg", "type": "audio/x", "size": 7, "url": url}]);
    let enclosure = "<enclosure url='/1.ogg' type='audio/x' length='7'/>";
    let media = "<m:group><m:content url='/1.ogg' type='audio/x' fileSize='7'/></m:group>";
    let atom = "<feed><entry><title>a</title><link rel='enclosure' href='/1.ogg' type='audio/x' length='7'/></entry></feed>";
    let json = r#"{"version": "https://jsonfeed.org/version/1.1", "items": [{"id": "1", "title": "a",
        "attachments": [{"url": "/1.ogg", "mime_type": "audio/x", "size_in_bytes": 7}, {"url": "javascript:x"}]}]}"#;
    let with_url = format!("a\n{url}");
    for (feed, text) in [
        (rss(enclosure), &*with_url),
        (rss(&format!("{media}{enclosure}")), &with_url),
        (rss(media), "a"),
        (atom.into(), &with_url),
        (json.into(), &with_url),
    ] {
        let content = content_of(feed);
        assert_eq!(serde_json::json!(content.attachments), plain);
        assert_eq!(content.text, text);
    }

    let beside_feed = content_of(rss("<enclosure url='1.ogg' length='0'/>"));
    assert_eq!(
        serde_json::json!(beside_feed.attachments),
        serde_json::json!([{"name": "1.ogg", "type": "audio/ogg"}])
    );
}
