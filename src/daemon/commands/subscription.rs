//! `windrose subscription`.

use clap::{Args, Subcommand};
use reqwest::Method;
use serde_json::{Value, json};
use std::num::NonZeroU32;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Address, Channel, Filter, FloodControl, Interval, Rate};
use windrose_http::path_segment;

use super::api::Api;
use super::output::{Column, Output, record};
use super::{Selection, seconds};

pub(super) const COLUMNS: &[Column] = &[
    ("id", &["/id"]),
    ("state", &["/state"]),
    ("awaiting", &["/awaiting"]),
    ("principal", &["/principal"]),
    ("channel", &["/channel"]),
    ("takes", &["/depth", "/audience", "/filter"]),
    ("endpoint", &["/endpoint"]),
    ("rate", &["/rate"]),
    ("collapse repeats", &["/collapse_repeats"]),
    ("max lines", &["/max_lines"]),
    ("expires", &["/expires"]),
    ("reason", &["/reason"]),
    ("note", &["/note"]),
];

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List your own, and those on channels that you own
    List {
        #[arg(default_value = "/")]
        under: Channel,
        #[arg(long, value_parser = ["pending", "active", "paused", "denied"])]
        state: Option<String>,
    },
    /// Subscribe to a channel, or apply for a secure one
    Add {
        channel: Channel,
        /// Where to deliver, such as xmpp:alice@example.org. Left out, you poll
        #[arg(long, value_name = "ADDRESS")]
        endpoint: Option<Address>,
        #[command(flatten)]
        selection: Selection,
        /// End it after this long, such as 30d. Adding it again renews it
        #[arg(long, value_name = "TIME", value_parser = seconds)]
        lease: Option<u64>,
        #[command(flatten)]
        limits: Limits,
    },
    /// Show one
    Show { id: String },
    /// End one. A grant that it brought stays
    Remove { id: String },
    /// As an owner, let an applicant in
    Approve {
        id: String,
        #[command(flatten)]
        condition: Condition,
    },
    /// As an owner, refuse an applicant or revoke their grant
    Deny {
        id: String,
        /// What to tell them
        #[arg(long)]
        reason: Option<String>,
        #[command(flatten)]
        condition: Condition,
    },
    /// Skip events until it is resumed
    Pause { id: String },
    /// Take events again, from now on
    Resume { id: String },
    /// Give the code that was sent to an endpoint
    Confirm { id: String, code: String },
}

#[derive(Args)]
#[command(next_help_heading = "Flood control")]
pub(crate) struct Limits {
    /// Cut a longer text, and link to the rest
    #[arg(long, value_name = "COUNT")]
    max_lines: Option<NonZeroU32>,
    /// For so long after a message, such as 5m, only count its repeats
    #[arg(long, value_name = "TIME")]
    collapse_repeats: Option<Interval>,
    /// Send no more than this, such as 10/1m, and count the rest in a summary
    #[arg(long, value_name = "COUNT/TIME")]
    rate: Option<Rate>,
    /// Let what has this tag pass the rate. If it is repeated, a message needs each
    #[arg(long, value_name = "TAG", requires = "rate")]
    urgent: Vec<String>,
}

impl From<Limits> for FloodControl {
    fn from(limits: Limits) -> Self {
        let urgent = Filter {
            tags: limits.urgent,
            ..Filter::default()
        };
        Self {
            max_lines: limits.max_lines,
            collapse_repeats: limits.collapse_repeats,
            rate: limits.rate,
            urgent: Some(urgent).filter(|urgent| !urgent.tags.is_empty()),
        }
    }
}

#[derive(Args)]
pub(crate) struct Condition {
    /// Do nothing if another owner has decided since the request had this version
    #[arg(long, value_name = "VERSION")]
    if_match: Option<String>,
}

impl Command {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let path = |id: &str| format!("subscriptions/{}", path_segment(id));
        let act = |id: &str, action: &str, body: Value| {
            api.post(&format!("{}/{action}", path(id)), &body)
        };
        let decide = |id: &str, action: &str, body: Value, Condition { if_match }: Condition| {
            let path = format!("{}/{action}", path(id));
            let request = api.conditional(Method::POST, &path, if_match.as_deref());
            api.call(request.json(&body))
        };
        let subscription = match self {
            Self::List { under, state } => {
                let mut query = vec![("channel", under.to_string())];
                if let Some(state) = state {
                    query.push(("state", state));
                }
                let answer = api.list("subscriptions", "subscriptions", &query)?;
                return output.list(&answer, "subscriptions", COLUMNS);
            }
            Self::Remove { id } => {
                return output.show(&api.delete(&path(&id), &[])?, |_| "Removed.".into());
            }
            Self::Add {
                channel,
                endpoint,
                selection,
                lease,
                limits,
            } => {
                let (depth, audience, filter) = selection.into_parts();
                let request = SubscribeRequest {
                    depth,
                    audience,
                    filter,
                    lease,
                    flood_control: limits.into(),
                    ..SubscribeRequest::new(channel, endpoint)
                };
                api.post("subscriptions", &request)?
            }
            Self::Show { id } => api.get(&path(&id))?,
            Self::Approve { id, condition } => decide(&id, "approve", json!({}), condition)?,
            Self::Deny {
                id,
                reason,
                condition,
            } => decide(&id, "deny", json!({"reason": reason}), condition)?,
            Self::Pause { id } => act(&id, "pause", json!({}))?,
            Self::Resume { id } => act(&id, "resume", json!({}))?,
            Self::Confirm { id, code } => act(&id, "confirm", json!({"code": code}))?,
        };
        output.show(&subscription, |subscription| record(subscription, COLUMNS))
    }
}
