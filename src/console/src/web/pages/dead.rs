//! `/admin/dead`: deliveries that were given up.

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::ListPage;
use windrose_core::control::dead_letters::DeadLetterView;
use windrose_core::log::stored::DeadLetterState;
use windrose_http::Form;

use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, badge, button_form, channel_link, confirm_button, empty, more, name, sentence, time,
};
use crate::web::{Reply, message, paths};

const PATH: &str = "/admin/dead";
const REPLAY: &str = "/admin/dead/replay";
const PURGE: &str = "/admin/dead/purge";

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show))
        .route(REPLAY, post(replay))
        .route(PURGE, post(purge))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let ListPage { items, next } =
        control::dead_letters::list(&visitor.session, form.parse("after")?).await?;
    let heading = html! {
        div.heading {
            h1 { "Dead letters" }
            @if !items.is_empty() {
                div.actions {
                    (button_form("Replay all", REPLAY, &[]))
                    (confirm_button("Purge all", "Give all of them up for good?", PURGE, &[]))
                }
            }
        }
    };
    let content = html! {
        @if items.is_empty() {
            (empty(
                "No delivery has been given up.",
                html! {
                    "An event that a destination refuses for good waits here, to be sent again."
                },
            ))
        } @else { ul.rows.card { @for letter in &items { (row(letter)) } } }
        (more("More dead letters", PATH, "after", next))
    };
    Ok(Page::new(Section::Dead, "Dead letters", content)
        .headed(heading)
        .render(&visitor))
}

fn row(letter: &DeadLetterView) -> Markup {
    html! {
        li {
            div.about {
                p {
                    strong { (name(letter.destination.as_deref().unwrap_or("A destination"))) }
                    " " (badge(Tone::Plain, &letter.adapter))
                }
                p { (sentence(&letter.reason)) }
                p.quiet {
                    @if let (Some(sender), Some(channel)) = (&letter.sender, &letter.channel) {
                        (message::author(sender)) "in " (channel_link(channel)) " · "
                    }
                    (time(letter.time)) " · " a href=(paths::event(letter.event)) { "Trace" }
                }
            }
            div.actions {
                @if letter.state == DeadLetterState::Replaying {
                    (badge(Tone::Warning, "replaying"))
                } @else {
                    (button_form("Replay", REPLAY, &[("id", &letter.id)]))
                }
                (confirm_button("Purge", "Give it up for good?", PURGE, &[("id", &letter.id)]))
            }
        }
    }
}

async fn replay(visitor: Visitor, form: Form) -> Reply {
    control::dead_letters::replay(&visitor.session, form.parse("id")?).await?;
    Ok(Flash::Replaying.redirect(PATH))
}

async fn purge(visitor: Visitor, form: Form) -> Reply {
    control::dead_letters::purge(&visitor.session, form.parse("id")?).await?;
    Ok(Flash::Removed.redirect(PATH))
}
