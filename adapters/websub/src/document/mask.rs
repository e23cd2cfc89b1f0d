//! Keeping a feed's own address from its readers: its path or its query is often the key to it.
//!
//! The feed is parsed as if it lay at a stand-in address of the same shape. Whatever was derived from the address then
//! shows the stand-in, and can be told from what the publisher wrote out.

use url::{Position, Url};

const PLACEHOLDER: &str = "windrose-hidden";

pub(super) struct Mask {
    real: Url,
    pub(super) stand_in: Url,
    /// Each start of the stand-in, beside the real one. The longest is first.
    prefixes: Vec<(String, String)>,
}

impl Mask {
    pub(super) fn of(real: &Url) -> Self {
        let mut real = real.clone();
        real.set_fragment(None);
        let mut hidden = real[..Position::BeforePath].to_owned();
        let mut shown = hidden.clone();
        let segments = real.path().split('/').skip(1).map(|segment| ('/', segment));
        let mut prefixes = Vec::new();
        for (separator, part) in segments.chain(real.query().map(|query| ('?', query))) {
            hidden.push(separator);
            shown.push(separator);
            if !part.is_empty() {
                hidden.push_str(PLACEHOLDER);
                shown.push_str(part);
                prefixes.push((hidden.clone(), shown.clone()));
            }
        }
        prefixes.reverse();
        let stand_in = hidden.parse().unwrap_or_else(|_| real.clone());
        Self { real, stand_in, prefixes }
    }

    /// Many feeds write out their own address, as their base or in their entries' ids.
    pub(super) fn apply(&self, document: &str) -> String {
        let masked = replace_url(document, self.real.as_str(), self.stand_in.as_str());
        replace_url(&masked, &quick_xml::escape::escape(self.real.as_str()), self.stand_in.as_str())
    }

    /// For the gateway's own use.
    pub(super) fn reveal(&self, text: &str) -> String {
        self.prefixes.iter().fold(text.to_owned(), |text, (hidden, real)| text.replace(hidden, real))
    }

    /// For readers.
    pub(super) fn elide(&self, text: &str) -> String {
        let elided = format!("{}/…", &self.real[..Position::BeforePath]);
        self.prefixes.iter().fold(text.to_owned(), |text, (hidden, _)| text.replace(hidden, &elided))
    }

    pub(super) fn hides(url: &Url) -> bool {
        url.as_str().contains(PLACEHOLDER)
    }
}

/// A longer URL that merely starts the same stays.
fn replace_url(text: &str, url: &str, replacement: &str) -> String {
    let mut pieces = text.split(url);
    let mut replaced = pieces.next().unwrap_or_default().to_owned();
    for after in pieces {
        let ends_here = after.chars().next().is_none_or(|next| next.is_whitespace() || "#&\"'<]),".contains(next));
        replaced.push_str(if ends_here { replacement } else { url });
        replaced.push_str(after);
    }
    replaced
}
