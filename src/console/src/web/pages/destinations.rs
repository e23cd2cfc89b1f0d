//! `/admin/destinations`: the destinations that fail, are paused or have a backlog.

use axum::Router;
use axum::routing::{get, post};
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::backlog::BacklogAction;
use windrose_core::control::destinations::{DestinationState, DestinationView};
use windrose_http::Form;

use crate::web::flash::Flash;
use crate::web::layout::{Page, Refresh, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, age, badge, button_form, confirm_button, counted, empty, more, name, quoted, sentence,
};
use crate::web::{Reply, paths};

pub(super) const PATH: &str = "/admin/destinations";
pub(super) const DEAD_LETTERS: &str = "/admin/dead";
pub(super) const REPLAY: &str = "/admin/dead/replay";
pub(super) const ROWS: usize = 50;
const PAUSE: &str = "/admin/destinations/pause";
const RESUME: &str = "/admin/destinations/resume";
const SKIP: &str = "/admin/destinations/skip";
const SUBSCRIBERS_NAMED: usize = 3;
/// The core stops counting a backlog here.
const COUNTED_UP_TO: usize = 10_000;

pub(super) fn routes() -> Router {
    let action = |action, flash| post(move |visitor, form| change(visitor, form, action, flash));
    Router::new()
        .route(PATH, get(show))
        .route(
            PAUSE,
            action(BacklogAction::Pause, Flash::DestinationPaused),
        )
        .route(
            RESUME,
            action(BacklogAction::Resume, Flash::DestinationResumed),
        )
        .route(SKIP, action(BacklogAction::Skip, Flash::DestinationSkipped))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let start: usize = form.parse("from")?.unwrap_or_default();
    let end = start.saturating_add(ROWS);
    let list = control::destinations::list(&visitor.session, |_| true, start..end).await?;
    let content = html! {
        p.lead { "Links and subscribers' addresses that fail, are paused, or have a backlog or dead letters." }
        div #destinations data-region {
            @if list.items.is_empty() {
                (empty("Nothing is held up.", html! { "A destination appears here while events wait for it." }))
            } @else {
                ul.rows.card { @for destination in &list.items { (row(destination)) } }
            }
            (more("More destinations", PATH, "from", (end < list.total).then_some(end)))
        }
    };
    let page = Page {
        refresh: Refresh::Often,
        ..Page::new(Section::Destinations, "Destinations", content)
    };
    Ok(page.render(&visitor))
}

/// Names a destination, with those whom it serves. Two webhooks at one host differ only in that.
pub(super) fn title(destination: &DestinationView) -> Markup {
    html! { strong { (name(&destination.name)) } " " (name(served_by(destination).trim_start())) }
}

/// Does what [`title`] does, for a dialog.
pub(super) fn in_words(destination: &DestinationView) -> String {
    quoted(format_args!(
        "{}{}",
        destination.name,
        served_by(destination)
    ))
}

fn served_by(destination: &DestinationView) -> String {
    let named = destination.subscribers.iter().take(SUBSCRIBERS_NAMED);
    let named: Vec<String> = named.map(ToString::to_string).collect();
    match (named.len(), destination.subscribers.len() - named.len()) {
        (0, _) => String::new(),
        (_, 0) => format!(" for {}", named.join(", ")),
        (_, others) => format!(" for {} and {others} more", named.join(", ")),
    }
}

pub(super) fn state_badge(state: DestinationState) -> Markup {
    match state {
        DestinationState::Failing => badge(Tone::Bad, "failing"),
        DestinationState::Paused => badge(Tone::Warning, "paused"),
        DestinationState::Gone => badge(Tone::Plain, "gone"),
        DestinationState::Waiting => badge(Tone::Plain, "waiting"),
        DestinationState::Idle => html! {},
    }
}

pub(super) fn backlog(destination: &DestinationView) -> String {
    let oldest = age(destination.backlog_oldest_seconds);
    match destination.backlog {
        0 => "Nothing waits".into(),
        1 => format!("1 event waits, for {oldest}"),
        COUNTED_UP_TO.. => format!("At least {COUNTED_UP_TO} events wait, the oldest for {oldest}"),
        count => format!("{count} events wait, the oldest for {oldest}"),
    }
}

fn row(destination: &DestinationView) -> Markup {
    let DestinationView { id, state, .. } = destination;
    let fields = [("to", id.as_str()), ("back", PATH)];
    let question = format!(
        "Give up all that waits for {}? It will never get those events.",
        in_words(destination)
    );
    html! {
        li {
            div.about {
                p { (title(destination)) " " (state_badge(*state)) (badge(Tone::Plain, &destination.adapter)) }
                @if let Some(reason) = &destination.reason {
                    p.trouble[*state == DestinationState::Failing] { (sentence(reason)) }
                }
                p.quiet {
                    (backlog(destination))
                    @if let Some(dead) = &destination.dead_letters {
                        " · "
                        a href=(paths::with(DEAD_LETTERS, &[("to", id)])) { (counted(dead.count, "dead letter")) }
                    }
                }
            }
            @if *state != DestinationState::Gone {
                div.actions {
                    @if *state == DestinationState::Paused {
                        (button_form("Resume", RESUME, &fields))
                    } @else {
                        (button_form("Pause", PAUSE, &fields))
                    }
                    @if destination.dead_letters.is_some() { (button_form("Replay dead letters", REPLAY, &fields)) }
                    @if destination.backlog > 0 { (confirm_button("Skip", &question, SKIP, &fields)) }
                }
            }
        }
    }
}

async fn change(visitor: Visitor, form: Form, action: BacklogAction, flash: Flash) -> Reply {
    visitor.administering()?;
    control::backlog::change(&visitor.session, form.require("to")?, action).await?;
    Ok(flash.redirect(PATH))
}
