//! Discovery: the hubs and the topic that a document names.

use axum::http::HeaderMap;
use axum::http::header::LINK;
use url::Url;

use crate::urls::web_url;

const MAX_HUBS: usize = 4;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Links {
    pub(crate) hubs: Vec<Url>,
    pub(crate) topic: Option<Url>,
    /// A page names its feed here.
    pub(crate) feed: Option<Url>,
    /// This page holds older entries (RFC 5005).
    pub(crate) next: Option<Url>,
}

impl Links {
    /// Reads the `Link` headers (RFC 8288).
    pub(crate) fn in_headers(headers: &HeaderMap, base: &Url) -> Self {
        let mut links = Self::default();
        let values = headers
            .get_all(LINK)
            .into_iter()
            .flat_map(|line| line.to_str().unwrap_or_default().split('<').skip(1));
        for (href, parameters) in values.filter_map(|value| value.split_once('>')) {
            let mut parameters = parameters
                .split(';')
                .filter_map(|parameter| parameter.split_once('='));
            let rel = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"));
            let (_, relations) = rel.unwrap_or_default();
            links.add(relations.trim_matches([' ', '\t', '"', ',']), href, base);
        }
        links
    }

    pub(super) fn add(&mut self, relations: &str, href: &str, base: &Url) {
        let Some(url) = resolve(base, href) else {
            return;
        };
        let is = |wanted: &str| {
            relations
                .split_whitespace()
                .any(|relation| relation.eq_ignore_ascii_case(wanted))
        };
        if is("hub") && self.hubs.len() < MAX_HUBS {
            self.hubs.push(url.clone());
        }
        if self.next.is_none() && (is("next") || is("prev-archive")) {
            self.next = Some(url.clone());
        }
        if self.topic.is_none() && is("self") {
            self.topic = Some(url);
        }
    }

    #[must_use]
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            hubs: if self.hubs.is_empty() {
                other.hubs
            } else {
                self.hubs
            },
            topic: self.topic.or(other.topic),
            feed: self.feed.or(other.feed),
            next: self.next.or(other.next),
        }
    }
}

pub(super) fn resolve(base: &Url, href: &str) -> Option<Url> {
    web_url(base.join(href.trim()).ok()?.as_str()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_headers_are_read_as_they_are_written() {
        let lines = [
            "</a,b>; title=x; REL=hub, <//other.example/>;rel=\"next Hub\"",
            "<?p=1>; rel=\"self\", <file:///x>; rel=hub",
        ];
        let headers = lines
            .into_iter()
            .map(|line| (LINK, line.parse().unwrap()))
            .collect();
        let Links { hubs, topic, .. } =
            Links::in_headers(&headers, &"http://example.org/f".parse().unwrap());
        let found: Vec<String> = hubs.into_iter().chain(topic).map(String::from).collect();
        assert_eq!(
            found,
            [
                "http://example.org/a,b",
                "http://other.example/",
                "http://example.org/f?p=1"
            ]
        );
    }
}
