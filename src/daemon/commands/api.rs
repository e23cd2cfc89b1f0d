//! Asking a running gateway.

use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use reqwest::blocking::{Client, ClientBuilder, RequestBuilder, Response};
use reqwest::header::{CONTENT_TYPE, IF_MATCH};
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};
use serde::Serialize;
use serde_json::Value;
use tokio::runtime;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::form::Form;

/// This must outlast a long poll.
const ANSWER_WITHIN: Duration = Duration::from_secs(70);
pub(super) const LONG_ANSWER_WITHIN: Duration = Duration::from_secs(6 * 3600);

/// The gateway could not be reached, or asks to be tried again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unavailable(String);

pub(super) struct Api {
    client: Client,
    url: Url,
    token: Option<String>,
}

impl Api {
    pub(super) fn new(url: Url, token: Option<String>) -> anyhow::Result<Self> {
        let client = ClientBuilder::from(client_for(&url)).timeout(ANSWER_WITHIN);
        Ok(Self {
            client: client.build()?,
            url,
            token,
        })
    }

    /// `path` lies below `/api/v1`.
    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, self.url_of(path));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    fn url_of(&self, path: &str) -> String {
        format!("{}/api/v1/{path}", self.base_url())
    }

    pub(super) fn base_url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    /// A refusal becomes an error in the gateway's own words.
    pub(super) fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(self.refusal(status, &response.json().unwrap_or_default()))
    }

    /// Posts a form, for however long that takes while it moves.
    pub(super) fn upload(&self, path: &str, form: Form) -> anyhow::Result<Value> {
        let progress = Arc::new(Notify::new());
        let posting = self.post_form(path, form, Arc::clone(&progress));
        let stalling = async { while timeout(ANSWER_WITHIN, progress.notified()).await.is_ok() {} };
        let runtime = runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let answer = runtime.block_on(async {
            tokio::select! {
                answer = posting => answer,
                () = stalling => Err(anyhow!("the upload to {} has stalled; try again", self.url)),
            }
        });
        // A read from a pipe may never end.
        runtime.shutdown_background();
        answer
    }

    /// The blocking client sends all before it reads, and so would miss an early refusal.
    async fn post_form(
        &self,
        path: &str,
        form: Form,
        progress: Arc<Notify>,
    ) -> anyhow::Result<Value> {
        let client = client_for(&self.url).build()?;
        let mut request = client
            .post(self.url_of(path))
            .header(CONTENT_TYPE, form.media_type())
            .body(reqwest::Body::wrap(form.into_body(progress)));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if !status.is_success() {
            return Err(self.refusal(status, &response.json().await.unwrap_or_default()));
        }
        parse_answer(&response.bytes().await?)
    }

    fn unreachable(&self, error: reqwest::Error) -> Unavailable {
        let error = anyhow::Error::from(error);
        Unavailable(format!(
            "cannot ask {}: {}; is the gateway running? See --url, which needs https:// if the gateway has TLS",
            self.url,
            error.root_cause()
        ))
    }

    fn refusal(&self, status: StatusCode, problem: &Value) -> anyhow::Error {
        let detail = match problem["detail"].as_str() {
            Some(detail) => detail.to_owned(),
            None if status == StatusCode::PAYLOAD_TOO_LARGE => {
                format!(
                    "{} answered {status}; raise the limit of the proxy before it",
                    self.url
                )
            }
            None => format!("{} answered {status}; check --url", self.url),
        };
        match status {
            StatusCode::UNAUTHORIZED if self.token.is_none() => {
                anyhow!("this needs a token; set WINDROSE_TOKEN, or pass --token")
            }
            _ if status.is_server_error() => Unavailable(detail).into(),
            _ => anyhow!(detail),
        }
    }

    /// An answer with no body is null.
    pub(super) fn call(&self, request: RequestBuilder) -> anyhow::Result<Value> {
        json_in(self.send(request)?)
    }

    pub(super) fn get(&self, path: &str) -> anyhow::Result<Value> {
        self.call(self.request(Method::GET, path))
    }

    pub(super) fn post(&self, path: &str, body: &impl Serialize) -> anyhow::Result<Value> {
        self.call(self.request(Method::POST, path).json(body))
    }

    /// Posts a request that may go through the whole log, or the whole directory.
    pub(super) fn post_patiently(
        &self,
        path: &str,
        body: &impl Serialize,
    ) -> anyhow::Result<Value> {
        self.call(
            self.request(Method::POST, path)
                .json(body)
                .timeout(LONG_ANSWER_WITHIN),
        )
    }

    /// With a version, the request is refused if what it changes has another.
    pub(super) fn conditional(
        &self,
        method: Method,
        path: &str,
        version: Option<&str>,
    ) -> RequestBuilder {
        let request = self.request(method, path);
        match version {
            Some(version) => request.header(IF_MATCH, format!("\"{version}\"")),
            None => request,
        }
    }

    pub(super) fn delete(&self, path: &str, query: &[(&str, String)]) -> anyhow::Result<Value> {
        self.call(self.request(Method::DELETE, path).query(query))
    }

    /// Fetches all pages of the list that the answer holds under `name`, as one answer.
    pub(super) fn list(
        &self,
        path: &str,
        name: &str,
        query: &[(&str, String)],
    ) -> anyhow::Result<Value> {
        let mut items = Vec::new();
        let mut after = None::<String>;
        loop {
            let request = self.request(Method::GET, path).query(query);
            let mut page = self.call(request.query(&[("after", after)]))?;
            if let Some(Value::Array(listed)) = page.get_mut(name) {
                items.append(listed);
            }
            after = page["next"].as_str().map(str::to_owned);
            if after.is_none() {
                return Ok(serde_json::json!({name: items}));
            }
        }
    }
}

fn client_for(url: &Url) -> reqwest::ClientBuilder {
    // Neither a proxy from the environment nor a redirect is to see the token.
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(Policy::none());
    // Plain HTTP must work on a machine that has no certificates installed.
    if url.scheme() == "http" {
        return client.tls_certs_only([]);
    }
    client
}

pub(super) fn json_in(response: Response) -> anyhow::Result<Value> {
    parse_answer(&response.bytes()?)
}

fn parse_answer(body: &[u8]) -> anyhow::Result<Value> {
    if body.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(body).map_err(|_| anyhow!("the answer is not a gateway's; check --url"))
}
