//! The commands that people type, other than running the gateway.

mod api;
mod attention;
mod backlog;
mod channel;
mod delete;
mod describe;
mod directory;
mod doctor;
mod events;
mod explain;
mod form;
mod hook;
mod identity;
mod import;
mod init;
mod keys;
mod mail;
mod operations;
mod output;
mod preview;
mod principal;
mod progress;
mod search;
mod store;
mod stored;
mod subscription;

use std::convert::Infallible;

use clap::{Args, Subcommand};
use reqwest::Url;
use windrose_core::model::{Audience, Depth, Filter};

use self::api::Api;
pub(crate) use self::attention::Detail;
pub(crate) use self::describe::Describe;
pub(crate) use self::doctor::doctor;
pub(crate) use self::explain::Explain;
pub(crate) use self::import::{ImportOpml, ImportZephyr};
pub(crate) use self::init::Init;
pub(crate) use self::keys::Keygen;
use self::output::Output;
pub(crate) use self::preview::Preview;
pub(crate) use self::store::{Backup, Restore, Store};
pub(crate) use self::stored::site_with_people;

/// Which gateway to ask, and how to show its answer.
#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct CommonOptions {
    /// Where the running gateway is
    #[arg(
        long,
        global = true,
        env = "WINDROSE_URL",
        default_value = "http://127.0.0.1:8080",
        value_parser = web_address
    )]
    url: Url,
    /// Your bearer token. Other users can see an argument, so prefer the variable
    #[arg(
        long,
        global = true,
        env = "WINDROSE_TOKEN",
        hide_env_values = true,
        value_parser = trimmed
    )]
    token: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

impl CommonOptions {
    fn api(&self) -> anyhow::Result<Api> {
        let token = self.token.clone().filter(|token| !token.is_empty());
        Api::new(self.url.clone(), token)
    }

    fn output(&self) -> Output {
        if self.json {
            Output::Json
        } else {
            Output::Text
        }
    }
}

/// Those that ask a running gateway.
#[derive(Subcommand)]
pub(crate) enum Remote {
    /// Publish an event
    Publish(events::Publish),
    /// Print a channel's events as they come
    Tail(events::Tail),
    /// Find messages by their words, the newest first
    Search(search::Search),
    /// List, create, configure and delete channels
    #[command(subcommand)]
    Channel(channel::Command),
    /// Subscribe, apply, and decide on applications
    #[command(subcommand)]
    Subscription(subscription::Command),
    /// Subscribe to all that a .zephyr.subs file lists
    ImportSubs(import::ImportSubs),
    /// See what somebody holds, and disable, export or erase them
    #[command(subcommand)]
    Principal(principal::Command),
    /// See how the copy of the directory stands, refresh it, and approve a refresh that is held
    #[command(subcommand)]
    Directory(directory::Command),
    /// Issue and revoke bearer tokens
    #[command(subcommand)]
    Token(identity::Token),
    /// Join further addresses to your principal
    #[command(subcommand)]
    Address(identity::Address),
    /// Issue and revoke secret mail addresses that publish in your name
    #[command(subcommand)]
    PostingAddress(mail::PostingAddress),
    /// Issue and revoke URLs at which GitHub, Grafana and other tools publish in your name
    #[command(subcommand)]
    Hook(hook::Command),
    /// Show each adapter's state, and the links that need attention
    Status(Detail),
    /// Send a marked event through a channel's links, and show what came of it. Exits with 1 unless
    /// they took it
    Probe(backlog::Probe),
    /// See, pause, resume and skip what waits for a destination
    #[command(subcommand)]
    Backlog(backlog::Backlog),
    /// See, replay and purge deliveries that were given up
    #[command(subcommand)]
    Dead(operations::Dead),
    /// Erase a message and its corrections, and tell those who had it
    Delete {
        #[arg(value_name = "EVENT_ID")]
        id: windrose_core::model::EventId,
    },
    /// Show where an event went
    Trace {
        #[arg(value_name = "EVENT_ID")]
        id: windrose_core::model::EventId,
    },
}

impl Remote {
    pub(crate) fn run(self, options: &CommonOptions) -> anyhow::Result<()> {
        let api = &options.api()?;
        let output = options.output();
        match self {
            Self::Publish(publish) => publish.run(api, output),
            Self::Tail(tail) => tail.run(api, output),
            Self::Search(search) => search.run(api, output),
            Self::Channel(command) => command.run(api, output),
            Self::Subscription(command) => command.run(api, output),
            Self::ImportSubs(import) => import.run(api, output),
            Self::Principal(command) => command.run(api, output),
            Self::Directory(command) => command.run(api, output),
            Self::Token(command) => command.run(api, output),
            Self::Address(command) => command.run(api, output),
            Self::PostingAddress(command) => command.run(api, output),
            Self::Hook(command) => command.run(api, output, options.url.as_str()),
            Self::Status(detail) => operations::status(detail, api, output),
            Self::Probe(probe) => probe.run(api, output),
            Self::Backlog(command) => command.run(api, output),
            Self::Dead(command) => command.run(api, output),
            Self::Delete { id } => delete::run(id, api, output),
            Self::Trace { id } => operations::trace(id, api, output),
        }
    }
}

/// Which of a channel's events are meant.
#[derive(Args)]
pub(crate) struct Selection {
    /// Leave out the channels below
    #[arg(long)]
    exact: bool,
    /// Events addressed to you, in place of broadcasts
    #[arg(long)]
    personal: bool,
    /// Only events with all of these tags
    #[arg(
        long = "tag",
        alias = "tags",
        value_name = "TAG",
        value_delimiter = ','
    )]
    tags: Vec<String>,
    /// Only events whose subject contains this
    #[arg(long)]
    subject: Option<String>,
    /// Only events whose text contains this
    #[arg(long)]
    text: Option<String>,
    /// Only events from this verified principal or address
    #[arg(long)]
    sender: Option<String>,
}

impl Selection {
    fn into_parts(self) -> (Depth, Audience, Filter) {
        let Self {
            exact,
            personal,
            tags,
            subject,
            text,
            sender,
        } = self;
        let audience = if personal {
            Audience::Personal
        } else {
            Audience::Broadcast
        };
        let depth = if exact { Depth::Exact } else { Depth::Tree };
        let filter = Filter {
            tags,
            subject,
            text,
            sender,
        };
        (depth, audience, filter)
    }
}

#[derive(Debug, thiserror::Error)]
enum ArgumentError {
    #[error("write a time such as 90s, 12h or 30d")]
    Time(#[from] humantime::DurationError),
    #[error("write it as http://HOST:PORT or https://HOST")]
    Url,
}

/// Takes `90`, `15m` or `30d`.
fn seconds(written: &str) -> Result<u64, ArgumentError> {
    if let Ok(seconds) = written.parse() {
        return Ok(seconds);
    }
    Ok(humantime::parse_duration(written)?.as_secs())
}

fn web_address(written: &str) -> Result<Url, ArgumentError> {
    match Url::parse(written) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => Err(ArgumentError::Url),
    }
}

fn trimmed(written: &str) -> Result<String, Infallible> {
    Ok(written.trim().to_owned())
}
