//! Writing a message as a link's templates and a destination's `max_lines` have it.

use std::num::NonZeroU32;
use std::sync::Arc;

use crate::format::pages::Pages;
use crate::format::variables::{UNVERIFIED, Variables};
use crate::ingest::MAX_EVENT_BYTES;
use crate::model::{Abilities, Event, FloodControl, Leg, LinkTemplates, Support};
use crate::text::one_line;
use crate::text::template::{Template, TemplateError};

/// Whose words a parcel's text is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Wording {
    /// It is the sender's, as other destinations get it too.
    #[default]
    Usual,
    /// It is the sender's, but has been cut or given another subject.
    Adapted,
    /// The link's template has written it.
    Templated,
}

/// What one destination has asked for.
#[derive(Clone, Copy)]
pub(crate) struct Layout<'a> {
    leg: Option<&'a Leg>,
    max_lines: Option<NonZeroU32>,
}

impl<'a> Layout<'a> {
    pub(crate) fn new(leg: Option<&'a Leg>, control: Option<&FloodControl>) -> Self {
        let max_lines = control.and_then(|control| control.max_lines);
        Self { leg, max_lines }
    }

    fn templates(&self) -> Option<&LinkTemplates> {
        self.leg
            .map(|leg| &leg.templates)
            .filter(|templates| !templates.is_empty())
    }

    pub(crate) fn changes(&self, event: &Event) -> bool {
        let has_text = event.has_words() && !event.is_notice();
        has_text
            && (self.templates().is_some() || self.end_of_last_line(&event.content.text).is_some())
    }

    pub(crate) fn shows_words(&self) -> bool {
        self.templates().is_none_or(LinkTemplates::shows_words)
    }

    pub(crate) fn restrict(&self, mut abilities: Abilities) -> Abilities {
        if !self.shows_words() {
            abilities.replies = Support::None;
        }
        abilities
    }

    /// If a template fails, the event keeps its usual text, and the failure is given.
    pub(crate) fn apply(
        &self,
        event: &mut Arc<Event>,
        abilities: Abilities,
        pages: &Pages,
    ) -> (Wording, Option<TemplateError>) {
        if !self.changes(event) {
            return (Wording::Usual, None);
        }
        let event = Arc::make_mut(event);
        let outcome = match self.templates() {
            Some(templates) => self.write(templates, event, abilities, pages),
            None => Ok(Wording::Adapted),
        };
        let has_lost_mark = self.cut(event, pages).contains(UNVERIFIED) && !event.sender.verified;
        if has_lost_mark
            && outcome == Ok(Wording::Templated)
            && self.is_all_that_is_shown(abilities)
        {
            event
                .content
                .text
                .insert_str(0, &format!("{}: ", event.sender.label()));
        }
        // These would still say all that the sender has said.
        event.content.payload = None;
        event.content.jws = None;
        (
            *outcome.as_ref().unwrap_or(&Wording::Adapted),
            outcome.err(),
        )
    }

    /// Every other place shows the author apart from the text.
    fn is_all_that_is_shown(&self, abilities: Abilities) -> bool {
        self.leg.is_some_and(|leg| leg.webhook.is_some()) && !abilities.has_subjects
    }

    fn write(
        &self,
        templates: &LinkTemplates,
        event: &mut Event,
        abilities: Abilities,
        pages: &Pages,
    ) -> Result<Wording, TemplateError> {
        let render = |template: &Template, needs_mark: bool| {
            let variables = Variables::for_template(template, event, pages);
            let written = if needs_mark {
                variables.render_with_mark(template)?
            } else {
                template.render(&variables)?
            };
            if written.len() > MAX_EVENT_BYTES {
                return Err(TemplateError::mistake(
                    "the template writes more than an event may hold",
                ));
            }
            Ok(written.trim_matches(['\r', '\n']).to_owned())
        };
        let text = templates
            .text
            .as_ref()
            .map(|it| render(it, self.is_all_that_is_shown(abilities)))
            .transpose()?;
        let subject = templates
            .subject
            .as_ref()
            .map(|it| render(it, false))
            .transpose()?;
        if text.as_ref().is_some_and(|text| text.trim().is_empty()) {
            return Err(TemplateError::mistake(
                "the template writes nothing; to leave events out, use `filter`",
            ));
        }
        let content = &mut event.content;
        match subject {
            Some(subject) => {
                content.subject = Some(one_line(subject.trim())).filter(|it| !it.is_empty())
            }
            // The subject would be put before the template's text.
            None if !abilities.has_subjects || !templates.shows_words() => content.subject = None,
            None => {}
        }
        let Some(text) = text else {
            return Ok(Wording::Adapted);
        };
        content.text = text;
        if !templates.shows_words() {
            content.attachments.clear();
            // With none, mail would take the subject of an earlier message.
            if abilities.has_subjects && content.subject.is_none() {
                content.subject = Some(content.title().to_owned());
            }
        }
        event.metadata.is_hard_wrapped = false;
        Ok(Wording::Templated)
    }

    /// Finds where to cut a text that has too many lines.
    fn end_of_last_line(&self, text: &str) -> Option<usize> {
        let most = self.max_lines?.get() as usize;
        let (end, _) = text.trim_end().match_indices('\n').nth(most - 1)?;
        Some(end)
    }

    /// Gives what it has cut off.
    fn cut(&self, event: &mut Event, pages: &Pages) -> String {
        let Some(end) = self.end_of_last_line(&event.content.text) else {
            return String::new();
        };
        let url = pages.of_message(event.message_id());
        let rest = event.content.text.split_off(end);
        let more = rest.trim_end().matches('\n').count();
        let lines = if more == 1 { "line" } else { "lines" };
        event
            .content
            .text
            .push_str(&format!("\n… {more} more {lines}: {url}"));
        // Joining lines would take the link into the sender's last paragraph.
        event.metadata.is_hard_wrapped = false;
        rest
    }
}
