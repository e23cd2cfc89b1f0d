//! `/admin/audit`: the audit log, the newest first.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::audit::{AuditFilter, AuditPage};
use windrose_core::log::AuditEntry;
use windrose_http::Form;

use crate::web::layout::{Page, Refresh, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, check, empty, field, more, name, serde_name, time};
use crate::web::{Reply, paths};

const PATH: &str = "/admin/audit";
const ROWS: usize = 100;

pub(super) fn routes() -> Router {
    Router::new().route(PATH, get(show))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let filter = AuditFilter {
        under: form.parse("channel")?.unwrap_or_default(),
        person: form.parse("person")?,
        refused_only: form.get("refused").is_some(),
    };
    let through = form.parse("through")?;
    let AuditPage {
        entries,
        older,
        stopped_at,
    } = control::audit::read_back(&visitor.session, &filter, through, ROWS).await?;
    let typed = |name: &str| form.get(name).unwrap_or_default();
    let content = html! {
        form.line action=(PATH) {
            (field("Person", "person", typed("person"), ""))
            (field("At or below the channel", "channel", typed("channel"), ""))
            (check("Only refusals", "refused", "yes", filter.refused_only))
            button { "Show" }
        }
        div #river data-region {
            @if entries.is_empty() && older.is_none() {
                (nothing(&filter, through.is_some()))
            } @else if !entries.is_empty() {
                div.card.wide {
                    table {
                        thead {
                            tr {
                                @for title in ["When", "Who", "Did", "Channel", "Detail"] {
                                    th scope="col" { (title) }
                                }
                            }
                        }
                        tbody { @for entry in &entries { (row(entry)) } }
                    }
                }
            }
            @if let Some(reached) = stopped_at {
                p.notice {
                    "The search has got back to " (time(reached)) ". Older entries may match too."
                }
            }
            (more("Older entries", &visitor.here(), "through", older))
        }
    };
    // A filtered page may have to search the whole log, which is too much to repeat unasked.
    let refresh = if through.is_some() || !filter.is_empty() {
        Refresh::Never
    } else {
        Refresh::Often
    };
    let page = Page {
        refresh,
        ..Page::new(Section::Audit, "Audit", content)
    };
    Ok(page.render(&visitor))
}

fn nothing(filter: &AuditFilter, is_later_page: bool) -> Markup {
    let (what, next) = if is_later_page {
        ("There are no older ones.", "All that is kept was searched.")
    } else if filter.is_empty() {
        (
            "Nothing is noted yet.",
            "Posts, reads, grants and refusals appear as they happen.",
        )
    } else {
        ("No entry matches.", "All that is kept was searched.")
    };
    empty(what, html! { (next) })
}

fn row(entry: &AuditEntry) -> Markup {
    let AuditEntry {
        time: noted,
        note,
        principal,
        address,
        link,
        event,
        ..
    } = entry;
    let details = [
        note.count.map(|count| format!("{count} read")),
        note.holder.as_ref().map(|holder| format!("for {holder}")),
        link.as_ref().map(|link| format!("by the link {link}")),
        note.from.map(|from| format!("from {from}")),
        note.omitted
            .map(|omitted| format!("after {omitted} refusals that are left out")),
    ];
    let details: Vec<String> = details.into_iter().flatten().collect();
    html! {
        tr {
            td { (time(*noted)) }
            td {
                a href=(paths::with(PATH, &[("person", principal)])) { (name(principal)) }
                " " small { (name(address)) }
            }
            td { (serde_name(&note.action)) " " @if note.refused { (badge(Tone::Bad, "refused")) } }
            td { (name(&note.channel)) }
            td.quiet {
                (name(details.join(", ")))
                @if let Some(event) = event { " " a href=(paths::event(*event)) { "Trace" } }
            }
        }
    }
}
