//! `/unread`: news that was held while the visitor was away or busy.

use std::collections::BTreeMap;

use axum::Router;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::unread::Unread;
use windrose_core::model::{Address, Channel, Cursor, Event};
use windrose_http::Form;

use crate::web::Reply;
use crate::web::layout::{Page, Refresh, Section};
use crate::web::message::{self, Length, Setting};
use crate::web::visitor::Visitor;
use crate::web::widgets::{button_form, channel_link, empty, name};

const PATH: &str = "/unread";
const PAGE_SIZE: usize = 200;

pub(super) fn routes() -> Router {
    Router::new().route(PATH, get(show).post(mark_read))
}

async fn show(visitor: Visitor) -> Reply {
    visitor.signed_in()?;
    let mut sections = Vec::new();
    for delivery in control::deliveries::own(&visitor.session) {
        if delivery.news_while.is_none() {
            continue;
        }
        let unread = control::unread::list(
            &visitor.session,
            &delivery.endpoint,
            Cursor::START,
            PAGE_SIZE,
        )
        .await?;
        if !unread.events.is_empty() {
            sections.push(section_for(&delivery.endpoint, &unread));
        }
    }
    let content = html! {
        div #unread data-region {
            @for part in &sections { (part) }
            @if sections.is_empty() {
                (empty("You are up to date.", html! {
                    "News for your chat address waits here while you are offline or busy. Choose when, under "
                    a href="/subscriptions" { "Subscriptions" } "."
                }))
            }
        }
    };
    let page = Page {
        refresh: Refresh::OnOwnChanges,
        ..Page::new(Section::Unread, "Unread", content)
    };
    Ok(page.render(&visitor))
}

fn section_for(endpoint: &Address, unread: &Unread) -> Markup {
    let Unread {
        events,
        has_more,
        through,
    } = unread;
    let mut by_channel: BTreeMap<&Channel, Vec<&Event>> = BTreeMap::new();
    for event in events {
        by_channel.entry(&event.channel).or_default().push(event);
    }
    let endpoint_field = ("endpoint", endpoint.as_str());
    let through = through.to_string();
    html! {
        div.toolbar {
            p.lead {
                @if *has_more { "The oldest " }
                (events.len()) " held for " (name(endpoint.name()))
                @if *has_more { "; more follow" }
            }
            (button_form("Mark all these as read", PATH, &[endpoint_field, ("through", &through)]))
        }
        @for (channel, events) in by_channel {
            section {
                div.toolbar {
                    h2 { (channel_link(channel)) " " span.count { (events.len()) } }
                    (button_form(
                        "Mark as read",
                        PATH,
                        &[endpoint_field, ("through", &through), ("channel", &channel.to_string())],
                    ))
                }
                div.messages { @for event in events { (message::event(event, Setting::Channel(channel), Length::Brief)) } }
            }
        }
    }
}

async fn mark_read(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let endpoint = form.require("endpoint")?;
    let through = form.require("through")?;
    match form.parse("channel")? {
        Some(channel) => {
            control::unread::mark_channel_read(&visitor.session, &endpoint, &channel, through)
                .await?
        }
        None => control::unread::mark_read(&visitor.session, &endpoint, through).await?,
    }
    Ok(Redirect::to(PATH).into_response())
}
