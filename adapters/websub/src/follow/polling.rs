//! Fetching a link's feed, finding its hub, and asking that for a subscription.

use std::time::Duration;

use axum::http::header::{ACCEPT, AUTHORIZATION, IF_MODIFIED_SINCE, IF_NONE_MATCH};
use axum::http::{HeaderMap, HeaderName, Method, StatusCode};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use url::{Host, Url};
use windrose_core::model::Payload;
use windrose_http::Redirects;

use super::{CALLBACKS, Follower, Terms};
use crate::Shared;
use crate::document::{self, Document, Entry, Links, MAX_DOCUMENT_BYTES, MAX_ENTRIES};

const FEEDS_FIRST: &str = "application/atom+xml, application/rss+xml, application/feed+json, */*;q=0.5";

const MAX_OLDER_PAGES: usize = 20;
pub(super) const ALL_NEW: &str = "every entry of the feed is new, so older ones may have left it; lower `poll_every`";

/// What is polled. The serde form is the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Source {
    url: String,
    pub(super) is_feed: bool,
    etag: Option<String>,
    modified: Option<String>,
}

pub(super) struct PollError {
    pub(super) why: String,
    pub(super) retry_after: Option<Duration>,
}

struct Fetched {
    source: Source,
    /// After any redirects.
    url: Url,
    document: Document,
}

impl<T: ToString> From<T> for PollError {
    fn from(why: T) -> Self {
        Self { why: why.to_string(), retry_after: None }
    }
}

impl Follower {
    pub(super) async fn poll(&self, shared: &Shared) -> Result<(), PollError> {
        let (known, must_discover) = {
            let mut bookmark = self.bookmark(shared).await;
            bookmark.schedule.polling();
            let is_of_format_1 = !bookmark.history.of_format_1.is_empty();
            (bookmark.source.clone(), is_of_format_1 || bookmark.schedule.must_discover(Timestamp::now()))
        };
        let polled = known.as_ref().filter(|_| !must_discover);
        let fetched = match polled {
            Some(source) => self.fetch(shared, source.url.parse()?, polled).await?,
            None => self.rediscover(shared, known.as_ref()).await?,
        };
        let Some(Fetched { source, url, document }) = fetched else { return Ok(()) };
        let chosen = |written: &Option<String>| written.as_ref().and_then(|url| url.parse::<Url>().ok());
        let links = Links {
            hubs: Vec::from_iter(chosen(&self.settings.hub)),
            topic: chosen(&self.settings.topic),
            ..Links::default()
        };
        let Links { hubs, topic, .. } = links.or(document.links.clone());
        if !source.is_feed && known.as_ref().map_or(hubs.is_empty(), |known| known.is_feed) {
            return Err("it serves no feed, and names none; check `remote`".into());
        }

        let listed = document.entries.len();
        let (entries, has_gap) = self.with_older_entries(shared, &url, document).await?;
        let mut bookmark = self.bookmark(shared).await;
        // Entries of another kind of document were never seen, and are no news for that.
        bookmark.source.take_if(|known| known.is_feed != source.is_feed);
        let has_news = self.take_in(shared, &mut bookmark, entries).await?;
        if has_gap {
            shared.port.report_gap(Some(&self.remote.leg), ALL_NEW);
        }
        bookmark.history.listed = listed;
        let was_of_format_1 = !std::mem::take(&mut bookmark.history.of_format_1).is_empty();
        bookmark.schedule.is_hub_silent |= has_news;
        let base = shared.public_url.as_ref().filter(|_| !hubs.is_empty());
        match base {
            _ if polled.is_some() => {}
            Some(_) => bookmark.schedule.asking(Timestamp::now()),
            None => bookmark.schedule.found_no_hub(Timestamp::now()),
        }
        if bookmark.source.replace(source) != bookmark.source || has_news || was_of_format_1 {
            self.save(shared, &bookmark).await?;
        }
        drop(bookmark);
        if let Some(base) = base.filter(|_| polled.is_none()) {
            self.subscribe(shared, base, &hubs, &topic.unwrap_or(url)).await;
        }
        Ok(())
    }

    /// Follows `rel="next"` back to an entry that is known. Also tells whether it found none.
    async fn with_older_entries(
        &self,
        shared: &Shared,
        url: &Url,
        Document { mut entries, mut links, .. }: Document,
    ) -> Result<(Vec<Entry>, bool), PollError> {
        for _ in 0..MAX_OLDER_PAGES {
            let history = {
                let bookmark = self.bookmark(shared).await;
                bookmark.source.as_ref().map(|_| bookmark.history.clone())
            };
            let look = move || (history.is_some_and(|history| history.may_have_missed(&entries)), entries);
            let (may_have_missed, same) = document::aside(look).await.ok_or("the gateway is stopping")?;
            entries = same;
            let Some(next) = links.next.filter(|_| may_have_missed && entries.len() < MAX_ENTRIES) else {
                return Ok((entries, may_have_missed));
            };
            let Ok(Some(older)) = self.fetch_after(shared, next, None, Some(url)).await else { break };
            if !older.document.is_feed {
                break;
            }
            entries.extend(older.document.entries);
            links = older.document.links;
        }
        Ok((entries, true))
    }

    /// A page that fails does not stop the feed that it once named.
    async fn rediscover(&self, shared: &Shared, known: Option<&Source>) -> Result<Option<Fetched>, PollError> {
        let found = self.discover(shared).await;
        let is_lost = found.as_ref().map_or_else(
            |trouble| trouble.retry_after.is_none(),
            |found| found.as_ref().is_some_and(|it| !it.source.is_feed),
        );
        match known.filter(|known| is_lost && known.is_feed && known.url != self.remote.url.as_str()) {
            Some(known) => self.fetch(shared, known.url.parse()?, None).await,
            None => found,
        }
    }

    /// A page leads to its feed, whose own links count before the page's.
    async fn discover(&self, shared: &Shared) -> Result<Option<Fetched>, PollError> {
        let Some(page) = self.fetch(shared, self.remote.url.clone(), None).await? else { return Ok(None) };
        let Links { feed, topic, .. } = page.document.links.clone();
        let Some(next) = feed.or(topic).filter(|next| !page.source.is_feed && *next != page.url) else {
            return Ok(Some(page));
        };
        Ok(self.fetch(shared, next, None).await?.map(|mut found| {
            if found.document.links.hubs.is_empty() {
                found.document.links = page.document.links;
            }
            found
        }))
    }

    /// Nothing, if it is as `known`.
    async fn fetch(&self, shared: &Shared, url: Url, known: Option<&Source>) -> Result<Option<Fetched>, PollError> {
        self.fetch_after(shared, url, known, None).await
    }

    async fn fetch_after(
        &self,
        shared: &Shared,
        url: Url,
        known: Option<&Source>,
        first_page: Option<&Url>,
    ) -> Result<Option<Fetched>, PollError> {
        let conditions = known
            .into_iter()
            .flat_map(|known| [(IF_NONE_MATCH, known.etag.as_deref()), (IF_MODIFIED_SINCE, known.modified.as_deref())]);
        let headers = self.headers_for(&url, conditions.chain([(ACCEPT, Some(FEEDS_FIRST))]).collect());
        let client = shared.client.following(Redirects::All);
        let answer = client.send(Method::GET, url.clone(), headers, Vec::new(), MAX_DOCUMENT_BYTES).await;
        let answer = answer.map_err(|failure| format!("cannot fetch it: {failure}"))?;
        if [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&answer.status) {
            *self.authorization.lock() = self.settings.authorization().await?;
        }
        match answer.status {
            StatusCode::OK => {}
            StatusCode::NOT_MODIFIED if known.is_some() => return Ok(None),
            status => {
                return Err(PollError { why: format!("it answered {status}"), retry_after: answer.retry_after() });
            }
        }
        let [etag, modified, media_type] =
            ["etag", "last-modified", "content-type"].map(|name| answer.header(name).map(str::to_owned));
        let served = Payload { media_type: media_type.unwrap_or_default(), bytes: answer.body? };
        let earlier = [&self.remote.url].into_iter().chain(first_page).cloned().collect();
        let mut document = document::read(served, answer.url.clone(), earlier).await?;
        document.links = Links::in_headers(&answer.headers, &answer.url).or(document.links);
        Ok(Some(Fetched {
            source: Source { url: url.into(), is_feed: document.is_feed, etag, modified },
            url: answer.url,
            document,
        }))
    }

    /// Polling goes on whatever the hubs say, so their refusal is no fault of the link.
    async fn subscribe(&self, shared: &Shared, base: &str, hubs: &[Url], topic: &Url) {
        for hub in hubs {
            let Err(why) = self.ask(shared, base, hub, topic).await else { return };
            shared.port.note_error(
                &self.remote.leg,
                &format!("the hub at {} takes no subscription: {why}", hub.host_str().unwrap_or_default()),
            );
        }
    }

    async fn ask(&self, shared: &Shared, base: &str, hub: &Url, topic: &Url) -> Result<(), String> {
        // The same on each renewal, so that deliveries under way stay good.
        let derive = |purpose: &str| {
            self.signing_key.mark_parts(&[purpose.as_bytes(), hub.as_str().as_bytes(), topic.as_str().as_bytes()])
        };
        let terms = Terms {
            hub: hub.to_string(),
            topic: topic.to_string(),
            callback: format!("{}{}", self.handle(), derive("callback")),
            secret: (is_private_line(hub) || self.settings.secret_over_http).then(|| derive("secret").to_string()),
        };
        // First, since the verification can overtake the answer.
        let mut bookmark = self.bookmark(shared).await;
        bookmark.asked = Some(terms.clone());
        self.save(shared, &bookmark).await?;
        drop(bookmark);

        let callback = format!("{base}{CALLBACKS}/{}", terms.callback);
        let mut fields = vec![
            ("hub.mode", "subscribe"),
            ("hub.topic", &terms.topic),
            ("hub.callback", &callback),
            ("hub.verify", "async"),
        ];
        fields.extend(terms.secret.as_deref().map(|secret| ("hub.secret", secret)));
        let answer = shared
            .post_form(hub.clone(), self.headers_for(hub, Vec::new()), &fields)
            .await
            .map_err(|it| it.to_string())?;
        answer.status.is_success().then_some(()).ok_or_else(|| format!("it answered {}", answer.status))
    }

    /// The token goes only to where the operator pointed the link.
    fn headers_for(&self, url: &Url, others: Vec<(HeaderName, Option<&str>)>) -> HeaderMap {
        let authorization = self.authorization.lock();
        let token = (AUTHORIZATION, authorization.as_deref().filter(|_| url.origin() == self.remote.url.origin()));
        others.into_iter().chain([token]).filter_map(|(name, value)| Some((name, value?.try_into().ok()?))).collect()
    }
}

fn is_private_line(url: &Url) -> bool {
    match url.host() {
        _ if url.scheme() == "https" => true,
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}
