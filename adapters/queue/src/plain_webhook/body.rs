//! What is posted to a plain webhook.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderValue};
use mime::Mime;

use serde_json::json;
use std::sync::Arc;
use windrose_core::delivery::{Parcel, Wording};
use windrose_core::format::chat::Line;
use windrose_core::format::pages::Pages;

use windrose_core::model::{Abilities, Entry, SettingError, event_template};
use windrose_core::text::template::{Escaping, Template, TemplateError, slack_text};
use windrose_http::EventView;

use crate::cloudevents::{self, Mode};
use crate::link_settings::{Format, LinkSettings};

const JSON: HeaderValue = HeaderValue::from_static("application/json");

pub(crate) struct Body {
    /// With a template, it serves only if that fails.
    format: Format,
    template: Option<Template>,
}

impl Body {
    pub(super) fn of(settings: &LinkSettings, headers: &HeaderMap) -> Result<Self, SettingError> {
        let compile =
            |source: &String| event_template("body_template", source, escaping_for(headers));
        Ok(Self {
            format: settings.format.unwrap_or(Format::Json),
            template: settings.body_template.as_ref().map(compile).transpose()?,
        })
    }

    /// Gives nothing if the settings are not those of a plain webhook.
    pub(crate) fn abilities(settings: &LinkSettings) -> Option<Abilities> {
        if settings.body_template.is_some() {
            return Some(Abilities {
                has_subjects: true,
                ..Abilities::PLAIN_TEXT
            });
        }
        Some(match settings.format? {
            Format::Slack => Abilities::PLAIN_TEXT,
            Format::Json | Format::Cloudevents => Abilities::EVENTS,
        })
    }

    /// Gives the type to post it as unless the settings name one, and the body.
    pub(crate) fn write(
        &self,
        parcel: &Parcel,
        pages: &Pages,
    ) -> Result<(HeaderValue, Vec<u8>), TemplateError> {
        let Some(template) = &self.template else {
            return Ok(self.write_usual(parcel));
        };
        Ok((JSON, parcel.render(template, pages)?.into()))
    }

    pub(super) fn write_usual(&self, parcel: &Parcel) -> (HeaderValue, Vec<u8>) {
        let mut event = Arc::clone(&parcel.event);
        if self.template.is_some() {
            // The original must not go round a template that has failed.
            let content = &mut Arc::make_mut(&mut event).content;
            content.payload = None;
            content.jws = None;
        }
        let body = match self.format {
            Format::Slack => json!({"text": slack_text(&self.chat_text(parcel))}),
            Format::Json => json!(EventView::from(&Entry {
                cursor: parcel.cursor,
                event
            })),
            Format::Cloudevents => {
                let (mut headers, body) = cloudevents::write(&event, Mode::Structured);
                return (headers.remove(CONTENT_TYPE).unwrap_or(JSON), body);
            }
        };
        (JSON, body.to_string().into())
    }

    /// The core has seen to the mark of an unverified sender where a template's text is all that is shown.
    fn chat_text(&self, parcel: &Parcel) -> String {
        if parcel.wording == Wording::Templated && self.template.is_none() {
            return parcel.event.content.body().into_owned();
        }
        let Line { head, text } = Line::with_author(&parcel.event, &parcel.path);
        head + &text
    }
}

fn escaping_for(headers: &HeaderMap) -> Escaping {
    let written = headers
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let Some(media_type) = written.and_then(|written| written.parse::<Mime>().ok()) else {
        return Escaping::Json;
    };
    match media_type.suffix().unwrap_or(media_type.subtype()).as_str() {
        "json" => Escaping::Json,
        "x-www-form-urlencoded" => Escaping::Form,
        "xml" | "html" => Escaping::Xml,
        _ => Escaping::None,
    }
}
