//! The `windrose` command.

mod adapters;
mod commands;
mod logging;
mod monitoring;
mod run;
mod settings;
mod trial;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use self::commands::{Explain, ImportOpml, ImportZephyr, Keygen, Remote, Terminal};
use self::settings::{Document, Invalid, Settings};

/// The system's allocator takes a quarter of the time that a stanza costs.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `EX_CONFIG`, which tells a service manager that a restart will not help.
const BAD_SETTINGS: u8 = 78;

/// A gateway that joins Zephyr, XMPP, HTTP and email over one durable log.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The settings file. Without one, a gateway to try out runs on loopback
    #[arg(long, short, global = true, env = "WINDROSE_CONFIG", value_name = "FILE", help_heading = "Common options")]
    config: Option<PathBuf>,
    #[command(flatten)]
    terminal: Terminal,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    Run,
    /// Check the settings, without opening the files or contacting the peers that they name
    Check,
    /// Name the rule that decides an action. Exits with 0 if it is allowed, and 1 if not
    Explain(Explain),
    /// Print a link for each feed in a reader's OPML export
    ImportOpml(ImportOpml),
    /// Print settings that decide as zephyrd's ACL folder and default subscriptions do
    ImportZephyr(ImportZephyr),
    /// Make a key to sign events with, and print the line for your [principal] table
    Keygen(Keygen),
    #[command(flatten)]
    Remote(Remote),
}

fn main() -> ExitCode {
    windrose_core::abort_on_panic();
    match execute(Cli::parse()) {
        Ok(status) => status,
        // Whoever read our output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("windrose: {}", windrose_core::text::printable(&format!("{error:#}")));
            if error.is::<Invalid>() { BAD_SETTINGS.into() } else { ExitCode::FAILURE }
        }
    }
}

fn execute(Cli { config, terminal, command }: Cli) -> anyhow::Result<ExitCode> {
    let document = || config.as_deref().map_or_else(|| Ok(trial::document()), Document::read);
    match command.unwrap_or(Command::Run) {
        Command::Run => {
            let mode = if config.is_some() { run::Mode::Configured } else { run::Mode::Trial };
            run::run(Settings::of(&document()?)?, mode)?;
        }
        Command::Check => {
            let document = document()?;
            Settings::of(&document)?;
            println!("{}: valid", document.name());
        }
        Command::Explain(explain) => return explain.run(&terminal, || Ok(Settings::of(&document()?)?.site)),
        Command::ImportOpml(import) => import.run()?,
        Command::ImportZephyr(import) => import.run()?,
        Command::Keygen(keygen) => keygen.run(&terminal)?,
        Command::Remote(remote) => remote.run(&terminal)?,
    }
    Ok(ExitCode::SUCCESS)
}
