//! The adapter's own paths, and the check on the URLs that others give.

use url::Url;
use windrose_core::model::Channel;
use windrose_http::path_of;

pub(crate) const HUB: &str = "/websub/hub";
pub(crate) const TOPICS: &str = "/websub/topics";
pub(crate) const CALLBACKS: &str = "/websub/callbacks";

pub(crate) fn topic_url(base: &str, channel: &Channel) -> String {
    format!("{base}{TOPICS}/{}", path_of(channel))
}

pub(crate) fn web_url(written: &str) -> Result<Url, &'static str> {
    const MAX_BYTES: usize = 4096;
    // These would end a `Link` header's value.
    let is_plain =
        written.len() <= MAX_BYTES && !written.contains(|it: char| it.is_control() || matches!(it, '<' | '>'));
    let url = Url::parse(written).ok().filter(|url| is_plain && matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("write an http or https URL of up to 4096 bytes, such as https://blog.example.org/feed")?;
    (url.username().is_empty() && url.password().is_none())
        .then_some(url)
        .ok_or("take the name and password out of the URL")
}
