//! Inward links: following a feed, by its hub and by polling.

mod callback;
mod history;
mod intake;
mod polling;
mod schedule;

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, MutexGuard, Notify};
use windrose_core::ingest::Inbound;
use windrose_core::log::SigningKey;
use windrose_core::model::{Digest, SettingError};
use windrose_core::monitoring::LegHealth;
use windrose_core::runtime::{Secret, SecretSource, StartError};

pub(crate) use self::callback::{CALLBACKS, receive, verify};
use self::history::History;
use self::polling::Source;
use self::schedule::Schedule;
use crate::{Remote, Shared, web_url};

/// A hub may have called another gateway.
const LOOK_FOR_OTHERS: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LinkSettings {
    hub: Option<String>,
    topic: Option<String>,
    #[serde(deserialize_with = "windrose_http::time_setting")]
    #[schemars(with = "String")]
    poll_every: Duration,
    secret_over_http: bool,
    token: Option<Secret>,
    token_file: Option<PathBuf>,
}

impl Default for LinkSettings {
    fn default() -> Self {
        Self {
            hub: None,
            topic: None,
            poll_every: Duration::from_secs(900),
            secret_over_http: false,
            token: None,
            token_file: None,
        }
    }
}

impl LinkSettings {
    pub(crate) fn check(&self) -> Result<(), SettingError> {
        for (key, url) in [("hub", &self.hub), ("topic", &self.topic)] {
            url.as_deref().map(web_url).transpose().map_err(|why| SettingError::new(key, why))?;
        }
        self.token().map(drop)
    }

    pub(crate) async fn authorization(&self) -> Result<Option<String>, StartError> {
        let Some(source) = self.token().ok().flatten() else { return Ok(None) };
        Ok(Some(format!("Bearer {}", source.read().await?.expose())))
    }

    fn token(&self) -> Result<Option<SecretSource>, SettingError> {
        SecretSource::choose("token", self.token.clone(), self.token_file.clone())
    }
}

/// One subscription at a hub. The serde form is the stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Terms {
    hub: String,
    topic: String,
    callback: String,
    secret: Option<String>,
}

/// The serde form is the stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Bookmark {
    /// Absent until the first fetch, which is not news.
    source: Option<Source>,
    #[serde(flatten)]
    history: History,
    /// News that no rule lets the link publish yet, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting: Vec<Inbound>,
    held: Option<Terms>,
    asked: Option<Terms>,
    schedule: Schedule,
    /// Of the settings that the schedule was made under.
    settings: Option<Digest>,
}

pub(crate) struct Follower {
    remote: Remote,
    settings: LinkSettings,
    /// Read again when the server refuses it.
    authorization: parking_lot::Mutex<Option<String>>,
    /// Ends its callbacks' URLs, so that nobody can guess them.
    signing_key: SigningKey,
    /// Never held during a request to a peer, whose answer may wait for our answer to its own.
    bookmark: Mutex<Bookmark>,
    /// The bookmark as this gateway last saw it in the store.
    stored: parking_lot::Mutex<Option<Digest>>,
    rescheduled: Notify,
}

impl Follower {
    pub(crate) async fn open(shared: &Shared, remote: Remote, settings: LinkSettings) -> Result<Self, StartError> {
        let authorization = settings.authorization().await?.into();
        let signing_key = shared.signing_key.derive(&remote.leg.id().to_string(), remote.url.as_str());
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
            let wait = Duration::try_from(self.bookmark(shared).await.schedule.next().duration_since(Timestamp::now()));
            if let Ok(wait) = wait {
                let wait = if shared.port.control().is_clustered() { wait.min(LOOK_FOR_OTHERS) } else { wait };
                tokio::select! {
                    _ = tokio::time::timeout(wait, self.rescheduled.notified()) => {}
                    Ok(()) = rules_changed.changed() => self.retry_waiting(shared).await,
                }
                continue;
            }
            let result = self.poll(shared).await;
            let (mut bookmark, now, every) = (self.bookmark(shared).await, Timestamp::now(), self.settings.poll_every);
            let published = self.publish_waiting(shared, &mut bookmark).await;
            match &result {
                Ok(()) => bookmark.schedule.polled(now, every),
                Err(trouble) => bookmark.schedule.failed(now, every, trouble.retry_after),
            }
            if result.as_ref().is_err_and(|trouble| trouble.retry_after.is_some()) {
                drop(self.save(shared, &bookmark).await);
            }
            let health = result.map_err(|trouble| trouble.why).and(published);
            shared.port.set_health(&self.remote.leg, &health.map_or_else(LegHealth::Down, |()| LegHealth::Up));
        }
    }

    async fn retry_waiting(&self, shared: &Shared) {
        let mut bookmark = self.bookmark(shared).await;
        if !bookmark.waiting.is_empty() {
            bookmark.schedule.poll_soon(Timestamp::now());
        }
    }

    async fn notice_new_settings(&self, shared: &Shared) {
        let LinkSettings { hub, topic, secret_over_http, .. } = &self.settings;
        let all = serde_json::json!([hub, topic, secret_over_http, *self.authorization.lock(), shared.public_url])
            .to_string();
        let (digest, mut bookmark) = (self.signing_key.mark_parts(&[all.as_bytes()]), self.bookmark(shared).await);
        if bookmark.settings.replace(digest) != Some(digest) {
            bookmark.schedule.discover_at_once();
        }
    }

    /// With what another gateway has saved since. If two overlap, entries are offered twice and stored once.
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
        let digest = serde_json::to_vec(bookmark).ok().map(|written| Digest::of(&[&written]));
        std::mem::replace(&mut *self.stored.lock(), digest) != digest
    }

    async fn save(&self, shared: &Shared, bookmark: &Bookmark) -> Result<(), String> {
        self.note_stored(bookmark);
        shared.port.set_bookmark(&self.remote.leg, bookmark).await.map_err(|error| error.to_string())
    }
}
