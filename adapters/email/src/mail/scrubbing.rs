//! Keeping the gateway's tokens out of what others read.
//!
//! A token is known by what leads up to it. Mail programs and link rewriters change both on the way, so each character
//! is matched in every spelling that a reader could undo.

use std::ops::Range;
use std::sync::LazyLock;

use mail_parser::decoders::base64::base64_decode;
use regex::bytes::Regex;

use crate::local::Purpose;
use crate::tokens::LEAST_DIGITS;

/// Beside the prefixes of addresses: the links to our pages, and the API's tokens.
const OTHER_LEADS: [&str; 3] = ["/mail/confirm/", "/mail/unsubscribe/", "wr_"];
/// A line may be broken anywhere, by quoted-printable or by wrapping and quoting.
const LINE_BREAK: &str = r"(?:[ =]?\r?\n[> \t]*)?";

/// Its group is the token.
static SPELLED: LazyLock<Regex> = LazyLock::new(|| {
    let leads = Purpose::ALL.map(Purpose::prefix).into_iter().chain(OTHER_LEADS);
    let leads = Vec::from_iter(leads.map(spellings_of_text)).join("|");
    let digit = Vec::from_iter("0123456789abcdef".bytes().map(spellings_of)).join("|");
    // Past the least length a line's end ends the token, so that the next line keeps its first word.
    let token = format!("(?:{LINE_BREAK}(?:{digit})){{{LEAST_DIGITS}}}(?:{digit})*");
    compile(&format!("(?i-u)(?:{leads})({token})"))
});

/// Some rewriters wrap a link in base64, where `http` reads so.
static WRAPPED_LINK: LazyLock<Regex> = LazyLock::new(|| compile("aHR0c[A-Za-z0-9+/_-]+"));

#[expect(clippy::expect_used, reason = "The patterns are made of constants, and the tests compile them.")]
fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

fn spellings_of_text(text: &str) -> String {
    Vec::from_iter(text.bytes().map(|byte| format!("(?:{})", spellings_of(byte)))).join(LINE_BREAK)
}

/// Itself; percent-encoded any number of times; in quoted-printable; as an HTML entity; and as Proofpoint writes it.
fn spellings_of(byte: u8) -> String {
    let upper = byte.to_ascii_uppercase();
    let hex = format!("(?:{byte:02x}|{upper:02x})");
    let common = format!(r"\x{byte:02x}|[%=*-](?:25)*{hex}|&#x0*{hex};|&#0*(?:{byte}|{upper});");
    match byte {
        b'/' => format!(r"{common}|_|\\/"),
        _ => common,
    }
}

/// In order, and none overlaps another.
fn tokens_in(text: &[u8]) -> Vec<Range<usize>> {
    let spelled = SPELLED.captures_iter(text).filter_map(|found| found.get(1));
    let wrapped = WRAPPED_LINK.find_iter(text).filter(|found| wraps_token(found.as_bytes()));
    let mut tokens: Vec<Range<usize>> = spelled.chain(wrapped).map(|found| found.range()).collect();
    tokens.sort_by_key(|token| token.start);
    tokens.dedup_by(|later, earlier| {
        let overlaps = later.start < earlier.end;
        if overlaps {
            earlier.end = earlier.end.max(later.end);
        }
        overlaps
    });
    tokens
}

fn wraps_token(encoded: &[u8]) -> bool {
    let to_standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let padded: Vec<u8> = encoded.iter().map(to_standard).chain(*b"==").collect();
    base64_decode(&padded).is_some_and(|link| SPELLED.is_match(&link))
}

pub(crate) fn holds_token(bytes: &[u8]) -> bool {
    SPELLED.is_match(bytes) || WRAPPED_LINK.find_iter(bytes).any(|found| wraps_token(found.as_bytes()))
}

/// For text that others will read.
pub(crate) fn without_tokens(text: &str) -> String {
    let mut cleaned = String::new();
    let mut copied = 0;
    // A token is ASCII, so it starts and ends between characters.
    for token in tokens_in(text.as_bytes()) {
        cleaned.push_str(&text[copied..token.start]);
        cleaned.push('…');
        copied = token.end;
    }
    cleaned + &text[copied..]
}

#[cfg(test)]
mod tests {
    use base64::prelude::*;

    use super::*;

    const DIGITS: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn tokens_are_taken_out_of_text_and_other_digits_stay() {
        let others = format!("--{DIGITS} post--abc https://x/post/{DIGITS}");
        let text = format!("To: POST--{DIGITS}@x, https://x/mail/confirm/{DIGITS}. {others}");
        assert_eq!(without_tokens(&text), format!("To: POST--…@x, https://x/mail/confirm/…. {others}"));
        assert_eq!(without_tokens(&format!("Return-Path: <bounce--{DIGITS}@x>")), "Return-Path: <bounce--…@x>");
        assert_eq!(without_tokens(&format!("Bearer wr_{DIGITS}\nadded")), "Bearer wr_…\nadded");
    }

    #[test]
    fn a_token_is_found_however_it_was_rewritten() {
        let link = format!("https://x/mail/confirm/{DIGITS}");
        let (start, end) = link.split_at(40);
        for rewritten in [
            link.replace('/', "%2F"),
            link.replace('/', "%252f"),
            link.bytes().map(|byte| format!("%{byte:02X}")).collect(),
            link.replace('/', "_"),
            link.replace('/', "&#x2F;"),
            link.replace('/', "\\/"),
            format!("mailto%3Aconfirm%2D%2D{DIGITS}%40x"),
            format!("confirm-2D-2D{DIGITS}-40x"),
            format!("{start}=\r\n{end}"),
            format!("> {start}\n> {end}"),
            BASE64_URL_SAFE_NO_PAD.encode(&link),
            BASE64_URL_SAFE_NO_PAD.encode(link.replace("//x", "//xy")),
            BASE64_URL_SAFE_NO_PAD.encode(link.replace("//x", "//xyz")),
        ] {
            let text = format!("é https://safe.example/?url={rewritten}&data=1");
            let cleaned = without_tokens(&text);
            assert!(holds_token(text.as_bytes()), "{text}");
            assert!(cleaned.ends_with("&data=1") && text.len() - cleaned.len() >= 29, "{cleaned}");
        }
        assert!(!holds_token(BASE64_STANDARD.encode("https://example.org/mail/confirm/").as_bytes()));
    }
}
