//! Others' topics: a ping makes the hub fetch one, and store it for its subscribers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, Method, StatusCode};
use futures::future::try_join_all;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use url::Url;
use windrose_core::control::ControlError;
use windrose_core::delivery::Outcome;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;
use windrose_core::log::stored::{Format, Table};
use windrose_core::model::{Channel, Digest, Payload};
use windrose_core::policy::Action;
use windrose_core::runtime::Backoff;
use windrose_http::{Bearer, Form, Problem, Redirects, RequestError, outcome_of};

use super::topics::{FOREIGN, Topic, foreign_topic_at, topic_at};
use crate::Service;
use crate::document::{self, DocumentError, MAX_DOCUMENT_BYTES};
use crate::urls::web_url;

pub(super) const UNSERVED: &str =
    "this hub does not serve that topic; its operator can list the host in `foreign_hosts`";
/// The pings that were answered and not yet acted on, each with its topic's URL.
const PINGS: Table<Channel, (Channel, String, PingId)> =
    Table::new("ping/", Format::V1, record_name);
/// The entries that each topic had when it was last passed on.
const ENTRIES: Table<Channel, (Channel, HashSet<Digest>)> =
    Table::new("entries/", Format::V1, record_name);
const MAX_TOPICS_IN_A_PING: usize = 100;
const TRIES: usize = 5;
const RETRY: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(60));
/// The hub waits this long after a fetch that found no change, so that pings cannot flood a topic
/// or its callbacks.
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// One task fetches each topic that was pinged lately.
#[derive(Default)]
pub(super) struct Fetches {
    pending: Mutex<HashMap<Channel, Arc<PendingFetch>>>,
    /// The subscribers of these topics may have been verified and are not stored yet.
    expected: Mutex<HashMap<Channel, usize>>,
}

#[derive(Default)]
struct PendingFetch {
    /// This ping awaits its fetch. The lock is held while the ping's record changes.
    due: tokio::sync::Mutex<Option<PingId>>,
    pinged: tokio::sync::Notify,
}

/// A restart or a reload can act on one ping twice. This lets the same document be passed on once.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PingId(u64);

/// While this lives, a ping for the topic is acted on as if its subscriber were stored already.
pub(super) struct ExpectedSubscriber<'a> {
    fetches: &'a Fetches,
    channel: Channel,
}

impl Fetches {
    pub(super) fn expect(&self, topic: &Topic) -> Option<ExpectedSubscriber<'_>> {
        let Topic::Foreign(channel) = topic else {
            return None;
        };
        *self.expected.lock().entry(channel.clone()).or_default() += 1;
        Some(ExpectedSubscriber {
            fetches: self,
            channel: channel.clone(),
        })
    }
}

impl Drop for ExpectedSubscriber<'_> {
    fn drop(&mut self) {
        let mut expected = self.fetches.expected.lock();
        if let Some(count) = expected.remove(&self.channel)
            && count > 1
        {
            expected.insert(self.channel.clone(), count - 1);
        }
    }
}

pub(super) async fn take_ping(
    service: &Service,
    bearer: &Bearer,
    base: &str,
    form: &Form,
) -> Result<StatusCode, Problem> {
    let named = ["hub.url", "hub.url[]", "hub.topic"]
        .into_iter()
        .flat_map(|name| form.all(name));
    let urls: HashSet<Url> = named
        .map(web_url)
        .collect::<Result<_, _>>()
        .map_err(Problem::bad_request)?;
    if !(1..=MAX_TOPICS_IN_A_PING).contains(&urls.len()) {
        return Err(Problem::bad_request(format!(
            "name from 1 to {MAX_TOPICS_IN_A_PING} topics, each as hub.url"
        )));
    }
    let mut foreign = HashMap::new();
    for url in urls {
        match topic_at(service, base, &url) {
            // Its events are on their way already.
            Topic::Ours(_) => {}
            Topic::Foreign(channel) => {
                foreign.insert(channel, url);
            }
            Topic::Unserved => return Err(Problem::new(StatusCode::FORBIDDEN, UNSERVED)),
        }
    }
    if !foreign.is_empty() {
        let session = service.port.control().session(bearer.0.clone());
        session
            .require_action(Action::Publish, &FOREIGN.parse()?)
            .map_err(|refusal| bearer.refused(refusal))?;
    }
    let pings: Vec<_> = foreign
        .into_iter()
        .map(|(channel, url)| ping(service, channel, url, PingId(rand::random())))
        .collect();
    try_join_all(pings).await.map_err(ControlError::from)?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resumes the pings that were answered and not yet acted on, here or by a gateway that has
/// stopped.
pub(super) async fn resume(service: &Service) -> Result<(), StoreError> {
    for (channel, url, id) in service.port.records().list(&PINGS.all()).await? {
        if service.hub.fetches.pending.lock().contains_key(&channel) {
            continue;
        }
        match url.parse() {
            Ok(url) if is_subscribed(service, &channel) => ping(service, channel, url, id).await?,
            _ => service.port.records().delete(&PINGS.key(&channel)).await?,
        }
    }
    Ok(())
}

pub(super) async fn forget_unsubscribed(service: &Service) -> Result<(), StoreError> {
    let stored = service.port.records().list(&ENTRIES.all()).await?;
    for (channel, _) in &stored {
        if !is_subscribed(service, channel) {
            service.port.records().delete(&ENTRIES.key(channel)).await?;
        }
    }
    Ok(())
}

fn is_subscribed(service: &Service, channel: &Channel) -> bool {
    service.hub.fetches.expected.lock().contains_key(channel) || service.port.is_relaying(channel)
}

async fn ping(service: &Service, channel: Channel, url: Url, id: PingId) -> Result<(), StoreError> {
    if !is_subscribed(service, &channel) {
        return Ok(());
    }
    let start = || {
        let pending = Arc::<PendingFetch>::default();
        let port = service.port.clone();
        let fetching = keep_fetching(
            service.clone(),
            channel.clone(),
            url.clone(),
            Arc::clone(&pending),
        );
        // The adapter's successor fetches anew. A slow answer to this one would come after that,
        // and be older.
        tokio::spawn(async move {
            port.until_stopped(fetching).await;
        });
        pending
    };
    let pending = {
        let mut all = service.hub.fetches.pending.lock();
        Arc::clone(all.entry(channel.clone()).or_insert_with(start))
    };
    let mut due = pending.due.lock().await;
    if due.is_none() {
        let key = PINGS.key(&channel);
        let record = (channel.clone(), url.to_string(), id);
        service.port.records().put(&key, &record).await?;
        *due = Some(id);
    }
    pending.pinged.notify_one();
    Ok(())
}

/// A ping during a fetch causes one more.
async fn keep_fetching(service: Service, channel: Channel, url: Url, pending: Arc<PendingFetch>) {
    let mut last = None;
    loop {
        let _ = tokio::time::timeout(IDLE_TIMEOUT, pending.pinged.notified()).await;
        let taken = pending.due.lock().await.take();
        if let Some(ping) = taken {
            let fetched = fetch_with_retries(&service, &channel, &url, ping).await;
            let due = pending.due.lock().await;
            if due.is_none() {
                // If this fails, it is fetched once more.
                let _ = service.port.records().delete(&PINGS.key(&channel)).await;
            }
            drop(due);
            if fetched == last {
                sleep(MIN_FETCH_INTERVAL).await;
            }
            last = fetched;
            continue;
        }
        let mut all = service.hub.fetches.pending.lock();
        // The other holder is the map, so no ping is under way.
        if Arc::strong_count(&pending) == 2 && pending.due.try_lock().is_ok_and(|due| due.is_none())
        {
            all.remove(&channel);
            return;
        }
    }
}

/// Returns the digest of the document, or `None` if it gave up.
async fn fetch_with_retries(
    service: &Service,
    channel: &Channel,
    url: &Url,
    ping: PingId,
) -> Option<Digest> {
    let mut backoff = RETRY;
    for left in (0..TRIES).rev() {
        let error = match fetch(service, channel, url, ping).await {
            Ok(digest) => return Some(digest),
            Err(error) => error,
        };
        match error.retry_after() {
            Some(wait) if left > 0 => sleep(backoff.next_wait().max(wait)).await,
            _ => {
                let host = url.host_str().unwrap_or_default();
                service.port.report_gap(
                    None,
                    &format!("a topic at {host} was not passed on: {error}"),
                );
                break;
            }
        }
    }
    None
}

#[derive(Debug, thiserror::Error)]
enum FetchError {
    #[error(transparent)]
    Request(#[from] RequestError),
    /// The server's status says that a later request may succeed.
    #[error("{reason}")]
    Busy { wait: Duration, reason: String },
    #[error("it answered {0}")]
    Status(StatusCode),
    #[error(transparent)]
    Document(#[from] DocumentError),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl FetchError {
    /// Returns the least time to wait before another try, or `None` if that could not help.
    fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Busy { wait, .. } => Some(*wait),
            Self::Request(RequestError::Unreachable(_))
            | Self::Document(DocumentError::Stopping)
            | Self::Store(_) => Some(Duration::ZERO),
            Self::Refused(refusal) if refusal.is_retryable() => Some(Duration::ZERO),
            _ => None,
        }
    }
}

async fn fetch(
    service: &Service,
    channel: &Channel,
    url: &Url,
    ping: PingId,
) -> Result<Digest, FetchError> {
    let client = service.client.following(Redirects::All);
    let answer = client
        .send(
            Method::GET,
            url.clone(),
            HeaderMap::new(),
            Vec::new(),
            MAX_DOCUMENT_BYTES,
        )
        .await?;
    if answer.status != StatusCode::OK {
        return Err(match outcome_of(Ok(&answer)) {
            Outcome::Retry(reason) => FetchError::Busy {
                wait: Duration::ZERO,
                reason,
            },
            Outcome::RetryAfter(wait, reason) => FetchError::Busy { wait, reason },
            _ => FetchError::Status(answer.status),
        });
    }
    let media_type = answer
        .header("content-type")
        .unwrap_or("application/octet-stream")
        .to_owned();
    let mut bytes = answer.body?;
    if media_type.contains("xml") || media_type.contains("json") {
        bytes = document::run_blocking(move || document::inflate(bytes)).await??;
    }
    let whole = Payload { media_type, bytes };
    // Where a redirect led is known to be the same. What a feed says of itself is not.
    let target = match foreign_topic_at(service, &answer.url) {
        Topic::Foreign(target) if target != *channel && is_subscribed(service, &target) => {
            Some(target)
        }
        _ => None,
    };
    let digest = Digest::of(&[&whole.bytes]);
    let id = Digest::of(&[&ping.0.to_be_bytes(), digest.as_bytes()]);
    for channel in [channel.clone()].into_iter().chain(target) {
        store(service, &channel, whole.clone(), id).await?;
    }
    Ok(digest)
}

async fn store(
    service: &Service,
    channel: &Channel,
    mut document: Payload,
    id: Digest,
) -> Result<(), FetchError> {
    let port = &service.port;
    let key = ENTRIES.key(channel);
    let mut entries = None;
    if service.settings.only_new_entries {
        let known = port.records().get(&key).await?;
        let whole = document.bytes.clone();
        let known = known.map(|(_, known)| known).unwrap_or_default();
        if let Ok(Some(news)) =
            document::run_blocking(move || document::without(&whole, &known)).await
        {
            let Some(bytes) = news.feed else {
                return Ok(());
            };
            document.bytes = bytes;
            entries = Some(news.entries);
        }
    }
    port.relay(channel, document, id).await?;
    if let Some(entries) = entries {
        port.records()
            .put(&key, &(channel.clone(), entries))
            .await?;
    }
    Ok(())
}

fn record_name(channel: &Channel) -> String {
    channel
        .segments()
        .next_back()
        .unwrap_or_default()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::assert_golden;

    use super::*;

    #[test]
    fn records_keep_their_stored_form() {
        assert_eq!(
            PINGS.key(&"websub/8354".parse().unwrap()).as_str(),
            "ping/8354"
        );
        assert_eq!(
            ENTRIES.key(&"websub/8354".parse().unwrap()).as_str(),
            "entries/8354"
        );
        assert_golden("pings", &PINGS);
        assert_golden("entries", &ENTRIES);
    }
}
