//! The `windrose` command.

mod adapters;
mod allocator;
mod commands;
mod document;
mod logging;
mod monitoring;
mod process_metrics;
mod reload_socket;
mod run;
mod settings;
mod supervisor;
mod systemd;
mod trial;

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::commands::{
    Backup, CommonOptions, Describe, Explain, ImportOpml, ImportZephyr, Init, Keygen, Preview,
    Remote, Restore, Store,
};
use self::document::InvalidSetting;
use self::settings::Settings;

const INSTALLED_SETTINGS: &str = "/etc/windrose/windrose.toml";

/// `EX_CONFIG`, which tells a service manager that a restart will not help.
const BAD_SETTINGS: u8 = 78;

/// A gateway that joins Zephyr, XMPP, HTTP and email over one durable log.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// The settings file. Without one, `run` starts a gateway to try out, and other commands read
    /// /etc/windrose/windrose.toml
    #[arg(
        long,
        short,
        global = true,
        env = "WINDROSE_CONFIG",
        value_name = "FILE",
        help_heading = "Common options"
    )]
    config: Option<PathBuf>,
    #[command(flatten)]
    options: CommonOptions,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway (the default)
    Run,
    /// Check the settings, without opening the files or contacting the peers that they name
    Check,
    /// Have the gateway that systemd runs read its settings again, and fail if it refuses them
    Reload,
    /// Try the files and peers that the settings name, and say how to mend what fails
    Doctor(commands::Detail),
    /// Write a commented settings file to start from
    Init(Init),
    /// Copy the store to a file, also while the gateway runs
    Backup(Backup),
    /// Put a backup in place, while the gateway is stopped
    Restore(Restore),
    /// Move a site between SQLite and a JetStream cluster
    #[command(subcommand)]
    Store(Store),
    /// Name the rule that decides an action. Exits with 0 if it is allowed, and 1 if not
    Explain(Explain),
    /// Show what a hook or a link would make of standard input, with no gateway running
    Preview(Preview),
    /// Print a link for each feed in a reader's OPML export
    ImportOpml(ImportOpml),
    /// Print settings that decide as zephyrd's ACL folder and default subscriptions do
    ImportZephyr(ImportZephyr),
    /// Make a key to sign events with, and print the line for your [principal] table
    Keygen(Keygen),
    #[command(flatten)]
    Remote(Remote),
    #[command(flatten)]
    Describe(Describe),
}

fn main() -> ExitCode {
    windrose_core::runtime::abort_on_panic();
    match execute(Cli::parse()) {
        Ok(status) => status,
        // Whoever read our output, such as `head`, has seen enough.
        Err(error) if is_broken_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            let causes = format!("{error:#}");
            eprintln!("windrose: {}", windrose_core::text::printable(&causes));
            if error.is::<InvalidSetting>() {
                BAD_SETTINGS.into()
            } else {
                ExitCode::FAILURE
            }
        }
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let io_error = error.downcast_ref::<io::Error>();
    io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn execute(cli: Cli) -> anyhow::Result<ExitCode> {
    let Cli {
        config,
        options,
        command,
    } = cli;
    let installed = Path::new(INSTALLED_SETTINGS);
    let installed = installed.exists().then_some(installed);
    let document = || {
        let file = config.as_deref().or(installed);
        if file.is_none() {
            eprintln!(
                "There is no {INSTALLED_SETTINGS}, so this takes the built-in settings. --config names a file."
            );
        }
        settings::load(file)
    };
    let settings = || Settings::of(&document()?);
    match command.unwrap_or(Command::Run) {
        Command::Run => run::run(config.as_deref())?,
        Command::Check => {
            let document = document()?;
            Settings::of(&document)?;
            println!("{}: valid", document.name());
        }
        Command::Reload => reload_socket::request()?,
        Command::Explain(explain) => {
            return explain.run(&options, || commands::site_with_people(settings()?));
        }
        Command::Preview(preview) => preview.run(&settings()?, &options)?,
        Command::Doctor(detail) => return commands::doctor(settings()?, detail, &options),
        Command::Init(init) => init.run(config.as_deref())?,
        Command::Backup(backup) => backup.run(settings()?)?,
        Command::Restore(restore) => restore.run(&settings()?)?,
        Command::Store(store) => store.run(&settings()?)?,
        Command::Describe(describe) => describe.run(Cli::command())?,
        Command::ImportOpml(import) => import.run()?,
        Command::ImportZephyr(import) => import.run()?,
        Command::Keygen(keygen) => keygen.run(&options)?,
        Command::Remote(remote) => remote.run(&options)?,
    }
    Ok(ExitCode::SUCCESS)
}
