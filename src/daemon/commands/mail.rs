//! `windrose posting-address`.

use clap::Subcommand;
use serde_json::json;
use windrose_core::model::Channel;
use windrose_http::path_segment;

use super::api::Api;
use super::output::{Column, Output, plain_text};

const PATH: &str = "mail/addresses";
const COLUMNS: &[Column] = &[
    ("id", &["/id"]),
    ("channel", &["/channel"]),
    ("posts as", &["/principal", "/link"]),
    ("label", &["/label"]),
    ("created", &["/created"]),
    ("address", &["/address"]),
];

#[derive(Subcommand)]
pub(crate) enum PostingAddress {
    /// Print a new address whose mail is published in your name. It is shown only this once
    Issue {
        channel: Channel,
        /// A note on what it is for
        #[arg(long)]
        label: Option<String>,
    },
    /// List yours or, as an administrator, all, and those of links
    List,
    /// End one at once
    Revoke { id: String },
}

impl PostingAddress {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Issue { channel, label } => {
                let issued = api.post(PATH, &json!({"channel": channel, "label": label}))?;
                output.show(&issued, |issued| plain_text(&issued["address"]))
            }
            Self::List => output.list(&api.get(PATH)?, "addresses", COLUMNS),
            Self::Revoke { id } => {
                let answer = api.delete(&format!("{PATH}/{}", path_segment(&id)), &[])?;
                output.show(&answer, |_| "Revoked.".into())
            }
        }
    }
}
