//! `/admin/people/NAME`: what one person holds.

use std::fmt::Display;

use axum::http::header::CONTENT_DISPOSITION;
use axum::response::IntoResponse;
use maud::{Markup, html};
use windrose_core::control::SubscriptionView;
use windrose_core::control::principals::{self, PrincipalView};
use windrose_core::control::tokens::TokenView;
use windrose_core::model::PrincipalName;
use windrose_core::policy::DisabledCause;
use windrose_http::path_segment;

use super::list::source;
use super::named::Named;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::pages::subscribing::state_badge;
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, button_form, confirm_button, name, quoted, time};
use crate::web::{Reply, paths};

pub(super) async fn show(visitor: Visitor, Named(person): Named) -> Reply {
    visitor.administering()?;
    let view = principals::show(&visitor.session, &person)?;
    let heading = html! {
        div.heading {
            h1 {
                (name(&person)) " "
                @if view.admin { (badge(Tone::Plain, "administrator")) }
                @if view.summary.disabled { (badge(Tone::Bad, "disabled")) }
            }
            (actions(&view, &visitor))
        }
    };
    let content = html! {
        @if let Some(since) = view.summary.disabled_since {
            p.notice {
                "Disabled " (time(since))
                @match view.summary.disabled_because {
                    Some(DisabledCause::LeftDirectory) => ", on leaving the directory.",
                    _ => ", by an administrator.",
                }
                " Nothing below gives them any right until they are enabled."
            }
        }
        (facts(&view))
        (rows("Subscriptions", &view.subscriptions, subscription))
        (rows("Tokens and sessions", &view.tokens, token))
        @if !view.issued_tokens.is_empty() {
            (rows("Tokens that they issued for others, and have seen", &view.issued_tokens, token))
        }
    };
    Ok(Page::new(Section::People, person.as_str(), content)
        .headed(heading)
        .render(&visitor))
}

fn actions(view: &PrincipalView, visitor: &Visitor) -> Markup {
    let person = &view.summary.name;
    let path = |action: &str| format!("{}/{action}", paths::person(person));
    let question = format!("Shut {} out at once, in every protocol?", quoted(person));
    let is_other = visitor.principal() != Some(person);
    html! {
        div.actions {
            a.button href=(paths::with("/admin/audit", &[("person", person.as_str())])) { "Audit entries" }
            form.act method="post" action=(path("export")) data-plain { button { "Export" } }
            @if view.summary.disabled {
                (button_form("Enable", &path("enable"), &[]))
            } @else if is_other {
                (confirm_button("Disable", &question, &path("disable"), &[]))
            }
            @if is_other { a.button.danger href=(path("erase")) { "Erase…" } }
        }
    }
}

fn facts(view: &PrincipalView) -> Markup {
    html! {
        dl.card.facts {
            dt { "Listed" }
            dd {
                (source(&view.summary))
                @if view.has_token_in_settings { ", with a token there" }
            }
            dt { "Addresses" } dd { (listed(&view.addresses)) }
            dt { "Groups" } dd { (listed(&view.groups)) }
            dt { "Named as an owner of" } dd { (listed(&view.owned_channels)) }
            dt { "Has a grant for" } dd { (listed(view.grants.iter().map(|grant| &grant.channel))) }
        }
    }
}

fn listed(things: impl IntoIterator<Item = impl Display>) -> Markup {
    let things: Vec<Markup> = things.into_iter().map(name).collect();
    html! {
        @if things.is_empty() { span.quiet { "None" } } @else { ul { @for thing in things { li { (thing) } } } }
    }
}

fn rows<T>(title: &str, things: &[T], row: fn(&T) -> Markup) -> Markup {
    html! {
        section {
            h2 { (title) }
            @if things.is_empty() {
                p.card.quiet { "None" }
            } @else {
                ul.rows.card { @for thing in things { li { div.about { (row(thing)) } } } }
            }
        }
    }
}

fn subscription(view: &SubscriptionView) -> Markup {
    html! {
        p { strong { (name(&view.scope.channel)) } " " (state_badge(view)) }
        p.quiet {
            @match &view.endpoint {
                Some(endpoint) => { "Sent to " (name(endpoint.without_secrets())) },
                None => "Read in the console or by the API",
            }
        }
    }
}

fn token(view: &TokenView) -> Markup {
    html! {
        p { (name(view.label.as_deref().unwrap_or("No label"))) " " code.quiet { (view.id) } }
        p.quiet {
            "Made for " (name(&view.principal))
            @if let Some(issuer) = &view.issuer { " by " (name(issuer)) }
            ", " (time(view.created))
            @if let Some(end) = view.expires { ", ends " (time(end)) }
        }
    }
}

pub(super) async fn disable(visitor: Visitor, Named(person): Named) -> Reply {
    visitor.administering()?;
    let path = paths::person(&person);
    principals::disable(&visitor.session, person).await?;
    Ok(Flash::Disabled.redirect(&path))
}

pub(super) async fn enable(visitor: Visitor, Named(person): Named) -> Reply {
    visitor.administering()?;
    let path = paths::person(&person);
    principals::enable(&visitor.session, person).await?;
    Ok(Flash::Enabled.redirect(&path))
}

pub(super) async fn export(visitor: Visitor, Named(person): Named) -> Reply {
    visitor.administering()?;
    download(&visitor, &person).await
}

/// Answers with somebody's export, as a file to save.
pub(in crate::web::pages) async fn download(visitor: &Visitor, person: &PrincipalName) -> Reply {
    let export = principals::export(&visitor.session, person).await?;
    let file = path_segment(&format!("{person}.json"));
    let headers = [(
        CONTENT_DISPOSITION,
        format!("attachment; filename*=UTF-8''{file}"),
    )];
    Ok((headers, crate::export::response(export)).into_response())
}
