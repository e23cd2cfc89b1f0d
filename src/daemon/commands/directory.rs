//! `windrose directory`.

use anyhow::ensure;
use clap::Subcommand;
use serde_json::{Value, json};

use super::api::Api;
use super::output::{Output, items, plain_text};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Show its state, and how many people and groups it has
    Status,
    /// Ask the directory now. Exits with 1 unless its answer is applied
    Refresh,
    /// Apply a refresh that is held
    Approve {
        /// The most people and groups that it may remove, as `status` shows
        removals: usize,
    },
}

impl Command {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let (path, body) = match self {
            Self::Status => return output.show(&api.get("directory")?, as_text),
            Self::Refresh => ("directory/refresh", json!({})),
            Self::Approve { removals } => ("directory/approve", json!({"removals": removals})),
        };
        let status = api.post_patiently(path, &body)?;
        output.show(&status, as_text)?;
        ensure!(
            status["state"] == "up",
            "the directory's answer was not applied"
        );
        Ok(())
    }
}

pub(super) fn as_text(status: &Value) -> String {
    let [state, people, groups] =
        ["state", "people", "groups"].map(|field| plain_text(&status[field]));
    let mut lines = vec![match status.get("refreshed") {
        Some(time) if state != "waiting" => {
            format!(
                "Directory: {state}, as of {} (people: {people}, groups: {groups})",
                plain_text(time)
            )
        }
        _ => format!("Directory: {state}, with no copy yet"),
    }];
    let details = status
        .get("reason")
        .into_iter()
        .chain(items(&status["warnings"]));
    lines.extend(details.map(|detail| format!("  {}", plain_text(detail))));
    lines.join("\n")
}
