//! `/admin/orphans`: created channels that have no owner left.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::ListPage;
use windrose_core::control::orphans::Orphan;
use windrose_http::{Form, Problem};

use crate::web::Reply;
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{empty, field, hidden, more, name};

pub(super) const PATH: &str = "/admin/orphans";

pub(super) fn routes() -> Router {
    Router::new().route(PATH, get(show).post(give_owner))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let after = form.parse("after")?;
    let ListPage { items, next } = control::orphans::list(&visitor.session, after).await?;
    let content = html! {
        p.lead {
            "These channels have no owner whom the gateway knows. An owner reads all of a channel, so its members are "
            "told of a new one."
        }
        @if items.is_empty() {
            (empty(
                "Every created channel has an owner.",
                html! { "One appears here when its last owner is disabled, erased or mistyped." },
            ))
        } @else {
            ul.rows.card { @for orphan in &items { (row(orphan)) } }
        }
        (more("More channels", PATH, "after", next))
    };
    Ok(Page::new(Section::Orphans, "Ownerless channels", content).render(&visitor))
}

fn row(orphan: &Orphan) -> Markup {
    let unknown: Vec<String> = orphan
        .unknown_owners
        .iter()
        .map(ToString::to_string)
        .collect();
    html! {
        li {
            div.about {
                p { strong { (name(&orphan.channel)) } }
                p.quiet {
                    @if unknown.is_empty() {
                        "It has no owner."
                    } @else {
                        "Its owners are names that the gateway does not know: " (name(unknown.join(", ")))
                        ". Somebody who has such a name, with no token or subscription, still owns the channel. Ask them first."
                    }
                }
            }
            form.line.beside method="post" action=(PATH) {
                (hidden(&[("channel", &orphan.channel.to_string())]))
                (field("New owner", "owner", "", ""))
                button { "Make owner" }
            }
        }
    }
}

async fn give_owner(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let typed: String = form.require("owner")?;
    let owner = visitor.console.control.party_called(&typed);
    let owner = owner.ok_or_else(|| {
        Problem::bad_request("that names nobody; give a principal's name or an address")
    })?;
    control::orphans::give_owner(&visitor.session, form.require("channel")?, owner).await?;
    Ok(Flash::OwnerGiven.redirect(PATH))
}
