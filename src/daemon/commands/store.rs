//! `windrose backup`, `restore` and `store copy`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::{Args, Subcommand, ValueEnum};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use windrose_store::{Existing, Nats, NatsSettings, Sqlite, back_up, copy, restore};

use super::progress::progress;
use crate::settings::Settings;

#[derive(Args)]
pub(crate) struct Backup {
    /// It must not exist yet. It will hold everybody's messages, so keep it as private as the data folder
    file: PathBuf,
}

impl Backup {
    pub(crate) fn run(self, Settings { data_dir, store, .. }: &Settings) -> anyhow::Result<()> {
        ensure!(!self.file.exists(), "{} exists; name a new file", self.file.display());
        let fetched = store.nats.as_ref().map(|nats| fetch(nats, self.file.parent(), Company::Allowed)).transpose()?;
        back_up(fetched.as_ref().map_or(data_dir, TempDir::path), &self.file, progress("Backing up"))?;
        println!("Wrote {}.", self.file.display());
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Force {
    /// Replace the store that is there. One in SQLite is kept as windrose.db.replaced-TIME
    #[arg(long)]
    force: bool,
}

impl Force {
    fn existing(&self) -> Existing {
        if self.force { Existing::Replace } else { Existing::Refuse }
    }
}

#[derive(Args)]
pub(crate) struct Restore {
    /// From `windrose backup`
    file: PathBuf,
    #[command(flatten)]
    force: Force,
}

impl Restore {
    pub(crate) fn run(self, Settings { data_dir, store, .. }: &Settings) -> anyhow::Result<()> {
        match &store.nats {
            None => restore(&self.file, data_dir, self.force.existing(), progress("Restoring"))?,
            Some(nats) => {
                let checked = scratch_in(Some(data_dir.as_path()).filter(|folder| folder.exists()))?;
                restore(&self.file, checked.path(), Existing::Refuse, progress("Checking"))?;
                send(checked.path(), nats, self.force.existing())?;
            }
        }
        println!("Restored. Start the gateway.");
        Ok(())
    }
}

#[derive(Subcommand)]
pub(crate) enum Store {
    /// Copy the site between SQLite in `data_dir` and the cluster in `store.nats`, while every gateway is stopped
    Copy {
        #[arg(long, value_enum, ignore_case = true)]
        to: Engine,
        #[command(flatten)]
        force: Force,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Engine {
    #[value(alias = "jetstream")]
    Nats,
    Sqlite,
}

impl Store {
    pub(crate) fn run(self, Settings { data_dir, store, .. }: &Settings) -> anyhow::Result<()> {
        let Self::Copy { to, force } = self;
        let nats =
            store.nats.as_ref().context("the settings name no cluster; set `store.nats`, whichever way you copy")?;
        match to {
            Engine::Nats => {
                ensure!(Sqlite::file_in(data_dir).exists(), "{} holds no store; check `data_dir`", data_dir.display());
                send(data_dir, nats, force.existing())?;
                println!("Copied. Start the gateways with these settings.");
            }
            Engine::Sqlite => {
                ensure!(
                    force.force || !Sqlite::file_in(data_dir).exists(),
                    "{} holds a store already; add --force to replace it",
                    data_dir.display()
                );
                let fetched = fetch(nats, data_dir.ancestors().find(|folder| folder.exists()), Company::Refused)?;
                restore(&Sqlite::file_in(fetched.path()), data_dir, force.existing(), progress("Checking"))?;
                println!("Copied. Take `store.nats` out of the settings, and start one gateway.");
            }
        }
        Ok(())
    }
}

/// Whether gateways may be running.
#[derive(PartialEq, Eq)]
enum Company {
    Allowed,
    Refused,
}

/// Copies a cluster into a passing data folder inside `place`.
fn fetch(nats: &NatsSettings, place: Option<&Path>, company: Company) -> anyhow::Result<TempDir> {
    let folder = scratch_in(place)?;
    let to = Sqlite::open(folder.path(), None)?;
    Runtime::new()?.block_on(async {
        let from = Nats::open(nats).await?;
        ensure!(!from.is_empty(), "this cluster holds no store; check `store.nats` and `store.name`");
        if company == Company::Refused {
            from.require_unused().await?;
        }
        eprintln!("Events: {}", copy(&from, &to, progress("Copying")).await?);
        Ok(folder)
    })
}

fn send(folder: &Path, nats: &NatsSettings, existing: Existing) -> anyhow::Result<()> {
    let from = Sqlite::open(folder, None)?;
    Runtime::new()?.block_on(async {
        eprintln!("Events: {}", copy(&from, &Nats::open_empty(nats, existing).await?, progress("Copying")).await?);
        Ok(())
    })
}

fn scratch_in(place: Option<&Path>) -> anyhow::Result<TempDir> {
    let place = place.filter(|place| !place.as_os_str().is_empty()).unwrap_or(".".as_ref());
    TempDir::with_prefix_in("windrose-", place).with_context(|| format!("cannot write in {}", place.display()))
}
