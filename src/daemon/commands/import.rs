//! The commands that read other programs' files.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use serde_json::json;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Address, Channel, Name};
use windrose_core::text::one_line;
use windrose_zephyr::{Imported, Role};

use super::api::{Api, Unavailable};
use super::output::Output;
use super::subscription::COLUMNS;

#[derive(Args)]
pub(crate) struct ImportOpml {
    file: PathBuf,
    /// The name of your websub adapter
    #[arg(long, default_value = "hub")]
    adapter: Name,
    /// Each feed gets a channel below this one
    #[arg(long, default_value = "feeds")]
    channel: Channel,
}

impl ImportOpml {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let context = || format!("cannot import {}", self.file.display());
        let export = std::fs::read(&self.file).with_context(context)?;
        let imported = windrose_websub::import_opml(&export, &self.adapter, &self.channel);
        let (links, remarks) = imported.with_context(context)?;
        report(&remarks);
        Ok(io::stdout().write_all(links.as_bytes())?)
    }
}

#[derive(Args)]
pub(crate) struct ImportZephyr {
    /// The folder with class-registry.acl, such as /etc/zephyr/acl
    acl_dir: PathBuf,
    /// Such as /etc/zephyr/default.subscriptions
    default_subs: Option<PathBuf>,
    /// For a gateway that joins the realm beside zephyrd: print only the restricted classes' rules
    #[arg(long)]
    client: bool,
}

impl ImportZephyr {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let role = if self.client {
            Role::Client
        } else {
            Role::Server
        };
        let tables = import_zephyr(&self.acl_dir, self.default_subs.as_deref(), role)?;
        Ok(io::stdout().write_all(tables.as_bytes())?)
    }
}

/// Gives the tables, and reports what cannot be carried over.
pub(super) fn import_zephyr(
    acl_dir: &Path,
    default_subs: Option<&Path>,
    role: Role,
) -> anyhow::Result<String> {
    let imported = windrose_zephyr::import_realm(acl_dir, default_subs, role);
    let Imported { result, remarks } = imported.map_err(|why| anyhow!("{why}"))?;
    report(&remarks);
    Ok(result)
}

#[derive(Args)]
pub(crate) struct ImportSubs {
    /// Such as ~/.zephyr.subs
    file: PathBuf,
    /// Where to deliver, such as xmpp:alice@example.org. Left out, you poll
    #[arg(long, value_name = "ADDRESS")]
    endpoint: Option<Address>,
}

impl ImportSubs {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        let Imported { result, remarks } =
            windrose_zephyr::import_subscriptions(&self.file).map_err(|why| anyhow!("{why}"))?;
        // Without a good token every line would be refused alike.
        api.get("addresses")?;
        let mut made = Vec::new();
        let mut refusals = Vec::new();
        for (place, subscribe_request) in result {
            let request = SubscribeRequest {
                endpoint: self.endpoint.clone(),
                ..subscribe_request
            };
            match api.post("subscriptions", &request) {
                Ok(subscription) => made.push(subscription),
                Err(error) if error.is::<Unavailable>() => return Err(error),
                Err(refusal) => refusals.push(format!("{place}{refusal}")),
            }
        }
        report(remarks.iter().chain(&refusals));
        output.list(&json!({"subscriptions": made}), "subscriptions", COLUMNS)?;
        ensure!(
            refusals.is_empty(),
            "{} of the lines were refused, as said above; the others are subscribed",
            refusals.len()
        );
        Ok(())
    }
}

fn report<'a>(remarks: impl IntoIterator<Item = &'a String>) {
    for remark in remarks {
        eprintln!("{}", one_line(remark));
    }
}
