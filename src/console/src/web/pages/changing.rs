//! `/events/ID/…`: correcting a message, deleting it, and reacting to it.

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::ControlError;
use windrose_core::control::messages::{Deleted, ShownMessage};
use windrose_core::control::trace::TraceDestination;
use windrose_core::format::files::caption;
use windrose_core::ingest::{Draft, Reference};
use windrose_core::model::{Event, EventId, MessageName};
use windrose_http::{Form, Problem};

use super::composer::{self, ACTION_PREFIX};
use crate::web::flash::Flash;
use crate::web::layout::{Page, Section};
use crate::web::message::{self, Length, Setting};
use crate::web::visitor::Visitor;
use crate::web::widgets::{channel_link, name};
use crate::web::{Reply, endpoints, paths};

const MAX_LISTED: usize = 50;

pub(super) fn routes() -> Router {
    Router::new()
        .route("/events/{id}/correct", get(offer_correction).post(correct))
        .route("/events/{id}/delete", get(offer_deletion).post(delete))
        .route("/events/{id}/reactions", post(react))
}

async fn find(visitor: &Visitor, id: &str) -> Result<ShownMessage, Problem> {
    let id: EventId = id.parse().map_err(Problem::bad_request)?;
    Ok(control::messages::get(&visitor.session, id).await?.message)
}

async fn offer_correction(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.signed_in()?;
    let message = find(&visitor, &id).await?;
    if !message.rights.correct {
        let why = "only its author corrects a message, while they may post there and it has the same readers";
        return Err(ControlError::Denied(why.into()).into());
    }
    let event = &message.entry.event;
    let prefix = if event.content.action {
        ACTION_PREFIX
    } else {
        ""
    };
    let content = html! {
        form.card.reading method="post" action={ (paths::event(message.id)) "/correct" } {
            (composer::identity_fields(&visitor))
            label.field {
                span { "Your message " (place_of(event)) }
                // A browser drops the first line break of a text area.
                textarea name="text" rows="6" autofocus { "\n" (prefix) (caption(&event.content)) }
                small { "Its subject, tags and files stay. Those who were sent the old text still have it." }
            }
            div.actions { button.primary { "Save" } a.button href=(paths::thread(message.id)) { "Cancel" } }
        }
    };
    Ok(Page::new(Section::Channels, "Correct a message", content).render(&visitor))
}

async fn correct(visitor: Visitor, Path(id): Path<String>, form: Form) -> Reply {
    composer::require_same_author(&visitor, &form)?;
    let message = find(&visitor, &id).await?;
    let event = &message.entry.event;
    let content = composer::content_in(&form);
    if content.text.is_empty() && event.content.attachments.is_empty() {
        return Err(Problem::bad_request(
            "the message would be empty; write something, or delete it",
        ));
    }
    let draft = Draft {
        content,
        reference: Some(Reference::Replaces(MessageName::Id(message.id))),
        ..Draft::default()
    };
    let key = composer::idempotency_key(&form, &[])?;
    control::history::publish(&visitor.session, &event.channel, draft, key.as_bytes()).await?;
    Ok(Flash::Corrected.redirect(&paths::thread(message.id)))
}

async fn offer_deletion(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.signed_in()?;
    let message = find(&visitor, &id).await?;
    if !message.rights.delete {
        let why = "only its author, an owner or an administrator deletes a message";
        return Err(ControlError::Denied(why.into()).into());
    }
    let event = &message.entry.event;
    let content = html! {
        div.reading {
            div.messages { (message::event(event, Setting::Alone, Length::Brief)) }
            form.card method="post" action={ (paths::event(message.id)) "/delete" } data-plain {
                p { strong { "Delete this message by " (name(event.sender.label())) " " (place_of(event)) "?" } }
                p { "It is erased with its corrections and files. That cannot be undone, and takes back no mail." }
                div.actions { button.danger { "Delete it" } a.button href=(paths::thread(message.id)) { "Cancel" } }
            }
        }
    };
    Ok(Page::new(Section::Channels, "Delete a message", content).render(&visitor))
}

async fn delete(visitor: Visitor, Path(id): Path<String>) -> Reply {
    visitor.signed_in()?;
    let message = find(&visitor, &id).await?;
    let deleted = control::messages::delete(&visitor.session, &MessageName::Id(message.id)).await?;
    let event = &message.entry.event;
    let content = html! {
        div.reading {
            p.notice.good role="status" {
                "Nobody is given the message any more"
                @if deleted.erased { ", and it is erased." } @else { ". The store erases it as soon as it can." }
            }
            (copies(&visitor, &deleted))
            p {
                "Back to "
                @if event.is_broadcast() { (channel_link(&event.channel)) } @else { a href=(paths::INBOX) { "your inbox" } }
            }
        }
    };
    Ok(Page::new(Section::Channels, "Deleted", content).render(&visitor))
}

/// Says where its words may still be.
fn copies(visitor: &Visitor, deleted: &Deleted) -> Markup {
    let others = deleted.others + deleted.received.len().saturating_sub(MAX_LISTED);
    let in_words = |destination: &TraceDestination| match destination {
        TraceDestination::Link { link, remote } => format!("The link {link}, to {remote}"),
        TraceDestination::Subscription { endpoint, .. } => {
            endpoints::in_words(visitor, endpoint.as_ref())
        }
        TraceDestination::Endpoint { endpoint } => endpoints::in_words(visitor, Some(endpoint)),
    };
    html! {
        @if !deleted.received.is_empty() || others > 0 {
            section {
                h2 { "It had already gone out" }
                ul.rows.card {
                    @for destination in deleted.received.iter().take(MAX_LISTED) { li { (name(in_words(destination))) } }
                    @if others > 0 { li { "Destinations that are not shown here: " (others) } }
                }
            }
        }
        @if !deleted.quoted_by.is_empty() {
            section {
                h2 { "Replies that may repeat its words" }
                ul.rows.card {
                    @for (number, id) in (1..).zip(&deleted.quoted_by) {
                        li { a href=(paths::event(*id)) { "Reply " (number) } }
                    }
                }
            }
        }
    }
}

fn place_of(event: &Event) -> Markup {
    match &event.recipient {
        Some(recipient) => html! { "to " (name(recipient)) },
        None => html! { "in " (name(&event.channel)) },
    }
}

/// The form says what is to hold, so that sending it twice changes nothing more.
async fn react(visitor: Visitor, Path(id): Path<String>, form: Form) -> Reply {
    visitor.signed_in()?;
    let message = find(&visitor, &id).await?;
    let mut reactions = message.own_reactions;
    reactions.retain(|reaction| Some(reaction.as_str()) != form.get("remove"));
    reactions.extend(form.parse("add")?);
    control::messages::react(&visitor.session, message.id, reactions, None).await?;
    let place = format!(
        "{}#{}",
        paths::thread(message.id),
        message::element_id(message.id)
    );
    Ok(Redirect::to(&place).into_response())
}
