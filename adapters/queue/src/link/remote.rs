//! A link's own keys, and the queue that it names.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;
use windrose_core::model::{Direction, Leg, SettingError};
use windrose_core::runtime::{Secret, SecretSource};
use windrose_http::path_of;

use crate::native::EVENTS;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    project: Option<String>,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
    #[serde(default)]
    claim: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Another gateway's native API.
    Windrose,
    /// Zaqar's, read by marker.
    ListPage,
    /// Zaqar's, read by claiming and deleting.
    Claimed,
}

pub(crate) struct Remote {
    pub(super) leg: Arc<Leg>,
    pub(super) url: Url,
    pub(super) kind: Kind,
    pub(super) project: Option<String>,
    pub(super) token: Option<SecretSource>,
}

impl Remote {
    pub(crate) fn of(
        leg: Arc<Leg>,
        LinkSettings { project, token, token_file, claim }: &LinkSettings,
    ) -> Result<Self, SettingError> {
        let forms =
            "write https://HOST/v2/queues/NAME or https://HOST/api/v1/events/CHANNEL, with any token under `token`";
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        let url = Url::parse(leg.remote(path_of).trim_end_matches('/')).ok().filter(is_plain);
        let url = url.ok_or_else(|| SettingError::new("remote", forms))?;
        let is_queue = url.path().rsplit_once('/').is_some_and(|(before, _)| before.ends_with("/v2/queues"));
        let token = SecretSource::choose("token", token.clone(), token_file.clone())?;
        let kind = match (is_queue, *claim) {
            (true, _) if project.is_none() && token.is_none() => {
                Err(("project", "Zaqar asks for one; set `project`, or a `token` that implies one"))
            }
            (true, true) if leg.direction() != Direction::In => {
                Err(("claim", "it would claim its own posts; set direction = \"in\""))
            }
            (true, true) => Ok(Kind::Claimed),
            (true, false) => Ok(Kind::ListPage),
            _ if !url.path().contains(EVENTS) => Err(("remote", forms)),
            (false, true) => Err(("claim", "only a queue under /v2 can be claimed from; remove this")),
            (false, false) => Ok(Kind::Windrose),
        };
        Ok(Self {
            kind: kind.map_err(|(key, why)| SettingError::new(key, why))?,
            leg,
            url,
            project: project.clone(),
            token,
        })
    }
}
