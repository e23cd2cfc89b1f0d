//! `/events/ID`: one event in full, and where it went.

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::trace::{Trace, TraceDestination, TraceHop, TraceState};
use windrose_core::model::{Event, EventId};
use windrose_http::{Form, Problem};

use super::subscriptions::destination;
use crate::web::layout::{Page, Section};
use crate::web::message::{self, Length, Setting};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, copyable, field, name, sentence, serde_name, time};
use crate::web::{Reply, paths};

const MAX_DESTINATIONS: usize = 500;

pub(super) fn routes() -> Router {
    Router::new()
        .route("/events/{id}", get(show))
        .route("/admin/trace", get(find))
}

async fn find(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    if let Some(id) = form.parse("id")? {
        return Ok(Redirect::to(&paths::event(id)).into_response());
    }
    let content = html! {
        p.lead { "See where an event went, and why not. The time on any message leads there too." }
        form.card.line action="/admin/trace" {
            (field("The event's id", "id", "", "")) button.primary { "Trace" }
        }
    };
    Ok(Page::new(Section::Trace, "Trace an event", content).render(&visitor))
}

async fn show(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let _turn = visitor.console.take_turn().await;
    let id: EventId = id.parse().map_err(Problem::bad_request)?;
    let head = visitor.console.control.head();
    let standing = control::messages::get(&visitor.session, id).await.ok();
    let entry = match &standing {
        Some(state) => Ok(state.message.entry.clone()),
        None => control::history::event(&visitor.session, id).await,
    };
    let trace = control::trace::get(&visitor.session, id).await.ok();
    let entry = match entry {
        Ok(entry) => Some(entry),
        Err(refusal) if trace.is_none() => return Err(refusal.into()),
        Err(_) => None,
    };
    let content = html! {
        @if let Some(entry) = &entry {
            div #whole .messages data-region {
                @match &standing {
                    Some(state) => (message::standing(&state.message, Setting::Alone, Length::Whole)),
                    None => (message::event(&entry.event, Setting::Alone, Length::Whole)),
                }
            }
            @if standing.is_some_and(|state| !state.replies.is_empty()) {
                p { a href=(paths::thread(id)) { "Show its thread" } }
            }
            section { h2 { "Details" } (details(&entry.event)) }
        } @else {
            p.notice { "You may not read this event, so its text is left out." }
        }
        @if let Some(trace) = &trace { section { h2 { "Where it went" } (hops(trace)) } }
    };
    let mut page = Page::new(Section::None, "Message", content);
    if let Some(entry) = &entry {
        page = page.following(&visitor, &entry.event, head);
    }
    Ok(page.render(&visitor))
}

fn details(event: &Event) -> Markup {
    let Event {
        id,
        time: accepted,
        sender,
        content,
        origin,
        expires,
        ..
    } = event;
    let payload = content
        .payload
        .as_ref()
        .map(|payload| format!("{} bytes of {}", payload.bytes.len(), payload.media_type));
    let facts = [
        ("Sender's address", Some(sender.address.to_string())),
        ("Calls themselves", sender.name.clone()),
        (
            "Came in by the link",
            origin.link.as_ref().map(ToString::to_string),
        ),
        ("Thread", content.thread.clone()),
        ("Key", content.key.clone()),
        ("Original", payload),
    ];
    html! {
        dl.facts.card {
            dt { "Id" } dd { (copyable("the id", &id.to_string())) }
            dt { "Accepted" } dd { (time(*accepted)) }
            @if let Some(end) = expires { dt { "Expires" } dd { (time(*end)) } }
            @for (label, value) in facts {
                @if let Some(value) = value { dt { (label) } dd { (name(value)) } }
            }
        }
    }
}

fn hops(Trace { destinations, .. }: &Trace) -> Markup {
    html! {
        @if destinations.is_empty() {
            p.card { "No link or subscription that you can see matches it." }
        } @else {
            ul.rows.card {
                @for reached in destinations.iter().take(MAX_DESTINATIONS) { (hop(reached)) }
            }
        }
        @if destinations.len() > MAX_DESTINATIONS {
            p.quiet { "All " (destinations.len()) " are listed by " code { "windrose trace" } "." }
        }
    }
}

fn hop(hop: &TraceHop) -> Markup {
    let TraceHop {
        place,
        state,
        reason,
    } = hop;
    let tone = match state {
        TraceState::Delivered | TraceState::Readable => Tone::Good,
        TraceState::Waiting | TraceState::Unread => Tone::Warning,
        TraceState::Filtered | TraceState::Summarized => Tone::Plain,
        TraceState::Denied | TraceState::Dead | TraceState::Cancelled => Tone::Bad,
    };
    let (who, target) = match place {
        Some(TraceDestination::Link { link, remote }) => (format!("Link {link}"), remote.clone()),
        Some(TraceDestination::Subscription {
            principal,
            endpoint,
            ..
        }) => {
            let who = principal
                .as_ref()
                .map_or("Nameless".into(), ToString::to_string);
            (who, destination(endpoint.as_ref()))
        }
        Some(TraceDestination::Endpoint { endpoint }) => ("Notice".into(), endpoint.to_string()),
        None => ("A destination".into(), String::new()),
    };
    html! {
        li {
            div.about {
                p { strong { (name(who)) } " " span.quiet { (name(target)) } }
                @if let Some(reason) = reason { p { (sentence(reason)) } }
            }
            (badge(tone, serde_name(state)))
        }
    }
}
