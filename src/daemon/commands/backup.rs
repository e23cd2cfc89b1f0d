//! `windrose backup` and `windrose restore`.

use std::path::PathBuf;

use clap::Args;
use windrose_store::Existing;

use super::progress::progress;
use crate::settings::Settings;

#[derive(Args)]
pub(crate) struct Backup {
    /// It must not exist yet. It will hold everybody's messages, so keep it as private as the data folder
    file: PathBuf,
}

impl Backup {
    pub(crate) fn run(self, settings: &Settings) -> anyhow::Result<()> {
        windrose_store::back_up(&settings.data_dir, &self.file, progress("Backing up"))?;
        println!("Wrote {}.", self.file.display());
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct Restore {
    /// From `windrose backup`
    file: PathBuf,
    /// Replace the store that is there. It is kept as windrose.db.replaced
    #[arg(long)]
    force: bool,
}

impl Restore {
    pub(crate) fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let existing = if self.force { Existing::Replace } else { Existing::Refuse };
        windrose_store::restore(&self.file, &settings.data_dir, existing, progress("Restoring"))?;
        println!("Restored into {}. Start the gateway.", settings.data_dir.display());
        Ok(())
    }
}
