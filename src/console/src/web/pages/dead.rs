//! `/admin/dead`: deliveries that were given up, by destination.

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control::dead_letters::{self, DeadLetterView};
use windrose_core::control::destinations::{DestinationState, DestinationView};
use windrose_core::control::{self, ListPage};
use windrose_core::log::stored::DeadLetterState;
use windrose_http::Form;

use super::destinations::{DEAD_LETTERS as PATH, REPLAY, ROWS, in_words, state_badge, title};
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, badge, button_form, channel_link, confirm_button, counted, empty, more, quoted, sentence,
    time,
};
use crate::web::{Reply, message, paths};

const PURGE: &str = "/admin/dead/purge";

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show))
        .route(REPLAY, post(replay))
        .route(PURGE, post(purge))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    match form.get("to") {
        Some(destination) => show_letters(&visitor, destination, &form).await,
        None => show_destinations(&visitor, &form).await,
    }
}

async fn show_destinations(visitor: &Visitor, form: &Form) -> Reply {
    let start: usize = form.parse("from")?.unwrap_or_default();
    let end = start.saturating_add(ROWS);
    let has_letters = |it: &DestinationView| it.dead_letters.is_some();
    let list = control::destinations::list(&visitor.session, has_letters, start..end).await?;
    let question = "Give up the dead letters of every destination for good?";
    let heading = html! {
        div.heading {
            h1 { "Dead letters" }
            @if list.total > 0 {
                div.actions {
                    (button_form("Replay all", REPLAY, &[]))
                    (confirm_button("Purge all", question, PURGE, &[]))
                }
            }
        }
    };
    let content = html! {
        @if list.items.is_empty() {
            (empty(
                "No delivery has been given up.",
                html! { "An event that a destination refuses for good waits here, to be sent again." },
            ))
        } @else {
            ul.rows.card { @for destination in &list.items { (summary(destination)) } }
        }
        (more("More destinations", PATH, "from", (end < list.total).then_some(end)))
    };
    Ok(Page::new(Section::Dead, "Dead letters", content)
        .headed(heading)
        .render(visitor))
}

async fn show_letters(visitor: &Visitor, id: &str, form: &Form) -> Reply {
    let session = &visitor.session;
    let is_it = |it: &DestinationView| it.id == id && it.dead_letters.is_some();
    let destination = control::destinations::list(session, is_it, 0..1).await?;
    let ListPage { items, next } =
        dead_letters::list_for(session, id, form.parse("after")?, ROWS).await?;
    let here = paths::with(PATH, &[("to", id)]);
    let content = html! {
        @if let Some(destination) = destination.items.first() {
            ul.rows.card { (summary(destination)) }
            section {
                h2 { "Its letters, the oldest first" }
                p.lead { "Those whose message you may not read are only counted above." }
                @if !items.is_empty() {
                    ul.rows.card { @for letter in &items { (row(letter, destination, &here)) } }
                }
                (more("More dead letters", &here, "after", next))
            }
        } @else {
            (empty(
                "This destination has no dead letters.",
                html! { a href=(PATH) { "See those of all destinations" } },
            ))
        }
    };
    Ok(Page::new(Section::Dead, "Dead letters", content).render(visitor))
}

fn summary(destination: &DestinationView) -> Markup {
    let Some(dead) = &destination.dead_letters else {
        return html! {};
    };
    let fields = [("to", destination.id.as_str())];
    let letters = counted(dead.count, "dead letter");
    let question = format!("Give up {letters} of {} for good?", in_words(destination));
    html! {
        li {
            div.about {
                p {
                    (title(destination)) " " (state_badge(destination.state))
                    (badge(Tone::Plain, &destination.adapter))
                }
                p { (sentence(&dead.reason)) }
                p.quiet { a href=(paths::with(PATH, &fields)) { (letters) } " · the last " (time(dead.time)) }
            }
            div.actions {
                @if destination.state != DestinationState::Gone { (button_form("Replay", REPLAY, &fields)) }
                (confirm_button("Purge", &question, PURGE, &fields))
            }
        }
    }
}

fn row(letter: &DeadLetterView, destination: &DestinationView, back: &str) -> Markup {
    let fields = [("id", letter.id.as_str()), ("back", back)];
    let (Some(sender), Some(channel)) = (&letter.sender, &letter.channel) else {
        return html! {};
    };
    let message = format!(
        "the message of {} in {}",
        quoted(sender.label()),
        quoted(channel)
    );
    let question = format!("Never send {message} to {}?", in_words(destination));
    html! {
        li {
            div.about {
                p { (message::author(sender)) "in " (channel_link(channel)) }
                p.quiet {
                    (sentence(&letter.reason)) " " (time(letter.time)) " · "
                    a href=(paths::event(letter.event)) { "Trace" }
                }
            }
            div.actions {
                @if letter.state == DeadLetterState::Replaying {
                    (badge(Tone::Warning, "replaying"))
                } @else if destination.state != DestinationState::Gone {
                    (button_form("Replay", REPLAY, &fields))
                }
                (confirm_button("Purge", &question, PURGE, &fields))
            }
        }
    }
}

async fn replay(visitor: Visitor, form: Form) -> Reply {
    let replayed = match form.parse("to")? {
        Some(destination) => dead_letters::replay_for(&visitor.session, destination).await?,
        None => dead_letters::replay(&visitor.session, form.parse("id")?).await?,
    };
    let flash = if replayed == 0 {
        Flash::NothingToReplay
    } else {
        Flash::Replaying
    };
    Ok(flash.redirect(paths::back(&form, PATH)))
}

async fn purge(visitor: Visitor, form: Form) -> Reply {
    match form.parse("to")? {
        Some(destination) => dead_letters::purge_for(&visitor.session, destination).await?,
        None => dead_letters::purge(&visitor.session, form.parse("id")?).await?,
    };
    Ok(Flash::Removed.redirect(paths::back(&form, PATH)))
}
