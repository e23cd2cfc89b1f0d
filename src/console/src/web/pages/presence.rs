//! Whether the gateway sees the visitor's presence, and in which states chat reaches them.

use std::collections::BTreeSet;

use axum::Router;
use axum::routing::post;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::model::Address;
use windrose_core::policy::Availability;
use windrose_http::{Form, Problem};

use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::layout::Refresh;
use crate::web::paths::SUBSCRIPTIONS;
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, button_form, check, hidden, name, serde_name};

const CHOOSE: &str = "/subscriptions/presence";
const ASK: &str = "/subscriptions/ask-for-presence";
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
        .route(CHOOSE, post(choose))
        .route(ASK, post(ask))
}

/// Also tells how the page keeps up, since nothing marks an answer to a contact request.
pub(super) async fn cards(visitor: &Visitor) -> Result<(Markup, Refresh), Problem> {
    let session = &visitor.session;
    let own = control::subscriptions::own_subscriptions(session)?;
    let mut cards = Vec::new();
    let mut refresh = Refresh::Never;
    for delivery in control::deliveries::own(session) {
        let Some(states) = &delivery.news_while else {
            continue;
        };
        let endpoint = &delivery.endpoint;
        let is_shown = control::deliveries::shows_presence(session, endpoint).await? == Some(true);
        let is_used = own
            .iter()
            .any(|held| held.endpoint.as_ref() == Some(endpoint));
        if !is_shown && !is_used {
            continue;
        }
        if !is_shown {
            refresh = Refresh::Often;
        }
        cards.push(card(cards.len(), endpoint, states, is_shown));
    }
    let shown = html! {
        @if !cards.is_empty() { aside aria-label="Chat and presence" { @for card in &cards { (card) } } }
    };
    Ok((shown, refresh))
}

fn card(
    number: usize,
    endpoint: &Address,
    states: &BTreeSet<Availability>,
    is_shown: bool,
) -> Markup {
    let fields = [("endpoint", endpoint.as_str())];
    html! {
        section.card {
            h2 { "Chat and presence" }
            div id={ "presence-" (number) } data-region {
                @if is_shown {
                    p { (badge(Tone::Good, "seen")) "The gateway sees the presence of " (name(endpoint.name())) "." }
                } @else {
                    p {
                        (badge(Tone::Warning, "not seen"))
                        "News for " (name(endpoint.name())) " comes at any time, until you accept the gateway's "
                        "contact request in your chat program."
                    }
                    (button_form("Send the request", ASK, &fields))
                }
            }
            form method="post" action=(CHOOSE) {
                (hidden(&fields))
                fieldset {
                    legend { "Send me news while I am" }
                    @for (state, label) in STATES {
                        (check(label, "state", &serde_name(&state), states.contains(&state)))
                    }
                }
                p.quiet { "At other times it waits under " a href="/unread" { "Unread" } "." }
                button { "Save" }
            }
        }
    }
}

async fn choose(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let is_chosen =
        |state: &Availability| form.all("state").any(|chosen| chosen == serde_name(state));
    let states: BTreeSet<Availability> = STATES
        .into_iter()
        .map(|(state, _)| state)
        .filter(is_chosen)
        .collect();
    control::unread::take_news_while(&visitor.session, form.require("endpoint")?, states).await?;
    Ok(Flash::Saved.redirect(SUBSCRIPTIONS))
}

async fn ask(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let endpoint = form.require("endpoint")?;
    let has_asked = control::deliveries::ask_for_presence(&visitor.session, &endpoint).await?;
    let done = if has_asked {
        Flash::PresenceAsked
    } else {
        Flash::Saved
    };
    Ok(done.redirect(SUBSCRIPTIONS))
}
