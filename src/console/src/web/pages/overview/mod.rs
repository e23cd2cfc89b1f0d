//! `/admin`: how each adapter and link is doing.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::cluster::MemberStatus;
use windrose_core::control;
use windrose_core::control::directory::DirectoryState;
use windrose_core::control::status::{AdapterStatus, HealthState, LinkStatus, Status};
use windrose_core::model::Direction;
use windrose_core::monitoring::{Minute, RecentErrors};

use super::plot;
use crate::web::Reply;
use crate::web::layout::{Page, Refresh, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, cause, empty, name, sentence, serde_name, time};

/// The rate is that of this many minutes.
const RECENT: usize = 5;

pub(super) fn routes() -> Router {
    Router::new().route("/admin", get(show))
}

async fn show(visitor: Visitor) -> Reply {
    visitor.administering()?;
    let Status {
        adapters,
        links,
        hooks,
        dead_letters,
        members,
        store_full,
        failed_reload,
        directory,
        warnings,
    } = control::status::get(&visitor.session).await?;
    let adapter_states = adapters.iter().map(|adapter| adapter.state);
    let link_states = links.iter().map(|link| link.state);
    let not_up = adapter_states
        .chain(link_states)
        .filter(|state| *state != HealthState::Up)
        .count();
    let content = html! {
        div #overview data-region {
            p.notice.good[not_up == 0].bad[not_up > 0] {
                @if not_up == 0 {
                    "Every adapter and link is up. "
                } @else {
                    "Adapters and links that are not up: " (not_up) ". "
                }
                @if dead_letters > 0 {
                    a href="/admin/dead" { "Dead letters: " (dead_letters) } "."
                }
            }
            @if store_full {
                p.notice.bad role="alert" {
                    "The store is full, so new events are refused. Make room on its disk."
                }
            }
            @if let Some(failure) = &failed_reload {
                p.notice.bad role="alert" {
                    "The last reload failed, so earlier settings are in effect: "
                    (name(&failure.reason))
                }
            }
            @if let Some(directory) = directory.filter(|it| it.state != DirectoryState::Up) {
                p.notice.bad role="alert" {
                    "The directory is not up to date. "
                    (name(directory.reason.unwrap_or_else(|| "Its first copy is under way.".into())))
                }
            }
            @for warning in &warnings {
                p.notice { (name(warning)) }
            }
            @for hook in &hooks {
                p.notice {
                    "Hook " (hook.name) " refused " (hook.refused) ", last " (time(hook.last_refusal.time)) ": "
                    (cause(&hook.last_refusal.reason))
                }
            }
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
        &status.recent_errors,
    )
}

fn link(status: &LinkStatus) -> Markup {
    let way = match status.direction {
        Direction::In => "from",
        Direction::Out => "to",
        Direction::Both => "to and from",
    };
    let about = html! {
        h3 { "Link " (status.name) " " (health_badge(status.state)) }
        p.quiet { (way) " " (name(&status.remote)) }
    };
    health_summary(
        about,
        &status.last_hour,
        (status.backlog > 0).then(|| counted(status.backlog, "event")),
        &status.recent_errors,
    )
}

fn health_summary(
    about: Markup,
    hour: &[Minute],
    waiting: Option<String>,
    recent_errors: &RecentErrors,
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
            @for warning in &recent_errors.warnings { p.trouble { (sentence(warning)) } }
            @if let Some(error) = &recent_errors.last_error {
                p.trouble { "Last error, " (time(error.time)) ": " (sentence(&error.reason)) }
            }
            @if let Some(refusal) = &recent_errors.last_refusal {
                p.trouble {
                    "Refused " (recent_errors.refused) ", last " (time(refusal.time)) ": "
                    (cause(&refusal.reason))
                }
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

fn counted(count: usize, thing: &str) -> String {
    format!("{count} {thing}{}", if count == 1 { "" } else { "s" })
}

fn age(seconds: u64) -> String {
    match seconds {
        0..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        _ => format!("{} h", seconds / 3600),
    }
}
