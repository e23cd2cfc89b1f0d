//! Choosing events by what they say and who sent them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Digest;
use super::event::Event;
use super::parse_error::ParseError;
use crate::text::fold;

const MAX_BYTES: usize = 1024;

/// Conditions that must all hold. The empty filter passes everything.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Each must be among the event's tags, ignoring case and a leading `#`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Must be contained in the subject, ignoring case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Must be contained in the text, ignoring case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// A principal, or an address with or without its scheme. Only a verified sender matches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<String>,
}

impl Filter {
    pub(crate) fn check(&self) -> Result<(), ParseError> {
        let parts = [&self.subject, &self.text, &self.sender]
            .into_iter()
            .flatten()
            .chain(&self.tags);
        let bytes: usize = parts.map(|part| part.len() + 1).sum();
        if bytes > MAX_BYTES {
            return Err(ParseError::FilterTooLong { most: MAX_BYTES });
        }
        Ok(())
    }

    pub fn passes(&self, event: &Event) -> bool {
        let Event {
            content, sender, ..
        } = event;
        let contains = |text: &str, part: &str| fold(text).contains(&fold(part));
        let subject = content.subject.as_deref().unwrap_or_default();
        let is_sender = |wanted: &str| {
            let principal = sender.principal.as_ref().map(|name| name.as_str());
            let addresses = [sender.address.as_str(), sender.address.name()];
            let mut names = principal.into_iter().chain(addresses);
            let wanted = fold(wanted.trim().trim_start_matches('@'));
            sender.verified && names.any(|name| fold(name) == wanted)
        };
        let has_tag = |wanted: &String| {
            let wanted = folded_tag(wanted);
            content.tags.iter().any(|tag| folded_tag(tag) == wanted)
        };
        // What has no words always passes, since the event that it concerns may have passed.
        if !event.has_words() {
            return true;
        }
        let has_subject = |part: &str| contains(subject, part);
        let has_text = |part: &str| contains(&content.text, part);
        self.tags.iter().all(has_tag)
            && self.subject.as_deref().is_none_or(has_subject)
            && self.text.as_deref().is_none_or(has_text)
            && self.sender.as_deref().is_none_or(is_sender)
    }

    /// Whether a destination with this filter may be sent an entry. A change goes where its message went, which the
    /// destination's worker finds out.
    pub(crate) fn selects(&self, event: &Event) -> bool {
        event.change().is_some() || self.passes(event)
    }

    /// Gives nothing for the empty filter.
    pub(crate) fn digest(&self) -> Option<Digest> {
        let is_empty = *self == Self::default();
        (!is_empty).then(|| Digest::of(&[self.identity().to_string().as_bytes()]))
    }

    /// What stands for it in ids. Ids that were given out rest on this, so a new field appears only
    /// when it is set.
    pub(crate) fn identity(&self) -> serde_json::Value {
        let Self {
            tags,
            subject,
            text,
            sender,
        } = self;
        let mut fields = serde_json::Map::new();
        if !tags.is_empty() {
            fields.insert("tags".into(), tags.as_slice().into());
        }
        for (name, value) in [("subject", subject), ("text", text), ("sender", sender)] {
            if let Some(value) = value {
                fields.insert(name.into(), value.as_str().into());
            }
        }
        fields.into()
    }
}

/// People write a tag as the console and the bot show it.
fn folded_tag(tag: &str) -> String {
    fold(tag.trim().trim_start_matches('#'))
}

/// Which kind of event is wanted. Neither kind is ever mixed with the other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    #[default]
    Broadcast,
    /// The events addressed to the reader.
    Personal,
}
