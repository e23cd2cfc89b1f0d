//! The keys that the adapter adds to a link, which is to a queue or to a plain webhook.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use windrose_core::runtime::Secret;

pub(crate) const HEADERS_FORM: &str = "write them as a table, such as { X-Key = \"VALUE\" }";

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    pub(crate) project: Option<String>,
    pub(crate) token: Option<Secret>,
    pub(crate) token_file: Option<PathBuf>,
    #[serde(default)]
    pub(crate) claim: bool,
    /// Makes the link a plain webhook.
    pub(crate) format: Option<Format>,
    /// Makes the link a plain webhook, and writes the body of each post.
    pub(crate) body_template: Option<String>,
    /// They go with each post to a plain webhook.
    #[serde(default, deserialize_with = "read_headers")]
    pub(crate) headers: BTreeMap<String, Secret>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    /// `{"text": …}`, as Slack, Mattermost and Rocket.Chat take it.
    Slack,
    /// The event as the API gives it.
    Json,
    Cloudevents,
}

/// Serde's own message would quote the value.
fn read_headers<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, Secret>, D::Error> {
    BTreeMap::deserialize(input).map_err(|_: D::Error| de::Error::custom(HEADERS_FORM))
}
