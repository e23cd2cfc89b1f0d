//! `/admin`: what needs attention, and how each adapter and link is doing.

mod attention;
mod plot;

use axum::Router;
use axum::response::{IntoResponse, Redirect};
use axum::routing::{get, post};
use jiff::Timestamp;
use maud::{Markup, html};
use windrose_core::cluster::MemberStatus;
use windrose_core::control;
use windrose_core::control::directory::ApprovalRequest;
use windrose_core::control::status::{AdapterStatus, HealthState, LinkStatus, Status};
use windrose_core::model::Direction;
use windrose_core::monitoring::{Minute, RecentErrors};
use windrose_http::Form;

use crate::web::Reply;
use crate::web::layout::{Page, Refresh, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, age, badge, cause, counted, empty, name, sentence, serde_name, time,
};

const PATH: &str = "/admin";
/// The rate is that of this many minutes.
const RECENT: usize = 5;

pub(super) fn routes() -> Router {
    Router::new()
        .route(PATH, get(show))
        .route(attention::REFRESH_DIRECTORY, post(refresh_directory))
        .route(attention::APPROVE_DIRECTORY, post(approve_directory))
}

async fn refresh_directory(visitor: Visitor) -> Reply {
    visitor.administering()?;
    control::directory::refresh(&visitor.session).await?;
    Ok(Redirect::to(PATH).into_response())
}

async fn approve_directory(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let removals = form.require("removals")?;
    control::directory::approve(&visitor.session, ApprovalRequest { removals }).await?;
    Ok(Redirect::to(PATH).into_response())
}

async fn show(visitor: Visitor) -> Reply {
    visitor.administering()?;
    let now = Timestamp::now();
    let status = control::status::get(&visitor.session).await?;
    let attention = attention::summary(&visitor, &status).await?;
    let Status {
        adapters,
        links,
        members,
        ..
    } = status;
    let content = html! {
        div #overview data-region {
            p #as-of .quiet { "As of " (time(now)) }
            (attention)
            @if !members.is_empty() {
                ul.rows.card aria-label="The gateways of this cluster" {
                    @for shown in &members { (member(shown)) }
                }
            }
            @for shown in &adapters {
                section.card.adapter {
                    (adapter(shown))
                    @for linked in links.iter().filter(|link| link.adapter == shown.name) {
                        (link(linked))
                    }
                }
            }
            @if adapters.is_empty() {
                (empty(
                    "No adapter runs.",
                    html! { "Name one in the settings, as " code { "[adapter.NAME]" } "." },
                ))
            }
        }
    };
    let page = Page {
        refresh: Refresh::Often,
        ..Page::new(Section::Gateway, "Gateway", content)
    };
    Ok(page.render(&visitor))
}

fn member(status: &MemberStatus) -> Markup {
    let MemberStatus {
        name: called,
        version,
        started,
        holds,
        answering,
    } = status;
    html! {
        li {
            div.about {
                p {
                    strong { (name(called)) }
                    " "
                    @if *answering { (badge(Tone::Good, "this gateway")) }
                }
                p.quiet { "Version " (version) ", since " (time(*started)) }
            }
            p {
                @if holds.is_empty() { "Stands by" } @else { "Holds " }
                @for adapter in holds { (badge(Tone::Plain, adapter)) }
            }
        }
    }
}

fn adapter(status: &AdapterStatus) -> Markup {
    let about =
        html! { h2 { (status.name) " " (health_badge(status.state)) } p.quiet { (status.kind) } };
    let waiting = counted(status.endpoints_waiting, "endpoint");
    health_summary(
        about,
        &status.last_hour,
        (status.endpoints_waiting > 0).then_some(waiting),
        errors(&status.recent_errors, status.state == HealthState::Down),
    )
}

fn link(status: &LinkStatus) -> Markup {
    let way = match status.direction {
        Direction::In => "from",
        Direction::Out => "to",
        Direction::Both => "to and from",
    };
    let is_failing = match status.state {
        HealthState::Paused => false,
        HealthState::Up => status.failure.is_some(),
        _ => true,
    };
    let about = html! {
        h3 {
            "Link " (status.name) " "
            @if status.state == HealthState::Up && status.failure.is_some() {
                (badge(Tone::Bad, "failing"))
            } @else {
                (health_badge(status.state))
            }
        }
        p.quiet { (way) " " (name(&status.remote)) }
    };
    health_summary(
        about,
        &status.last_hour,
        (status.backlog > 0).then(|| counted(status.backlog, "event")),
        errors(&status.recent_errors, is_failing),
    )
}

fn health_summary(
    about: Markup,
    hour: &[Minute],
    waiting: Option<String>,
    errors: Markup,
) -> Markup {
    let recent = &hour[hour.len().saturating_sub(RECENT)..];
    let rate = |count: fn(&Minute) -> u64| {
        let total: u64 = recent.iter().map(count).sum();
        format!("{:.1}/min", total as f64 / recent.len().max(1) as f64)
    };
    let oldest = hour.last().map_or(0, |now| now.backlog_oldest_seconds);
    let backlog = match (oldest, waiting) {
        (0, None) => "none".into(),
        (seconds, None) => age(seconds),
        (seconds, Some(waiting)) => format!("{waiting}, {}", age(seconds)),
    };
    let measure = |label: &str, now: String, value: fn(&Minute) -> u64| {
        let values: Vec<u64> = hour.iter().map(value).collect();
        html! { div { dt { (label) } dd { (now) (plot::of(&values)) } } }
    };
    let taken_in: fn(&Minute) -> u64 = |minute| minute.taken_in;
    let sent_out: fn(&Minute) -> u64 = |minute| minute.sent_out;
    html! {
        div.vitals {
            div.about { (about) }
            dl {
                (measure("In", rate(taken_in), taken_in))
                (measure("Out", rate(sent_out), sent_out))
                (measure("Backlog", backlog, |minute| minute.backlog_oldest_seconds))
            }
            (errors)
        }
    }
}

/// Only an error that lasts is red.
fn errors(recent_errors: &RecentErrors, is_failing: bool) -> Markup {
    html! {
        @for warning in &recent_errors.warnings { p.remark { (sentence(warning)) } }
        @if let Some(error) = &recent_errors.last_error {
            p.trouble[is_failing].remark[!is_failing] {
                "Last error, " (time(error.time)) ": " (sentence(&error.reason))
            }
        }
        @if let Some(refusal) = &recent_errors.last_refusal {
            p.remark {
                "Refused " (recent_errors.refused) ", last " (time(refusal.time)) ": " (cause(&refusal.reason))
            }
        }
    }
}

fn health_badge(state: HealthState) -> Markup {
    let tone = match state {
        HealthState::Up => Tone::Good,
        HealthState::Degraded | HealthState::Paused | HealthState::SendOnly => Tone::Warning,
        HealthState::Broken | HealthState::Held | HealthState::Down => Tone::Bad,
    };
    badge(tone, serde_name(&state))
}
