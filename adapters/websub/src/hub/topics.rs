//! What a topic's URL names.

use percent_encoding::percent_decode_str;
use url::Url;
use windrose_core::model::{Channel, Digest};

use crate::{Shared, urls};

/// The rules of this channel hold for others' topics.
pub(crate) const FOREIGN: &str = "websub";

#[derive(Debug, Clone)]
pub(super) enum Topic {
    Ours(Channel),
    /// Another site's topic passes its documents through this channel.
    Foreign(Channel),
    Unserved,
}

pub(super) fn topic_at(shared: &Shared, base: &str, url: &Url) -> Topic {
    if let Ok(ours) = Url::parse(&format!("{base}{}", urls::TOPICS))
        && ours.origin() == url.origin()
        && let Some(below) = url.path().strip_prefix(ours.path())
        && (below.is_empty() || below.starts_with('/'))
    {
        return below.parse().map_or(Topic::Unserved, Topic::Ours);
    }
    foreign_topic_at(shared, url)
}

pub(super) fn foreign_topic_at(shared: &Shared, url: &Url) -> Topic {
    let is_listed = shared
        .settings
        .foreign_hosts
        .iter()
        .any(|host| host == "*" || Some(host.as_str()) == url.host_str());
    match Channel::from_segments([FOREIGN, &key_of(url).to_string()]) {
        Ok(channel) if is_listed => Topic::Foreign(channel),
        _ => Topic::Unserved,
    }
}

/// The key is the same for two URLs that differ only in escaping what needs none.
pub(super) fn key_of(url: &Url) -> Digest {
    let mut pieces = url[..url::Position::AfterQuery].split('%');
    let mut normal = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2).unwrap_or((piece, ""));
        let decoded = percent_decode_str(&format!("%{code}")).next();
        match decoded.map(char::from) {
            Some(plain) if plain.is_ascii_alphanumeric() || "-._~".contains(plain) => {
                normal.push(plain)
            }
            _ => normal.push_str(&format!("%{}", code.to_ascii_uppercase())),
        }
        normal.push_str(rest);
    }
    Digest::of(&[normal.as_bytes()])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_needless_escapes_make_no_difference() {
        let key = |path: &str| key_of(&format!("http://example.org/{path}").parse().unwrap());
        assert_eq!(key("%7Ea%2fb%#part"), key("~%61%2Fb%"));
        assert_ne!(key("a%2Fb"), key("a/b"));
    }
}
