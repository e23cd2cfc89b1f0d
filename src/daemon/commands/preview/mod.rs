//! `windrose preview`.

mod hook;
mod link;

use std::io::{self, Read};

use anyhow::Context;
use clap::{ArgGroup, Args};
use reqwest::header::{HeaderName, HeaderValue};
use windrose_core::model::Name;

use super::CommonOptions;
use crate::settings::Settings;

#[derive(Args)]
#[command(group = ArgGroup::new("subject").required(true))]
pub(crate) struct Preview {
    /// Show the event that this hook makes of the request body on standard input
    #[arg(long, value_name = "NAME", group = "subject")]
    hook: Option<Name>,
    /// A header of that request, such as 'X-GitHub-Event: push'
    #[arg(
        long = "header",
        short = 'H',
        value_name = "NAME: VALUE",
        requires = "hook",
        value_parser = hook::header
    )]
    headers: Vec<(HeaderName, HeaderValue)>,
    /// Show what this link makes of the text, or the event in JSON, on standard input
    #[arg(long, value_name = "NAME", group = "subject")]
    link: Option<Name>,
}

impl Preview {
    pub(crate) fn run(self, settings: &Settings, options: &CommonOptions) -> anyhow::Result<()> {
        if let Some(name) = &self.link {
            link::run(settings, name, &standard_input()?)?;
        }
        if let Some(name) = &self.hook {
            let hook = hook::named(name, settings)?;
            let headers = self.headers.into_iter().collect();
            hook::show(hook, &headers, standard_input()?, options.output())?;
        }
        Ok(())
    }
}

fn standard_input() -> anyhow::Result<Vec<u8>> {
    let mut input = Vec::new();
    io::stdin()
        .read_to_end(&mut input)
        .context("cannot read standard input")?;
    Ok(input)
}
