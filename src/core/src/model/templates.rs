//! The templates with which a link writes its events.

use serde_json::json;

use super::setting::SettingError;
use crate::text::template::{Escaping, Template};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct LinkTemplates {
    pub(crate) text: Option<Template>,
    pub(crate) subject: Option<Template>,
}

impl LinkTemplates {
    pub(crate) fn new(text: Option<&str>, subject: Option<&str>) -> Result<Self, SettingError> {
        let compile = |key, source: Option<&str>| {
            source
                .map(|it| event_template(key, it, Escaping::None))
                .transpose()
        };
        Ok(Self {
            text: compile("template", text)?,
            subject: compile("subject_template", subject)?,
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.text.is_none() && self.subject.is_none()
    }

    /// Whether the link's readers are given the words of a message. If not, no quotation or file may give them either.
    pub(crate) fn shows_words(&self) -> bool {
        self.text
            .as_ref()
            .is_none_or(|template| template.uses("text"))
    }
}

/// Compiles the setting `key`, which is a template over an event.
pub fn event_template(
    key: &str,
    source: &str,
    escaping: Escaping,
) -> Result<Template, SettingError> {
    let sample = json!({
        "id": "a", "time": "2030-01-31T12:00:00Z", "url": "a", "channel": "a", "sender": "a", "verified": true,
        "subject": "a", "title": "a", "text": "a", "tags": ["a"], "key": "a", "thread": "a", "data": {},
        "files": [{"name": "a", "size": 1, "url": "a"}],
    });
    let names: Vec<&str> = sample
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, _)| name.as_str())
        .collect();
    let compiled =
        Template::new(source, escaping, &names).and_then(|it| it.try_on(&sample).map(|()| it));
    compiled.map_err(|error| SettingError::new(key, error.in_full()))
}
