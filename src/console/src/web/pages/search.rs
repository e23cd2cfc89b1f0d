//! `/search`: messages, found by their words.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control::search::{self, Found, Hit, SearchRequest};
use windrose_core::text::search::SearchWords;
use windrose_core::text::search::{Excerpt, Piece};
use windrose_core::text::{one_line, reorders};
use windrose_http::{Form, Problem};

use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, channel_link, empty, field, more, sentence, time};
use crate::web::{Reply, message, paths};

const FILTERS: [&str; 4] = ["channel", "sender", "since", "until"];

pub(super) fn routes() -> Router {
    Router::new().route("/search", get(show))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    let typed = form.get("q").unwrap_or_default().trim();
    let found = find(&visitor, &form, typed).await;
    let content = html! {
        (search_form(&form, typed))
        @match &found {
            Err(problem) => p.notice.bad role="alert" { (sentence(&problem.detail)) },
            Ok(_) if typed.is_empty() => (empty(
                "Search all that you may read.",
                html! { "A message is found if each word is in its text, subject, sender or file names." },
            )),
            Ok(found) => (results(&visitor, &form, found)),
        }
    };
    let title = match typed {
        "" => "Search".into(),
        _ => format!("{typed:.80} · Search"),
    };
    let page = Page::new(Section::Search, &title, content).headed(html! { h1 { "Search" } });
    let mut response = page.render(&visitor);
    if let Err(problem) = found {
        *response.status_mut() = problem.status;
    }
    Ok(response)
}

async fn find(visitor: &Visitor, form: &Form, typed: &str) -> Result<Found, Problem> {
    let request = SearchRequest {
        words: typed.into(),
        channel: form.parse("channel")?.unwrap_or_default(),
        sender: form.parse("sender")?,
        since: form.parse("since")?,
        until: form.parse("until")?,
        before: form.parse("before")?,
    };
    Ok(search::search(&visitor.session, &request, search::PAGE).await?)
}

fn is_filtered(form: &Form) -> bool {
    FILTERS.iter().any(|name| form.get(name).is_some())
}

fn search_form(form: &Form, typed: &str) -> Markup {
    let value = |name| form.get(name).unwrap_or_default();
    // A date picker would drop a time that the address gives.
    let day = |label: &str, name| {
        let is_day = value(name).is_empty() || value(name).parse::<jiff::civil::Date>().is_ok();
        let kind = if is_day && !value(name).contains(':') {
            "date"
        } else {
            "text"
        };
        html! { label.field { span { (label) } input type=(kind) name=(name) value=(value(name)); } }
    };
    html! {
        form role="search" action="/search" {
            div.words {
                label.field {
                    span.unseen { "Words" }
                    input type="search" name="q" value=(typed) placeholder="Words to find" autofocus[typed.is_empty()];
                }
                button.primary { "Search" }
            }
            details open[is_filtered(form)] {
                summary { "Filters" }
                div.fields {
                    (field("Channel", "channel", value("channel"), "With those below it"))
                    (field("Sender", "sender", value("sender"), "A verified name or address"))
                    (day("First day (UTC)", "since"))
                    (day("Last day (UTC)", "until"))
                }
            }
        }
    }
}

fn results(visitor: &Visitor, form: &Form, found: &Found) -> Markup {
    let label = match found.hits.len() {
        search::PAGE => "Older matches",
        _ => "Search further back",
    };
    html! {
        @if found.is_behind {
            p.notice.warning role="status" {
                "The search index is still catching up, so some messages may be missing. Try again in a moment."
            }
        }
        @if found.hits.is_empty() {
            (nothing(visitor, form, found))
        } @else {
            div.messages.hits { @for found in &found.hits { (hit(found)) } }
        }
        (more(label, &visitor.here(), "before", found.next))
    }
}

fn nothing(visitor: &Visitor, form: &Form, found: &Found) -> Markup {
    if SearchWords::new(form.get("q").unwrap_or_default()).is_empty() {
        let advice = html! { "Symbols and emoji are passed over." };
        return empty("Only letters and digits can be searched for.", advice);
    }
    let what = if found.is_behind || found.next.is_some() {
        "Nothing is found so far."
    } else if form.get("before").is_some() {
        "No older message has these words."
    } else {
        "No message that you may read has these words."
    };
    let advice = html! {
        "Only whole words match. "
        @if is_filtered(form) {
            @let words = [("q", form.get("q").unwrap_or_default())];
            a href=(paths::with("/search", &words)) { "Search without the filters" } "."
        } @else if visitor.principal().is_none() {
            a href=(paths::sign_in(&visitor.here())) { "Sign in" } " to search your own channels."
        } @else {
            "Try fewer, or another form of one."
        }
    };
    empty(what, advice)
}

fn hit(hit: &Hit) -> Markup {
    let event = &hit.entry.event;
    let address = paths::event(event.message_id());
    html! {
        article.message {
            header {
                (message::author(&event.sender))
                @if let Some(recipient) = &event.recipient {
                    (badge(Tone::Plain, format_args!("to {recipient} alone")))
                }
                @if !event.is_chat() { span { "in " (channel_link(&event.channel)) } }
                a.when href=(address) { (time(event.sent().min(event.time))) }
            }
            a.excerpt href=(address) {
                @if !hit.subject.0.is_empty() { p.subject dir="auto" { (marked(&hit.subject)) } }
                @if !hit.text.0.is_empty() { p dir="auto" { (marked(&hit.text)) } }
                @for name in &hit.files { p.quiet { "File: " bdi { (marked(name)) } } }
                @if let Some(name) = hit.sender_names.first() {
                    p.quiet { "Sender: " bdi { (marked(name)) } }
                }
            }
        }
    }
}

fn marked(excerpt: &Excerpt) -> Markup {
    let shown = |text: &str| one_line(text).replace(reorders, "\u{fffd}");
    html! {
        @for piece in &excerpt.0 {
            @match piece {
                Piece::Plain(text) => (shown(text)),
                Piece::Marked(text) => mark { (shown(text)) },
            }
        }
    }
}
