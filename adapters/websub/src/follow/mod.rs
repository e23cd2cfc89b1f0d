//! Inward links: following a feed, by its hub and by polling.

mod bookmark;
mod callback;
mod error;
mod history;
mod intake;
mod news;
mod polling;
mod schedule;
mod settings;
mod subscribe;

use std::time::Duration;

use axum::http::header::AUTHORIZATION;
use axum::http::{HeaderMap, HeaderName};
use jiff::Timestamp;
use tokio::sync::{Mutex, MutexGuard, Notify};
use url::Url;
use windrose_core::log::SigningKey;
use windrose_core::log::store::StoreError;
use windrose_core::model::Digest;
use windrose_core::monitoring::LegHealth;
use windrose_core::runtime::StartError;

use self::bookmark::Bookmark;
pub(crate) use self::callback::{receive, verify};
use self::intake::publish_waiting;
use self::polling::poll;
pub use self::settings::LinkSettings;
use crate::{Remote, Shared};

/// A hub may have called another gateway.
const CLUSTER_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// A link that follows one feed.
///
/// Its own task polls, while the hub's requests arrive on others. They take turns by the bookmark's
/// lock. Entries are published before the bookmark that lists them is saved, so a crash can only
/// offer them twice.
pub(crate) struct Follower {
    remote: Remote,
    settings: LinkSettings,
    /// The token is read again when the server refuses it.
    authorization: parking_lot::Mutex<Option<String>>,
    /// A mark by this key ends each callback's URL, so that nobody can guess them.
    signing_key: SigningKey,
    /// This lock is never held during a request to a peer, whose answer may wait for our answer to
    /// its own.
    bookmark: Mutex<Bookmark>,
    /// This is the digest of the bookmark as this gateway last saw it in the store.
    stored: parking_lot::Mutex<Option<Digest>>,
    rescheduled: Notify,
}

impl Follower {
    pub(crate) async fn open(
        shared: &Shared,
        remote: Remote,
        settings: LinkSettings,
    ) -> Result<Self, StartError> {
        let authorization = settings.authorization().await?.into();
        let signing_key = shared
            .signing_key
            .derive(&remote.leg.id().to_string(), remote.url.as_str());
        let bookmark = Mutex::new(shared.port.bookmark(&remote.leg).await?.unwrap_or_default());
        Ok(Self {
            remote,
            settings,
            authorization,
            signing_key,
            bookmark,
            stored: Default::default(),
            rescheduled: Notify::new(),
        })
    }

    pub(crate) async fn run(&self, shared: &Shared) {
        self.notice_new_settings(shared).await;
        let mut rules_changed = shared.port.readership_changes();
        loop {
            let due = self.bookmark(shared).await.schedule.next();
            if let Ok(wait) = Duration::try_from(due.duration_since(Timestamp::now())) {
                let wait = if shared.port.control().is_clustered() {
                    wait.min(CLUSTER_CHECK_INTERVAL)
                } else {
                    wait
                };
                tokio::select! {
                    _ = tokio::time::timeout(wait, self.rescheduled.notified()) => {}
                    Ok(()) = rules_changed.changed() => self.retry_waiting(shared).await,
                }
                continue;
            }
            let result = poll(self, shared).await;
            let mut bookmark = self.bookmark(shared).await;
            let now = Timestamp::now();
            let every = self.settings.poll_every;
            let published = publish_waiting(self, shared, &mut bookmark).await;
            match &result {
                Ok(()) => bookmark.schedule.polled(now, every),
                Err(error) => bookmark.schedule.failed(now, every, error.retry_after()),
            }
            if let Err(error) = &result
                && error.retry_after().is_some()
            {
                // If this fails, the worst is one early poll after a restart.
                let _ = self.save(shared, &bookmark).await;
            }
            let health = match result.and(published) {
                Ok(()) => LegHealth::Up,
                Err(error) => LegHealth::Down(error.to_string()),
            };
            shared.port.set_health(&self.remote.leg, &health);
        }
    }

    /// Returns the prefix of the tokens in this link's callback URLs.
    fn callback_prefix(&self) -> String {
        format!("{:016x}", self.signing_key.mark_parts(&[]).short())
    }

    /// The token goes only to where the operator pointed the link.
    fn headers_for(&self, url: &Url, others: Vec<(HeaderName, Option<&str>)>) -> HeaderMap {
        let authorization = self.authorization.lock();
        let token = if url.origin() == self.remote.url.origin() {
            authorization.as_deref()
        } else {
            None
        };
        others
            .into_iter()
            .chain([(AUTHORIZATION, token)])
            .filter_map(|(name, value)| Some((name, value?.try_into().ok()?)))
            .collect()
    }

    async fn retry_waiting(&self, shared: &Shared) {
        let mut bookmark = self.bookmark(shared).await;
        if !bookmark.waiting.is_empty() {
            bookmark.schedule.poll_soon(Timestamp::now());
        }
    }

    async fn notice_new_settings(&self, shared: &Shared) {
        let LinkSettings {
            hub,
            topic,
            secret_over_http,
            ..
        } = &self.settings;
        let all = serde_json::json!([
            hub,
            topic,
            secret_over_http,
            *self.authorization.lock(),
            shared.public_url
        ])
        .to_string();
        let digest = self.signing_key.mark_parts(&[all.as_bytes()]);
        let mut bookmark = self.bookmark(shared).await;
        if bookmark.settings != Some(digest) {
            bookmark.settings = Some(digest);
            bookmark.schedule.discover_at_once();
        }
    }

    /// Locks the bookmark, and takes in what another gateway has saved since. If two overlap,
    /// entries are offered twice and stored once.
    async fn bookmark(&self, shared: &Shared) -> MutexGuard<'_, Bookmark> {
        let mut ours = self.bookmark.lock().await;
        if shared.port.control().is_clustered()
            && let Ok(Some(theirs)) = shared.port.bookmark(&self.remote.leg).await
            && self.note_stored(&theirs)
        {
            *ours = theirs;
        }
        ours
    }

    /// Tells whether that is news.
    fn note_stored(&self, bookmark: &Bookmark) -> bool {
        let digest = serde_json::to_vec(bookmark)
            .ok()
            .map(|written| Digest::of(&[&written]));
        let earlier = std::mem::replace(&mut *self.stored.lock(), digest);
        earlier != digest
    }

    async fn save(&self, shared: &Shared, bookmark: &Bookmark) -> Result<(), StoreError> {
        self.note_stored(bookmark);
        shared.port.set_bookmark(&self.remote.leg, bookmark).await
    }
}
