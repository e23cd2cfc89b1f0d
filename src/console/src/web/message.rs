//! An event as people read it.

use maud::{Markup, html};
use windrose_core::control::messages::ShownMessage;
use windrose_core::format::files::caption;
use windrose_core::model::{Channel, Event, EventId, Sender};
use windrose_core::text::printable;

use super::widgets::{Tone, badge, channel_link, name, time};
use super::{files, message_actions, paths, words};

/// A text is cut to this size, so that a page of the largest events is still small.
const BRIEF_BYTES: usize = 3000;
const BRIEF_LINES: usize = 30;
const BRIEF_FILES: usize = 6;
const MAX_SUBJECT_CHARS: usize = 500;

/// How much of a message is shown.
#[derive(Clone, Copy)]
pub(super) enum Length {
    Brief,
    Whole,
}

/// What stands around a message, and so need not be said in it.
#[derive(Clone, Copy)]
pub(super) enum Setting<'a> {
    Alone,
    Channel(&'a Channel),
    /// It is below what it answers. That is by this author, unless it is the thread's first message.
    Replies(Option<&'a Sender>),
    /// It is among the personal messages between the visitor and one other.
    Conversation,
}

/// Shows an event that cannot be answered or changed from here.
pub(super) fn event(event: &Event, setting: Setting<'_>, length: Length) -> Markup {
    html! { article.message { (header(event, setting, false)) (body(event, length)) } }
}

/// Shows a message with its reactions, and with what the visitor may do to it.
pub(super) fn standing(message: &ShownMessage, setting: Setting<'_>, length: Length) -> Markup {
    let event = &message.entry.event;
    html! {
        article.message id=(element_id(message.id)) {
            (header(event, setting, message.is_edited))
            (body(event, length))
            (message_actions::footer(message))
        }
    }
}

pub(super) fn element_id(id: EventId) -> String {
    format!("message-{id}")
}

pub(super) fn author(sender: &Sender) -> Markup {
    let label = sender.label();
    // The badge says that a sender is unverified, so the label need not.
    let shown = match label.strip_suffix(" (unverified)") {
        Some(bare) if !sender.verified => bare,
        _ => &label,
    };
    html! {
        strong title=(sender.address) { (name(shown)) } " "
        @if sender.verified {
            (badge(Tone::Good, "verified"))
        } @else {
            (badge(Tone::Warning, "unverified"))
        }
    }
}

fn header(event: &Event, setting: Setting<'_>, is_edited: bool) -> Markup {
    let names_channel = match setting {
        Setting::Alone | Setting::Conversation => !event.is_chat(),
        Setting::Channel(channel) => *channel != event.channel,
        Setting::Replies(_) => false,
    };
    let recipient = event
        .recipient
        .as_ref()
        .filter(|_| !matches!(setting, Setting::Conversation));
    html! {
        header {
            (author(&event.sender))
            @if let Some(protocol) = event.came_by() { (badge(Tone::Plain, protocol)) }
            @if let Some(recipient) = recipient {
                (badge(Tone::Plain, format_args!("to {recipient} alone")))
            }
            span.place {
                @match (setting, event.reply_to) {
                    (Setting::Replies(Some(author)), _) => { "to " (name(author.label())) " " }
                    (Setting::Replies(None), _) | (_, None) => {}
                    (_, Some(parent)) => { a href=(paths::thread(parent)) { "in reply" } " " }
                }
                @if names_channel { "in " (channel_link(&event.channel)) }
            }
            span.edited hidden[!is_edited && event.replaces().is_none()] { "corrected" }
            a.when href=(paths::event(event.id)) { (time(event.sent().min(event.time))) }
        }
    }
}

fn body(event: &Event, length: Length) -> Markup {
    let content = &event.content;
    let text = text_of(event);
    let (shown_bytes, shown_files) = match length {
        Length::Brief => (
            brief_length(&text),
            content.attachments.len().min(BRIEF_FILES),
        ),
        Length::Whole => (text.len(), content.attachments.len()),
    };
    html! {
        div.body {
            @if let Some(subject) = &content.subject {
                p.subject { (name(format_args!("{subject:.MAX_SUBJECT_CHARS$}"))) }
            }
            @if !text.is_empty() {
                p.text.action[content.action] dir="auto" {
                    @if content.action { "* " (name(event.sender.label())) " " }
                    (words::linked(&text, shown_bytes))
                }
            }
            (files::list(&content.attachments[..shown_files]))
            @if shown_bytes < text.len() || shown_files < content.attachments.len() {
                p { a href=(paths::event(event.id)) { "Read all of it" } }
            }
            @if !content.tags.is_empty() {
                p.tags {
                    @for tag in &content.tags {
                        span { "#" (name(format_args!("{:.80}", tag.trim_start_matches('#')))) } " "
                    }
                }
            }
        }
    }
}

fn brief_length(text: &str) -> usize {
    let lines = text.split_inclusive('\n').take(BRIEF_LINES);
    let bytes: usize = lines.map(str::len).sum();
    text.floor_char_boundary(bytes.min(BRIEF_BYTES))
}

/// Returns the text without a first line that repeats the subject, and without the lines that stand for its files.
fn text_of(Event { content, .. }: &Event) -> String {
    let text = printable(&caption(content)).into_owned();
    if let Some(subject) = &content.subject
        && let Some(rest) = text.strip_prefix(subject)
        && (rest.is_empty() || rest.starts_with('\n'))
    {
        return rest.trim_matches('\n').into();
    }
    text.trim_matches('\n').into()
}
