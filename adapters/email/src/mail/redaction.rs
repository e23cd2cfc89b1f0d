//! Keeping the gateway's tokens out of what others read.
//!
//! A token is known by what leads up to it. Mail programs and link rewriters change both on the
//! way, so lines are joined, base64 is decoded, and each character is matched in every spelling
//! that a reader could undo.

use std::ops::Range;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex::bytes::Regex;
use windrose_core::log::FILE_TOKEN_PREFIX;

use super::compile;
use crate::local::Purpose;
use crate::tokens::LEAST_DIGITS;

/// Beside the prefixes of addresses, these lead up to a token: in the links to our pages, in the
/// API's tokens, and in the URLs of files.
const OTHER_LEADS: [&str; 4] = [
    "/mail/confirm/",
    "/mail/unsubscribe/",
    "wr_",
    FILE_TOKEN_PREFIX,
];
/// The search copies what it reads, so a long text is searched a window at a time.
const WINDOW_BYTES: usize = 256 * 1024;
/// Windows overlap by far more than any spelling of a token takes.
const OVERLAP_BYTES: usize = 8 * 1024;

/// Its group is the start of the token, which is enough to make the rest useless.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let leads = Purpose::ALL
        .map(Purpose::prefix)
        .into_iter()
        .chain(OTHER_LEADS);
    let leads: Vec<String> = leads.map(spellings_of_text).collect();
    let leads = leads.join("|");
    let digits: Vec<String> = "0123456789abcdef".bytes().map(spellings_of).collect();
    let digit = digits.join("|");
    compile(&format!("(?i-u)(?:{leads})((?:{digit}){{{LEAST_DIGITS}}})"))
});

/// A line may be broken anywhere, by quoted-printable or by wrapping and quoting.
static LINE_BREAK: LazyLock<Regex> = LazyLock::new(|| compile(r"[ =]?\r?\n[> \t]*"));
/// This matches a run in either alphabet that is long enough to hold a token.
static BASE64: LazyLock<Regex> = LazyLock::new(|| compile("[A-Za-z0-9+/_-]{44,}"));

fn spellings_of_text(text: &str) -> String {
    let group = |byte| format!("(?:{})", spellings_of(byte));
    text.bytes().map(group).collect()
}

/// The pattern matches the byte itself; percent-encoded any number of times; in quoted-printable;
/// as an HTML entity; and as Proofpoint writes it.
fn spellings_of(byte: u8) -> String {
    let upper = byte.to_ascii_uppercase();
    let hex = format!("(?:{byte:02x}|{upper:02x})");
    let common = format!(r"\x{byte:02x}|[%=*-](?:25)*{hex}|&#x0*{hex};|&#0*(?:{byte}|{upper});");
    match byte {
        b'/' => format!(r"{common}|_|\\/"),
        _ => common,
    }
}

fn spelled_tokens(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    TOKEN
        .captures_iter(text)
        .filter_map(|found| Some(found.get(1)?.range()))
}

fn encoded_tokens(text: &[u8]) -> Vec<Range<usize>> {
    let to_standard = |byte: &u8| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => *other,
    };
    let mut tokens = Vec::new();
    for run in BASE64.find_iter(text) {
        // Other letters may stand before the encoded ones, so each of the four alignments is tried.
        for start in run.start()..run.start() + 4 {
            let mut encoded: Vec<u8> = text[start..run.end()].iter().map(to_standard).collect();
            encoded.resize(encoded.len().next_multiple_of(4), b'A');
            let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
            let in_text = |offset: usize| (start + (offset * 4).div_ceil(3)).min(run.end());
            tokens.extend(
                spelled_tokens(&decoded).map(|token| in_text(token.start)..in_text(token.end)),
            );
        }
    }
    tokens
}

/// The tokens are in the order of their starts.
fn tokens_in(text: &[u8]) -> Vec<Range<usize>> {
    let joined = LINE_BREAK.replace_all(text, b"");
    let mut tokens = encoded_tokens(&joined);
    tokens.extend(spelled_tokens(&joined));
    if tokens.is_empty() {
        return tokens;
    }
    tokens.sort_by_key(|token| token.start);

    // Each entry says how many bytes had been taken out before an offset in `joined`.
    let mut removals = vec![(0, 0)];
    let mut removed = 0;
    for line_break in LINE_BREAK.find_iter(text) {
        removed += line_break.len();
        removals.push((line_break.end() - removed, removed));
    }
    let in_text = |offset: usize| {
        let following = removals.partition_point(|(start, _)| *start <= offset);
        let (_, removed_before) = removals[following - 1];
        offset + removed_before
    };
    tokens
        .into_iter()
        .map(|token| in_text(token.start)..in_text(token.end - 1) + 1)
        .collect()
}

pub(crate) fn holds_token(bytes: &[u8]) -> bool {
    // Every spelling is printable ASCII, of which a binary file has few runs that are long enough.
    bytes
        .split(|byte| !matches!(byte, b' '..=b'~' | b'\t' | b'\r' | b'\n'))
        .filter(|run| run.len() >= LEAST_DIGITS)
        .flat_map(windows_of)
        .any(|window| !tokens_in(window).is_empty())
}

fn windows_of(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..text.len())
        .step_by(WINDOW_BYTES)
        .map(|start| &text[start..text.len().min(start + WINDOW_BYTES + OVERLAP_BYTES)])
}

/// Takes the tokens out of text that others will read.
pub(crate) fn without_tokens(text: &str) -> String {
    let mut cleaned = String::new();
    let mut copied = 0;
    // A token is ASCII, so it starts and ends between characters.
    for token in tokens_in(text.as_bytes()) {
        if token.start >= copied {
            cleaned.push_str(&text[copied..token.start]);
            cleaned.push('…');
        }
        let further_digits = text[token.end..]
            .bytes()
            .take_while(u8::is_ascii_hexdigit)
            .count();
        copied = copied.max(token.end + further_digits);
    }
    cleaned + &text[copied..]
}

/// Spoils the tokens in a mail, and leaves its lines and its encodings as they are.
pub(super) fn with_tokens_overwritten(mail: &[u8]) -> Vec<u8> {
    let mut cleaned = mail.to_vec();
    for token in tokens_in(mail) {
        let spelled = cleaned[token].iter_mut();
        for byte in spelled.filter(|byte| byte.is_ascii_alphanumeric()) {
            *byte = b'x';
        }
    }
    cleaned
}

#[cfg(test)]
mod tests {
    use base64::prelude::BASE64_URL_SAFE_NO_PAD;

    use super::*;

    const DIGITS: &str = "0123456789abcdef0123456789abcdef";

    #[test]
    fn tokens_are_taken_out_of_text_and_other_digits_stay() {
        let others = format!("--{DIGITS} post--abc https://x/post/{DIGITS}");
        let text = format!("To: POST--{DIGITS}@x, https://x/mail/confirm/{DIGITS}. {others}");
        assert_eq!(
            without_tokens(&text),
            format!("To: POST--…@x, https://x/mail/confirm/…. {others}")
        );
        assert_eq!(
            without_tokens(&format!("Return-Path: <bounce--{DIGITS}@x>")),
            "Return-Path: <bounce--…@x>"
        );
        assert_eq!(
            without_tokens(&format!("Bearer wr_{DIGITS}\nadded")),
            "Bearer wr_…\nadded"
        );
    }

    #[test]
    fn a_files_token_is_found_between_binary_bytes_and_across_windows() {
        let url = format!("https%3A%2F%2Fx%2Ffiles%2Fwrurl%5F{DIGITS}QUJD%2Fa.pdf");
        assert!(holds_token(&[b"\0\xff", url.as_bytes(), b"\0"].concat()));
        let padding = ".".repeat(WINDOW_BYTES - url.len() / 2);
        assert!(holds_token(format!("{padding}{url}").as_bytes()));
        assert!(!without_tokens(&url).contains(DIGITS));
    }

    #[test]
    fn a_token_is_found_however_it_was_rewritten() {
        let link = format!("https://x/mail/confirm/{DIGITS}");
        for rewritten in [
            link.replace('/', "%2F"),
            link.replace('/', "%252f"),
            link.bytes().map(|byte| format!("%{byte:02X}")).collect(),
            link.replace('/', "_"),
            link.replace('/', "&#x2F;"),
            link.replace('/', "\\/"),
            format!("mailto%3Aconfirm%2D%2D{DIGITS}%40x"),
            format!("confirm-2D-2D{DIGITS}-40x"),
            BASE64_URL_SAFE_NO_PAD.encode(&link),
            format!(
                "r/{}",
                BASE64_URL_SAFE_NO_PAD.encode(link.replace("//x", "//xy"))
            ),
            BASE64_STANDARD.encode(format!("{{\"url\":\"{link}\"}}")),
        ] {
            for (index, line_break) in
                (1..rewritten.len()).flat_map(|index| [(index, "=\r\n"), (index, "\n> ")])
            {
                let (start, end) = rewritten.split_at(index);
                let text = format!("é\nhttps://safe.example/?url={start}{line_break}{end}&x=1");
                let cleaned = without_tokens(&text);
                assert!(
                    cleaned.ends_with("&x=1") && text.len() - cleaned.len() >= 29,
                    "{cleaned}"
                );
            }
        }
        assert!(!holds_token(
            BASE64_STANDARD
                .encode("https://example.org/mail/confirm/ is the page")
                .as_bytes()
        ));
    }
}
