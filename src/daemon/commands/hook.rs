//! `windrose hook`.

use clap::Subcommand;
use serde_json::{Value, json};
use windrose_core::model::{Channel, Name};
use windrose_http::path_segment;

use super::api::Api;
use super::output::{Column, Output, record};

const PATH: &str = "hooks";
const LISTED: &[Column] = &[
    ("name", &["/name"]),
    ("channel", &["/channel"]),
    ("format", &["/format"]),
    ("posts as", &["/principal"]),
    ("label", &["/label"]),
    ("created", &["/created"]),
    ("stopped", &["/stopped"]),
];
const ISSUED: &[Column] = &[
    ("name", &["/name"]),
    ("url", &["/url"]),
    ("secret", &["/secret"]),
    ("secret url", &["/secret_url"]),
];

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a hook for a channel that you own. Its secret is shown only this once
    Issue {
        channel: Channel,
        /// github, gitlab, grafana, alertmanager or slack
        #[arg(long, required_unless_present = "template")]
        format: Option<String>,
        /// For an administrator: a template over any JSON, in place of a format
        #[arg(long, conflicts_with = "format")]
        template: Option<String>,
        /// A note on what it is for
        #[arg(long)]
        label: Option<String>,
    },
    /// List yours and those on your channels or, as an administrator, all
    List,
    /// End one at once
    Revoke { name: Name },
}

impl Command {
    pub(super) fn run(self, api: &Api, output: Output, gateway: &str) -> anyhow::Result<()> {
        match self {
            Self::Issue {
                channel,
                format,
                template,
                label,
            } => {
                let wanted = json!({"channel": channel, "format": format, "template": template, "label": label});
                let mut issued = api.post(PATH, &wanted)?;
                complete_url(&mut issued["url"], gateway);
                complete_url(&mut issued["secret_url"], gateway);
                output.show(&issued, |issued| record(issued, ISSUED))
            }
            Self::List => output.list(&api.get(PATH)?, "hooks", LISTED),
            Self::Revoke { name } => {
                let path = format!("{PATH}/{}", path_segment(name.as_str()));
                output.show(&api.delete(&path, &[])?, |_| "Revoked.".into())
            }
        }
    }
}

/// A gateway without a public URL gives only a path.
fn complete_url(url: &mut Value, gateway: &str) {
    if let Some(path) = url.as_str().filter(|url| url.starts_with('/')) {
        *url = [gateway.trim_end_matches('/'), path].concat().into();
    }
}
