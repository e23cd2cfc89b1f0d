//! `windrose status`, `dead` and `trace`.

use clap::{Args, Subcommand};
use serde_json::{Value, json};
use windrose_core::model::EventId;
use windrose_http::path_segment;

use super::api::Api;
use super::events::{author, line};
use super::output::{Column, Output, plain_text, record, table};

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
    ("backlog", &["/backlog"]),
    OLDEST,
    ("refused", &["/refused"]),
    LAST_ERROR,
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

pub(super) fn status(api: &Api, output: Output) -> anyhow::Result<()> {
    output.show(&api.get("status")?, |status| {
        let dead = format!("Dead letters: {}", plain_text(&status["dead_letters"]));
        let parts = [
            table(&status["members"], MEMBERS),
            table(&status["adapters"], ADAPTERS),
            table(&status["links"], LINKS),
            Some(dead),
            (status["store_full"] == true)
                .then(|| "The store is full, so new events are refused.".into()),
            status.get("failed_reload").map(|failure| {
                let time = plain_text(&failure["time"]);
                let reason = plain_text(&failure["reason"]);
                format!(
                    "The last reload failed at {time}, so earlier settings are in effect: {reason}"
                )
            }),
        ];
        let warnings =
            link_warnings(status).map(|(link, warning)| format!("Link {link}: {warning}."));
        parts
            .into_iter()
            .flatten()
            .chain(warnings)
            .collect::<Vec<_>>()
            .join("\n")
    })
}

/// Returns each warning, with the name and remote of its link.
pub(super) fn link_warnings(status: &Value) -> impl Iterator<Item = (String, String)> {
    status["links"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|link| {
            let name = format!(
                "{} {}",
                plain_text(&link["name"]),
                plain_text(&link["remote"])
            );
            link["warnings"]
                .as_array()
                .into_iter()
                .flatten()
                .map(move |warning| (name.clone(), plain_text(warning)))
        })
}

pub(super) fn trace(id: EventId, api: &Api, output: Output) -> anyhow::Result<()> {
    output.show(&api.get(&format!("trace/{id}"))?, |trace| {
        let mut event = trace.as_object().cloned().unwrap_or_default();
        let from = trace
            .get("sender")
            .map(|sender| format!("{} ({})", author(sender), plain_text(&sender["address"])));
        let from =
            from.unwrap_or_else(|| "(you may not read this event, so names are left out)".into());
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
        self.id
            .as_deref()
            .map_or("dead".into(), |id| format!("dead/{}", path_segment(id)))
    }
}

impl Dead {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => output.list(
                &api.list("dead", "dead_letters", &[])?,
                "dead_letters",
                DEAD_LETTERS,
            ),
            Self::Show { id } => output.show(
                &api.get(&format!("dead/{}", path_segment(&id)))?,
                dead_letter_text,
            ),
            Self::Replay(args) => {
                let answer = api.post(&format!("{}/replay", args.path()), &json!({}))?;
                output.show(&answer, |answer| {
                    format!("Sending {} again.", plain_text(&answer["replayed"]))
                })
            }
            Self::Purge(args) => output.show(&api.delete(&args.path(), &[])?, |answer| {
                format!("Purged {}.", plain_text(&answer["purged"]))
            }),
        }
    }
}

fn dead_letter_text(answer: &Value) -> String {
    let event = answer
        .get("event")
        .map_or("You may not read its event.".into(), line);
    format!(
        "{}\n{event}",
        record(
            &answer["dead_letter"],
            &[DEAD_LETTERS, &[("event", &["/event"])]].concat()
        )
    )
}
