//! `POST /hooks/NAME` and `POST /hooks/NAME/SECRET`.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{FromRequest, Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use tokio::task::spawn_blocking;
use windrose_core::ingest::{Accepted, Draft, Submission};
use windrose_core::model::{Channel, Content, Digest};
use windrose_core::policy::{Action, Caller};
use windrose_http::{Bearer, Body, Problem, Routes, UploadBody};

use super::error::FormatError;
use super::post::{Identity, Message, Post};
use super::registry::{Hook, Hooks, PATH};
use super::secret::signatures_in;
use super::translator::Format;
use crate::alertmanager::oversize_warning;
use crate::native::Published;
use crate::overload::to_be_retried;

/// A larger body takes too long to read for the runtime's own threads.
const SMALL_BODY_BYTES: usize = 64 * 1024;
const NO_HOOK: &str = "there is no such hook; check its URL, and that it has not been revoked";
const UNPROVED: &str =
    "the hook's secret or signature is wrong or missing; give the tool the secret of this hook";

/// One request to one hook.
#[derive(Clone)]
struct Exchange {
    hooks: Arc<Hooks>,
    hook: Arc<Hook>,
    head: Arc<Parts>,
    /// The hook's secret as the URL spelled it, if it was there.
    in_url: Option<String>,
}

enum Failure {
    Format(FormatError),
    /// Its words hold nothing of the body.
    Other(Problem),
}

impl<E: Into<Problem>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Other(error.into())
    }
}

pub(super) fn routes(hooks: Arc<Hooks>) -> Routes {
    let router = Router::new()
        .route(&format!("{PATH}{{*hook}}"), post(receive).put(receive))
        .with_state(hooks);
    Routes::from(router).publishing_at(|path| path.starts_with(PATH))
}

async fn receive(State(hooks): State<Arc<Hooks>>, request: Request) -> Result<Response, Problem> {
    let (head, body) = request.into_parts();
    let request = Request::from_parts(head.clone(), body);
    let exchange = match Exchange::new(hooks, head) {
        Ok(exchange) => exchange,
        Err(problem) => {
            UploadBody::discard(request);
            return Err(problem);
        }
    };
    let (reason, problem) = match exchange.answer(request).await {
        Ok(response) => {
            exchange.hooks.port.note_hook_success(&exchange.hook.name);
            return Ok(response);
        }
        Err(Failure::Other(problem)) => (problem.detail.clone(), to_be_retried(problem)),
        Err(Failure::Format(error)) => {
            exchange.hooks.port.count_invalid();
            (error.to_string(), Problem::bad_request(error.in_full()))
        }
    };
    let port = &exchange.hooks.port;
    port.note_hook_refusal(&exchange.hook.name, reason);
    Err(problem)
}

impl Exchange {
    fn new(hooks: Arc<Hooks>, head: Parts) -> Result<Self, Problem> {
        let path = head.uri.path().strip_prefix(PATH).unwrap_or_default();
        let (name, rest) = path.split_once('/').unwrap_or((path, ""));
        let found = match name.parse() {
            Ok(name) => hooks.find(&name)?,
            Err(_) => None,
        };
        let hook = found.ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, NO_HOOK))?;
        let spellings = [rest, rest.trim_end_matches('/')];
        let in_url = spellings
            .into_iter()
            .find(|rest| hook.secret.is_in_url(rest))
            .map(str::to_owned);
        Ok(Self {
            hooks,
            hook,
            head: Arc::new(head),
            in_url,
        })
    }

    async fn answer(&self, request: Request) -> Result<Response, Failure> {
        let body = self.proved_body(request).await?;
        let caller = self.publisher()?;
        let translated = if body.bytes.len() <= SMALL_BODY_BYTES {
            self.translate(&body)
        } else {
            let exchange = self.clone();
            spawn_blocking(move || exchange.translate(&body))
                .await
                .map_err(|error| Problem::new(StatusCode::SERVICE_UNAVAILABLE, error))?
        };
        let Some((channel, message)) = translated.map_err(Failure::Format)? else {
            let session = self.hooks.port.control().session(caller);
            session.require_action(Action::Publish, &self.hook.channel)?;
            return Ok(StatusCode::NO_CONTENT.into_response());
        };
        let accepted = self.publish(&caller, &channel, message).await?;
        if self.hook.translator.format() == Some(Format::Slack) {
            // Slack's clients take any other answer for a failure.
            return Ok("ok".into_response());
        }
        Ok(Published::answer(accepted, false))
    }

    /// Reads the body only if the request has shown the secret, or may have been signed with it.
    async fn proved_body(&self, request: Request) -> Result<Body, Problem> {
        let headers = &self.head.headers;
        let has_secret = self.in_url.is_some() || self.hook.secret.is_in_headers(headers);
        if !has_secret && signatures_in(headers).next().is_none() {
            UploadBody::discard(request);
            return Err(self.refuse_proof());
        }
        match Body::from_request(request, &()).await {
            Ok(body) if has_secret || self.hook.secret.has_signed(headers, &body.bytes) => Ok(body),
            Ok(_) => Err(self.refuse_proof()),
            Err(problem) if has_secret && problem.status == StatusCode::PAYLOAD_TOO_LARGE => {
                self.publish_oversize_warning().await?;
                Err(problem)
            }
            Err(problem) => Err(problem),
        }
    }

    /// Audits the request, unless it is over the rate limit.
    fn refuse_proof(&self) -> Problem {
        match Bearer::admit(&self.head, self.hooks.port.control(), None) {
            Err(problem) if problem.status != StatusCode::UNAUTHORIZED => problem,
            _ => Problem::new(StatusCode::UNAUTHORIZED, UNPROVED),
        }
    }

    fn publisher(&self) -> Result<Caller, Problem> {
        let caller = self.hooks.publisher(&self.hook)?;
        let Bearer(caller) = Bearer::admit(&self.head, self.hooks.port.control(), Some(caller))?;
        Ok(caller)
    }

    fn translate(&self, body: &Body) -> Result<Option<(Channel, Message)>, FormatError> {
        let secret = &self.hook.secret;
        let in_url = self.in_url.as_deref();
        let post = Post {
            headers: secret.harmless_headers(&self.head.headers, in_url),
            json: secret.remove_from(Post::json_in(body)?, in_url),
        };
        self.hook.translator.translate(&self.hook.channel, post)
    }

    async fn publish(
        &self,
        caller: &Caller,
        channel: &Channel,
        message: Message,
    ) -> Result<Accepted, Problem> {
        let id = message.identity.map(|identity| self.native_id(identity));
        let draft = Draft {
            content: message.content,
            ..Draft::default()
        };
        let submission = Submission::of_one(draft, id.as_ref().map(|id| &id.as_bytes()[..]));
        Ok(self.hooks.port.publish(caller, channel, submission).await?)
    }

    /// The hook's name is part of it, so that no hook can suppress another's events.
    fn native_id(&self, identity: Identity) -> Digest {
        let name = self.hook.name.as_str().as_bytes();
        match identity {
            Identity::Delivery(id) => Digest::of(&[name, id.as_bytes()]),
            Identity::Alerts {
                group,
                content,
                source,
            } => {
                let group = Digest::of(&[name, group.as_bytes()]);
                let mut seen = self.hooks.alerts.lock();
                let key = seen.key_for(group, content, source, Instant::now());
                Digest::of(&[name, key.as_bytes()])
            }
        }
    }

    /// A tool only logs a refusal, so the channel's readers are told that they have missed something.
    async fn publish_oversize_warning(&self) -> Result<(), Problem> {
        let content = match self.hook.translator.format() {
            Some(Format::Alertmanager) => oversize_warning(),
            format => Content {
                text: format!(
                    "The hook {} was sent a request that is too large to read. Look at the tool that posts to it.",
                    self.hook.name
                ),
                tags: match format {
                    Some(Format::Grafana) => oversize_warning().tags,
                    _ => Vec::new(),
                },
                ..Content::default()
            },
        };
        // A tool that tries again at once gets one warning, as it would get one alert.
        let identity = Identity::Alerts {
            group: String::new(),
            content: Digest::of(&[]),
            source: Digest::of(&[]),
        };
        let message = Message {
            identity: Some(identity),
            ..content.into()
        };
        self.publish(&self.publisher()?, &self.hook.channel, message)
            .await?;
        Ok(())
    }
}
