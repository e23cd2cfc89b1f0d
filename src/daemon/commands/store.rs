//! `windrose backup`, `restore` and `store copy`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand, ValueEnum};
use jiff::Timestamp;
use tokio::runtime::Runtime;
use windrose_core::gateway::erase_ended_events;
use windrose_core::gateway::restore::{Plan, Replaced};
use windrose_core::log::store::{Record, Store as _};
use windrose_core::log::stored::tables::GATEWAY_ID;
use windrose_core::model::{Cursor, Event};
use windrose_core::policy::Site;
use windrose_core::text::one_line;
use windrose_store::{
    DataFolder, Existing, Import, Nats, NatsSettings, PartialFile, Sqlite, copy, copy_events,
    copy_files, head_after_restore, write_records,
};

use super::progress::progress;
use crate::settings::Settings;

#[derive(Args)]
pub(crate) struct Backup {
    /// It must not exist yet. It will hold everybody's messages, so keep it as private as the data
    /// folder
    file: PathBuf,
}

impl Backup {
    pub(crate) fn run(self, settings: Settings) -> anyhow::Result<()> {
        let Settings {
            data_dir,
            store,
            site,
            ..
        } = settings;
        ensure!(
            !self.file.exists(),
            "{} exists; name a new file",
            self.file.display()
        );
        let runtime = Runtime::new()?;
        let backup = PartialFile::create(&self.file)?;
        let missing_files = match &store.nats {
            None => {
                backup.copy_from(&Sqlite::file_in(&data_dir), progress("Backing up"))?;
                let folder = Sqlite::open_folder_read_only(&data_dir)?;
                let target = backup.open()?;
                runtime.block_on(copy_files(&*folder.blobs(), &target, progress("Files")))?
            }
            Some(nats) => runtime.block_on(async {
                let cluster = open_cluster(nats).await?;
                let target = backup.open()?;
                let copied =
                    copy(&cluster, &target, progress("Backing up"), progress("Files")).await?;
                anyhow::Ok(copied.missing_files)
            })?,
        };
        report_missing(missing_files);
        let copied = Arc::new(backup.open()?);
        runtime.block_on(erase_ended_events(site, copied, Timestamp::now()))?;
        backup.finish()?;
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
        if self.force {
            Existing::Replace
        } else {
            Existing::Refuse
        }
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
    pub(crate) fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let backup = windrose_store::Backup::check(&self.file)?;
        let runtime = Runtime::new()?;
        let existing = self.force.existing();
        let Settings {
            data_dir,
            store,
            site,
            ..
        } = settings;
        let report = match &store.nats {
            None => runtime.block_on(restore_to_folder(&backup, data_dir, existing, site))?,
            Some(nats) => runtime.block_on(restore_to_cluster(&backup, nats, existing, site))?,
        };
        for line in report {
            println!("{}", one_line(&line));
        }
        println!("Restored. Start the gateway.");
        Ok(())
    }
}

/// What a restore will write, worked out before it replaces anything.
struct Restoration {
    records: Vec<Record>,
    head: Cursor,
    plan: Plan,
    /// These lines are shown afterwards.
    report: Vec<String>,
}

impl Restoration {
    async fn plan(
        backup: &Sqlite,
        replaced: anyhow::Result<Vec<Record>>,
        site: &Site,
    ) -> anyhow::Result<Self> {
        let records = backup.records(String::new()).await?;
        let head = *backup.head().borrow();
        let replaced = replaced.and_then(|replaced| Ok(Replaced::read(replaced, &records, site)?));
        let mut plan = Plan::new(
            &records,
            head,
            replaced.as_ref().ok(),
            site,
            Timestamp::now(),
        )?;

        plan.leave_out_dead_letters(backup, &records).await?;

        let mut report = Vec::new();
        for right in &plan.ended {
            report.push(format!("Stays ended: {right}"));
        }
        for right in &plan.unchecked {
            report.push(format!("Holds again: {right}"));
        }
        if !plan.unchecked.is_empty() {
            let cause = match &replaced {
                Ok(_) => "it was itself restored from an older backup".into(),
                Err(error) => error.to_string(),
            };
            report.push(format!(
                "The replaced store cannot show which of these had ended: {cause}."
            ));
            report.push("End those again that should not hold. Repeat any `principal disable` or `erase` since the backup.".into());
        }
        Ok(Self {
            records,
            head,
            plan,
            report,
        })
    }
}

async fn restore_to_folder(
    backup: &windrose_store::Backup,
    data_dir: &Path,
    existing: Existing,
    site: &Site,
) -> anyhow::Result<Vec<String>> {
    let folder = DataFolder::lock(data_dir, existing)?;
    let replaced = folder.records().map_err(anyhow::Error::from);
    let Restoration {
        head,
        plan,
        mut report,
        ..
    } = Restoration::plan(&backup.open()?, replaced, site).await?;
    let file = PartialFile::create(&folder.database())?;
    file.copy_from(backup.path(), progress("Restoring"))?;
    let restored = Arc::new(file.open()?);
    plan.erase_deleted(restored.clone()).await?;
    write_records(&*restored, plan.changes).await?;
    restored
        .finish(head_after_restore(head, Timestamp::now()))
        .await?;
    drop(restored);
    if let Some(kept) = folder.install(file)? {
        report.push(about_old_store(&kept));
    }
    Ok(report)
}

/// The backup is read where it lies, so no copy of it is left if this is killed.
async fn restore_to_cluster(
    backup: &windrose_store::Backup,
    nats: &NatsSettings,
    existing: Existing,
    site: &Site,
) -> anyhow::Result<Vec<String>> {
    let backup = backup.open()?;
    let replaced = Nats::records_in(nats).await.map_err(anyhow::Error::from);
    let old_keys: Vec<String> = match &replaced {
        Ok(records) => records.iter().map(|record| record.key.clone()).collect(),
        Err(_) => Vec::new(),
    };
    let Restoration {
        records,
        head,
        plan,
        report,
    } = Restoration::plan(&backup, replaced, site).await?;
    let mut values: BTreeMap<String, Option<Vec<u8>>> =
        old_keys.iter().map(|key| (key.clone(), None)).collect();
    for record in records {
        values.insert(record.key, Some(record.value));
    }
    values.extend(plan.changes.clone());
    // The site's id is written last, so that a second try does not take a half-filled store for the
    // one that it replaces.
    let id = values.remove_entry(GATEWAY_ID.only().as_str());

    let cluster = if existing == Existing::Replace && !old_keys.is_empty() {
        Nats::open_without_events(nats).await?
    } else {
        Nats::open_empty(nats, existing).await?
    };
    let is_wanted = |event: &Event| !plan.leaves_out(event);
    let copied = copy_events(&backup, &cluster, head, is_wanted, progress("Restoring")).await?;
    eprintln!("Events: {copied}");
    write_records(&cluster, values).await?;
    report_missing(copy_files(&*backup.blobs(), &cluster, progress("Files")).await?);
    write_records(&cluster, id).await?;
    cluster
        .finish(head_after_restore(head, Timestamp::now()))
        .await?;
    Ok(report)
}

fn about_old_store(path: &Path) -> String {
    format!(
        "The old store is kept as {}, with any folder of files beside it. Nothing in it expires, so delete it when all is well.",
        path.display()
    )
}

#[derive(Subcommand)]
pub(crate) enum Store {
    /// Copy the site between SQLite in `data_dir` and the cluster in `store.nats`, while every
    /// gateway is stopped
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
    pub(crate) fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let Settings {
            data_dir, store, ..
        } = settings;
        let Self::Copy { to, force } = self;
        let nats = store
            .nats
            .as_ref()
            .context("the settings name no cluster; set `store.nats`, whichever way you copy")?;
        let runtime = Runtime::new()?;
        match to {
            Engine::Nats => runtime.block_on(copy_to_cluster(data_dir, nats, force.existing())),
            Engine::Sqlite => runtime.block_on(copy_to_folder(nats, data_dir, force.existing())),
        }
    }
}

async fn copy_to_cluster(
    data_dir: &Path,
    nats: &NatsSettings,
    existing: Existing,
) -> anyhow::Result<()> {
    let database = Sqlite::file_in(data_dir);
    ensure!(
        database.exists(),
        "{} holds no store; check `data_dir`",
        data_dir.display()
    );
    let from = Sqlite::open(data_dir, None)?;
    let to = Nats::open_empty(nats, existing).await?;
    copy_and_report(&from, &to).await?;
    println!("{}", about_old_store(&database));
    println!("Copied. Start the gateways with these settings.");
    Ok(())
}

async fn copy_to_folder(
    nats: &NatsSettings,
    data_dir: &Path,
    existing: Existing,
) -> anyhow::Result<()> {
    let folder = DataFolder::lock(data_dir, existing)?;
    let from = open_cluster(nats).await?;
    from.require_unused().await?;
    let file = PartialFile::create(&folder.database())?;
    let to = file.open()?;
    copy_and_report(&from, &to).await?;
    drop(to);
    if let Some(kept) = folder.install(file)? {
        println!("{}", about_old_store(&kept));
    }
    println!("Copied. Take `store.nats` out of the settings, and start one gateway.");
    Ok(())
}

async fn copy_and_report(
    from: &dyn windrose_core::log::store::Store,
    to: &dyn Import,
) -> anyhow::Result<()> {
    let copied = copy(from, to, progress("Copying"), progress("Files")).await?;
    eprintln!("Events: {}", copied.events);
    report_missing(copied.missing_files);
    Ok(())
}

fn report_missing(files: usize) {
    if files > 0 {
        eprintln!("Files that were removed meanwhile, or that the disk has lost: {files}");
    }
}

async fn open_cluster(nats: &NatsSettings) -> anyhow::Result<Nats> {
    let cluster = Nats::open_read_only(nats).await?;
    ensure!(
        !cluster.is_empty(),
        "this cluster holds no store; check `store.nats` and `store.name`"
    );
    Ok(cluster)
}
