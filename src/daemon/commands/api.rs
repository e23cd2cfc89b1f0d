//! Asking a running gateway.

use std::time::Duration;

use anyhow::anyhow;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::header::IF_MATCH;
use reqwest::redirect::Policy;
use reqwest::{Method, StatusCode, Url};
use serde::Serialize;
use serde_json::Value;

/// This must outlast a long poll.
const ANSWER_WITHIN: Duration = Duration::from_secs(70);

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
        // Neither a proxy from the environment nor a redirect is to see the token.
        let mut client = Client::builder()
            .timeout(ANSWER_WITHIN)
            .no_proxy()
            .redirect(Policy::none());
        // Plain HTTP must work on a machine that has no certificates installed.
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        Ok(Self {
            client: client.build()?,
            url,
            token,
        })
    }

    /// `path` lies below `/api/v1`.
    pub(super) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let base = self.url.as_str().trim_end_matches('/');
        let request = self.client.request(method, format!("{base}/api/v1/{path}"));
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// A refusal becomes an error in the gateway's own words.
    pub(super) fn send(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().map_err(|error| {
            let error = anyhow::Error::from(error);
            Unavailable(format!(
                "cannot ask {}: {}; is the gateway running? See --url",
                self.url,
                error.root_cause()
            ))
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let problem: Value = response.json().unwrap_or_default();
        let detail = match problem["detail"].as_str() {
            Some(detail) => detail.to_owned(),
            None => format!("{} answered {status}; check --url", self.url),
        };
        Err(match status {
            StatusCode::UNAUTHORIZED if self.token.is_none() => {
                anyhow!("this needs a token; set WINDROSE_TOKEN, or pass --token")
            }
            _ if status.is_server_error() => Unavailable(detail).into(),
            _ => anyhow!(detail),
        })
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

pub(super) fn json_in(response: Response) -> anyhow::Result<Value> {
    let body = response.bytes()?;
    if body.is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(&body).map_err(|_| anyhow!("the answer is not a gateway's; check --url"))
}
