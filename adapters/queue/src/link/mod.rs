//! Links to queues elsewhere: Zaqar's, or another gateway's.

mod error;
mod native;
mod native_changes;
mod native_posting;
mod remote;
mod zaqar;

use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep_until};
use url::Url;
use windrose_core::adapter::Port;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::ingest::{Accepted, Inbound, Refusal};
use windrose_core::model::{Address, Channel, Finding, Leg};
use windrose_core::monitoring::LegHealth;
use windrose_core::policy::{Claim, Proof};
use windrose_core::runtime::{Backoff, Reconnector, StartError};
use windrose_http::{HttpResponse, Outbound, RequestError, outcome_of};

use self::error::LinkError;
pub(crate) use self::native_posting::{GATEWAY_ABILITIES, names_gateway};
use self::remote::Kind;

pub(crate) use self::remote::Remote;

/// This holds twenty of Zaqar's largest messages, or a page of ours however it is escaped.
const MAX_ANSWER_BYTES: usize = 16 << 20;
const RETRY: Backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));

/// A linked queue. One task reads it in [`Self::watch`], while others may post to it.
///
/// A bookmark moves, and a claimed message is deleted, only after the core has stored what was
/// read.
pub(crate) struct Link {
    remote: Remote,
    port: Port,
    client: Outbound,
    /// The headers are made anew when the remote refuses them, since a token's file may have been
    /// renewed.
    headers: Mutex<HeaderMap>,
    /// The remote has asked, by `Retry-After`, not to be read before this time.
    not_before: Mutex<Instant>,
}

/// Reads one message. A link that only sends need not be allowed to.
pub(crate) async fn examine(remote: &Remote) -> Finding {
    let read = async {
        let headers = remote.headers("doctor").await?;
        let mut url = remote.url.clone();
        if remote.kind != Kind::Windrose {
            url.set_path(&format!("{}/messages", remote.url.path()));
        }
        url.set_query(Some("limit=1"));
        match Outbound::unguarded()
            .send(Method::GET, url, headers, Vec::new(), MAX_ANSWER_BYTES)
            .await
        {
            Ok(answer) if answer.status.is_success() => Ok("it can be read"),
            Ok(answer) if answer.status == 403 && !remote.leg.direction().takes_in() => {
                Ok("it answers")
            }
            Ok(answer) => Err(LinkError::from_status(&answer)),
            Err(failure) => Err(LinkError::Unreachable(failure)),
        }
    };
    Finding::of(format_args!("link {}", remote.leg), read.await)
}

impl Link {
    pub(crate) async fn open(
        remote: Remote,
        port: &Port,
        client: &Outbound,
    ) -> Result<Self, StartError> {
        Ok(Self {
            headers: remote.headers(&port.gateway_id().to_string()).await?.into(),
            remote,
            port: port.clone(),
            client: client.clone(),
            not_before: Instant::now().into(),
        })
    }

    pub(crate) fn leg(&self) -> &Leg {
        &self.remote.leg
    }

    /// Takes in what the remote gets.
    pub(crate) async fn watch(&self) {
        if !self.leg().direction().takes_in() {
            return self.port.set_health(self.leg(), &LegHealth::Up);
        }
        let mut reconnector = Reconnector::new(RETRY, Duration::ZERO);
        loop {
            let Err(error) = match self.remote.kind {
                Kind::Windrose => native::follow(self, &mut reconnector).await,
                Kind::ZaqarListing => zaqar::follow(self, &mut reconnector).await,
                Kind::ZaqarClaims => zaqar::consume(self, &mut reconnector).await,
            };
            // Posting may work although reading does not, and finds that out for itself.
            self.port
                .set_health(self.leg(), &LegHealth::SendOnly(error.to_string()));
            let not_before = *self.not_before.lock();
            let now = Instant::now();
            let wait = reconnector.handle_failure(now.into_std());
            sleep_until(not_before.max(now + wait)).await;
        }
    }

    pub(crate) async fn post(&self, parcel: &Parcel) -> Outcome {
        if self.remote.kind == Kind::Windrose {
            return native_posting::send(self, parcel).await;
        }
        let (path, body) = zaqar::request_for(parcel);
        match self
            .send(
                Method::POST,
                self.url(&path, &[]),
                idempotency_key(parcel),
                body,
            )
            .await
        {
            // Zaqar says 400 both of a message and of a project or queue that it cannot use.
            Ok(answer) if answer.status == 400 && zaqar::is_refused(self).await => {
                Outcome::Broken(LinkError::from_status(&answer).to_string())
            }
            answer => outcome_of(answer.as_ref()),
        }
    }

    fn mark_up(&self, reconnector: &mut Reconnector) {
        reconnector.handle_connected(Instant::now().into_std());
        self.port.set_health(self.leg(), &LegHealth::Up);
    }

    fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.remote.url.clone();
        url.set_path(&format!("{}{path}", self.remote.url.path()));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        url
    }

    async fn ask(
        &self,
        method: Method,
        url: Url,
        body: Option<Value>,
    ) -> Result<HttpResponse, LinkError> {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let answer = self
            .send(method, url, HeaderMap::new(), body)
            .await
            .map_err(LinkError::Request)?;
        *self.not_before.lock() = Instant::now() + answer.retry_after().unwrap_or_default();
        Ok(answer)
    }

    async fn send(
        &self,
        method: Method,
        url: Url,
        mut headers: HeaderMap,
        body: String,
    ) -> Result<HttpResponse, RequestError> {
        headers.extend(self.headers.lock().clone());
        let answer = self
            .client
            .send(method, url, headers, body, MAX_ANSWER_BYTES)
            .await?;
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&answer.status) {
            let client = self.port.gateway_id().to_string();
            match self.remote.headers(&client).await {
                Ok(renewed) => *self.headers.lock() = renewed,
                Err(error) => return Err(RequestError::Unreachable(error.to_string())),
            }
        }
        Ok(answer)
    }

    /// While no rule lets the link publish, the messages stay where they are. Any other that is
    /// refused is passed over.
    async fn take_in(
        &self,
        messages: Vec<Inbound>,
    ) -> Result<Vec<Result<Accepted, Refusal>>, LinkError> {
        let is_denied =
            |message: &Inbound| self.port.may_take_in(self.leg(), &message.path).is_err();
        if let Err(denial) = self.port.may_take_in(self.leg(), &Channel::root())
            && messages.iter().any(is_denied)
        {
            return Err(LinkError::Denied(denial));
        }
        Ok(self.port.take_in_all(self.leg(), messages).await?)
    }

    /// Another gateway's word on who wrote something proves nothing here.
    fn author(&self, label: &str) -> Claim {
        let handle = Some(label.trim_end_matches(" (unverified)").to_owned());
        let address = Address::new("queue", self.remote.url.host_str().unwrap_or_default());
        Claim {
            address,
            proof: Proof::None,
            name: None,
            handle,
        }
    }
}

fn idempotency_key(parcel: &Parcel) -> HeaderMap {
    let mut headers = HeaderMap::new();
    if let Ok(key) = HeaderValue::try_from(parcel.event.id.to_string()) {
        headers.insert("idempotency-key", key);
    }
    headers
}

/// Parses the body of a successful answer. An empty body, as in a 204, gives the default.
fn parse_body<T: DeserializeOwned + Default>(answer: &HttpResponse) -> Result<T, LinkError> {
    if !answer.status.is_success() {
        return Err(LinkError::from_status(answer));
    }
    match &answer.body {
        Err(failure) => Err(LinkError::Body(failure.clone())),
        Ok(body) if body.is_empty() => Ok(T::default()),
        Ok(body) => serde_json::from_slice(body).map_err(LinkError::NotAQueue),
    }
}
