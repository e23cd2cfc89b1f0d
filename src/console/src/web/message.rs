//! An event as people read it.

use maud::{Markup, html};
use windrose_core::format::files::caption;
use windrose_core::model::{Channel, Event, Sender};
use windrose_core::text::printable;

use super::widgets::{Tone, badge, channel_link, name, time};
use super::{files, paths};

/// A text is cut to this size, so that a page of the largest events is still small.
const BRIEF_BYTES: usize = 3000;
const BRIEF_LINES: usize = 30;
const BRIEF_FILES: usize = 6;
const MAX_SUBJECT_CHARS: usize = 500;

/// Shows the start of an event. Its channel is named unless it is `within`.
pub(super) fn brief(event: &Event, within: &Channel) -> Markup {
    let text = text_of(event);
    let lines: usize = text
        .split_inclusive('\n')
        .take(BRIEF_LINES)
        .map(str::len)
        .sum();
    let shown = &text[..text.floor_char_boundary(lines.min(BRIEF_BYTES))];
    let attachments = &event.content.attachments;
    article(
        event,
        Some(within),
        html! {
            (words(shown))
            (files::list(&attachments[..attachments.len().min(BRIEF_FILES)]))
            @if shown.len() < text.len() || attachments.len() > BRIEF_FILES {
                p { a href=(paths::event(event.id)) { "Read all of it" } }
            }
        },
    )
}

pub(super) fn whole(event: &Event) -> Markup {
    let body = html! { (words(&text_of(event))) (files::list(&event.content.attachments)) };
    article(event, None, body)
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

fn article(event: &Event, within: Option<&Channel>, body: Markup) -> Markup {
    html! {
        article.message {
            header {
                (author(&event.sender))
                @if let Some(protocol) = event.came_by() { (badge(Tone::Plain, protocol)) }
                @if let Some(recipient) = &event.recipient {
                    (badge(Tone::Plain, format_args!("to {recipient} alone")))
                }
                @if let Some(id) = event.replaces() { a href=(paths::event(id)) { (badge(Tone::Plain, "correction")) } }
                @if let Some(id) = event.reply_to { a href=(paths::event(id)) { (badge(Tone::Plain, "reply")) } }
                @if event.content.action { (badge(Tone::Plain, "action")) }
                @if within != Some(&event.channel) { span { "in " (channel_link(&event.channel)) } }
                a.when href=(paths::event(event.id)) { (time(event.sent().min(event.time))) }
            }
            @if let Some(subject) = &event.content.subject {
                p.subject { (name(format_args!("{subject:.MAX_SUBJECT_CHARS$}"))) }
            }
            (body)
            @if !event.content.tags.is_empty() {
                p.tags {
                    @for tag in &event.content.tags {
                        span { "#" (name(format_args!("{tag:.80}"))) } " "
                    }
                }
            }
        }
    }
}

/// Returns the text without a first line that repeats the subject, and without the lines that stand for its files.
fn text_of(Event { content, .. }: &Event) -> String {
    let text = caption(content);
    if let Some(subject) = &content.subject
        && let Some(rest) = text.strip_prefix(subject)
        && (rest.is_empty() || rest.starts_with('\n'))
    {
        return rest.trim_matches('\n').into();
    }
    text.trim_matches('\n').into()
}

/// Web addresses become links, which show where they lead.
fn words(text: &str) -> Markup {
    let is_url = |word: &str| {
        (word.starts_with("https://") || word.starts_with("http://")) && word.is_ascii()
    };
    let after_url = [' ', '\n', '\t', '<', '>', '"', '.', ',', ';', ')'];
    html! {
        @if !text.is_empty() {
            p.text dir="auto" {
                @for piece in printable(text).split_inclusive([' ', '\n', '\t', '<', '>', '"']) {
                    @let url = piece.trim_end_matches(after_url);
                    @if is_url(url) {
                        a href=(url) rel="noreferrer nofollow" { (url) } (piece[url.len()..])
                    } @else {
                        (piece)
                    }
                }
            }
        }
    }
}
