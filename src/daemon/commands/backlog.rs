//! `windrose backlog` and `windrose probe`.

use anyhow::ensure;
use clap::{Args, Subcommand};
use serde_json::{Value, json};
use windrose_core::model::Channel;

use super::api::Api;
use super::output::{Column, Output, items, plain_text, table};
use super::seconds;

const DESTINATIONS: &[Column] = &[
    ("id", &["/id"]),
    ("destination", &["/destination"]),
    ("paused", &["/paused"]),
    ("backlog", &["/backlog"]),
    ("oldest (s)", &["/backlog_oldest_seconds"]),
    ("reason", &["/reason"]),
];
const PROBE_COLUMNS: &[Column] = &[
    ("link", &["/link"]),
    ("remote", &["/remote"]),
    ("state", &["/state"]),
    ("ms", &["/ms"]),
    ("reason", &["/reason"]),
];

#[derive(Subcommand)]
pub(crate) enum Backlog {
    /// List the destinations that are paused, or for which events wait
    List,
    /// Hold a destination's events
    Pause(DestinationArgs),
    /// Send what was held, and go on
    Resume(DestinationArgs),
    /// Give up for good all that waits for a destination now
    Skip(DestinationArgs),
}

#[derive(Args)]
pub(crate) struct DestinationArgs {
    /// A link's name, a subscriber's address, or an id from the list
    destination: String,
}

impl Backlog {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let (action, done, DestinationArgs { destination }) = match self {
            Self::List => {
                let listed = |answer: &Value| {
                    table(&answer["destinations"], DESTINATIONS).unwrap_or("Nothing waits.".into())
                };
                return output.show(&api.get("backlog")?, listed);
            }
            Self::Pause(args) => ("pause", "Paused", args),
            Self::Resume(args) => ("resume", "Resumed", args),
            Self::Skip(args) => ("skip", "Skipped", args),
        };
        let line = |changed: &Value| {
            let destination = plain_text(&changed["destination"]);
            let backlog = &changed["backlog"];
            format!("{done}: {destination}, with a backlog of {backlog}\n")
        };
        let request = json!({"destination": destination, "action": action});
        let answer = api.post("backlog", &request)?;
        output.show(&answer, |answer| {
            items(&answer["destinations"]).iter().map(line).collect()
        })
    }
}

#[derive(Args)]
pub(crate) struct Probe {
    channel: Channel,
    /// A further tag, to pass a link's filter
    #[arg(
        long = "tag",
        alias = "tags",
        value_name = "TAG",
        value_delimiter = ','
    )]
    tags: Vec<String>,
    /// How long to wait for the links, up to 55s
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = seconds)]
    wait: u64,
}

impl Probe {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let request = json!({"channel": self.channel, "tags": self.tags, "wait": self.wait});
        let answer = api.post("probe", &request)?;
        output.show(&answer, |answer| {
            let links = table(&answer["links"], PROBE_COLUMNS).unwrap_or_default();
            format!(
                "Accepted in {} ms, as {}\n\n{links}",
                answer["accepted_ms"],
                plain_text(&answer["id"])
            )
        })?;
        let links = items(&answer["links"]);
        let any_link_is = |state: &str| links.iter().any(|link| link["state"] == state);
        ensure!(
            !any_link_is("waiting") && !any_link_is("dead"),
            "a link did not take it; its reason says why"
        );
        ensure!(
            any_link_is("delivered"),
            "no link carries it; a `*` link does only while the channel has a subscriber"
        );
        Ok(())
    }
}
