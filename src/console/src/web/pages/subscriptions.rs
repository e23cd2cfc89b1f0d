//! `/subscriptions`: the visitor's own, and the presence states in which chat reaches them.

use std::collections::BTreeSet;

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::addresses::DeliveryAddress;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::control::{ControlError, ListPage, SubscriptionView};
use windrose_core::model::{Address, Channel, Depth, SubscriptionId};
use windrose_core::policy::{Availability, Awaited, SubscriptionState};
use windrose_http::{Form, Problem};

use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::selection::{Selection, TypedAddress};
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, badge, button_form, channel_link, check, choice, empty, field, hidden, more, name,
    serde_name, time,
};
use crate::web::{Reply, paths};

const PATH: &str = "/subscriptions";
const STATES: [(Availability, &str); 6] = [
    (Availability::Chatty, "Free to chat"),
    (Availability::Online, "Online"),
    (Availability::Away, "Away"),
    (Availability::LongAway, "Away for long"),
    (Availability::Busy, "Do not disturb"),
    (Availability::Offline, "Offline"),
];

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show).post(subscribe))
        .route("/subscriptions/presence", post(choose_presence))
        .route("/subscriptions/{id}/{action}", post(change))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let ListPage { mut items, next } =
        control::subscriptions::own_page(&visitor.session, None, form.parse("after")?)?;
    items.sort_by(|one, other| one.scope.channel.cmp(&other.scope.channel));
    let deliveries = control::addresses::deliveries(&visitor.session);
    let content = html! {
        div.columns {
            div {
                @if items.is_empty() {
                    (empty(
                        "You have no subscriptions.",
                        html! { a href="/" { "Find a channel" } ", or name one in the form." },
                    ))
                } @else {
                    ul.rows.card { @for subscription in &items { li { (row(subscription)) } } }
                }
                (more("More subscriptions", PATH, "after", next))
            }
            aside aria-label="Adding and receiving" {
                form.card method="post" action=(PATH) {
                    h2 { "Add a subscription" }
                    (field("Channel", "channel", "", "Such as help/printers"))
                    (delivery_fields(&deliveries))
                }
                @for delivery in &deliveries { (presence(delivery)) }
            }
        }
    };
    Ok(Page::new(Section::Subscriptions, "My subscriptions", content).render(&visitor))
}

/// Shows the visitor's subscriptions on a channel's own page.
pub(super) fn sidebar(visitor: &Visitor, channel: &Channel) -> Markup {
    let Ok(own) = control::subscriptions::own_page(&visitor.session, Some(channel), None) else {
        return html! {
            p {
                a href=(paths::sign_in(&visitor.here())) { "Sign in" }
                " to have this channel sent to you."
            }
        };
    };
    html! {
        @for subscription in &own.items {
            p {
                (state_badge(subscription))
                a href=(PATH) { (name(destination(subscription.endpoint.as_ref()))) }
            }
        }
        form method="post" action=(PATH) {
            (hidden(&[("channel", &channel.to_string()), ("back", &paths::channel(channel))]))
            (delivery_fields(&control::addresses::deliveries(&visitor.session)))
        }
    }
}

/// Shows the button for a secure channel that the visitor may apply for.
pub(super) fn application(visitor: &Visitor, channel: &Channel) -> Markup {
    let own = control::subscriptions::own_page(&visitor.session, Some(channel), None)
        .map(|own| own.items)
        .unwrap_or_default();
    let is = |state: SubscriptionState| own.iter().any(|subscription| subscription.state == state);
    html! {
        @if is(SubscriptionState::Pending) {
            (badge(Tone::Plain, "awaiting approval"))
        } @else {
            @if is(SubscriptionState::Denied) { (badge(Tone::Bad, "denied")) }
            (button_form(
                "Apply for subscription",
                "/subscriptions",
                &[("channel", &channel.to_string()), ("back", &visitor.here())],
            ))
        }
    }
}

pub(super) fn state_badge(subscription: &SubscriptionView) -> Markup {
    match subscription.state {
        SubscriptionState::Active => badge(Tone::Good, "active"),
        SubscriptionState::Paused => badge(Tone::Plain, "paused"),
        SubscriptionState::Denied => badge(Tone::Bad, "denied"),
        SubscriptionState::Pending if subscription.is_shut_out => {
            badge(Tone::Bad, "no longer allowed")
        }
        SubscriptionState::Pending if subscription.awaiting.contains(&Awaited::Approval) => {
            badge(Tone::Warning, "awaiting approval")
        }
        SubscriptionState::Pending => badge(Tone::Warning, "awaiting its code"),
    }
}

pub(super) fn destination(endpoint: Option<&Address>) -> String {
    endpoint.map_or_else(|| "Read here or by the API".into(), Address::to_string)
}

fn row(subscription: &SubscriptionView) -> Markup {
    let path = |action: &str| format!("{PATH}/{}/{action}", subscription.id);
    let selection = Selection {
        depth: subscription.scope.depth,
        audience: subscription.audience,
        filter: subscription.filter.clone(),
    };
    html! {
        div.about {
            p {
                strong { (channel_link(&subscription.scope.channel)) }
                " " (state_badge(subscription))
            }
            p.quiet { (name(selection.in_words())) }
            p.quiet {
                @if subscription.endpoint.is_some() { "Sent to " }
                (name(destination(subscription.endpoint.as_ref())))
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

fn delivery_fields(deliveries: &[DeliveryAddress]) -> Markup {
    let own = deliveries
        .iter()
        .map(|delivery| (delivery.endpoint.as_str(), delivery.endpoint.to_string()));
    let options = own.chain([("", destination(None))]);
    let usual = deliveries
        .iter()
        .find(|delivery| delivery.news_while.is_some())
        .or(deliveries.first());
    let chosen = usual.map_or("", |delivery| delivery.endpoint.as_str());
    html! {
        (choice("Deliver to", "endpoint", options, chosen))
        details {
            summary { "Filter, or deliver elsewhere" }
            (field(
                "Another address",
                "elsewhere",
                "",
                "Such as me@example.com. It is sent a code first.",
            ))
            (Selection::default().fields())
        }
        button.primary { "Subscribe" }
    }
}

fn presence(delivery: &DeliveryAddress) -> Markup {
    let DeliveryAddress {
        endpoint,
        news_while,
    } = delivery;
    html! {
        @if let Some(states) = news_while {
            form.card method="post" action="/subscriptions/presence" {
                h2 { "Chat and presence" }
                (hidden(&[("endpoint", endpoint.as_str())]))
                fieldset {
                    legend { "Send news to " (name(endpoint.name())) " while I am" }
                    @for (state, label) in STATES {
                        (check(label, "state", &serde_name(&state), states.contains(&state)))
                    }
                }
                p.quiet {
                    "At other times it waits under "
                    a href="/unread" { "Unread" }
                    ". The gateway sees your presence once its bot is among your contacts."
                }
                button { "Save" }
            }
        }
    }
}

fn subscribe_request(
    visitor: &Visitor,
    channel: Channel,
    endpoint: Option<Address>,
    form: &Form,
) -> SubscribeRequest {
    let Selection {
        depth,
        audience,
        filter,
    } = Selection::of(form);
    let depth = if depth == Depth::Tree {
        visitor.session.widest_depth(&channel)
    } else {
        depth
    };
    SubscribeRequest {
        depth,
        audience,
        filter,
        ..SubscribeRequest::new(channel, endpoint)
    }
}

async fn subscribe(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let channel = form.require("channel")?;
    let elsewhere = form
        .parse("elsewhere")?
        .map(|TypedAddress(address)| address);
    let endpoint = elsewhere.or(form.parse("endpoint")?);
    let request = subscribe_request(&visitor, channel, endpoint, &form);
    let back = paths::back(&form, PATH);
    let subscription = control::subscriptions::subscribe(&visitor.session, request).await?;
    Ok(match &*subscription.awaiting {
        [] => Flash::Subscribed.redirect(back),
        [Awaited::Approval] => Flash::Applied.redirect(back),
        _ => Flash::CodeSent.redirect(PATH),
    })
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
                ..subscribe_request(&visitor, scope.channel, endpoint, &form)
            };
            control::subscriptions::revise(&session, id, request).await?;
        }
        _ => return Err(ControlError::NotFound("action").into()),
    }
    Ok(Flash::Saved.redirect(PATH))
}

async fn choose_presence(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let is_chosen =
        |state: &Availability| form.all("state").any(|chosen| chosen == serde_name(state));
    let states: BTreeSet<Availability> = STATES
        .into_iter()
        .map(|(state, _)| state)
        .filter(is_chosen)
        .collect();
    control::unread::take_news_while(&visitor.session, form.require("endpoint")?, states).await?;
    Ok(Flash::Saved.redirect(PATH))
}

pub(super) fn id_in(written: &str) -> Result<SubscriptionId, Problem> {
    written
        .parse()
        .map_err(|_| ControlError::NotFound("subscription").into())
}
