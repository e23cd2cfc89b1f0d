//! `/requests`: applications for the secure channels that the visitor owns.

use axum::Router;
use axum::extract::Path;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::SubscriptionView;
use windrose_core::model::Precondition;
use windrose_http::Form;

use super::conflict;
use super::subscriptions::id_in;
use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Refresh, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{channel_link, empty, field, name};

const PATH: &str = "/requests";

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show))
        .route("/requests/{id}/approve", post(approve))
        .route("/requests/{id}/deny", post(deny))
}

async fn show(visitor: Visitor) -> Reply {
    visitor.signed_in()?;
    let applications = control::subscriptions::applications(&visitor.session);
    let content = html! {
        div #requests data-region aria-live="polite" {
            @for application in &applications { (card(application)) }
            @if applications.is_empty() {
                (empty(
                    "Nobody is waiting.",
                    html! {
                        "Requests for the secure channels that you own appear here as they come."
                    },
                ))
            }
        }
    };
    let page = Page {
        refresh: Refresh::OnRequests,
        ..Page::new(Section::Requests, "Requests", content)
    };
    Ok(page.render(&visitor))
}

fn card(application: &SubscriptionView) -> Markup {
    let SubscriptionView {
        id,
        principal,
        scope,
        endpoint,
        ..
    } = application;
    html! {
        article.card.request id={ "request-" (id) } {
            div.about {
                p {
                    strong { @if let Some(applicant) = principal { (name(applicant)) } }
                    " asks to read " (channel_link(&scope.channel))
                }
                @if let Some(endpoint) = endpoint { p.quiet { "To be sent to " (name(endpoint)) } }
            }
            form.act method="post" action={ (PATH) "/" (id) "/approve" } {
                button.primary { "Approve" }
            }
            form.line method="post" action={ (PATH) "/" (id) "/deny" } {
                (field("Reason, if you deny it", "reason", "", ""))
                button.danger { "Deny" }
            }
        }
    }
}

async fn approve(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.signed_in()?;
    control::approvals::approve(&visitor.session, id_in(&id)?, Precondition::Undecided)
        .await
        .map_err(conflict)?;
    Ok(Flash::Approved.redirect(PATH))
}

async fn deny(visitor: Visitor, Path(id): Path<String>, form: Form) -> Reply {
    visitor.signed_in()?;
    let id = id_in(&id)?;
    let reason = form.parse("reason")?;
    control::approvals::deny(&visitor.session, id, reason, Precondition::Undecided)
        .await
        .map_err(conflict)?;
    Ok(Flash::Denied.redirect(PATH))
}
