//! `windrose keygen`, and reading the key that it makes.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use serde_json::json;
use windrose_queue::PublisherKey;

use super::CommonOptions;

#[derive(Args)]
pub(crate) struct Keygen {
    /// Where to put the private key. It must not exist yet
    file: PathBuf,
}

impl Keygen {
    pub(crate) fn run(self, options: &CommonOptions) -> anyhow::Result<()> {
        let pem = PublisherKey::generate_pem()?;
        let made = OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&self.file);
        let written = made.and_then(|mut file| file.write_all(pem.as_bytes()));
        written.with_context(|| {
            format!(
                "cannot create {}; name a new file in a folder that you may write",
                self.file.display()
            )
        })?;
        let public_key = read(&self.file)?.public_key();
        let answer = json!({"public_key": public_key});
        let line = format!("public_key = \"{public_key}\"");
        options.output().show(&answer, |_| line)
    }
}

pub(super) fn read(file: &Path) -> anyhow::Result<PublisherKey> {
    let context = || format!("cannot sign with {}", file.display());
    let pem = std::fs::read_to_string(file).with_context(context)?;
    PublisherKey::from_pem(&pem).with_context(context)
}
