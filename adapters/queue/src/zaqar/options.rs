//! A subscription's `post_headers` and `post_data`.

use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::error::ZaqarError;

const MAX_BYTES: usize = 4096;
const PLACEHOLDER: &str = r#""$zaqar_message$""#;
/// Each is a copy of the message.
const MAX_PLACEHOLDERS: usize = 4;
/// These say where a request goes or where it ends.
const RESERVED_HEADERS: [&str; 10] = [
    "host",
    "content-length",
    "content-encoding",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "te",
    "trailer",
    "upgrade",
    "expect",
];

#[derive(Default)]
pub(crate) struct Options {
    headers: HeaderMap,
    data: Option<String>,
}

impl Options {
    pub(super) fn of(written: &Map<String, Value>) -> Result<Self, ZaqarError> {
        if Value::from(written.clone()).to_string().len() > MAX_BYTES {
            return Err(ZaqarError::invalid(format!(
                "`options` may hold {MAX_BYTES} bytes"
            )));
        }
        let headers = match written.get("post_headers") {
            None => HeaderMap::new(),
            Some(Value::Object(headers)) => {
                headers.iter().map(header_of).collect::<Result<_, _>>()?
            }
            Some(_) => {
                return Err(ZaqarError::invalid(
                    "`post_headers` is an object of names and texts",
                ));
            }
        };
        let data = match written.get("post_data") {
            None => None,
            Some(Value::String(data)) if data.matches(PLACEHOLDER).count() <= MAX_PLACEHOLDERS => {
                Some(data.clone())
            }
            Some(_) => {
                let advice = format!(
                    "`post_data` is a text that holds {PLACEHOLDER} up to {MAX_PLACEHOLDERS} times"
                );
                return Err(ZaqarError::invalid(advice));
            }
        };
        Ok(Self { headers, data })
    }

    /// Drops a `post_data` that leaves the message out, for a post that is useless without it.
    pub(super) fn keeping_message(self) -> Self {
        Self {
            data: self.data.filter(|data| data.contains(PLACEHOLDER)),
            ..self
        }
    }

    /// Returns the headers and the body of the post of a message in JSON.
    pub(crate) fn apply(mut self, message: &str) -> (HeaderMap, Vec<u8>) {
        self.headers
            .entry(CONTENT_TYPE)
            .or_insert(HeaderValue::from_static("application/json"));
        let body = match self.data {
            Some(data) => data.replace(PLACEHOLDER, message),
            None => message.to_owned(),
        };
        (self.headers, body.into())
    }
}

fn header_of((name, value): (&String, &Value)) -> Result<(HeaderName, HeaderValue), ZaqarError> {
    let invalid = || ZaqarError::invalid("`post_headers` holds what cannot be a header");
    let name = HeaderName::try_from(name).map_err(|_| invalid())?;
    let text = value.as_str().ok_or_else(invalid)?;
    let value = HeaderValue::try_from(text).map_err(|_| invalid())?;
    let is_ours = ["webhook-", "proxy-"]
        .iter()
        .any(|start| name.as_str().starts_with(start));
    if is_ours || RESERVED_HEADERS.contains(&name.as_str()) {
        return Err(ZaqarError::invalid(format!(
            "`post_headers` cannot set {name}; leave it out"
        )));
    }
    Ok((name, value))
}
