//! `windrose preview`.

mod link;

use std::io::{self, Read};

use clap::Args;
use windrose_core::model::Name;

use crate::settings::Settings;

#[derive(Args)]
pub(crate) struct Preview {
    /// Show what this link makes of a text, or of an event in JSON
    #[arg(long, value_name = "NAME")]
    link: Name,
}

impl Preview {
    pub(crate) fn run(self, settings: &Settings) -> anyhow::Result<()> {
        let mut input = Vec::new();
        io::stdin().read_to_end(&mut input)?;
        link::run(settings, &self.link, &input)
    }
}
