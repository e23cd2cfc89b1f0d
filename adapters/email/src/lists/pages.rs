//! The pages that links in mail lead to. Scanners fetch those unasked, so a GET only shows a
//! button.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use maud::{DOCTYPE, Markup, html};
use windrose_core::control::ControlError;
use windrose_core::model::SubscriptionId;
use windrose_http::{Form, Problem};

use super::pending_actions::{PendingAction, action_at, leave};
use crate::Service;
use crate::local::{LocalPart, Purpose};

const UNSUBSCRIBE: &str = "/mail/unsubscribe";
const CONFIRM: &str = "/mail/confirm";
const POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; frame-ancestors 'none'";
const STYLE: &str = "html{color-scheme:light dark;font:1.1rem/1.5 system-ui,sans-serif}\
    main{max-width:32rem;margin:15vh auto;padding:1rem}h1{font-size:1.3rem;overflow-wrap:anywhere}\
    button,input{font:inherit;padding:.4rem 1rem;margin-top:.5rem;display:block}";

pub(super) fn routes() -> Router<Service> {
    Router::new()
        .route(
            &format!("{UNSUBSCRIBE}/{{token}}"),
            get(offer_to_unsubscribe).post(unsubscribe),
        )
        .route(
            &format!("{CONFIRM}/{{token}}"),
            get(offer_action).post(run_action),
        )
}

pub(crate) fn unsubscribe_url(service: &Service, token: &str) -> Option<String> {
    Some(format!(
        "{}{UNSUBSCRIBE}/{token}",
        service.public_url.as_ref()?
    ))
}

/// Writes a line for each way to carry an action out.
pub(crate) fn ways_to_confirm(service: &Service, token: &str) -> String {
    let mut ways = Vec::new();
    if let Some(url) = confirm_url(service, token) {
        ways.push(format!("  open {url}"));
    }
    if service.settings.listens() {
        let address = service.address(&LocalPart::Keyed(Purpose::Confirm, token.into()));
        ways.push(format!("  write to {address}"));
    }
    ways.join(" or\n")
}

fn confirm_url(service: &Service, token: &str) -> Option<String> {
    Some(format!("{}{CONFIRM}/{token}", service.public_url.as_ref()?))
}

struct Page {
    status: StatusCode,
    heading: String,
    rest: Markup,
}

impl Page {
    fn saying(heading: impl Into<String>) -> Self {
        Self {
            status: StatusCode::OK,
            heading: heading.into(),
            rest: html! {},
        }
    }

    fn asking(question: String, yes: &str, takes_reason: bool) -> Self {
        let form = html! {
            form method="post" {
                @if takes_reason {
                    label { "What to tell them (optional)" input name="reason" maxlength="250"; }
                }
                button { (yes) }
            }
        };
        Self {
            rest: form,
            ..Self::saying(question)
        }
    }

    fn gone() -> Self {
        let rest = html! {
            p { "It is mistyped, has been used, or is over a week old. Ask again for a new one." }
        };
        Self {
            status: StatusCode::NOT_FOUND,
            heading: "This link does not work".into(),
            rest,
        }
    }
}

impl<E: Into<ControlError>> From<E> for Page {
    fn from(error: E) -> Self {
        let Problem { status, detail } = error.into().into();
        Self {
            status,
            heading: "That did not work".into(),
            rest: html! { p { "Sorry, " (detail) "." } },
        }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                meta name="robots" content="noindex";
                title { "Windrose" }
                style { (STYLE) }
                main { h1 { (self.heading) } (self.rest) }
            }
        };
        let headers = [
            (CONTENT_SECURITY_POLICY, POLICY),
            (CACHE_CONTROL, "no-store"),
            (REFERRER_POLICY, "same-origin"),
        ];
        (self.status, headers, Html(page.into_string())).into_response()
    }
}

async fn offer_to_unsubscribe(
    State(service): State<Service>,
    Path(token): Path<String>,
) -> Result<Page, Page> {
    let id = subscription_at(&service, &token)?;
    let Some(view) = service.port.subscription(id) else {
        return Ok(Page::saying("You are unsubscribed"));
    };
    let question = format!("Stop the mail from {}?", view.scope.channel);
    Ok(Page::asking(question, "Unsubscribe", false))
}

/// RFC 8058 lets the body come in either form, and the token says all, so it is not read.
async fn unsubscribe(
    State(service): State<Service>,
    Path(token): Path<String>,
) -> Result<Page, Page> {
    leave(&service, subscription_at(&service, &token)?).await?;
    Ok(Page::saying("You are unsubscribed"))
}

async fn offer_action(
    State(service): State<Service>,
    Path(token): Path<String>,
) -> Result<Page, Page> {
    let action = action_at(&service, &token).await?.ok_or_else(Page::gone)?;
    let (question, yes) = action.question(&service)?;
    let takes_reason = matches!(action, PendingAction::Deny { .. });
    Ok(Page::asking(question, yes, takes_reason))
}

async fn run_action(
    State(service): State<Service>,
    Path(token): Path<String>,
    form: Form,
) -> Result<Page, Page> {
    let action = action_at(&service, &token).await?.ok_or_else(Page::gone)?;
    let reason = form.get("reason").map(str::to_owned);
    let done = action.run(&service, &token, reason).await?;
    Ok(Page::saying(done))
}

fn subscription_at(service: &Service, token: &str) -> Result<SubscriptionId, Page> {
    service
        .tokens
        .open(Purpose::Leave, token)
        .ok_or_else(Page::gone)
}
