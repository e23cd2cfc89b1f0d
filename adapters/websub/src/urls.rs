//! The adapter's own paths, and the check on the URLs that others give.

use url::Url;
use windrose_core::model::Channel;
use windrose_http::path_of;

pub(crate) const HUB: &str = "/websub/hub";
pub(crate) const TOPICS: &str = "/websub/topics";
pub(crate) const CALLBACKS: &str = "/websub/callbacks";

const MAX_URL_BYTES: usize = 4096;

#[derive(Debug, thiserror::Error)]
pub(crate) enum UrlError {
    #[error(
        "write an http or https URL of up to {MAX_URL_BYTES} bytes, such as https://blog.example.org/feed"
    )]
    Invalid(#[source] Option<url::ParseError>),
    #[error("take the name and password out of the URL")]
    HasLogin,
}

pub(crate) fn topic_url(base: &str, channel: &Channel) -> String {
    format!("{base}{TOPICS}/{}", path_of(channel))
}

pub(crate) fn web_url(written: &str) -> Result<Url, UrlError> {
    // These characters would end a `Link` header's value.
    let breaks_header = |character: char| character.is_control() || matches!(character, '<' | '>');
    if written.len() > MAX_URL_BYTES || written.contains(breaks_header) {
        return Err(UrlError::Invalid(None));
    }
    let url = Url::parse(written).map_err(|error| UrlError::Invalid(Some(error)))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(UrlError::Invalid(None));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(UrlError::HasLogin);
    }
    Ok(url)
}
