//! `/admin/audit`: the audit log, the newest first.

use axum::Router;
use axum::routing::get;
use maud::{Markup, html};
use windrose_core::control;
use windrose_core::control::history::History;
use windrose_core::log::AuditEntry;
use windrose_http::Form;

use crate::web::layout::{Page, Refresh, Section};
use crate::web::visitor::Visitor;
use crate::web::widgets::{Tone, badge, empty, more, name, serde_name, time};
use crate::web::{Reply, paths};

const PATH: &str = "/admin/audit";
const ROWS: usize = 100;

pub(super) fn routes() -> Router {
    Router::new().route(PATH, get(show))
}

async fn show(visitor: Visitor, form: Form) -> Reply {
    visitor.administering()?;
    let under = form.parse("channel")?.unwrap_or_default();
    let through = form.parse("through")?;
    let History { entries, older } =
        control::audit::read_back(&visitor.session, &under, through, ROWS).await?;
    let content = html! {
        form.search action=(PATH) {
            input type="search" name="channel" value=[form.get("channel")] aria-label="Channel"
                placeholder="Only at or below this channel";
            button { "Show" }
        }
        div #river data-region {
            @if entries.is_empty() {
                (empty(
                    "Nothing is noted here.",
                    html! { "Posts, reads, grants and refusals appear as they happen." },
                ))
            } @else {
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
            (more("Older entries", &visitor.here(), "through", older))
        }
    };
    let refresh = if through.is_some() {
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
            td { (name(principal)) " " small { (name(address)) } }
            td { (serde_name(&note.action)) " " @if note.refused { (badge(Tone::Bad, "refused")) } }
            td { (name(&note.channel)) }
            td.quiet {
                (name(details.join(", ")))
                @if let Some(event) = event { " " a href=(paths::event(*event)) { "Trace" } }
            }
        }
    }
}
