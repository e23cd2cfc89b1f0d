//! `/channels/PATH`: reading a channel.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::ControlError;
use windrose_core::control::history::{History, HistoryQuery};
use windrose_core::control::listing::ChannelView;
use windrose_core::model::{Audience, Channel, Cursor, Depth, Scope};
use windrose_core::policy::{Action, Privacy, Ruling};
use windrose_http::{Form, Problem, channel_in};

use super::composer::{self, Composer};
use super::{for_channels, subscribing};
use crate::web::layout::{Page, Section};
use crate::web::paths::{self, CHANNELS};
use crate::web::selection::Selection;
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, copyable, empty, more, name};
use crate::web::{Reply, live, thread};

const MESSAGES: usize = 50;

pub(super) fn routes() -> Router {
    for_channels(CHANNELS, &get(show).post(composer::publish))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    let _turn = visitor.console.take_turn().await;
    let session = &visitor.session;
    let channel = channel_in(&visitor.uri, CHANNELS)?;
    let view = control::listing::outline(session, channel.clone()).ok();
    let may_post = session.may(Action::Publish, &channel);
    let gate = session.gate_above(&channel);
    let privacy = control::policies::privacy(session, &channel);
    // What is typed there is broadcast, and would be taken for an answer to a personal message.
    let shows_broadcasts = Selection::of(&form).audience == Audience::Broadcast;
    let shows_news = Selection::of(&form) == Selection::default() && form.get("through").is_none();
    let composer = Composer {
        shows_result: shows_news,
        ..Composer::on(&channel)
    };
    let box_to_post = html! {
        @if privacy == Some(Privacy::Deleted) {
            p.notice {
                "This private channel was deleted. It takes no posts until an owner creates it again."
            }
        }
        @if may_post && shows_broadcasts && !channel.is_root() { (composer.form(&visitor)) }
    };
    let may_apply = view
        .as_ref()
        .is_some_and(|view| view.access == Ruling::Pending);
    let (content, live) = match session.readable_depth(&channel) {
        Some(widest) => {
            let (messages, live) = messages(&visitor, &channel, widest, &form).await?;
            let content = html! {
                div.columns.channel {
                    section.card.subscription {
                        h2 { "Subscription" } (subscribing::sidebar(&visitor, &channel))
                    }
                    div { (box_to_post) (messages) }
                    (addresses(&visitor, &channel))
                }
            };
            (content, Some(live))
        }
        None if may_apply => {
            let content = html! {
                div.empty {
                    p { strong { "This channel is secure." } }
                    p { "Its owners decide who may read it." }
                    (subscribing::application_form(&visitor, &channel))
                }
                (box_to_post)
            };
            (content, Some(live::watching(&channel, true)))
        }
        None if let Some(gate) = &gate => {
            let content = html! {
                div.empty {
                    p { strong { "This is inside the secure channel " (name(gate)) "." } }
                    p { "Whoever is let in there may read what lies below it." }
                    p.actions { a.button.primary href=(paths::channel(gate)) { "Apply there" } }
                }
                (box_to_post)
            };
            (content, Some(live::watching(&channel, true)))
        }
        None if may_post => {
            let content = html! { p.notice { "You may post here, but not read." } (box_to_post) };
            (content, None)
        }
        None => {
            session.note_refusal(Action::Subscribe(Depth::Exact), &channel);
            return Err(ControlError::NotFound("channel, or it is not yours to see").into());
        }
    };
    let title = if channel.is_root() {
        "All channels".into()
    } else {
        channel.to_string()
    };
    let heading = heading(
        &visitor,
        &channel,
        view.as_ref(),
        privacy.or(gate.map(|_| Privacy::Secure)),
    );
    let page = Page::new(Section::Channels, &title, content).headed(heading);
    let shown_privacy = privacy.map_or("", Privacy::as_str);
    let live = live.map(|live| paths::with(&live, &[("privacy", shown_privacy)]));
    Ok(Page { live, ..page }.render(&visitor))
}

fn heading(
    visitor: &Visitor,
    channel: &Channel,
    view: Option<&ChannelView>,
    privacy: Option<Privacy>,
) -> Markup {
    let description = control::policies::policy(&visitor.session, channel)
        .ok()
        .and_then(|policy| policy.description);
    let title = view.and_then(|view| view.title.as_ref());
    html! {
        div.heading {
            h1.path {
                @if channel.is_root() { "All channels" }
                @for (depth, segment) in (1..).zip(channel.segments()) {
                    @if depth == channel.depth() { (name(segment)) } @else {
                        a href=(paths::channel(&channel.truncated(depth))) {
                            (name(if segment.is_empty() { "…" } else { segment }))
                        }
                        span.quiet { "/" }
                    }
                }
                @if let Some(privacy) = privacy.filter(|privacy| *privacy != Privacy::Open) {
                    " " (badge(Tone::Warning, privacy.as_str()))
                }
            }
            div.actions {
                a.button href=(paths::with("/", &[("under", &channel.to_string())])) {
                    "Channels below"
                }
                @if view.is_some_and(|view| view.owner) {
                    a.button href=(paths::manage(channel)) { "Manage" }
                }
            }
        }
        @if let Some(title) = title { p.lead { (name(title)) } }
        @if let Some(description) = description { p.lead { (name(description)) } }
    }
}

/// Shows the messages, and also returns the URL of the page's live stream.
async fn messages(
    visitor: &Visitor,
    channel: &Channel,
    widest: Depth,
    form: &Form,
) -> Result<(Markup, String), Problem> {
    let selection = Selection::of(form);
    let through = form.parse::<Cursor>("through")?;
    let here = visitor.here();
    let is_filtered = selection != Selection::default();
    let head = visitor.console.control.head();
    let scope = Scope {
        channel: channel.clone(),
        depth: if widest == Depth::Tree {
            selection.depth
        } else {
            widest
        },
    };
    let query = HistoryQuery {
        scope: &scope,
        audience: selection.audience,
        filter: &selection.filter,
        through: through.or(Some(head)),
        limit: MESSAGES,
    };
    let History { entries, older } = control::threads::latest(&visitor.session, query).await?;
    let exact = if scope.depth == Depth::Exact {
        "yes"
    } else {
        ""
    };
    // An older page takes no new messages, and still follows what becomes of its own.
    let only = if through.is_some() { "changes" } else { "" };
    let watched = [
        ("channel", &*channel.to_string()),
        ("exact", exact),
        ("after", &head.to_string()),
        ("only", only),
    ];
    let query = visitor.uri.query().unwrap_or_default();
    let live = paths::with(&format!("{}?{query}", live::PATH), &watched);
    let shown = html! {
        div.toolbar {
            h2 { "Messages" }
            @if through.is_some() {
                a href=(paths::with(&here, &[("through", "")])) { "Back to the newest" }
            } @else { span #live-state .live hidden { "Live" } }
        }
        details.filters open[is_filtered] {
            summary { "Filter" }
            form action=(paths::channel(channel)) {
                (selection.fields())
                div.actions {
                    button { "Show these" }
                    @if is_filtered { a href=(paths::channel(channel)) { "Show all" } }
                }
            }
        }
        div #history data-region {
            div #messages .messages role="log" aria-label="Threads, the one with the newest message first" {
                @for one in &entries { (thread::brief(one, channel)) }
                @if entries.is_empty() {
                    (nothing(is_filtered, through.is_some(), older.is_some()))
                }
            }
            (more("Older messages", &here, "through", older))
        }
    };
    Ok((shown, live))
}

fn nothing(is_filtered: bool, is_older_page: bool, has_more: bool) -> Markup {
    let (what, next) = if has_more {
        ("Nothing in this stretch.", "Look among the older messages.")
    } else if is_older_page {
        ("Nothing older is kept.", "Go back to the newest.")
    } else if is_filtered {
        (
            "Nothing matches.",
            "Loosen the filter, or wait: new matches appear here.",
        )
    } else {
        (
            "Nothing has been said here yet.",
            "New messages appear as they come.",
        )
    };
    empty(what, html! { (next) })
}

fn addresses(visitor: &Visitor, channel: &Channel) -> Markup {
    let locations = control::locations::list(&visitor.session, channel, &visitor.base_url);
    html! {
        @if !locations.is_empty() {
            aside.card aria-label="Addresses" {
                h2 { "Addresses" }
                dl.locations {
                    @for location in &locations {
                        dt { (location.label) }
                        dd { (copyable(location.label, &location.address)) }
                    }
                }
            }
        }
    }
}
