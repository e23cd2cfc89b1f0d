//! Signing in and out.

use axum::Router;
use axum::extract::Path;
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use maud::html;
use url::form_urlencoded::Serializer;
use windrose_core::control;
use windrose_core::model::Address;
use windrose_http::{Form, Problem};

use crate::web::cookie::Cookie;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{choice, hidden, name};
use crate::web::{Console, INVITATIONS, Invitations, Reply, paths};

const LINKS: &str = "/sign-in/link/";

pub(super) fn routes(invitations: Invitations) -> Router {
    let routes = Router::new()
        .route("/sign-in", get(offer).post(with_token))
        .route("/sign-in/link", post(send_link))
        .route(&format!("{LINKS}{{secret}}"), get(offer_link).post(by_link))
        .route("/sign-out", post(sign_out));
    match invitations {
        Invitations::Accepted => routes.route(&format!("{INVITATIONS}{{secret}}"), get(by_link)),
        Invitations::Refused => routes,
    }
}

async fn offer(visitor: Visitor, form: Form) -> Response {
    // A link needs the gateway's public address.
    let ways = if visitor.console.public_url.is_some() {
        visitor.console.control.sign_in_methods()
    } else {
        Vec::new()
    };
    let back = hidden(&[("back", paths::back(&form, "/"))]);
    let content = html! {
        div.narrow {
            @if !ways.is_empty() {
                form.card method="post" action="/sign-in/link" {
                    h2 { "With a link" }
                    (back)
                    label.field {
                        span { "Your address" }
                        input name="address" required autocomplete="username" autocapitalize="none"
                            inputmode="email";
                    }
                    (choice(
                        "Send it by",
                        "scheme",
                        ways.iter().rev().map(|way| (way.scheme, way.protocol)),
                        "",
                    ))
                    button.primary { "Send me a link" }
                }
            }
            form.card method="post" action="/sign-in" {
                h2 { "With a token" }
                (back)
                label.field {
                    span { "Token" }
                    input type="password" name="token" required autocomplete="current-password";
                    small {
                        "An administrator makes one with " code { "windrose token issue NAME" } "."
                    }
                }
                button.primary[ways.is_empty()] { "Sign in" }
            }
        }
    };
    Page::new(Section::None, "Sign in", content).render(&visitor)
}

async fn with_token(visitor: Visitor, form: Form) -> Reply {
    let session = control::sign_in::with_token(&visitor.session, form.require("token")?).await?;
    Ok(signed_in(&visitor.console, &session, &form))
}

async fn send_link(visitor: Visitor, form: Form) -> Reply {
    // The link never uses the Host header, which whoever asks can choose.
    let base = visitor.console.public_url.as_ref();
    let base = base.ok_or_else(|| {
        Problem::bad_request("no link can be sent; the operator must set `http.public_url`")
    })?;
    let scheme: String = form.require("scheme")?;
    let typed: String = form.require("address")?;
    let name = typed.strip_prefix(&format!("{scheme}:")).unwrap_or(&typed);
    let address = Address::new(&scheme, name);
    control::sign_in::send_link_to(&visitor.session, &address, format!("{base}{LINKS}"))?;
    let back = paths::back(&form, "/");
    let kept = Serializer::new(String::new())
        .append_pair("back", back)
        .finish();
    let cookie = Cookie::Back.set(&visitor.console, Some(&kept));
    Ok((cookie, Flash::LinkSent.redirect(&paths::sign_in(back))).into_response())
}

/// Scanners fetch links unasked, so this only shows a button.
async fn offer_link(visitor: Visitor, Path(secret): Path<String>) -> Response {
    let content = html! {
        div.narrow {
            @if let Some(principal) = visitor.console.control.holder_of_link(&secret) {
                form.card method="post" action={ (LINKS) (secret) } {
                    p { "This link works once." }
                    button.primary { span { "Sign in as " (name(principal)) } }
                }
            } @else {
                div.empty {
                    p { "This link is used up or too old." }
                    p { a.button.primary href="/sign-in" { "Ask for a new one" } }
                }
            }
        }
    };
    Page::new(Section::None, "Sign in", content).render(&visitor)
}

async fn by_link(visitor: Visitor, Path(secret): Path<String>, headers: HeaderMap) -> Reply {
    let session = control::sign_in::by_link(&visitor.session, secret).await?;
    let kept = Cookie::Back
        .read(&visitor.console, &headers)
        .unwrap_or_default();
    let form = Form::read(kept.as_bytes());
    Ok(signed_in(&visitor.console, &session, &form))
}

fn signed_in(console: &Console, session: &str, form: &Form) -> Response {
    let cookie = Cookie::Session.set(console, Some(session));
    (cookie, Redirect::to(paths::back(form, "/"))).into_response()
}

async fn sign_out(visitor: Visitor) -> Reply {
    control::sign_in::sign_out(&visitor.session).await?;
    let cookie = Cookie::Session.set(&visitor.console, None);
    Ok((cookie, Flash::SignedOut.redirect("/")).into_response())
}
