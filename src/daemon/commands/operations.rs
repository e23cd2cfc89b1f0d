//! `windrose status`, `dead` and `trace`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use windrose_core::model::EventId;
use windrose_http::path_segment;

use super::api::Api;
use super::attention::Detail;
use super::events::{author, line};
use super::output::{Column, Output, items, plain_text, record, table};

const LAST_ERROR: Column = ("last error", &["/last_error/time", "/last_error/reason"]);
const OLDEST: Column = ("oldest (s)", &["/backlog_oldest_seconds"]);
const ADAPTERS: &[Column] = &[
    ("adapter", &["/name"]),
    ("type", &["/type"]),
    ("state", &["/state"]),
    ("endpoints waiting", &["/endpoints_waiting"]),
    OLDEST,
    LAST_ERROR,
];
const MEMBERS: &[Column] = &[
    ("gateway", &["/name"]),
    ("version", &["/version"]),
    ("started", &["/started"]),
    ("holds", &["/holds"]),
    ("this one", &["/answering"]),
];
const LINKS: &[Column] = &[
    ("link", &["/name"]),
    ("remote", &["/remote"]),
    ("direction", &["/direction"]),
    ("state", &["/state"]),
    ("classes", &["/classes"]),
    ("backlog", &["/backlog"]),
    OLDEST,
    ("refused", &["/refused"]),
    LAST_ERROR,
    (
        "last refusal",
        &["/last_refusal/time", "/last_refusal/reason"],
    ),
];
const HOOKS: &[Column] = &[
    ("hook", &["/name"]),
    ("refused", &["/refused"]),
    (
        "last refusal",
        &["/last_refusal/time", "/last_refusal/reason"],
    ),
];
const DEAD_LETTERS: &[Column] = &[
    ("id", &["/id"]),
    ("time", &["/time"]),
    ("state", &["/state"]),
    ("adapter", &["/adapter"]),
    ("destination", &["/destination"]),
    ("channel", &["/channel"]),
    ("reason", &["/reason"]),
];
const TRACED: &[Column] = &[
    ("event", &["/id"]),
    ("time", &["/time"]),
    ("channel", &["/channel"]),
    ("from", &["/from"]),
    ("via link", &["/via"]),
    ("to", &["/recipient"]),
];
const TRACE_DESTINATIONS: &[Column] = &[
    ("link", &["/link"]),
    ("subscriber", &["/principal"]),
    ("destination", &["/remote", "/endpoint"]),
    ("state", &["/state"]),
    ("reason", &["/reason"]),
];

pub(super) fn status(detail: Detail, api: &Api, output: Output) -> anyhow::Result<()> {
    output.show(&api.get("status")?, |status| status_text(status, detail))
}

fn status_text(status: &Value, detail: Detail) -> String {
    let mut parts = Vec::new();
    parts.extend(table(&status["members"], MEMBERS));
    parts.extend(table(&status["adapters"], ADAPTERS));
    parts.extend(detail.links(&status["links"], LINKS));
    parts.extend(table(&status["hooks"], HOOKS));
    let dead_letters = plain_text(&status["dead_letters"]);
    parts.push(format!("Dead letters: {dead_letters}"));
    parts.extend(status.get("directory").map(super::directory::as_text));
    for warning in items(&status["warnings"]) {
        parts.push(format!("Warning: {}.", plain_text(warning)));
    }
    if status["store_full"] == true {
        parts.push("The store is full, so new events are refused.".into());
    }
    if let Some(failure) = status.get("failed_reload") {
        let time = plain_text(&failure["time"]);
        let reason = plain_text(&failure["reason"]);
        parts.push(format!(
            "The last reload failed at {time}, so earlier settings are in effect: {reason}"
        ));
    }
    parts.extend(detail.warnings(link_warnings(status)));
    parts.join("\n")
}

/// Returns each warning, with the name and remote of its link.
pub(super) fn link_warnings(status: &Value) -> Vec<(String, String)> {
    let mut warnings = Vec::new();
    for link in items(&status["links"]) {
        let name = plain_text(&link["name"]);
        let remote = plain_text(&link["remote"]);
        for warning in items(&link["warnings"]) {
            warnings.push((format!("{name} {remote}"), plain_text(warning)));
        }
    }
    warnings
}

pub(super) fn trace(id: EventId, api: &Api, output: Output) -> anyhow::Result<()> {
    output.show(&api.get(&format!("trace/{id}"))?, |trace| {
        let mut event = trace.as_object().cloned().unwrap_or_default();
        let from = match trace.get("sender") {
            Some(sender) => format!("{} ({})", author(sender), plain_text(&sender["address"])),
            None => "(you may not read this event, so names are left out)".into(),
        };
        event.insert("from".into(), from.into());
        let destinations = table(&trace["destinations"], TRACE_DESTINATIONS)
            .unwrap_or_else(|| "No link or subscription that you can see matches it.".into());
        format!("{}\n{destinations}", record(&event.into(), TRACED))
    })
}

#[derive(Subcommand)]
pub(crate) enum Dead {
    /// List them, oldest first
    List,
    /// Show one, with its event if you may read that
    Show { id: String },
    /// Send one again, if the rules still let it go there
    Replay(DeadLetterArgs),
    /// Give one up for good
    Purge(DeadLetterArgs),
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct DeadLetterArgs {
    id: Option<String>,
    /// Every dead letter
    #[arg(long)]
    all: bool,
}

impl DeadLetterArgs {
    fn path(&self) -> String {
        match &self.id {
            Some(id) => format!("dead/{}", path_segment(id)),
            None => "dead".into(),
        }
    }
}

impl Dead {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => {
                let answer = api.list("dead", "dead_letters", &[])?;
                output.list(&answer, "dead_letters", DEAD_LETTERS)
            }
            Self::Show { id } => {
                let answer = api.get(&format!("dead/{}", path_segment(&id)))?;
                output.show(&answer, |answer| dead_letter_text(answer, api))
            }
            Self::Replay(args) => {
                let answer = api.post(&format!("{}/replay", args.path()), &json!({}))?;
                output.show(&answer, |answer| {
                    format!("Sending {} again.", plain_text(&answer["replayed"]))
                })
            }
            Self::Purge(args) => {
                let answer = api.delete(&args.path(), &[])?;
                output.show(&answer, |answer| {
                    format!("Purged {}.", plain_text(&answer["purged"]))
                })
            }
        }
    }
}

fn dead_letter_text(answer: &Value, api: &Api) -> String {
    let event = answer
        .get("event")
        .map_or("You may not read its event.".into(), |event| {
            line(event, api)
        });
    let columns = [DEAD_LETTERS, &[("event", &["/event"])]].concat();
    let letter = record(&answer["dead_letter"], &columns);
    format!("{letter}\n{event}")
}
