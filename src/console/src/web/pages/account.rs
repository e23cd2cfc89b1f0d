//! `/account`: the visitor's addresses and tokens.

use axum::Router;
use axum::response::Response;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::addresses::AddressView;
use windrose_core::control::tokens::{TokenRequest, TokenView};
use windrose_core::model::Address;
use windrose_http::Form;

use super::people;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::selection::TypedAddress;
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, badge, button_form, choice, confirm_button, copyable, field, hidden, name, once_field,
    quoted, time,
};
use crate::web::{Reply, paths};

const PATH: &str = "/account";

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show))
        .route("/account/addresses", post(claim))
        .route("/account/addresses/confirm", post(join))
        .route("/account/addresses/remove", post(leave))
        .route("/account/tokens", get(after_issuing).post(issue))
        .route("/account/export", post(export))
        .route("/account/tokens/revoke", post(revoke))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    let principal = visitor.signed_in()?;
    let addresses = control::addresses::list(&visitor.session)?.items;
    let mut tokens = control::tokens::list(&visitor.session)?.items;
    tokens.retain(|token| token.principal == *principal);
    let in_use = control::tokens::shown_token(&visitor.session);
    let heading = html! {
        div.heading {
            h1 { (name(principal)) }
            @if !visitor.is_proxied { (button_form("Sign out", "/sign-out", &[])) }
        }
    };
    let content = html! {
        section {
            h2 { "Addresses" }
            p.lead {
                "What you send from any of these is yours, and a grant holds for all of them."
            }
            div.card {
                ul.rows { @for view in &addresses { (address(view)) } }
                @if let Some(claimed) = form.parse::<Address>("address")? {
                    form.line method="post" action="/account/addresses/confirm" {
                        (hidden(&[("address", claimed.as_str())]))
                        label.field {
                            span { "The code sent to " (name(&claimed)) }
                            input name="code" required autocomplete="one-time-code";
                        }
                        button.primary { "Confirm" }
                    }
                } @else {
                    form.line method="post" action="/account/addresses" {
                        (field(
                            "Add an address, such as me@example.com or xmpp:me@example.com",
                            "address",
                            "",
                            "",
                        ))
                        button { "Send it a code" }
                    }
                }
            }
        }
        section {
            h2 { "Tokens and sessions" }
            p.lead {
                "A token lets a program act as you. If you signed in with a token, a new one ends no later than that."
            }
            div.card {
                ul.rows {
                    @for view in &tokens { (token(view, in_use.as_ref() == Some(&view.id))) }
                }
                form.line method="post" action="/account/tokens" data-plain {
                    (once_field())
                    (field("What is the new token for?", "label", "", ""))
                    (choice(
                        "It lasts",
                        "days",
                        [("1", "a day"), ("30", "30 days"), ("90", "90 days")],
                        "30",
                    ))
                    button { "Make a token" }
                }
            }
        }
        section {
            h2 { "Your data" }
            div.card.toolbar {
                p.about { "Your messages, subscriptions and audit entries, as one JSON file." }
                form.act method="post" action="/account/export" data-plain { button { "Export" } }
            }
        }
    };
    Ok(Page::new(Section::Account, "My account", content)
        .headed(heading)
        .render(&visitor))
}

fn address(AddressView { address, proved }: &AddressView) -> Markup {
    let question = format!(
        "Remove {}, and your subscriptions that go there?",
        quoted(address)
    );
    html! {
        li {
            div.about { p { (name(address)) } }
            @if *proved {
                (confirm_button(
                    "Remove",
                    &question,
                    "/account/addresses/remove",
                    &[("address", address.as_str())],
                ))
            } @else { span.quiet { "from the site's settings" } }
        }
    }
}

fn token(view: &TokenView, is_in_use: bool) -> Markup {
    let label = view.label.as_deref().unwrap_or("No label");
    let question = format!(
        "Revoke the token {} of {}, and end all that was signed in with it?",
        quoted(label),
        quoted(&view.principal)
    );
    html! {
        li {
            div.about {
                p {
                    (name(label))
                    @if is_in_use { " " (badge(Tone::Good, "this browser")) }
                }
                p.quiet {
                    "Made " (time(view.created))
                    @if let Some(end) = view.expires { ", ends " (time(end)) }
                }
            }
            (confirm_button(
                "Revoke",
                &question,
                "/account/tokens/revoke",
                &[("id", &view.id)],
            ))
        }
    }
}

async fn claim(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let TypedAddress(address) = form.require("address")?;
    control::addresses::claim(&visitor.session, address.clone()).await?;
    Ok(Flash::CodeSent.redirect(&paths::with(PATH, &[("address", address.as_str())])))
}

async fn join(visitor: Visitor, form: Form) -> Reply {
    let address = form.require("address")?;
    let code = form.require("code")?;
    control::addresses::join(&visitor.session, address, code).await?;
    Ok(Flash::Saved.redirect(PATH))
}

async fn leave(visitor: Visitor, form: Form) -> Reply {
    control::addresses::leave(&visitor.session, form.require("address")?).await?;
    Ok(Flash::Removed.redirect(PATH))
}

async fn issue(visitor: Visitor, form: Form) -> Reply {
    let ttl = Some(form.require::<u64>("days")?.saturating_mul(86_400));
    let request = TokenRequest {
        principal: visitor.signed_in()?.clone(),
        label: form.parse("label")?,
        ttl,
    };
    let session = &visitor.session;
    let issued = match form.parse("once")? {
        Some(key) => control::tokens::issue_once(session, request, key).await?,
        None => control::tokens::issue(session, request).await?,
    };
    let Some(secret) = &issued.token else {
        return Ok(Flash::SecretShownOnce.redirect(PATH));
    };
    let content = html! {
        div.card {
            p { "Copy it now. It is shown only this once." }
            (copyable("the token", secret))
            @if let Some(end) = issued.expires { p.quiet { "It ends " (time(end)) "." } }
            p { a.button href=(PATH) { "Back to my account" } }
        }
    };
    Ok(Page::new(Section::Account, "Your new token", content).render(&visitor))
}

/// A browser asks for this when the page of a new token is reloaded.
async fn after_issuing() -> Response {
    Flash::SecretShownOnce.redirect(PATH)
}

async fn export(visitor: Visitor) -> Reply {
    people::download(&visitor, visitor.signed_in()?).await
}

async fn revoke(visitor: Visitor, form: Form) -> Reply {
    control::tokens::revoke(&visitor.session, form.require("id")?).await?;
    Ok(Flash::Revoked.redirect(PATH))
}
