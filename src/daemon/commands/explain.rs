//! `windrose explain`.

use std::net::IpAddr;
use std::process::ExitCode;

use clap::Args;
use clap::error::ErrorKind;
use reqwest::Method;
use serde_json::Value;
use windrose_core::model::{Channel, Name};
use windrose_core::policy::{Action, Question, Site};

use super::CommonOptions;
use super::output::{Column, plain_text, table};

const LINKS: &[Column] = &[
    ("link", &["/link"]),
    ("remote", &["/remote"]),
    ("if it passes", &["/filter"]),
];

#[derive(Args)]
pub(crate) struct Explain {
    /// `anyone`, a principal, an address such as zephyr:alice@EXAMPLE.ORG, or link:NAME
    #[arg(long = "as", value_name = "WHO")]
    who: String,
    /// publish, subscribe, subscribe_tree, create or own
    action: Action,
    channel: Channel,
    /// The name is claimed, and not proved
    #[arg(long)]
    unverified: bool,
    /// The message comes in by this link
    #[arg(long, value_name = "LINK")]
    via: Option<Name>,
    /// The caller's network address, for `net:` rules
    #[arg(long, value_name = "IP")]
    from: Option<IpAddr>,
    /// Ask the running gateway, which also knows grants and created channels
    #[arg(long)]
    live: bool,
}

impl Explain {
    pub(crate) fn run(
        self,
        options: &CommonOptions,
        site: impl FnOnce() -> anyhow::Result<Site>,
    ) -> anyhow::Result<ExitCode> {
        let Self {
            who,
            action,
            channel,
            unverified,
            via,
            from,
            live,
        } = self;
        let question = Question {
            who,
            action,
            channel,
            unverified,
            via,
            from,
        };
        let answer = if live {
            let api = options.api()?;
            api.call(api.request(Method::GET, "explain").query(&question))?
        } else {
            match site()?.explain(&question) {
                Ok(explanation) => serde_json::to_value(explanation)?,
                // A mistyped question must not pass for a denial in somebody's CI.
                Err(why) => clap::Error::raw(ErrorKind::InvalidValue, format!("{why}\n")).exit(),
            }
        };
        options.output().show(&answer, as_text)?;
        Ok(if answer["ruling"] == "allow" {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        })
    }
}

fn as_text(answer: &Value) -> String {
    let ruling = plain_text(&answer["ruling"]);
    let reason = plain_text(&answer["reason"]);
    let links = match answer.get("links") {
        Some(links) => table(links, LINKS).unwrap_or_else(|| "No link would carry it.".into()),
        None => String::new(),
    };
    format!("{ruling}: {reason}\n\n{links}")
}
