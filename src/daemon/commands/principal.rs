//! `windrose principal`.

use std::io::{self, IsTerminal, Write};

use anyhow::{bail, ensure};
use clap::Subcommand;
use reqwest::Method;
use serde_json::{Value, json};
use windrose_core::model::PrincipalName;
use windrose_http::path_segment;

use super::api::{Api, LONG_ANSWER_WITHIN};
use super::output::{Column, Output, items, plain_text, record, table};

const PRINCIPALS: &[Column] = &[
    ("name", &["/name"]),
    ("in directory", &["/in_directory"]),
    ("in settings", &["/in_settings"]),
    ("disabled", &["/disabled_because", "/disabled_since"]),
];
const TOKENS: &[Column] = &[
    ("token", &["/id"]),
    ("label", &["/label"]),
    ("expires", &["/expires"]),
];
const ISSUED_TOKENS: &[Column] = &[
    ("issued token", &["/id"]),
    ("for", &["/principal"]),
    ("label", &["/label"]),
];
const GRANTS: &[Column] = &[
    ("grant", &["/channel"]),
    ("by", &["/by"]),
    ("time", &["/time"]),
];
const SUBSCRIPTIONS: &[Column] = &[
    ("subscription", &["/id"]),
    ("channel", &["/channel"]),
    ("state", &["/state"]),
    ("endpoint", &["/endpoint"]),
];
const COUNTS: [&str; 6] = [
    "messages",
    "files",
    "addresses",
    "subscriptions",
    "grants",
    "tokens",
];

#[derive(Subcommand)]
pub(crate) enum Command {
    /// List all whom the directory or the settings name, and all who hold anything
    List,
    /// Show somebody's addresses, groups, tokens, grants, subscriptions and channels
    Show(Name),
    /// Shut somebody out at once, in every protocol
    Disable(Name),
    /// Undo that
    Enable(Name),
    /// Print all that is held about somebody, as JSON
    Export(Name),
    /// Disable somebody, and erase their messages, files, addresses and subscriptions
    Erase {
        #[command(flatten)]
        name: Name,
        /// Do not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Name {
    #[arg(value_parser = PrincipalName::in_any_case)]
    name: PrincipalName,
}

impl Name {
    fn path(&self, action: &str) -> String {
        format!("principals/{}{action}", path_segment(self.name.as_str()))
    }
}

impl Command {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => output.list(
                &api.list("principals", "principals", &[])?,
                "principals",
                PRINCIPALS,
            ),
            Self::Show(name) => output.show(&api.get(&name.path(""))?, as_text),
            Self::Disable(name) => {
                let disabled = api.post(&name.path("/disable"), &json!({}))?;
                if disabled["in_directory"] == false && disabled["in_settings"] == false {
                    eprintln!(
                        "Neither the directory nor the settings list {}; check the spelling.",
                        name.name
                    );
                }
                output.show(&disabled, as_text)
            }
            Self::Enable(name) => {
                output.show(&api.post(&name.path("/enable"), &json!({}))?, as_text)
            }
            Self::Export(name) => export(api, &name),
            Self::Erase { name, yes } => {
                if !yes {
                    confirm_erasure(api, &name)?;
                }
                let erased = api.post_patiently(&name.path("/erase"), &json!({}))?;
                output.show(&erased, |erased| erasure_text(erased, "Erased"))
            }
        }
    }
}

fn as_text(principal: &Value) -> String {
    let more: &[Column] = &[
        ("admin", &["/admin"]),
        ("token in settings", &["/has_token_in_settings"]),
        ("addresses", &["/addresses"]),
        ("groups", &["/groups"]),
        ("owns", &["/owned_channels"]),
    ];
    let mut filled = principal.as_object().cloned().unwrap_or_default();
    filled.retain(|_, value| *value != json!([]));
    let mut parts = vec![record(&filled.into(), &[PRINCIPALS, more].concat())];
    for (list, columns) in [
        ("tokens", TOKENS),
        ("issued_tokens", ISSUED_TOKENS),
        ("grants", GRANTS),
        ("subscriptions", SUBSCRIPTIONS),
    ] {
        parts.extend(table(&principal[list], columns));
    }
    parts.join("\n")
}

/// An export holds other people's words, and may be larger than memory.
fn export(api: &Api, name: &Name) -> anyhow::Result<()> {
    ensure!(
        !io::stdout().is_terminal(),
        "an export is JSON for a program; send it to a file, with > {}.json",
        name.name
    );
    let request = api
        .request(Method::GET, &name.path("/export"))
        .timeout(LONG_ANSWER_WITHIN);
    io::copy(&mut api.send(request)?, &mut io::stdout())?;
    Ok(())
}

fn confirm_erasure(api: &Api, name: &Name) -> anyhow::Result<()> {
    let preview = api.post_patiently(&name.path("/erase?dry_run=true"), &json!({}))?;
    eprintln!("{}", erasure_text(&preview, "This would erase"));
    eprint!("Erase {} for good? [y/N] ", name.name);
    io::stderr().flush()?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        bail!("nothing was erased; answer y, or pass --yes");
    }
    Ok(())
}

fn erasure_text(erased: &Value, lead: &str) -> String {
    let counts = COUNTS.map(|what| format!("{what} {}", plain_text(&erased[what])));
    let mut lines = vec![format!("{lead}: {}.", counts.join(", "))];
    for (list, lead) in [
        ("orphaned_channels", "These channels have no other owner"),
        (
            "issued_tokens",
            "They have issued these tokens for others, which stay",
        ),
    ] {
        let names: Vec<String> = items(&erased[list]).iter().map(plain_text).collect();
        if !names.is_empty() {
            lines.push(format!("{lead}: {}", names.join(", ")));
        }
    }
    if erased["still_listed"] == true {
        lines
            .push("The directory or the settings still list them. Take them out there too.".into());
    }
    if erased["still_listed"] == false && COUNTS.iter().all(|what| erased[what] == 0) {
        lines.push("The gateway has nothing under this name; check the spelling.".into());
    }
    if erased["erased"] == false {
        lines.push("Nobody is given any of it now. The store is still erasing it.".into());
    }
    lines.join("\n")
}
