//! Links to any URL, such as that of a Slack-compatible chat. The URL is a secret, so no error repeats it.

mod body;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, TRANSFER_ENCODING,
};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method};
use url::Url;
use windrose_core::adapter::Port;
use windrose_core::delivery::{Outcome, Parcel};
use windrose_core::model::{Finding, Leg, SettingError};
use windrose_core::runtime::{Secret, SecretSource, StartError};
use windrose_http::{Outbound, outcome_of, path_of};

pub(crate) use self::body::Body;
use crate::link_settings::{HEADERS_FORM, LinkSettings};

const MAX_ANSWER_BYTES: usize = 16 * 1024;
const URL_FORM: &str =
    "write the URL as https://HOST/PATH, with any login under `token` or `headers`";
/// The HTTP client writes these itself.
const FRAMING: [HeaderName; 4] = [HOST, CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING];

/// A plain webhook as the settings describe it.
pub(crate) struct WebhookSettings {
    pub(crate) leg: Arc<Leg>,
    pub(crate) body: Body,
    headers: HeaderMap,
    token: Option<SecretSource>,
}

pub(crate) struct Webhook {
    settings: WebhookSettings,
    url: Url,
    port: Port,
    client: Outbound,
}

impl WebhookSettings {
    pub(crate) fn of(leg: Arc<Leg>, settings: &LinkSettings) -> Result<Self, SettingError> {
        if settings.claim || settings.project.is_some() {
            let key = if settings.claim { "claim" } else { "project" };
            return Err(SettingError::new(
                key,
                "a plain webhook is no queue; remove this",
            ));
        }
        if leg.remote_file().is_none() {
            parse_url(&leg.remote(path_of)).ok_or_else(|| SettingError::new("remote", URL_FORM))?;
        }
        let headers = header_map(&settings.headers)?;
        Ok(Self {
            leg,
            body: Body::of(settings, &headers)?,
            headers,
            token: SecretSource::choose(
                "token",
                settings.token.clone(),
                settings.token_file.clone(),
            )?,
        })
    }

    /// Reads the files. It posts nothing, since people would see that.
    pub(crate) async fn examine(&self) -> Finding {
        let read = async {
            self.url().await?;
            self.authorization().await?;
            Ok::<_, StartError>("its settings can be read; `windrose probe` tries it")
        };
        Finding::of(format_args!("link {}", self.leg), read.await)
    }

    async fn url(&self) -> Result<Url, StartError> {
        let written = match self.leg.remote_file() {
            Some(file) => SecretSource::File(file.into())
                .read()
                .await?
                .expose()
                .to_owned(),
            None => self.leg.remote(path_of),
        };
        parse_url(&written).ok_or_else(|| StartError::new(format!("link {}: {URL_FORM}", self.leg)))
    }

    async fn authorization(&self) -> Result<Option<HeaderValue>, StartError> {
        let Some(token) = &self.token else {
            return Ok(None);
        };
        let value = HeaderValue::try_from(format!("Bearer {}", token.read().await?.expose()));
        let why = || {
            format!(
                "the `token` of {} cannot go in a header; remove control characters",
                self.leg
            )
        };
        value.map(Some).map_err(|_| StartError::new(why()))
    }

    pub(crate) async fn open(
        mut self,
        port: &Port,
        client: &Outbound,
    ) -> Result<Webhook, StartError> {
        if let Some(value) = self.authorization().await? {
            self.headers.insert(AUTHORIZATION, value);
        }
        Ok(Webhook {
            url: self.url().await?,
            settings: self,
            port: port.clone(),
            client: client.clone(),
        })
    }
}

impl Webhook {
    pub(crate) fn leg(&self) -> &Leg {
        &self.settings.leg
    }

    pub(crate) async fn post(&self, parcel: &Parcel) -> Outcome {
        let WebhookSettings {
            leg, body, headers, ..
        } = &self.settings;
        let mut headers = headers.clone();
        let written = body.write(parcel, &self.port.pages());
        let failure = written.as_ref().err().map(|failure| {
            let event = parcel.event.id;
            format!("the event {event} went in the usual form: {failure}")
        });
        self.port.note_body_template(leg, failure);
        let (media_type, written) = written.unwrap_or_else(|_| {
            headers.remove(CONTENT_TYPE);
            body.write_usual(parcel)
        });
        headers.entry(CONTENT_TYPE).or_insert(media_type);
        if let Ok(id) = HeaderValue::try_from(parcel.event.id.to_string()) {
            headers.entry("idempotency-key").or_insert(id);
        }
        let answer = self
            .client
            .send(
                Method::POST,
                self.url.clone(),
                headers,
                written,
                MAX_ANSWER_BYTES,
            )
            .await;
        outcome_of(answer.as_ref())
    }
}

fn parse_url(written: &str) -> Option<Url> {
    let written = written.trim();
    let url = Url::parse(written).ok()?;
    let has_login = url.authority().contains('@');
    (matches!(url.scheme(), "http" | "https") && written.contains("://") && !has_login)
        .then_some(url)
}

fn header_map(written: &BTreeMap<String, Secret>) -> Result<HeaderMap, SettingError> {
    let mut headers = HeaderMap::new();
    for (name, value) in written {
        let refuse = |why: &str| SettingError::new("headers", format!("{name:?} {why}"));
        // What is no name may be a whole header, with its secret.
        let name =
            HeaderName::try_from(name).map_err(|_| SettingError::new("headers", HEADERS_FORM))?;
        if FRAMING.contains(&name) {
            return Err(refuse("is set by the gateway; take it out"));
        }
        let value = HeaderValue::try_from(value.expose());
        headers.insert(
            name,
            value.map_err(|_| refuse("has a control character; take that out"))?,
        );
    }
    Ok(headers)
}
