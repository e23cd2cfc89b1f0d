//! `windrose token` and `windrose address`.

use clap::Subcommand;
use serde_json::json;
use windrose_core::control::tokens::TokenRequest;
use windrose_core::model::PrincipalName;
use windrose_http::path_segment;

use super::api::Api;
use super::output::{Column, Output, plain_text};
use super::seconds;

const TOKENS: &[Column] = &[
    ("id", &["/id"]),
    ("principal", &["/principal"]),
    ("label", &["/label"]),
    ("created", &["/created"]),
    ("expires", &["/expires"]),
];
const ADDRESSES: &[Column] = &[("address", &["/address"]), ("proved", &["/proved"])];

#[derive(Subcommand)]
pub(crate) enum Token {
    /// As an administrator, print a new token. It is shown only this once
    #[command(visible_alias = "create")]
    Issue {
        #[arg(value_parser = PrincipalName::in_any_case)]
        principal: PrincipalName,
        /// A note on what it is for
        #[arg(long)]
        label: Option<String>,
        /// End it after this long, such as 30d
        #[arg(long, visible_alias = "expires", value_name = "TIME", value_parser = seconds)]
        ttl: Option<u64>,
    },
    /// List your issued tokens or, as an administrator, all
    List,
    /// End one at once
    Revoke { id: String },
}

impl Token {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::Issue {
                principal,
                label,
                ttl,
            } => {
                let request = TokenRequest {
                    principal,
                    label,
                    ttl,
                };
                let issued = api.post("tokens", &request)?;
                output.show(&issued, |issued| plain_text(&issued["token"]))
            }
            Self::List => output.list(&api.get("tokens")?, "tokens", TOKENS),
            Self::Revoke { id } => {
                let answer = api.delete(&format!("tokens/{}", path_segment(&id)), &[])?;
                output.show(&answer, |_| "Revoked.".into())
            }
        }
    }
}

#[derive(Subcommand)]
pub(crate) enum Address {
    /// List your addresses
    List,
    /// Send a code to an address, such as xmpp:me@elsewhere.example
    Add {
        address: windrose_core::model::Address,
    },
    /// Give that code, which makes the address yours
    Confirm {
        address: windrose_core::model::Address,
        code: String,
    },
    /// Give up an address that you proved, and your subscriptions that go there
    Remove {
        address: windrose_core::model::Address,
    },
}

impl Address {
    pub(super) fn run(self, api: &Api, output: Output) -> anyhow::Result<()> {
        match self {
            Self::List => output.list(&api.get("addresses")?, "addresses", ADDRESSES),
            Self::Add { address } => {
                let answer = api.post("addresses", &json!({"address": address}))?;
                output.show(&answer, |_| "A code is on its way there.".into())
            }
            Self::Confirm { address, code } => {
                let proof = json!({"address": address, "code": code});
                let answer = api.post("addresses/confirm", &proof)?;
                output.show(&answer, |_| "The address is yours.".into())
            }
            Self::Remove { address } => {
                let answer = api.delete("addresses", &[("address", address.to_string())])?;
                output.show(&answer, |_| "Removed.".into())
            }
        }
    }
}
