//! What an administrator should look at just now.

use jiff::Timestamp;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::destinations::{DestinationList, DestinationState, DestinationView};
use windrose_core::control::directory::{DirectoryState, DirectoryStatus};
use windrose_core::control::hooks::HookView;
use windrose_core::control::status::{HealthState, Status};
use windrose_http::Problem;

use crate::web::pages::destinations;
use crate::web::paths;
use crate::web::visitor::Visitor;
use crate::web::widgets::{
    Tone, age, badge, button_form, cause, confirm_button, name, sentence, time,
};

pub(super) const REFRESH_DIRECTORY: &str = "/admin/directory/refresh";
pub(super) const APPROVE_DIRECTORY: &str = "/admin/directory/approve";
/// One outage can hold up hundreds of things, of which a few examples are enough.
const MOST_OF_ONE_KIND: usize = 5;
/// Events that have waited this long are not merely on their way.
const LATE_SECONDS: u64 = 60;

/// One thing that needs attention.
struct Item {
    tone: Tone,
    subject: &'static str,
    words: Markup,
}

impl Item {
    fn bad(subject: &'static str, words: Markup) -> Self {
        Self {
            tone: Tone::Bad,
            subject,
            words,
        }
    }

    fn warning(subject: &'static str, words: Markup) -> Self {
        Self {
            tone: Tone::Warning,
            subject,
            words,
        }
    }
}

pub(super) async fn summary(visitor: &Visitor, status: &Status) -> Result<Markup, Problem> {
    let session = &visitor.session;
    let is_held_up = |it: &DestinationView| {
        matches!(
            it.state,
            DestinationState::Failing | DestinationState::Paused
        )
    };
    let held_up = control::destinations::list(session, is_held_up, 0..MOST_OF_ONE_KIND).await?;
    let hooks = match visitor.console.control.hooks() {
        Ok(service) => service.list(session.caller())?,
        Err(_) => Vec::new(),
    };
    let mut items = of_gateway(status);
    items.extend(status.directory.as_ref().and_then(of_directory));
    items.extend(of_destinations(status, &held_up));
    items.extend(first_few(of_hooks(status, &hooks)));
    items.extend(first_few(of_links(status)));
    items.extend(first_few(of_people(status)));
    Ok(html! {
        @if items.is_empty() {
            p.notice.good { "Nothing needs attention. Every adapter and link is up." }
        } @else {
            section #attention {
                h2 { "Needs attention" }
                ul.rows.card.attention {
                    @for item in &items {
                        li { span { (badge(item.tone, item.subject)) } div.about { (item.words) } }
                    }
                }
            }
        }
    })
}

fn first_few(mut items: Vec<Item>) -> Vec<Item> {
    let rest = items.split_off(MOST_OF_ONE_KIND.min(items.len()));
    if let Some(next) = rest.first() {
        items.push(Item {
            words: html! { "And " (rest.len()) " more, which " code { "windrose status --all" } " lists." },
            ..*next
        });
    }
    items
}

fn of_gateway(status: &Status) -> Vec<Item> {
    let mut items = Vec::new();
    if status.store_full {
        let words =
            html! { "The store is full, so new events are refused. Make room on its disk." };
        items.push(Item::bad("Store", words));
    }
    if let Some(failure) = &status.failed_reload {
        let words = html! {
            "The last reload failed, so earlier settings are in effect: " (name(&failure.reason))
        };
        items.push(Item::bad("Settings", words));
    }
    let adapter_states = status.adapters.iter().map(|adapter| adapter.state);
    let link_states = status.links.iter().map(|link| link.state);
    let not_up = adapter_states
        .chain(link_states)
        .filter(|state| *state != HealthState::Up)
        .count();
    if not_up > 0 {
        let words =
            html! { "Adapters and links that are not up: " (not_up) ". Each says why below." };
        items.push(Item::bad("Connection", words));
    }
    items
}

fn of_directory(directory: &DirectoryStatus) -> Option<Item> {
    if directory.state == DirectoryState::Up {
        return None;
    }
    let reason = directory.reason.as_deref();
    let words = html! {
        p { "The directory is not up to date. " (sentence(reason.unwrap_or("its first copy is under way"))) }
        @if let Some(refreshed) = directory.refreshed { p.quiet { "The copy is from " (time(refreshed)) } }
        div.actions {
            (button_form("Ask it now", REFRESH_DIRECTORY, &[]))
            @if let Some(removals) = directory.removals {
                (confirm_button(
                    "Approve",
                    &format!("Remove up to {removals} people and groups, as the directory says?"),
                    APPROVE_DIRECTORY,
                    &[("removals", &removals.to_string())],
                ))
            }
        }
    };
    Some(Item::bad("Directory", words))
}

fn of_destinations(status: &Status, held_up: &DestinationList) -> Vec<Item> {
    let mut items = Vec::new();
    for destination in &held_up.items {
        let words = html! {
            p { (destinations::title(destination)) @if let Some(why) = &destination.reason { ": " (cause(why)) } }
            p.quiet { (destinations::backlog(destination)) " · " a href=(destinations::PATH) { "See the destinations" } }
        };
        items.push(match destination.state {
            DestinationState::Paused => Item::warning("Paused", words),
            _ => Item::bad("Failing", words),
        });
    }
    if held_up.total > held_up.items.len() {
        let words = html! {
            a href=(destinations::PATH) { "In all, " (held_up.failing) " fail and " (held_up.paused) " are paused" }
        };
        items.push(Item::warning("Destinations", words));
    }
    // Of an adapter that another gateway runs, only the age of its backlog is known here.
    for adapter in &status.adapters {
        let is_explained = held_up.total > held_up.items.len()
            || held_up.items.iter().any(|it| it.adapter == adapter.name);
        if adapter.backlog_oldest_seconds >= LATE_SECONDS && !is_explained {
            let words = html! {
                "Events have waited " (age(adapter.backlog_oldest_seconds)) " at " (adapter.name) ". "
                a href=(destinations::PATH) { "See the destinations" }
            };
            items.push(Item::warning("Backlog", words));
        }
    }
    if status.dead_letters > 0 {
        let words = html! {
            a href=(destinations::DEAD_LETTERS) { "Dead letters: " (status.dead_letters) }
            ". They are not sent again until you replay them."
        };
        items.push(Item::bad("Given up", words));
    }
    items
}

fn of_hooks(status: &Status, hooks: &[HookView]) -> Vec<Item> {
    let now = Timestamp::now();
    let mut items = Vec::new();
    for hook in hooks {
        let refusals = status.hooks.iter().find(|it| it.name == hook.name);
        let title = html! {
            strong { (name(hook.label.as_deref().unwrap_or(hook.name.as_str()))) } " on "
            a href=(paths::hooks(&hook.channel)) { (name(&hook.channel)) }
        };
        if let Some(refusals) = refusals.filter(|it| it.is_failing(now)) {
            let last = &refusals.last_refusal;
            let words = html! {
                p { (title) " refused its last request: " (cause(&last.reason)) }
                p.quiet { "Refused " (refusals.refused) ", last " (time(last.time)) }
            };
            items.push(Item::bad("Hook", words));
        } else if let Some(reason) = &hook.stopped {
            items.push(Item::warning(
                "Hook",
                html! { (title) ": " (cause(reason)) },
            ));
        }
    }
    items
}

fn of_links(status: &Status) -> Vec<Item> {
    let mut items = Vec::new();
    for link in &status.links {
        for failure in link.recent_errors.failing_templates.values() {
            let words = html! {
                p { "The template of the link " strong { (link.name) } " fails: " (cause(&failure.reason)) }
                p.quiet { (time(failure.time)) }
            };
            items.push(Item::bad("Template", words));
        }
    }
    for link in &status.links {
        for warning in &link.recent_errors.warnings {
            let words = html! { strong { (link.name) } ": " (cause(warning)) };
            items.push(Item::warning("Link", words));
        }
    }
    items
}

fn of_people(status: &Status) -> Vec<Item> {
    let of_directory = status.directory.iter().flat_map(|it| &it.warnings);
    let warnings = status.warnings.iter().chain(of_directory);
    warnings
        .map(|warning| Item::warning("People", cause(warning)))
        .collect()
}
