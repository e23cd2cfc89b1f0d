//! `/inbox`: the visitor's personal messages, by the other person.

use axum::Router;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::history::History;
use windrose_core::control::inbox::Conversation;
use windrose_core::format::files::caption;
use windrose_core::model::{Cursor, Party, chat_channel};
use windrose_core::policy::Action;
use windrose_http::{Form, Problem};

use super::composer::Composer;
use crate::web::Reply;
use crate::web::counts::{self, Counts};
use crate::web::layout::{Page, Refresh, Section};
use crate::web::message::{self, Length, Setting};
use crate::web::paths::{self, INBOX};
use crate::web::visitor::Visitor;
use crate::web::widgets::{button_form, empty, field, more, name, time};

const MESSAGES: usize = 50;
const PREVIEW_CHARS: usize = 140;

pub(super) fn routes() -> Router {
    Router::new()
        .route(INBOX, get(list).post(mark_all_read))
        .route("/inbox/with", get(find))
        .route("/inbox/with/{party}", get(show))
        .route("/inbox/unverified", get(show_unverified))
}

async fn list(mut visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let is_current = control::inbox::catch_up(&visitor.session).await;
    let History { entries, older } =
        control::inbox::list(&visitor.session, form.parse("through")?).await?;
    visitor.counts = Counts::of(&visitor.session).await;
    let has_unread = entries.iter().any(|it| it.unread > 0);
    let newest = entries
        .first()
        .filter(|_| has_unread)
        .map(|it| it.newest.cursor);
    let content = html! {
        div.reading {
            form.card.line action="/inbox/with" {
                (field("Write to", "to", "", "")) button.primary { "Open" }
            }
            div #inbox data-region {
                (notice_unless(is_current))
                @if entries.is_empty() && is_current {
                    (empty("No personal messages.", html! { "Those that you send or get by any protocol appear here." }))
                } @else if !entries.is_empty() {
                    ul.rows.card { @for conversation in &entries { (row(&visitor, conversation)) } }
                }
                @if let Some(newest) = newest {
                    (button_form("Mark all as read", INBOX, &[("through", &newest.to_string())]))
                }
                (more("Older conversations", INBOX, "through", older))
            }
        }
    };
    Ok(own_page("Inbox", content).render(&visitor))
}

fn own_page(title: &str, content: Markup) -> Page {
    Page {
        refresh: Refresh::OnOwnChanges,
        ..Page::new(Section::Inbox, title, content)
    }
}

fn notice_unless(is_current: bool) -> Markup {
    html! {
        @if !is_current {
            p.notice.warning { "The index of messages is catching up, so some may be missing here. Look again soon." }
        }
    }
}

fn name_of(with: Option<&Party>) -> String {
    match with {
        Some(party) if party.is_gateway() => "Notices from the gateway".into(),
        Some(party) => party.to_string(),
        None => "Unverified senders".into(),
    }
}

fn row(visitor: &Visitor, conversation: &Conversation) -> Markup {
    let Conversation {
        with,
        newest,
        unread,
    } = conversation;
    let event = &newest.event;
    let text = caption(&event.content);
    let first_file = event
        .content
        .attachments
        .first()
        .map(|file| file.info.name());
    let words = [
        event.content.subject.as_deref(),
        Some(text.trim()),
        first_file,
    ];
    let preview = words.into_iter().flatten().find(|words| !words.is_empty());
    let is_sent = event.sender.party() == visitor.session.caller().party();
    html! {
        li {
            div.about {
                p {
                    strong { a href=(paths::conversation(with.as_ref())) { (name(name_of(with.as_ref()))) } }
                    @if *unread > 0 { " " span.count { (counts::in_words(*unread)) span.unseen { " unread" } } }
                }
                p.quiet {
                    @if is_sent { "You: " }
                    (name(format_args!("{:.PREVIEW_CHARS$}", preview.unwrap_or_default())))
                }
            }
            span.quiet { (time(event.time)) }
        }
    }
}

async fn mark_all_read(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    control::inbox::mark_all_read(&visitor.session, form.require("through")?).await?;
    Ok(Redirect::to(INBOX).into_response())
}

async fn find(visitor: Visitor, form: Form) -> Reply {
    visitor.signed_in()?;
    let typed: String = form.require("to")?;
    let party = visitor
        .console
        .control
        .party_called(&typed)
        .ok_or_else(|| {
            Problem::bad_request(
                "write the name of somebody here, or an address such as xmpp:bob@example.net",
            )
        })?;
    Ok(Redirect::to(&paths::conversation(Some(&party))).into_response())
}

async fn show(visitor: Visitor, Path(party): Path<String>, form: Form) -> Reply {
    let party: Party = party.parse().map_err(Problem::bad_request)?;
    conversation(visitor, Some(&party), &form).await
}

async fn show_unverified(visitor: Visitor, form: Form) -> Reply {
    conversation(visitor, None, &form).await
}

/// What is shown here counts as read.
async fn conversation(mut visitor: Visitor, with: Option<&Party>, form: &Form) -> Reply {
    visitor.signed_in()?;
    let session = &visitor.session;
    let through = form.parse::<Cursor>("through")?;
    let is_current = control::inbox::catch_up(session).await;
    let History { entries, older } = control::inbox::read(session, with, through, MESSAGES).await?;
    if let Some(newest) = entries.first() {
        // A full disk must not keep anybody from reading.
        let _ = control::inbox::mark_read(session, with, newest.entry.cursor).await;
    }
    visitor.counts = Counts::of(session).await;
    let here = paths::conversation(with);
    let chat = chat_channel();
    let composer = with.map(|party| Composer {
        label: format!("Message to {party} alone"),
        recipient: Some(party),
        back: here.clone(),
        shows_result: through.is_none(),
        ..Composer::on(&chat)
    });
    let content = html! {
        div.reading {
            @match composer {
                _ if with.is_some_and(Party::is_gateway) => {},
                None => p.notice { "These senders proved no name, so anybody may have written this, and nobody can be answered." },
                Some(composer) if visitor.session.may(Action::Publish, &chat) => (composer.form(&visitor)),
                Some(_) => p.notice { "The rules do not let you start personal messages." },
            }
            div #conversation data-region {
                (notice_unless(is_current))
                div.messages role="log" aria-label="Messages, the newest first" {
                    @for shown in &entries { (message::standing(shown, Setting::Conversation, Length::Brief)) }
                    @if entries.is_empty() { (empty("No messages yet.", html! { "New ones appear as they come." })) }
                }
                (more("Older messages", &here, "through", older))
            }
        }
    };
    let title = name_of(with);
    let heading = html! { h1 { (name(&title)) } };
    Ok(own_page(&title, content).headed(heading).render(&visitor))
}
