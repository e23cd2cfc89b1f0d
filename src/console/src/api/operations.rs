//! Seeing what the gateway does: status, backlogs, probes, dead letters, traces and explanations.

use std::time::Duration;

use axum::extract::Path;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use windrose_core::control;
use windrose_core::control::Control;
use windrose_core::control::backlog::{BacklogAction, BacklogView};
use windrose_core::control::dead_letters::DeadLetterView;
use windrose_core::control::probe::ProbeReport;
use windrose_core::control::status::Status;
use windrose_core::control::trace::Trace;
use windrose_core::model::Channel;
use windrose_core::policy::{Explanation, Question};
use windrose_http::{Body, EventView, Params, Problem, Routes};

use super::{Reply, Visitor, delete, get, post};

pub(super) fn routes() -> Routes<Control> {
    Routes::default()
        .on(
            status,
            get("status", "Show the adapters and links").gives::<Status>(200, "Their states"),
        )
        .on(
            explain,
            get("explain", "Name the rule that decides")
                .query::<Question>()
                .gives::<Explanation>(200, "The ruling"),
        )
        .on(
            backlogs,
            get("backlog", "List the destinations for which events wait")
                .gives_list::<BacklogView>("destinations"),
        )
        .on(
            change_backlog,
            post("backlog", "Pause, resume or skip a destination's backlog")
                .takes::<BacklogRequest>()
                .gives_list::<BacklogView>("destinations"),
        )
        .on(
            probe,
            post("probe", "Send a marked event through a channel's links")
                .takes::<Probe>()
                .gives::<ProbeReport>(200, "What came of it"),
        )
        .on(
            trace,
            get("trace/{id}", "Show where an event went").gives::<Trace>(200, "Its destinations"),
        )
        .on(
            dead_letters,
            get("dead", "List dead letters")
                .query::<Paging>()
                .gives_list::<DeadLetterView>("dead_letters"),
        )
        .on(
            purge,
            delete("dead", "Purge all dead letters").gives::<Purged>(200, "How many"),
        )
        .on(
            replay,
            post("dead/replay", "Send all dead letters again").gives::<Replayed>(200, "How many"),
        )
        .on(
            dead_letter,
            get("dead/{id}", "Show a dead letter")
                .gives::<DeadLetterDetails<'_>>(200, "The letter"),
        )
        .on(
            purge,
            delete("dead/{id}", "Purge a dead letter").gives::<Purged>(200, "How many"),
        )
        .on(
            replay,
            post("dead/{id}/replay", "Send a dead letter again").gives::<Replayed>(200, "How many"),
        )
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Paging {
    after: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Steering")]
struct BacklogRequest {
    /// A link's name, an endpoint's address, or an id from the list.
    destination: String,
    action: BacklogAction,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Probe {
    channel: Channel,
    #[serde(default)]
    tags: Vec<String>,
    /// Seconds.
    wait: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Opened")]
struct DeadLetterDetails<'a> {
    dead_letter: DeadLetterView,
    /// Absent if the caller may not read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<EventView<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Replayed {
    replayed: usize,
}

#[derive(Serialize, JsonSchema)]
struct Purged {
    purged: usize,
}

async fn status(visitor: Visitor) -> Reply {
    visitor.show(control::status::get(&visitor.session()).await)
}

async fn backlogs(visitor: Visitor) -> Reply {
    let page = control::backlog::list(&visitor.session()).await;
    visitor.list("destinations", page)
}

async fn change_backlog(visitor: Visitor, body: Body) -> Reply {
    let BacklogRequest {
        destination,
        action,
    } = body.json()?;
    let page = control::backlog::change(&visitor.session(), destination, action).await;
    visitor.list("destinations", page)
}

async fn probe(visitor: Visitor, body: Body) -> Reply {
    let Probe {
        channel,
        tags,
        wait,
    } = body.json()?;
    let wait = Duration::from_secs(wait.unwrap_or(10));
    visitor.show(control::probe::send(&visitor.session(), &channel, tags, wait).await)
}

async fn explain(visitor: Visitor, Params(question): Params<Question>) -> Reply {
    visitor.show(control::explain::ask(&visitor.session(), &question))
}

async fn trace(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let id = id.parse().map_err(Problem::bad_request)?;
    visitor.show(control::trace::get(&visitor.session(), id).await)
}

async fn dead_letters(visitor: Visitor, Params(Paging { after }): Params<Paging>) -> Reply {
    let page = control::dead_letters::list(&visitor.session(), after).await;
    visitor.list("dead_letters", page)
}

async fn dead_letter(visitor: Visitor, Path(id): Path<String>) -> Reply {
    let found = control::dead_letters::get(&visitor.session(), id).await;
    let (dead_letter, entry) = visitor.allowed(found)?;
    visitor.show(Ok(DeadLetterDetails {
        dead_letter,
        event: entry.as_ref().map(EventView::from),
    }))
}

async fn replay(visitor: Visitor, id: Option<Path<String>>) -> Reply {
    let replayed = control::dead_letters::replay(&visitor.session(), id.map(|Path(id)| id)).await;
    visitor.show(replayed.map(|replayed| Replayed { replayed }))
}

async fn purge(visitor: Visitor, id: Option<Path<String>>) -> Reply {
    let purged = control::dead_letters::purge(&visitor.session(), id.map(|Path(id)| id)).await;
    visitor.show(purged.map(|purged| Purged { purged }))
}
