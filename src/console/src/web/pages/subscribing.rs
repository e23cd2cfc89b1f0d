//! The forms that subscribe to a channel, or apply for one.

use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::control::subscriptions::{Chosen, SubscribeRequest};
use windrose_core::model::{Address, Channel, Depth};
use windrose_core::policy::{Awaited, SubscriptionState};
use windrose_http::Form;

use crate::web::flash::Flash;
use crate::web::paths::{self, SUBSCRIPTIONS};
use crate::web::selection::{Selection, TypedAddress};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, button_form, choice, field, hidden, name};
use crate::web::{Reply, endpoints};

const APPLY: &str = "Apply for subscription";

pub(super) fn state_badge(subscription: &SubscriptionView) -> Markup {
    match subscription.state {
        SubscriptionState::Active if subscription.is_held => {
            badge(Tone::Warning, "held by an administrator")
        }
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
        div #subscribed data-region {
            @for subscription in &own.items {
                @let selection = Selection::of_subscription(subscription);
                p {
                    (state_badge(subscription))
                    a href=(SUBSCRIPTIONS) { (name(endpoints::in_words(visitor, subscription.endpoint.as_ref()))) }
                    @if selection != Selection::default() { br; small { (name(selection.in_words())) } }
                }
            }
        }
        form method="post" action=(SUBSCRIPTIONS) data-stays {
            (hidden(&[("channel", &channel.to_string()), ("back", &visitor.here())]))
            (delivery_fields(visitor, "Subscribe"))
        }
    }
}

/// Shows the button for a secure channel that the visitor may apply for. It asks for their usual address, or leads
/// to where they choose one.
pub(super) fn application(visitor: &Visitor, channel: &Channel) -> Markup {
    let usual = control::deliveries::usual(&visitor.session);
    if usual.is_none() && !control::deliveries::own(&visitor.session).is_empty() {
        let choosing = html! { a.button href=(paths::channel(channel)) { (APPLY) } };
        return unless_applied(visitor, channel, &choosing);
    }
    let fields = [
        ("channel", &*channel.to_string()),
        ("back", &visitor.here()),
        ("endpoint", usual.as_ref().map_or("", Address::as_str)),
    ];
    unless_applied(
        visitor,
        channel,
        &button_form(APPLY, SUBSCRIPTIONS, &fields),
    )
}

/// Does what [`application`] does, and lets them choose the address.
pub(super) fn application_form(visitor: &Visitor, channel: &Channel) -> Markup {
    let form = html! {
        form.narrow method="post" action=(SUBSCRIPTIONS) {
            (hidden(&[("channel", &channel.to_string()), ("back", &visitor.here())]))
            (delivery_fields(visitor, APPLY))
        }
    };
    unless_applied(visitor, channel, &form)
}

fn unless_applied(visitor: &Visitor, channel: &Channel, form: &Markup) -> Markup {
    let own = control::subscriptions::own_page(&visitor.session, Some(channel), None)
        .map(|own| own.items)
        .unwrap_or_default();
    let is = |state: SubscriptionState| own.iter().any(|subscription| subscription.state == state);
    html! {
        @if is(SubscriptionState::Pending) {
            (badge(Tone::Plain, "awaiting approval"))
        } @else {
            @if is(SubscriptionState::Denied) { (badge(Tone::Bad, "denied")) }
            (form)
        }
    }
}

pub(super) fn delivery_fields(visitor: &Visitor, button: &str) -> Markup {
    let own = control::deliveries::own(&visitor.session);
    let offered = own
        .iter()
        .map(|delivery| Some(&delivery.endpoint))
        .chain([None]);
    let options = offered.map(|endpoint| {
        let value = endpoint.map_or("", Address::as_str);
        (value, endpoints::in_words(visitor, endpoint))
    });
    let usual = control::deliveries::usual(&visitor.session);
    html! {
        (choice("Deliver by", "endpoint", options, usual.as_ref().map_or("", Address::as_str)))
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
        button.primary { (button) }
    }
}

pub(super) fn request_in(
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

pub(super) async fn subscribe(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let session = &visitor.session;
    let channel = form.require("channel")?;
    let elsewhere = form
        .parse("elsewhere")?
        .map(|TypedAddress(address)| address);
    let endpoint = elsewhere.or(form.parse("endpoint")?);
    let request = request_in(&visitor, channel, endpoint, &form);
    let Chosen {
        subscription,
        has_narrowed,
        exceeded_by,
    } = control::subscriptions::choose(session, request).await?;
    let has_asked = match &subscription.endpoint {
        Some(endpoint) => control::deliveries::ask_for_presence(session, endpoint).await?,
        None => false,
    };
    let done = match &*subscription.awaiting {
        [] if subscription.endpoint.is_none() => Flash::SubscribedToPoll,
        [] if subscription.is_held => Flash::SubscribedWhileHeld,
        [] if exceeded_by.is_some() => Flash::SubscribedBelowWider,
        [] if has_narrowed => Flash::Narrowed,
        [] if has_asked => Flash::SubscribedAskingPresence,
        [] => Flash::Subscribed,
        [Awaited::Approval] if subscription.endpoint.is_none() => Flash::AppliedToPoll,
        [Awaited::Approval] => Flash::Applied,
        _ => return Ok(Flash::CodeSent.redirect(SUBSCRIPTIONS)),
    };
    Ok(done.redirect(paths::back(&form, SUBSCRIPTIONS)))
}
