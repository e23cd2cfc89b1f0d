//! `/subscriptions`: the visitor's own.

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, ListPage, SubscriptionView};
use windrose_core::model::{Address, SubscriptionId};
use windrose_core::policy::{Awaited, SubscriptionState};
use windrose_http::{Form, Problem};

use super::presence;
use super::subscribing::{self, state_badge};
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::paths::{self, SUBSCRIPTIONS as PATH};
use crate::web::selection::Selection;
use crate::web::visitor::Visitor;
use crate::web::widgets::{button_form, channel_link, empty, field, more, name, time};
use crate::web::{Reply, endpoints};

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show).post(subscribing::subscribe))
        .route("/subscriptions/{id}/{action}", post(change))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let ListPage { mut items, next } =
        control::subscriptions::own_page(&visitor.session, None, form.parse("after")?)?;
    items.sort_by(|one, other| one.scope.channel.cmp(&other.scope.channel));
    let (presence, refresh) = presence::cards(&visitor).await?;
    let content = html! {
        div.columns.channel {
            form.card.subscription method="post" action=(PATH) {
                h2 { "Add a subscription" }
                (field("Channel", "channel", "", "Such as help/printers"))
                (subscribing::delivery_fields(&visitor, "Subscribe"))
            }
            div {
                @if items.is_empty() {
                    (empty(
                        "You have no subscriptions.",
                        html! { a href="/" { "Find a channel" } ", or name one in the form." },
                    ))
                } @else {
                    ul.rows.card {
                        @for subscription in &items { li { (row(&visitor, subscription)) } }
                    }
                }
                (more("More subscriptions", PATH, "after", next))
            }
            (presence)
        }
    };
    let page = Page {
        refresh,
        ..Page::new(Section::Subscriptions, "My subscriptions", content)
    };
    Ok(page.render(&visitor))
}

pub(super) fn destination(endpoint: Option<&Address>) -> String {
    endpoint.map_or_else(|| "Read here or by the API".into(), Address::to_string)
}

fn row(visitor: &Visitor, subscription: &SubscriptionView) -> Markup {
    let path = |action: &str| format!("{PATH}/{}/{action}", subscription.id);
    let selection = Selection::of_subscription(subscription);
    html! {
        div.about {
            p {
                strong { (channel_link(&subscription.scope.channel)) }
                " " (state_badge(subscription))
            }
            p.quiet { (name(selection.in_words())) }
            p.quiet {
                (name(endpoints::in_words(visitor, subscription.endpoint.as_ref())))
                @if let Some(end) = subscription.expires { ", until " (time(end)) }
            }
            @if let Some(reason) = &subscription.reason { p { "Reason: " (name(reason)) } }
            @if let Some(note) = &subscription.note { p { (name(note)) } }
        }
        div.actions {
            @match subscription.state {
                SubscriptionState::Active => (button_form("Pause", &path("pause"), &[])),
                SubscriptionState::Paused => (button_form("Resume", &path("resume"), &[])),
                SubscriptionState::Pending | SubscriptionState::Denied => {}
            }
            (button_form("Remove", &path("remove"), &[]))
        }
        @if subscription.awaiting.contains(&Awaited::Confirmation) {
            form.line method="post" action=(path("confirm")) {
                (field("The code that was sent there", "code", "", "")) button { "Confirm" }
            }
        }
        // A subscription with a lease belongs to the program that renews it.
        @if subscription.expires.is_none() {
            details {
                summary { "Change the filter" }
                form method="post" action=(path("filter")) {
                    (selection.fields()) button { "Save" }
                }
            }
        }
    }
}

async fn change(visitor: Visitor, Path((id, action)): Path<(String, String)>, form: Form) -> Reply {
    visitor.signed_in()?;
    let id = id_in(&id)?;
    let session = visitor.session.clone();
    match &*action {
        "pause" => {
            control::subscriptions::pause(&session, id).await?;
        }
        "resume" => {
            control::subscriptions::resume(&session, id).await?;
        }
        "confirm" => {
            control::subscriptions::confirm(&session, id, form.require("code")?).await?;
        }
        "remove" => {
            control::subscriptions::unsubscribe(&session, id).await?;
            return Ok(Flash::Removed.redirect(paths::back(&form, PATH)));
        }
        "filter" => {
            let SubscriptionView {
                scope,
                endpoint,
                delivery_options,
                ..
            } = control::subscriptions::get(&session, id)?;
            let request = SubscribeRequest {
                delivery_options,
                ..subscribing::request_in(&visitor, scope.channel, endpoint, &form)
            };
            control::subscriptions::revise(&session, id, request).await?;
        }
        _ => return Err(ControlError::NotFound("action").into()),
    }
    Ok(Flash::Saved.redirect(PATH))
}

pub(super) fn id_in(written: &str) -> Result<SubscriptionId, Problem> {
    written
        .parse()
        .map_err(|_| ControlError::NotFound("subscription").into())
}
