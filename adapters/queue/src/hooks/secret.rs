//! A hook's secret: the ways to prove it, and keeping it out of events.

use aws_lc_rs::hmac;
use axum::http::header::{AUTHORIZATION, COOKIE, PROXY_AUTHORIZATION};
use axum::http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;
use windrose_core::log::SigningKey;
use windrose_core::model::Digest;
use windrose_core::runtime::Secret;

use crate::authorization::secret_in;

const MIN_BYTES: usize = 16;
const GITLAB_TOKEN: &str = "x-gitlab-token";
/// Each of these headers holds the body's HMAC-SHA256 in hexadecimal, after its prefix.
const SIGNATURES: [(&str, &str); 2] = [
    ("x-hub-signature-256", "sha256="),
    ("x-grafana-alerting-signature", ""),
];
const RESERVED_IN_URLS: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');
const REPLACEMENT: &str = "(secret)";

#[derive(Debug, thiserror::Error)]
#[error(
    "a hook's secret needs {MIN_BYTES} characters or more; make one with `echo wr_$(openssl rand -hex 24)`"
)]
pub struct WeakSecret;

pub fn check_hook_secret(secret: &Secret) -> Result<(), WeakSecret> {
    if secret.expose().trim().len() < MIN_BYTES {
        return Err(WeakSecret);
    }
    Ok(())
}

pub(super) struct HookSecret {
    /// Digests are compared, so that the time says nothing even of the length.
    digest: String,
    key: hmac::Key,
    spellings: Vec<String>,
}

impl HookSecret {
    pub(super) fn new(secret: &str) -> Self {
        let mut spellings = spellings_in_json(secret);
        spellings.push(utf8_percent_encode(secret, RESERVED_IN_URLS).to_string());
        spellings.push(secret.to_owned());
        spellings.dedup();
        Self {
            digest: digest_of(secret),
            key: hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()),
            spellings,
        }
    }

    /// `in_url` is the rest of the path, as it was sent.
    pub(super) fn is_in_url(&self, in_url: &str) -> bool {
        self.is(&percent_decode_str(in_url).decode_utf8_lossy())
    }

    pub(super) fn is_in_headers(&self, headers: &HeaderMap) -> bool {
        let bytes_of = |name: &str| headers.get(name).map(HeaderValue::as_bytes);
        let authorization = bytes_of(AUTHORIZATION.as_str()).and_then(secret_in);
        let token = bytes_of(GITLAB_TOKEN).and_then(|token| str::from_utf8(token).ok());
        let mut shown = [authorization.as_deref(), token].into_iter().flatten();
        shown.any(|shown| self.is(shown))
    }

    pub(super) fn has_signed(&self, headers: &HeaderMap, body: &[u8]) -> bool {
        signatures_in(headers).any(|signature| hmac::verify(&self.key, body, &signature).is_ok())
    }

    /// Some tools repeat the URL that they post to, as GitHub's ping does. `in_url` is how that spelled the secret.
    pub(super) fn remove_from(&self, mut text: String, in_url: Option<&str>) -> String {
        let as_sent = in_url.map(spellings_in_json).unwrap_or_default();
        for spelling in self.spellings.iter().chain(&as_sent) {
            if text.contains(spelling) {
                text = text.replace(spelling, REPLACEMENT);
            }
        }
        text
    }

    /// Gives the headers that a template may read. A proxy may have copied the URL into any of them.
    pub(super) fn harmless_headers(&self, headers: &HeaderMap, in_url: Option<&str>) -> HeaderMap {
        let mut harmless = HeaderMap::new();
        for (name, value) in headers {
            let is_proof = [AUTHORIZATION, PROXY_AUTHORIZATION, COOKIE].contains(name)
                || name == GITLAB_TOKEN
                || name.as_str().contains("signature");
            let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
            if !is_proof && let Ok(value) = self.remove_from(value, in_url).try_into() {
                harmless.append(name, value);
            }
        }
        harmless
    }

    fn is(&self, shown: &str) -> bool {
        SigningKey::is_same(&self.digest, &digest_of(shown))
    }
}

pub(super) fn signatures_in(headers: &HeaderMap) -> impl Iterator<Item = Vec<u8>> {
    SIGNATURES.into_iter().filter_map(|(name, prefix)| {
        let written = headers.get(name)?.to_str().ok()?;
        hex::decode(written.strip_prefix(prefix)?).ok()
    })
}

fn digest_of(secret: &str) -> String {
    Digest::of(&[secret.as_bytes()]).to_string()
}

/// PHP also escapes slashes, and Go and Rails escape what HTML reserves.
fn spellings_in_json(text: &str) -> Vec<String> {
    let quoted = Value::from(text).to_string();
    let usual = &quoted[1..quoted.len() - 1];
    let for_html = usual
        .replace('&', "\\u0026")
        .replace('<', "\\u003c")
        .replace('>', "\\u003e");
    let mut spellings = vec![usual.replace('/', "\\/"), for_html, usual.to_owned()];
    spellings.dedup();
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_removed_however_a_tool_spells_it() {
        let secret = HookSecret::new("01234567/89&ab+cdef");
        let in_url = "01234567%2f89&ab+cdef";
        assert!(secret.is_in_url(in_url) && !secret.is_in_url(""));
        for spelling in [
            in_url,
            "01234567/89&ab+cdef",
            r"01234567\/89&ab+cdef",
            r"01234567/89\u0026ab+cdef",
            "01234567%2F89%26ab%2Bcdef",
        ] {
            let cleaned = secret.remove_from(format!("/hooks/a/{spelling}."), Some(in_url));
            assert_eq!(cleaned, "/hooks/a/(secret).");
        }
    }
}
