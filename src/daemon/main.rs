//! The `windrose` command.

mod adapters;
mod logging;
mod monitoring;
mod run;
mod settings;
mod trial;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::settings::{Document, Invalid, Settings};

/// `EX_CONFIG`, which tells a service manager that a restart will not help.
const BAD_SETTINGS: u8 = 78;

/// A gateway that joins Zephyr, XMPP and HTTP over one durable log.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The settings file. Without one, a gateway to try out runs on loopback.
    #[arg(long, short, global = true, env = "WINDROSE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    Run,
    /// Check the settings, without opening the files or contacting the peers that they name
    Check,
}

fn main() -> ExitCode {
    match execute(Cli::parse()) {
        Ok(status) => status,
        Err(error) => {
            eprintln!("windrose: {}", windrose_core::text::printable(&format!("{error:#}")));
            if error.is::<Invalid>() { BAD_SETTINGS.into() } else { ExitCode::FAILURE }
        }
    }
}

fn execute(Cli { config, command }: Cli) -> anyhow::Result<ExitCode> {
    let document = match &config {
        Some(file) => Document::read(file)?,
        None => trial::document(),
    };
    let settings = Settings::of(&document)?;
    match command.unwrap_or(Command::Run) {
        Command::Run if config.is_none() => run::run(settings, run::Mode::Trial)?,
        Command::Run => run::run(settings, run::Mode::Configured)?,
        Command::Check => println!("{}: valid", document.name()),
    }
    Ok(ExitCode::SUCCESS)
}
