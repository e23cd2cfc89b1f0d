//! The commands that describe the program itself, to shells, `man` and editors.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Context;
use clap::{Command, Subcommand};
use clap_complete::Shell;

#[derive(Subcommand)]
pub(crate) enum Describe {
    /// Print a shell's completions
    Completions { shell: Shell },
    /// Write a man page for each command
    Man { folder: PathBuf },
    /// Print the JSON Schema of the settings
    Schema,
}

impl Describe {
    pub(crate) fn run(self, mut command: Command) -> anyhow::Result<()> {
        match self {
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command, "windrose", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Self::Man { folder } => {
                let context = || format!("cannot write to {}", folder.display());
                std::fs::create_dir_all(&folder).with_context(context)?;
                clap_mangen::generate_to(command, &folder).with_context(context)
            }
            Self::Schema => Ok(writeln!(io::stdout(), "{:#}", crate::settings::schema())?),
        }
    }
}
