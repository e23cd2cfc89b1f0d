//! An event as a template sees it.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::pages::Pages;
use crate::model::{Channel, Event, EventId};
use crate::text::template::{Template, TemplateError};
use crate::text::wrapping;

/// Every spelling of the mark has this, however it is escaped.
pub(crate) const UNVERIFIED: &str = "unverified";
/// The variables whose values a sender chooses.
const SENDERS_OWN: [&str; 9] = [
    "sender", "subject", "title", "text", "tags", "key", "thread", "data", "files",
];

#[derive(Serialize)]
pub(crate) struct Variables<'a> {
    id: EventId,
    time: Timestamp,
    url: String,
    channel: &'a Channel,
    sender: String,
    verified: bool,
    subject: Cow<'a, str>,
    title: Cow<'a, str>,
    text: String,
    tags: &'a [String],
    key: Option<&'a str>,
    thread: Option<&'a str>,
    /// The payload, if it is JSON.
    data: Value,
    files: Vec<File<'a>>,
}

#[derive(Serialize)]
struct File<'a> {
    name: String,
    size: Option<u64>,
    url: Option<&'a str>,
}

impl<'a> Variables<'a> {
    /// Works out the costly ones only if `template` uses them.
    pub(crate) fn for_template(template: &Template, event: &'a Event, pages: &Pages) -> Self {
        let content = &event.content;
        let mut text = String::new();
        if template.uses("text") {
            text = if event.is_hard_wrapped() {
                wrapping::join(&content.text)
            } else {
                content.text.clone()
            };
        }

        let files = content.attachments.iter().map(|file| File {
            name: file.info.shown_name(),
            size: file.size,
            url: file.url(),
        });
        Self {
            id: event.id,
            time: event.time,
            url: if template.uses("url") {
                pages.of_message(event.message_id())
            } else {
                String::new()
            },
            channel: &event.channel,
            sender: event.sender.label(),
            verified: event.sender.verified,
            subject: content.subject.as_deref().unwrap_or_default().into(),
            title: content.title().into(),
            text,
            tags: &content.tags,
            key: content.key.as_deref(),
            thread: content.thread.as_deref(),
            data: data_for(template, event),
            files: files.collect(),
        }
    }

    /// Takes the payload of the event as it was accepted, since one that has been cut has none.
    pub(crate) fn with_data_of(self, template: &Template, accepted: &Event) -> Self {
        Self {
            data: data_for(template, accepted),
            ..self
        }
    }

    /// Writes all that a reader gets, at a place that does not show the author by itself. An unverified sender's words
    /// never go without the mark.
    pub(crate) fn render_with_mark(mut self, template: &Template) -> Result<String, TemplateError> {
        let needs_mark = !self.verified && SENDERS_OWN.iter().any(|name| template.uses(name));
        let written = template.render(&self)?;
        if !needs_mark || self.shows_mark(template, &written)? {
            return Ok(written);
        }
        let marked = |words: &str| format!("{}: {words}", self.sender);
        self.text = marked(&self.text);
        self.title = marked(&self.title).into();
        if !self.subject.is_empty() {
            self.subject = marked(&self.subject).into();
        }
        let remarked = template.render(&self)?;
        if remarked.matches(UNVERIFIED).count() > written.matches(UNVERIFIED).count() {
            return Ok(remarked);
        }
        Err(TemplateError::mistake(
            "the template hides that the sender is unverified; have it show `sender`",
        ))
    }

    /// The word must come from `sender`, since the text may have it too.
    fn shows_mark(&mut self, template: &Template, written: &str) -> Result<bool, TemplateError> {
        let label = std::mem::take(&mut self.sender);
        self.verified = true;
        let without = template.render(self);
        self.verified = false;
        self.sender = label;
        Ok(written.matches(UNVERIFIED).count() > without?.matches(UNVERIFIED).count())
    }
}

fn data_for(template: &Template, event: &Event) -> Value {
    let payload = event
        .content
        .payload
        .as_ref()
        .filter(|_| template.uses("data"));
    payload
        .and_then(|it| serde_json::from_slice(&it.bytes).ok())
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::event_template;
    use crate::testing::event;
    use crate::text::template::Escaping;

    #[test]
    fn no_template_hides_that_a_sender_is_unverified() {
        let mut event = event("ops", "not unverified at all");
        event.sender.principal = None;
        event.sender.handle = Some("eve".into());
        event.sender.verified = false;
        let written = |source: &str| {
            let template = event_template("template", source, Escaping::None).unwrap();
            Variables::for_template(&template, &event, &Pages::default())
                .render_with_mark(&template)
                .ok()
        };
        for (source, expected) in [
            ("{{ sender }}!", Some("eve (unverified)!")),
            (
                "{{ text }}",
                Some("eve (unverified): not unverified at all"),
            ),
            (
                "{{ tags | length }}{% if not verified %} unverified{% endif %}",
                Some("0 unverified"),
            ),
            ("news on {{ channel }}", Some("news on ops")),
            ("{{ sender | replace('(unverified)', '') }}", None),
            ("{{ text[:3] }}", None),
        ] {
            assert_eq!(written(source).as_deref(), expected, "{source}");
        }
    }

    #[test]
    fn a_template_may_use_every_variable() {
        let event = event("ops", "hello");
        let template = event_template("template", "a", Escaping::None).unwrap();
        let variables = serde_json::to_value(Variables::for_template(
            &template,
            &event,
            &Pages::default(),
        ))
        .unwrap();
        for name in variables.as_object().unwrap().keys() {
            assert!(
                event_template("template", &format!("{{{{ {name} }}}}"), Escaping::None).is_ok(),
                "{name}"
            );
        }
    }
}
