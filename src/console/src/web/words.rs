//! Somebody's text, with its web addresses as links.

use std::iter::repeat_n;
use std::ops::Range;

use linkify::{LinkFinder, LinkKind};
use maud::{Markup, html};
use windrose_core::text::reorders;

/// These end an address, although no space follows them.
const SEPARATORS: [char; 10] = ['。', '、', '，', '；', '」', '』', '】', '”', '»', '…'];
/// An address may hold these, but does not end with one.
const TRAILING: [char; 10] = ['！', '？', '：', '’', '!', '?', '.', ',', ';', ':'];
/// The finder stops at these, although people leave them in addresses.
const UNESCAPED: [char; 7] = ['|', '"', '{', '}', '^', '`', '\\'];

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
    let is_separator = |character| SEPARATORS.contains(&character) || reorders(character);
    let mut finder = LinkFinder::new();
    finder.kinds(&[LinkKind::Url]);
    let mut next_start = 0;
    text.split_inclusive(is_separator).flat_map(move |piece| {
        let start = next_start;
        next_start += piece.len();
        let piece = piece.trim_end_matches(is_separator);
        let masked = with_ascii_hosts(piece);
        let found = finder.links(&masked).map(|link| link.start()..link.end());
        Vec::from_iter(found)
            .into_iter()
            .filter(|link| is_web_address(&piece[link.clone()]) && !is_cut(piece, link))
            .map(move |link| {
                let length = without_punctuation(&piece[link.clone()]).len();
                start + link.start..start + link.start + length
            })
    })
}

/// The finder refuses a top-level domain in another script, so it gets ASCII of the same length.
fn with_ascii_hosts(text: &str) -> String {
    let mut masked = String::with_capacity(text.len());
    let mut in_host = false;
    for character in text.chars() {
        in_host |= masked.ends_with("://");
        in_host &= character != '/' && !character.is_whitespace();
        if in_host && !character.is_ascii() && character.is_alphanumeric() {
            masked.extend(repeat_n('x', character.len_utf8()));
        } else {
            masked.push(character);
        }
    }
    masked
}

fn is_web_address(url: &str) -> bool {
    let (scheme, _) = url.split_once("://").unwrap_or_default();
    scheme.eq_ignore_ascii_case("http") || scheme.eq_ignore_ascii_case("https")
}

/// Whether more of the address seems to follow, unless what follows closes a quotation around it.
fn is_cut(text: &str, link: &Range<usize>) -> bool {
    let mut rest = text[link.end..]
        .chars()
        .take_while(|it| !it.is_whitespace());
    let before = text[..link.start].chars().next_back();
    let next = rest.next().filter(|next| UNESCAPED.contains(next));
    next.is_some() && next != before && rest.any(char::is_alphanumeric)
}

fn without_punctuation(url: &str) -> &str {
    let url = url.trim_end_matches(TRAILING);
    match url.find('）') {
        Some(closing) if !url[..closing].contains('（') => {
            url[..closing].trim_end_matches(TRAILING)
        }
        _ => url,
    }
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
            ("“see https://a.example/x!”", &["https://a.example/x"]),
            (
                "https://a.example/苹果（果），（https://b.example/y）好",
                &["https://a.example/苹果（果）", "https://b.example/y"],
            ),
            (
                "https://a.example/ラブ！サン！",
                &["https://a.example/ラブ！サン"],
            ),
            (
                "https://a.example/?q=up{job=\"a\"}&b=1 https://a.example/a|b",
                &[],
            ),
            (
                "{\"url\":\"https://a.example/x\",\"b\":1}",
                &["https://a.example/x"],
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
