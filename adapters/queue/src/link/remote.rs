//! A link's own keys, and the queue that it names.

use std::sync::Arc;

use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};

use url::Url;
use windrose_core::model::{Digest, Direction, IdSource, Leg, SettingError};
use windrose_core::runtime::{SecretSource, StartError};
use windrose_http::path_of;

use crate::link_settings::LinkSettings;
use crate::native::EVENTS;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The remote is another gateway's native API.
    Windrose,
    /// The remote is a Zaqar queue that is read by marker.
    ZaqarListing,
    /// The remote is a Zaqar queue that is read by claiming and deleting.
    ZaqarClaims,
}

pub(crate) struct Remote {
    pub(super) leg: Arc<Leg>,
    pub(super) url: Url,
    pub(super) kind: Kind,
    pub(super) project: Option<String>,
    pub(super) token: Option<SecretSource>,
}

impl Remote {
    pub(crate) fn of(leg: Arc<Leg>, settings: &LinkSettings) -> Result<Self, SettingError> {
        let LinkSettings {
            project,
            token,
            token_file,
            claim,
            headers,
            ..
        } = settings;
        if !headers.is_empty() {
            return Err(SettingError::new(
                "headers",
                "only a plain webhook has these; set `format` or `body_template`",
            ));
        }
        let forms = "write https://HOST/v2/queues/NAME or https://HOST/api/v1/events/CHANNEL, with any token under `token`; for any other URL, set `format`";
        let is_plain = |url: &Url| {
            matches!(url.scheme(), "http" | "https")
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
        };
        let url = Url::parse(leg.remote(path_of).trim_end_matches('/'))
            .ok()
            .filter(is_plain);
        let url = url.ok_or_else(|| SettingError::new("remote", forms))?;
        let is_queue = url
            .path()
            .rsplit_once('/')
            .is_some_and(|(before, _)| before.ends_with("/v2/queues"));
        let token = SecretSource::choose("token", token.clone(), token_file.clone())?;
        let kind = match (is_queue, *claim) {
            (true, _) if project.is_none() && token.is_none() => Err((
                "project",
                "Zaqar asks for one; set `project`, or a `token` that implies one",
            )),
            (true, true) if leg.direction() != Direction::In => Err((
                "claim",
                "it would claim its own posts; set direction = \"in\"",
            )),
            (true, true) => Ok(Kind::ZaqarClaims),
            (true, false) => Ok(Kind::ZaqarListing),
            _ if !url.path().contains(EVENTS) => Err(("remote", forms)),
            (false, true) => Err((
                "claim",
                "only a queue under /v2 can be claimed from; remove this",
            )),
            (false, false) => Ok(Kind::Windrose),
        };
        let kind = kind.map_err(|(key, why)| SettingError::new(key, why))?;
        Ok(Self {
            leg,
            url,
            kind,
            project: project.clone(),
            token,
        })
    }

    /// Where the remote's API lies.
    pub(super) fn gateway_url(&self) -> &str {
        let url = self.url.as_str();
        let api = match self.kind {
            Kind::Windrose => EVENTS,
            Kind::ZaqarListing | Kind::ZaqarClaims => "/v2/queues/",
        };
        url.split_once(api).map_or(url, |(gateway, _)| gateway)
    }

    /// All links to one gateway share its ids.
    pub(super) fn id_source(&self) -> IdSource {
        IdSource::of(&["gateway", self.gateway_url()])
    }

    /// `client` tells this gateway from the queue's other clients.
    pub(super) async fn headers(&self, client: &str) -> Result<HeaderMap, StartError> {
        let token = match &self.token {
            Some(source) => Some(source.read().await?.expose().to_owned()),
            None => None,
        };
        let client_id = Digest::of(&[client.as_bytes(), self.leg.id().to_string().as_bytes()]);
        let named =
            |name: &'static str, value: Option<String>| (HeaderName::from_static(name), value);
        let wanted = match self.kind {
            Kind::Windrose => vec![(AUTHORIZATION, token.map(|token| format!("Bearer {token}")))],
            Kind::ZaqarListing | Kind::ZaqarClaims => vec![
                named("x-auth-token", token),
                named("x-project-id", self.project.clone()),
                named("client-id", Some(client_id.to_string())),
            ],
        };
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in wanted {
            let Some(value) = value else { continue };
            let why = || {
                format!(
                    "the `token` or `project` of {} cannot go in a header; remove control characters",
                    self.leg
                )
            };
            headers.insert(name, value.try_into().map_err(|_| StartError::new(why()))?);
        }
        Ok(headers)
    }
}
