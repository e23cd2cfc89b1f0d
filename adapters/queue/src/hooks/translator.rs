//! Turning a request into an event that fits, by a hook's format or template.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use windrose_core::control::hooks::HookFormat;
use windrose_core::ingest::MAX_EVENT_BYTES;
use windrose_core::model::{Channel, Content, Payload, SettingError};
use windrose_core::text::shorten;

use super::error::FormatError;
use super::formats::template::HookTemplate;
use super::formats::{alerts, github, gitlab, slack};
use super::post::{Message, Post};

/// This leaves an event room for its other fields, and for the marks of what does not fit.
const MAX_TEXT_BYTES: usize = MAX_EVENT_BYTES - 128 * 1024;

/// The serde form is also the stored format.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "HookFormat")]
pub(super) enum Format {
    Github,
    Gitlab,
    Grafana,
    Alertmanager,
    Slack,
}

impl Format {
    pub(super) const ALL: [Self; 5] = [
        Self::Github,
        Self::Gitlab,
        Self::Grafana,
        Self::Alertmanager,
        Self::Slack,
    ];

    pub(super) fn name(self) -> &'static str {
        self.described().name
    }

    pub(super) fn described(self) -> HookFormat {
        let (name, title) = match self {
            Self::Github => ("github", "GitHub"),
            Self::Gitlab => ("gitlab", "GitLab"),
            Self::Grafana => ("grafana", "Grafana"),
            Self::Alertmanager => ("alertmanager", "Alertmanager"),
            Self::Slack => ("slack", "Slack's format"),
        };
        HookFormat { name, title }
    }
}

#[derive(Debug, Clone)]
pub(super) enum Translator {
    Format(Format),
    Template(HookTemplate),
}

impl Translator {
    pub(super) fn new(
        format: Option<Format>,
        template: Option<&str>,
    ) -> Result<Self, SettingError> {
        match (format, template) {
            (Some(format), None) => Ok(Self::Format(format)),
            (None, Some(source)) => HookTemplate::new(source)
                .map(Self::Template)
                .map_err(|error| SettingError::new("template", error.in_full())),
            (Some(_), Some(_)) => Err(SettingError::new(
                "template",
                "set `format` or `template`, not both",
            )),
            (None, None) => Err(SettingError::new(
                "format",
                "set `format` to github, gitlab, grafana, alertmanager or slack, or give a `template`",
            )),
        }
    }

    pub(super) fn format(&self) -> Option<Format> {
        match self {
            Self::Format(format) => Some(*format),
            Self::Template(_) => None,
        }
    }

    /// Gives the message with its channel, which is `base` or lies below it. A request that is skipped gives nothing.
    pub(super) fn translate(
        &self,
        base: &Channel,
        post: Post,
    ) -> Result<Option<(Channel, Message)>, FormatError> {
        let mut message = match self {
            Self::Format(Format::Github) => github::read(&post)?.into(),
            Self::Format(Format::Gitlab) => gitlab::read(&post)?.into(),
            Self::Format(Format::Grafana) => alerts::read_grafana(&post)?,
            Self::Format(Format::Alertmanager) => alerts::read_alertmanager(&post)?,
            Self::Format(Format::Slack) => slack::read(&post)?.into(),
            Self::Template(template) => match template.read(&post)? {
                Some(message) => message,
                None => return Ok(None),
            },
        };
        let channel = base.join(&message.child).map_err(FormatError::new)?;
        message.identity = message.identity.or_else(|| post.delivery());
        add_original(&mut message.content, post.json);
        Ok(Some((channel, message)))
    }
}

/// The words come first. A tool would not send less after a refusal, so what does not fit is left out and marked.
fn add_original(content: &mut Content, json: String) {
    if content.text.len() > MAX_TEXT_BYTES {
        content.text = shorten(&content.text, MAX_TEXT_BYTES);
    }
    let size = json.len();
    content.payload = Some(Payload {
        media_type: mime::APPLICATION_JSON.to_string(),
        bytes: json.into_bytes(),
    });
    if content.size() > MAX_EVENT_BYTES {
        content.payload = None;
        let mark = format!("\n(The original, of {size} bytes, is too large to keep.)");
        content.text.push_str(&mark);
    }
}
