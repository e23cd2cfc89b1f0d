//! Somebody's text, with its web addresses as links.

use std::ops::Range;

use linkify::{LinkFinder, LinkKind};
use maud::{Markup, html};
use windrose_core::text::reorders;

/// Chinese and Japanese put no space after these.
const SENTENCE_MARKS: [char; 10] = ['。', '、', '，', '！', '？', '；', '：', '」', '』', '】'];
const CLOSING_QUOTES: [char; 5] = ['”', '’', '»', '…', '）'];

/// Shows the first bytes of a text. A link shows where it leads, and an address that is cut is no link.
pub(super) fn linked(text: &str, shown_bytes: usize) -> Markup {
    let mut pieces = Vec::new();
    let mut done = 0;
    for link in links_in(text).take_while(|link| link.end <= shown_bytes) {
        pieces.push((&text[done..link.start], &text[link.clone()]));
        done = link.end;
    }
    html! {
        @for (before, url) in pieces {
            (before) a href=(url) rel="noreferrer nofollow" dir="ltr" { (url) }
        }
        (text[done..shown_bytes])
        @if shown_bytes < text.len() { "…" }
    }
}

fn links_in(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut finder = LinkFinder::new();
    finder.kinds(&[LinkKind::Url]);
    finder.links(text).filter_map(|link| {
        let ends_it = |character| SENTENCE_MARKS.contains(&character) || reorders(character);
        let url = link
            .as_str()
            .split(ends_it)
            .next()?
            .trim_end_matches(CLOSING_QUOTES);
        let (scheme, rest) = url.split_once("://")?;
        let is_web = ["http", "https"]
            .iter()
            .any(|web| scheme.eq_ignore_ascii_case(web));
        (is_web && !rest.is_empty()).then(|| link.start()..link.start() + url.len())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_ends_where_a_reader_would_end_it() {
        for (text, links) in [
            (
                "See https://w.example/Rust_(language).",
                &["https://w.example/Rust_(language)"][..],
            ),
            ("(at https://a.example/x)", &["https://a.example/x"]),
            ("Go to HTTPS://a.example/x!", &["HTTPS://a.example/x"]),
            (
                "https://пример.рф/путь, “https://a.example/雪”",
                &["https://пример.рф/путь", "https://a.example/雪"],
            ),
            ("见https://a.example/x。谢谢", &["https://a.example/x"]),
            (
                "https://a.example/\u{202e}moc.knab",
                &["https://a.example/"],
            ),
            (
                "javascript://a.example/%0Aalert(1) ftp://a.example https://",
                &[],
            ),
        ] {
            let found: Vec<&str> = links_in(text).map(|link| &text[link]).collect();
            assert_eq!(found, links, "{text}");
        }
    }

    #[test]
    fn an_address_that_is_cut_is_no_link() {
        let text = "https://a.example https://bank.example.evil.example";
        let shown = linked(text, text.find(".evil").unwrap()).into_string();
        assert_eq!(shown.matches("<a ").count(), 1);
        assert!(shown.ends_with("</a> https://bank.example…"), "{shown}");
    }
}
