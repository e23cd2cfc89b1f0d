//! Keeping a feed's own address from its readers: its path or its query is often the key to it.
//!
//! The feed is parsed as if it lay at a stand-in address of the same shape. Whatever was derived
//! from the address then shows the stand-in, and can be told from the links that the publisher
//! wrote out.

use url::{Position, Url, form_urlencoded};

const PLACEHOLDER: &str = "windrose-hidden";

pub(super) struct Mask {
    /// This stands in for the address that served the feed.
    pub(super) masked_url: Url,
    addresses: Vec<Address>,
}

struct Address {
    real: Url,
    masked_url: Url,
    /// These are the query, and each start of the path, as the stand-in has it and as it really is.
    /// The longest is first.
    parts: Vec<(String, String)>,
}

impl Mask {
    /// The `earlier` addresses led to `served`, by a redirect, a page or a link to older entries.
    pub(super) fn of(served: &Url, earlier: &[Url]) -> Self {
        let served = Address::of(served, 'a');
        let masked_url = served.masked_url.clone();
        let earlier = earlier
            .iter()
            .zip('b'..='z')
            .map(|(url, mark)| Address::of(url, mark));
        Self {
            masked_url,
            addresses: [served].into_iter().chain(earlier).collect(),
        }
    }

    /// Many feeds write out their own address, as their base or in their entries' ids.
    pub(super) fn apply(&self, document: &str) -> String {
        let mut masked = document.to_owned();
        for address in &self.addresses {
            masked = address.apply(masked);
        }
        masked
    }

    /// Puts the real addresses back, for the gateway's own use.
    pub(super) fn reveal(&self, text: &str) -> String {
        let mut revealed = text.to_owned();
        for (hidden, real) in self.parts() {
            revealed = revealed.replace(hidden, real);
        }
        revealed
    }

    /// Takes the stand-ins out, for readers.
    pub(super) fn elide(&self, text: &str) -> String {
        let mut elided = text.to_owned();
        for (hidden, _) in self.parts() {
            let elision = if hidden.starts_with('?') { "" } else { "/…" };
            elided = elided.replace(hidden, elision);
        }
        elided
    }

    pub(super) fn hides(url: &Url) -> bool {
        url.as_str().contains(PLACEHOLDER)
    }

    fn parts(&self) -> impl Iterator<Item = &(String, String)> {
        self.addresses.iter().flat_map(|address| &address.parts)
    }
}

impl Address {
    fn of(real: &Url, mark: char) -> Self {
        let placeholder = format!("{PLACEHOLDER}-{mark}");
        let mut hidden = String::new();
        let mut shown = String::new();
        let mut parts = Vec::new();
        for segment in real.path().split('/').skip(1) {
            hidden.push('/');
            shown.push('/');
            if !segment.is_empty() {
                hidden.push_str(&placeholder);
                shown.push_str(segment);
                parts.push((hidden.clone(), shown.clone()));
            }
        }
        let mut masked_url = real.clone();
        masked_url.set_path(&hidden);
        if let Some(query) = real.query().filter(|query| !query.is_empty()) {
            masked_url.set_query(Some(&placeholder));
            parts.push((format!("?{placeholder}"), format!("?{query}")));
        }
        parts.reverse();
        Self {
            real: real.clone(),
            masked_url,
            parts,
        }
    }

    fn apply(&self, mut document: String) -> String {
        let whole = Position::BeforePath..Position::AfterQuery;
        let query = Position::AfterPath..Position::AfterQuery;
        let path = Position::BeforePath..Position::AfterPath;
        for range in [whole, query, path] {
            let real = &self.real[range.clone()];
            let hidden = &self.masked_url[range];
            if real == hidden {
                continue;
            }
            for written in spellings_of(real) {
                document = self.replace(&document, &written, hidden);
            }
        }
        document
    }

    /// It leaves markup such as `</feed>`, and a URL that is another host's, that goes on, or that
    /// has a query of its own.
    fn replace(&self, text: &str, written: &str, replacement: &str) -> String {
        let is_in_a_name =
            |character: char| character.is_alphanumeric() || "-_~%".contains(character);
        let host = &self.real[Position::BeforeHost..Position::AfterPort];
        let encoded_host = host.replace(':', "%3A");
        let mut pieces = text.split(written);
        let mut replaced = pieces.next().unwrap_or_default().to_owned();
        for after in pieces {
            let starts_value = replaced.ends_with(['"', '\'', '>']);
            let starts_here =
                starts_value || replaced.ends_with(host) || replaced.ends_with(&encoded_host);
            // A full stop may end a sentence.
            let next = after.strip_prefix('.').unwrap_or(after);
            let goes_on = next.starts_with(is_in_a_name)
                || after.starts_with(['/', '?'])
                || after.starts_with("\\/");
            replaced.push_str(if starts_here && !goes_on {
                replacement
            } else {
                written
            });
            replaced.push_str(after);
        }
        replaced
    }
}

/// Returns the part as it is, and as XML, JSON and another URL's query have it.
fn spellings_of(part: &str) -> Vec<String> {
    let in_json = part.replace('/', "\\/");
    let mut spellings = vec![
        part.to_owned(),
        part.replace('&', "&amp;"),
        part.replace('&', "&#038;"),
        in_json.replace('&', "\\u0026"),
        in_json,
        form_urlencoded::byte_serialize(part.as_bytes()).collect(),
    ];
    spellings.sort();
    spellings.dedup();
    spellings
}
