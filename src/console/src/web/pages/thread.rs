//! `/threads/ID`: the thread that a message is in, and a form to answer that message.

use axum::Router;
use axum::extract::Path;
use axum::routing::get;
use maud::html;
use windrose_core::control;
use windrose_core::control::threads::MAX_REPLIES;
use windrose_core::model::{Event, EventId};
use windrose_core::policy::Privacy;
use windrose_http::Problem;

use super::composer::Composer;
use crate::web::layout::{Page, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, channel_link};
use crate::web::{Reply, paths, thread};

pub(super) fn routes() -> Router {
    Router::new().route("/threads/{id}", get(show))
}

async fn show(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let _turn = visitor.console.take_turn().await;
    let id: EventId = id.parse().map_err(Problem::bad_request)?;
    let head = visitor.console.control.head();
    let found = control::threads::whole(&visitor.session, id).await?;
    let first = &found.first.entry.event;
    let mut replies = found.replies.iter().map(|reply| &reply.message);
    let answered = replies.find(|reply| reply.id == id).unwrap_or(&found.first);
    let author = answered.entry.event.sender.label();
    let composer = Composer {
        label: if first.is_broadcast() {
            format!("Reply to {author}, for all who read {}", first.channel)
        } else {
            format!(
                "Reply to {} alone",
                other_of(&visitor, &answered.entry.event)
            )
        },
        reply_to: Some(answered.id),
        back: paths::thread(id),
        ..Composer::on(&first.channel)
    };
    let privacy = control::policies::privacy(&visitor.session, &first.channel);
    let heading = html! {
        h1 {
            @if first.is_broadcast() { "Thread in " (channel_link(&first.channel)) } @else { "Thread in your " a href=(paths::INBOX) { "inbox" } }
            @if let Some(privacy) = privacy.filter(|privacy| *privacy != Privacy::Open) {
                " " (badge(Tone::Warning, privacy.as_str()))
            }
        }
    };
    let content = html! {
        div.reading {
            div #thread .messages data-region { (thread::whole(&found)) }
            @if found.is_partial {
                p.notice { "A thread shows up to " (MAX_REPLIES) " replies. Its channel's page has all of them." }
            }
            @if answered.rights.reply { (composer.form(&visitor)) }
        }
    };
    let page = Page::new(Section::Channels, "Thread", content).headed(heading);
    Ok(page.following(&visitor, first, head).render(&visitor))
}

/// An answer to one's own personal message goes to its recipient.
fn other_of(visitor: &Visitor, event: &Event) -> String {
    match &event.recipient {
        Some(recipient) if event.sender.party() == visitor.session.caller().party() => {
            recipient.to_string()
        }
        _ => event.sender.label(),
    }
}
