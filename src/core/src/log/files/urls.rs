//! The signed URLs of files. None is stored: each says, in encrypted form, which file it serves and for whom.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aws_lc_rs::aead::{AES_128_GCM_SIV, Aad, LessSafeKey, Nonce, UnboundKey};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode, utf8_percent_encode};
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::log::signing_key::SigningKey;
use crate::log::store::StoreError;
use crate::model::{FileInfo, SignedUrl, shorten_name};
use crate::policy::FileReader;
use crate::text::compile;

/// A file's URL has this path, then a token, a slash and the file's name.
pub const FILES_PATH: &str = "/files/";
/// A token has this prefix, which nobody else uses, and then 32 hexadecimal digits without which the rest is useless.
pub const TOKEN_PREFIX: &str = "wrurl_";

const TAG_BYTES: usize = 16;
/// No grant is longer, so nothing longer is decrypted.
const MAX_TOKEN_BYTES: usize = 8192;
const MAX_TOKEN_LINES: usize = 8;
/// A URL should fit a line or two of a terminal.
const MAX_NAME_BYTES: usize = 48;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// A terminal wraps a long URL, and a quotation puts marks before its lines.
const LINE_BREAK_PATTERN: &str = r"(?: ?\r?\n[> \t]*)";
static LINE_BREAK: LazyLock<Regex> = LazyLock::new(|| compile(LINE_BREAK_PATTERN));
/// People paste a token broken anywhere, and escaped or not.
static TOKEN_START: LazyLock<Regex> = LazyLock::new(|| {
    let letters = TOKEN_PREFIX.trim_end_matches('_').chars();
    let lead: String = letters
        .map(|letter| format!("{letter}{LINE_BREAK_PATTERN}?"))
        .collect();
    compile(&format!("{lead}(?:_|%5[Ff])"))
});
static WRITTEN_TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    compile(&format!(
        "^(?:{LINE_BREAK_PATTERN}?(?:[A-Za-z0-9_-]|%5[Ff]|%2[Dd]))+"
    ))
});

/// What a URL says. People keep URLs, so its serde form never changes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileGrant {
    /// The position of the event's cursor.
    pub(crate) position: u64,
    /// Which of its attachments is meant.
    pub(crate) index: usize,
    pub(crate) reader: FileReader,
}

/// Makes and reads signed URLs.
///
/// AES-GCM-SIV is safe with a fixed nonce: it shows only that two grants are equal. One reader thus always gets the same
/// URL for a file, and a feed's ETag stays the same.
pub(crate) struct FileUrls(LessSafeKey);

impl FileUrls {
    pub(crate) fn new(signing_key: &SigningKey) -> Result<Self, StoreError> {
        let secret = signing_key.mark("encryption", "file URLs");
        let key =
            UnboundKey::new(&AES_128_GCM_SIV, secret.as_bytes()).map_err(StoreError::failed)?;
        Ok(Self(LessSafeKey::new(key)))
    }

    /// `base` is the gateway's public URL, or is empty.
    pub(crate) fn sign(&self, base: &str, grant: &FileGrant, file: &FileInfo) -> Option<SignedUrl> {
        let mut bytes = postcard::to_stdvec(grant).ok()?;
        let sealed = self
            .0
            .seal_in_place_separate_tag(nonce(), Aad::empty(), &mut bytes);
        let tag = hex::encode(sealed.ok()?);
        let ciphertext = BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let name = url_name_of(file);
        let name = utf8_percent_encode(&name, ESCAPED);
        Some(SignedUrl(format!(
            "{base}{FILES_PATH}{TOKEN_PREFIX}{tag}{ciphertext}/{name}"
        )))
    }

    /// Gives nothing unless this site made the token.
    pub(crate) fn verify(&self, token: &[u8]) -> Option<FileGrant> {
        let encoded = token.strip_prefix(TOKEN_PREFIX.as_bytes())?;
        let (tag, ciphertext) = encoded.split_at_checked(2 * TAG_BYTES)?;
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(ciphertext).ok()?;
        bytes.extend(hex::decode(tag).ok()?);
        let grant = self
            .0
            .open_in_place(nonce(), Aad::empty(), &mut bytes)
            .ok()?;
        postcard::from_bytes(grant).ok()
    }

    /// Finds this site's tokens. Those of another site are other people's URLs like any.
    pub(crate) fn tokens_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        let starts: Vec<usize> = TOKEN_START
            .find_iter(text)
            .map(|lead| lead.start())
            .collect();
        let limits = starts.iter().skip(1).copied().chain([text.len()]);
        let token_at = |(start, limit): (&usize, usize)| {
            Some(*start..start + self.length_of_token(&text[*start..limit])?)
        };
        starts.iter().zip(limits).filter_map(token_at).collect()
    }

    /// The lines after a token may look like more of it, so each line's end is tried.
    fn length_of_token(&self, text: &[u8]) -> Option<usize> {
        let written = WRITTEN_TOKEN
            .find(&text[..text.len().min(MAX_TOKEN_BYTES)])?
            .as_bytes();
        let line_ends = LINE_BREAK
            .find_iter(written)
            .map(|line_break| line_break.start());
        line_ends
            .take(MAX_TOKEN_LINES)
            .chain([written.len()])
            .find(|end| {
                let joined = LINE_BREAK.replace_all(&written[..*end], b"");
                self.verify(&Cow::from(percent_decode(&joined))).is_some()
            })
    }

    /// Puts an ellipsis in the place of each of this site's tokens, and tells whether there was any.
    pub(crate) fn redact(&self, text: &mut String) -> bool {
        let tokens = self.tokens_in(text.as_bytes());
        for token in tokens.iter().rev() {
            text.replace_range(token.clone(), "…");
        }
        !tokens.is_empty()
    }
}

/// The last segment of a file's URL, before it is escaped. Chat clients tell a picture by its extension.
pub(crate) fn url_name_of(file: &FileInfo) -> String {
    shorten_name(&file.safe_name(), MAX_NAME_BYTES)
}

fn nonce() -> Nonce {
    Nonce::assume_unique_for_key([0; 12])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn urls(key: &[u8]) -> FileUrls {
        FileUrls::new(&SigningKey::new(key)).unwrap()
    }

    fn grant() -> FileGrant {
        FileGrant {
            position: 77,
            index: 1,
            reader: FileReader::Leg(5),
        }
    }

    fn url(urls: &FileUrls) -> String {
        let file = FileInfo::new(Some("my/scan é.pdf"), None);
        urls.sign("https://gw.example", &grant(), &file).unwrap().0
    }

    #[test]
    fn a_token_holds_only_unchanged_and_at_its_own_site() {
        let ours = urls(b"ours");
        let url = url(&ours);
        assert!(url.ends_with("/my_scan%20%C3%A9.pdf"), "{url}");
        let token = url.split('/').nth(4).unwrap().as_bytes();
        assert_eq!(ours.verify(token), Some(grant()));
        assert_eq!(urls(b"theirs").verify(token), None);
        for index in 0..token.len() {
            let mut changed = token.to_vec();
            changed[index] = if token[index] == b'0' { b'1' } else { b'0' };
            assert_eq!(ours.verify(&changed), None);
            assert_eq!(ours.verify(&token[..index]), None);
        }
    }

    #[test]
    fn a_token_is_taken_out_though_it_is_wrapped_or_escaped() {
        let ours = urls(b"ours");
        let url = url(&ours);
        let token = url.split('/').nth(4).unwrap();
        let wrapped = (1..token.len()).map(|at| format!("{}\r\n> {}", &token[..at], &token[at..]));
        for written in wrapped.chain([token.replace('_', "%5F"), format!("{token}\n{token}")]) {
            let mut text = format!("see {written}\nand more");
            ours.redact(&mut text);
            assert_eq!(text.replace("…\n…", "…"), "see …\nand more", "{written}");
        }
    }

    #[test]
    fn only_this_sites_tokens_are_taken_out_of_a_text() {
        let ours = urls(b"ours");
        let theirs = url(&urls(b"theirs"));
        let mut text = format!("wrurl_ {} and {theirs}", url(&ours));
        let expected =
            format!("wrurl_ https://gw.example/files/…/my_scan%20%C3%A9.pdf and {theirs}");
        ours.redact(&mut text);
        assert_eq!(text, expected);
    }
}
