//! What every request under `/v2` has: a caller, a project, a client and a query.

use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;
use uuid::Uuid;
use windrose_core::control;
use windrose_core::control::{ControlError, Session};
use windrose_core::model::{Channel, Depth, Digest};
use windrose_core::policy::{Action, Privacy};
use windrose_http::{Bearer, Body};

use super::error::ZaqarError;
use super::store::{LockedQueue, Profile};
use super::{header, signed_url};
use crate::Shared;

pub(super) const READ: Action = Action::Subscribe(Depth::Exact);
pub(super) const PAGE_SIZES: RangeInclusive<u32> = 1..=20;
const DEFAULT_PAGE_SIZE: u32 = 10;

pub(super) struct Client {
    pub(super) shared: Arc<Shared>,
    pub(super) session: Session,
    pub(super) project: String,
    /// No project was named, so the caller takes the queues for their own.
    is_own_project: bool,
    /// This digest stands for the Client-ID.
    pub(super) program: Digest,
    query: Vec<(String, String)>,
}

/// A request about one queue.
pub(super) struct QueueRequest {
    pub(super) client: Client,
    pub(super) name: String,
    pub(super) channel: Channel,
    /// This is the id of the message, claim or subscription that the path names.
    pub(super) id: String,
}

/// A body, which is JSON whatever its type says.
pub(super) struct JsonBody(pub(super) Body);

#[derive(Deserialize)]
struct PathParams {
    queue: String,
    #[serde(default)]
    id: String,
}

impl FromRequestParts<Arc<Shared>> for Client {
    type Rejection = ZaqarError;

    async fn from_request_parts(
        parts: &mut Parts,
        shared: &Arc<Shared>,
    ) -> Result<Self, ZaqarError> {
        let control = shared.port.control();
        let token = header(parts, "x-auth-token");
        let Bearer(caller) = match (token, header(parts, "url-signature")) {
            (_, Some(signature)) => {
                let holder = signed_url::holder_of(shared, parts, signature);
                Bearer::admit(parts, control, holder)?
            }
            (Some(token), _) if !parts.headers.contains_key(AUTHORIZATION) => {
                Bearer::admit(parts, control, control.bearer_of(token))?
            }
            _ => Bearer::from_request_parts(parts, control).await?,
        };
        let client = header(parts, "client-id").and_then(|id| Uuid::try_parse(id).ok());
        let client =
            client.ok_or_else(|| ZaqarError::invalid("send a UUID in the header Client-ID"))?;
        let named_project = header(parts, "x-project-id");
        let project = named_project.or(caller.principal().map(|name| name.as_str()));
        let project = project
            .ok_or_else(|| {
                ZaqarError::invalid("send the header X-Project-Id, or a token in X-Auth-Token")
            })?
            .to_owned();
        let query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
            .into_owned()
            .collect();
        Ok(Self {
            shared: Arc::clone(shared),
            session: control.session(caller),
            project,
            is_own_project: named_project.is_none(),
            program: Digest::of(&[client.as_bytes()]),
            query,
        })
    }
}

impl FromRequestParts<Arc<Shared>> for QueueRequest {
    type Rejection = ZaqarError;

    async fn from_request_parts(
        parts: &mut Parts,
        shared: &Arc<Shared>,
    ) -> Result<Self, ZaqarError> {
        let client = Client::from_request_parts(parts, shared).await?;
        let named = Path::<PathParams>::from_request_parts(parts, shared)
            .await
            .ok()
            .filter(|named| is_queue_name(&named.queue));
        let Path(PathParams { queue, id }) = named
            .ok_or_else(|| ZaqarError::invalid("a queue's name is 1 to 64 of A-Z a-z 0-9 _ - ."))?;
        Ok(Self {
            channel: Channel::from_segments([&client.project, &queue])?,
            client,
            name: queue,
            id,
        })
    }
}

impl<S: Send + Sync> FromRequest<S> for JsonBody {
    type Rejection = ZaqarError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ZaqarError> {
        Ok(Self(Body::from_request(request, state).await?))
    }
}

impl JsonBody {
    /// An empty body is the default.
    pub(super) fn read<T: DeserializeOwned + Default>(&self) -> Result<T, ZaqarError> {
        if self.0.bytes.is_empty() {
            return Ok(T::default());
        }
        Ok(self.0.json::<Option<T>>()?.unwrap_or_default())
    }
}

impl Client {
    pub(super) fn parameter(&self, name: &str) -> Option<&str> {
        self.query
            .iter()
            .find(|(given, _)| given == name)
            .map(|(_, value)| value.as_str())
            .filter(|value| !value.is_empty())
    }

    /// The ids may be given with commas between, or one by one.
    pub(super) fn ids(&self) -> Result<Vec<&str>, ZaqarError> {
        let lists = self
            .query
            .iter()
            .filter(|(name, _)| name == "ids")
            .flat_map(|(_, list)| list.split(','));
        let ids: Vec<&str> = lists.filter(|id| !id.is_empty()).collect();
        let count = ids.len().max(1).try_into().unwrap_or(u32::MAX);
        within("the number of ids", count, PAGE_SIZES)?;
        Ok(ids)
    }

    pub(super) fn flag(&self, name: &str) -> Result<bool, ZaqarError> {
        match self.parameter(name).map(str::to_ascii_lowercase).as_deref() {
            None | Some("false" | "0" | "no") => Ok(false),
            Some("true" | "1" | "yes") => Ok(true),
            Some(_) => Err(ZaqarError::invalid(format!("`{name}` is true or false"))),
        }
    }

    pub(super) fn count(&self, name: &str) -> Result<usize, ZaqarError> {
        let given = self
            .parameter(name)
            .map_or(DEFAULT_PAGE_SIZE, |given| given.parse().unwrap_or(0));
        within(name, given, PAGE_SIZES).map(|count| count as usize)
    }

    /// What a deleted private channel had is not for those who can now read its name.
    pub(super) fn shown_profile(&self, channel: &Channel) -> Arc<Profile> {
        match control::policies::privacy(&self.session, channel) {
            Some(Privacy::Deleted) => Arc::default(),
            _ => self.shared.queues.profile(channel),
        }
    }

    /// Returns the longest life of a message, in seconds.
    pub(super) fn longest_ttl(&self, channel: &Channel) -> u32 {
        let retain = self.shared.port.chosen_retain(channel);
        retain
            .and_then(|retain| retain.as_secs().try_into().ok())
            .unwrap_or(u32::MAX)
    }

    /// Returns all parameters but those named.
    pub(super) fn other_parameters(&self, known: &[&str]) -> Vec<&(String, String)> {
        self.query
            .iter()
            .filter(|(name, _)| !known.contains(&name.as_str()))
            .collect()
    }

    /// Returns the same query again, from another marker.
    pub(super) fn next_page(&self, path: &str, marker: &str) -> String {
        let others = self.query.iter().filter(|(name, _)| name != "marker");
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs(others)
            .append_pair("marker", marker)
            .finish();
        format!("{path}?{query}")
    }
}

impl QueueRequest {
    /// The path has no host and no prefix, as the client needs it.
    pub(super) fn href(&self, rest: &str) -> String {
        format!("/v2/queues/{}{rest}", self.name)
    }

    pub(super) fn require(&self, action: Action) -> Result<(), ZaqarError> {
        Ok(self.client.session.require_action(action, &self.channel)?)
    }

    /// This must come before anything is stored for the queue, so that nobody else can have read
    /// it.
    pub(super) async fn ensure_private(&self) -> Result<(), ZaqarError> {
        if !self.client.is_own_project {
            return Ok(());
        }
        let session = &self.client.session;
        let in_use = || {
            let advice = "others use this queue's name; choose another, or send X-Project-Id to share it with them";
            ZaqarError::new(StatusCode::CONFLICT, advice)
        };
        let creator = self
            .client
            .shared
            .queues
            .profile(&self.channel)
            .creator
            .clone();
        if creator.is_some()
            && creator != session.caller().party()
            && !session.may(Action::Own, &self.channel)
        {
            return Err(in_use());
        }
        match Box::pin(control::own_channels::ensure(session, self.channel.clone())).await {
            Err(ControlError::Conflict(_)) => Err(in_use()),
            outcome => Ok(outcome?),
        }
    }

    pub(super) async fn lock_queue(&self) -> Result<LockedQueue, ZaqarError> {
        Ok(self.client.shared.queues.lock_queue(&self.channel).await?)
    }

    /// Requires the rights to claim or delete a message.
    pub(super) fn require_consumer(&self) -> Result<(), ZaqarError> {
        self.require(READ)?;
        self.require(Action::Publish)
    }

    /// Requires the rights to purge, delete or configure the queue.
    pub(super) fn require_manager(&self) -> Result<(), ZaqarError> {
        for action in self.manager_rights() {
            self.require(*action)?;
        }
        Ok(())
    }

    pub(super) fn is_manager(&self) -> bool {
        self.manager_rights()
            .iter()
            .all(|action| self.client.session.may(*action, &self.channel))
    }

    fn manager_rights(&self) -> &'static [Action] {
        if self.client.shared.port.control().has_owners(&self.channel) {
            &[Action::Own]
        } else {
            &[READ, Action::Publish]
        }
    }
}

pub(super) fn is_queue_name(name: &str) -> bool {
    (1..=64).contains(&name.len())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

pub(super) fn within(
    name: &str,
    given: u32,
    range: RangeInclusive<u32>,
) -> Result<u32, ZaqarError> {
    if !range.contains(&given) {
        return Err(ZaqarError::invalid(format!(
            "{name} must be from {} to {}",
            range.start(),
            range.end()
        )));
    }
    Ok(given)
}
