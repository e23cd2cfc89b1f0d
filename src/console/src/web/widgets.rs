//! The small parts that pages are made of.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;
use windrose_core::model::Channel;
use windrose_core::text::{one_line, reorders};

use super::paths;

#[derive(Clone, Copy)]
pub(super) enum Tone {
    Plain,
    Good,
    Warning,
    Bad,
}

pub(super) fn badge(tone: Tone, label: impl Display) -> Markup {
    let class = match tone {
        Tone::Plain => "badge",
        Tone::Good => "badge good",
        Tone::Warning => "badge warning",
        Tone::Bad => "badge bad",
    };
    html! { span class=(class) { (name(label)) } " " }
}

/// Shows a line that somebody else chose, so that it cannot reorder the words around it.
pub(super) fn name(text: impl Display) -> Markup {
    html! { bdi { (one_line(&text.to_string()).replace(reorders, "\u{fffd}")) } }
}

pub(super) fn channel_link(channel: &Channel) -> Markup {
    html! {
        a href=(paths::channel(channel)) {
            @if channel.is_root() { "All channels" } @else { (name(channel)) }
        }
    }
}

/// Shows a time in UTC, which the script turns into the reader's own time.
pub(super) fn time(time: Timestamp) -> Markup {
    html! { time datetime=(format!("{time:.0}")) { (time.strftime("%Y-%m-%d %H:%M UTC")) } }
}

/// Returns the name that the API gives an enum's value.
pub(super) fn serde_name(value: &impl Serialize) -> String {
    match serde_json::to_value(value) {
        Ok(serde_json::Value::String(name)) => name,
        _ => String::new(),
    }
}

/// Shows an error's words, with the keys that they quote shown as code.
pub(super) fn cause(words: &str) -> Markup {
    let pieces = words.split('`').zip([false, true].into_iter().cycle());
    html! {
        @for (piece, is_quoted) in pieces {
            @if is_quoted { code { (name(piece)) } } @else { (name(piece)) }
        }
    }
}

/// Shows an error's words as a sentence.
pub(super) fn sentence(words: &str) -> Markup {
    let mut characters = words.trim_end_matches('.').chars();
    let first = characters.next().into_iter().flat_map(char::to_uppercase);
    let sentence: String = first.chain(characters).chain(['.']).collect();
    cause(&sentence)
}

pub(super) fn empty(what: &str, next: Markup) -> Markup {
    html! { div.empty { p { strong { (what) } } p { (next) } } }
}

pub(super) fn field(label: &str, name: &str, value: &str, hint: &str) -> Markup {
    html! {
        label.field {
            span { (label) }
            input name=(name) value=(value) autocapitalize="none" autocomplete="off";
            @if !hint.is_empty() { small { (hint) } }
        }
    }
}

pub(super) fn check(label: &str, name: &str, value: &str, is_checked: bool) -> Markup {
    html! {
        label.check { input type="checkbox" name=(name) value=(value) checked[is_checked]; (label) }
    }
}

pub(super) fn choice<V: AsRef<str>, L: Display>(
    label: &str,
    name: &str,
    options: impl IntoIterator<Item = (V, L)>,
    chosen: &str,
) -> Markup {
    html! {
        label.field {
            span { (label) }
            select name=(name) {
                @for (value, label) in options {
                    option value=(value.as_ref()) selected[value.as_ref() == chosen] { (label) }
                }
            }
        }
    }
}

pub(super) fn hidden(fields: &[(&str, &str)]) -> Markup {
    html! { @for (name, value) in fields { input type="hidden" name=(name) value=(value); } }
}

/// Shows a form that is one button.
pub(super) fn button_form(label: &str, path: &str, fields: &[(&str, &str)]) -> Markup {
    html! { form.act method="post" action=(path) { (hidden(fields)) button { (label) } } }
}

/// Shows a button that asks first, for what cannot be undone.
pub(super) fn confirm_button(
    label: &str,
    question: &str,
    path: &str,
    fields: &[(&str, &str)],
) -> Markup {
    html! {
        form.act method="post" action=(path) data-confirm=(question) {
            (hidden(fields))
            noscript { label.check { input type="checkbox" required; (question) } }
            button.danger { (label) }
        }
    }
}

pub(super) fn copyable(label: &str, text: &str) -> Markup {
    html! {
        div.copyable {
            code { (name(text)) }
            button type="button" data-copy=(text) aria-label={ "Copy " (label) } hidden { "Copy" }
        }
    }
}

/// Shows a link to the next page, if there is one.
pub(super) fn more(label: &str, here: &str, field: &str, next: Option<impl Display>) -> Markup {
    html! {
        @if let Some(next) = next {
            p.more { a.button href=(paths::with(here, &[(field, &next.to_string())])) { (label) } }
        }
    }
}

/// Gives a form a key by which the gateway knows it when it is sent twice.
pub(super) fn once_field() -> Markup {
    hidden(&[("once", &format!("{:x}", rand::random::<u128>()))])
}

pub(super) fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

/// Words how long something has waited, roughly.
pub(super) fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}

/// Makes somebody's words fit for a dialog, in which no markup can keep them from reordering ours.
pub(super) fn quoted(text: impl Display) -> String {
    let line = one_line(&text.to_string()).replace(reorders, "\u{fffd}");
    format!("“{line}”")
}
