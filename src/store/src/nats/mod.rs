//! The store of several gateways: a replicated stream and a key-value bucket of NATS JetStream.

mod appender;
mod barrier;
mod blobs;
mod bucket;
mod connect;
mod failover;
mod feed;
mod format;
mod heartbeat;
mod index;
mod jetstream;
mod liveness;
mod log;
mod messages;
mod outgoing;
mod own_writes;
mod reserve;
mod round;
mod search;
mod sender;
mod sizes;
mod undecodable;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, ready, try_join, try_join_all};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use windrose_core::log::store::{
    Appended, Batch, BlobStore, Expect, Extent, Lookup, Observer, Page, Record, Shared, Span,
    Store, StoreError, StoreFuture, TailCache, Usage,
};
use windrose_core::model::{Channel, Cursor, Digest, Entry, IndexKey, Scope};

use self::appender::Appender;
use self::blobs::Blobs;
use self::bucket::{Bucket, OWN};
pub use self::connect::{NatsError, NatsSettings};
use self::format::{Numbering, VERSION};
use self::heartbeat::Heartbeat;
use self::index::Index;
use self::liveness::{Liveness, Mode, STALE_AFTER};
use self::log::Log;
use self::reserve::Reserve;
use crate::Existing;
use crate::copy::Import;

/// A [`Store`] that gateways share.
pub struct Nats {
    log: Arc<Log>,
    bucket: Arc<Bucket>,
    blobs: Blobs,
    appender: Appender,
    estimates: Arc<sizes::Estimates>,
    /// It asks the heartbeat to end.
    leaving: mpsc::Sender<oneshot::Sender<()>>,
    _tasks: JoinSet<()>,
}

const TIDY_EVERY: Duration = Duration::from_secs(60);
/// What the record of the numbering holds while a copy is under way.
const HALF_COPIED: &[u8] = b"null";

impl Nats {
    /// Makes the streams if they are not there, and brings them to the current format.
    pub async fn open(settings: &NatsSettings) -> Result<Self, NatsError> {
        Self::open_whole(settings, Mode::ReadWrite).await
    }

    /// Opens a store to copy from. The streams stay in the format that they have.
    pub async fn open_read_only(settings: &NatsSettings) -> Result<Self, NatsError> {
        Self::open_whole(settings, Mode::ReadOnly).await
    }

    /// Opens an empty store for [`crate::copy`] to fill. No gateway can use the cluster until the
    /// copy has finished, and the returned value is fit only for the copy.
    pub async fn open_empty(
        settings: &NatsSettings,
        existing: Existing,
    ) -> Result<Self, NatsError> {
        let (mut store, is_whole) = Self::open_as_it_is(settings, Mode::ReadWrite).await?;
        store.require_unused().await?;
        if !is_whole || !store.is_empty() {
            if existing == Existing::Refuse {
                return Err(NatsError::Occupied);
            }
            drop(store);
            settings.connect().await?.delete().await?;
            store = Self::open_as_it_is(settings, Mode::ReadWrite).await?.0;
        }
        store.mark_half_copied().await?;
        Ok(store)
    }

    /// Returns all records, even if a copy or a restore was cut short.
    pub async fn records_in(settings: &NatsSettings) -> Result<Vec<Record>, NatsError> {
        match Self::open_as_it_is(settings, Mode::ReadOnly).await {
            Ok((store, _)) => Ok(store.bucket.list("", "", usize::MAX)),
            Err(NatsError::NoStore) => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }

    /// Like [`Self::open_empty`], but the records stay for the caller to replace. They alone show
    /// what has ended, so a restore that is cut short must still find them.
    pub async fn open_without_events(settings: &NatsSettings) -> Result<Self, NatsError> {
        let (store, _) = Self::open_as_it_is(settings, Mode::ReadWrite).await?;
        store.require_unused().await?;
        store.mark_half_copied().await?;
        messages::forget_replacements(&store.bucket).await?;
        drop(store);
        settings.connect().await?.delete_events().await?;
        let (store, _) = Self::open_as_it_is(settings, Mode::ReadWrite).await?;
        Ok(store)
    }

    /// Waits until the cluster has forgotten what it had acknowledged. Only a fresh start agrees
    /// with it again.
    pub async fn lost(&self) -> NatsError {
        let mut is_lost = self.bucket.liveness.is_lost.subscribe();
        let _ = is_lost.wait_for(|is_lost| *is_lost).await;
        NatsError::WentBack
    }

    pub fn is_empty(&self) -> bool {
        *self.head().borrow() == Cursor::START && self.bucket.list("", "", 1).is_empty()
    }

    pub async fn require_unused(&self) -> Result<(), NatsError> {
        if heartbeat::of_live_gateways(&self.bucket).await?.is_empty() {
            Ok(())
        } else {
            Err(NatsError::InUse)
        }
    }

    async fn mark_half_copied(&self) -> Result<(), StoreError> {
        self.bucket
            .swap(&numbering_key(), Expect::Anything, Some(HALF_COPIED))
            .await?;
        Ok(())
    }

    async fn open_whole(settings: &NatsSettings, mode: Mode) -> Result<Self, NatsError> {
        let (store, is_whole) = Self::open_as_it_is(settings, mode).await?;
        if is_whole {
            Ok(store)
        } else {
            Err(NatsError::HalfCopied)
        }
    }

    /// Returns the store, and whether it is whole: it is not if a copy into it was cut short.
    async fn open_as_it_is(settings: &NatsSettings, mode: Mode) -> Result<(Self, bool), NatsError> {
        let streams = settings.connect().await?;
        if mode == Mode::ReadOnly && streams.are_missing().await {
            return Err(NatsError::NoStore);
        }
        let format = streams.create(settings.replicas).await?;
        let bucket = Bucket::new(streams.bucket.clone(), Liveness::new(mode));
        let mut tasks = JoinSet::new();
        let follow_records = bucket
            .feed
            .open(bucket.stream.clone(), Arc::clone(&bucket))
            .await?;
        tasks.spawn(follow_records);
        let (leaving, asked_to_leave) = mpsc::channel(1);
        if mode == Mode::ReadWrite {
            if format < VERSION {
                upgrade::from_format_1(&streams, &bucket).await?;
            }
            streams.create_those_of_format_2(settings.replicas).await?;
            let counted = [
                streams.log.clone(),
                streams.index.clone(),
                streams.files.clone(),
            ];
            let reserve = Reserve::new(streams.reserve, counted, Arc::clone(&bucket));
            tasks.spawn(reserve.keep());
            let mut heartbeat = Heartbeat::new(Arc::clone(&bucket));
            tasks.spawn(barrier::answer_others(Arc::clone(&bucket), heartbeat.gateway()).await?);
            heartbeat.beat().await?;
            tasks.spawn(heartbeat.run(asked_to_leave));
            tasks.spawn(failover::keep_connected(Arc::clone(&bucket)));
            tasks.spawn(keep_tidy(Arc::clone(&bucket)));
        }

        let numbering = match bucket.get(&numbering_key()) {
            Some(record) => serde_json::from_slice(&record.value).ok(),
            None => Some(Numbering::default()),
        };
        let log = Log::new(
            streams.log,
            Index {
                stream: streams.index,
            },
            numbering.unwrap_or_default(),
            Arc::clone(&bucket),
        );
        let follow_events = log.feed.open(log.stream.clone(), Arc::clone(&log)).await?;
        tasks.spawn(follow_events);
        let (appender, sending) = Appender::open(Arc::clone(&log)).await?;
        tasks.spawn(sending);
        let store = Self {
            blobs: Blobs::new(streams.files, Arc::clone(&bucket)),
            log,
            bucket,
            appender,
            estimates: Arc::default(),
            leaving,
            _tasks: tasks,
        };
        Ok((store, numbering.is_some()))
    }

    fn with_log<T, F: Future<Output = Result<T, StoreError>> + Send + 'static>(
        &self,
        ask: impl FnOnce(Arc<Log>) -> F,
    ) -> StoreFuture<T> {
        ask(Arc::clone(&self.log)).boxed()
    }
}

async fn keep_tidy(bucket: Arc<Bucket>) {
    loop {
        tokio::time::sleep(TIDY_EVERY).await;
        heartbeat::delete_silent(&bucket).await;
        bucket.purge_old_deletions().await;
    }
}

fn numbering_key() -> String {
    format!("{OWN}numbering")
}

impl Store for Nats {
    fn append(&self, batch: Batch) -> Result<StoreFuture<Appended>, StoreError> {
        self.bucket.undecodable.require_none()?;
        if !batch.events.is_empty() && reserve::is_full(&self.bucket) {
            return Err(StoreError::Full);
        }
        self.appender.append(batch, None)
    }

    fn head(&self) -> watch::Receiver<Cursor> {
        self.log.head()
    }

    fn tail(&self) -> &TailCache {
        &self.log.tail
    }

    fn read(&self, scopes: Arc<[Scope]>, after: Cursor, limit: usize) -> StoreFuture<Page> {
        self.with_log(async move |log| log.read(&scopes, after, limit).await)
    }

    fn newest(&self, scope: Scope, through: Cursor, limit: usize) -> StoreFuture<Vec<Entry>> {
        self.with_log(async move |log| log.newest(&scope, through, limit).await)
    }

    fn newest_by_channel(
        &self,
        top: Channel,
        after: Option<Channel>,
        limit: usize,
    ) -> StoreFuture<Vec<Entry>> {
        self.with_log(async move |log| log.newest_by_channel(top, after, limit).await)
    }

    fn find(&self, wanted: Lookup) -> StoreFuture<Option<Entry>> {
        self.with_log(async move |log| search::find(&log, wanted).await)
    }

    fn indexed(&self, key: IndexKey, limit: usize) -> StoreFuture<Vec<Cursor>> {
        self.with_log(async move |log| search::indexed(&log, key, limit).await)
    }

    fn is_indexed(&self, key: IndexKey) -> StoreFuture<bool> {
        self.with_log(async move |log| search::is_indexed(&log, key).await)
    }

    fn blobs(&self) -> Arc<dyn BlobStore> {
        Arc::new(self.blobs.clone())
    }

    fn trim(&self, spans: Vec<Span>) -> StoreFuture<()> {
        self.with_log(async move |log| log.trim(spans).await)
    }

    fn erase(&self, channel: Channel, cursor: Cursor) -> StoreFuture<()> {
        self.with_log(async move |log| log.erase(&channel, cursor).await)
    }

    fn usage(&self) -> StoreFuture<Usage> {
        let blobs = self.blobs.clone();
        let bucket = Arc::clone(&self.bucket);
        self.with_log(async move |log| {
            bucket.require_current()?;
            let counted = [&log.stream, &log.index.stream, blobs.stream()];
            let in_use = reserve::bytes_in_use(counted, &bucket).await?;
            Ok(Usage {
                is_full: reserve::is_full(&bucket),
                damaged_events: log.damaged.count(),
                ..in_use
            })
        })
    }

    fn channel_sizes(&self) -> StoreFuture<Vec<(Channel, u64)>> {
        let last = Arc::clone(&self.estimates);
        self.with_log(async move |log| sizes::of_channels(&log, &last).await)
    }

    fn record(&self, key: String) -> StoreFuture<Option<Record>> {
        let current = self.bucket.require_current();
        let record = current.map(|()| self.bucket.get(&key));
        ready(record).boxed()
    }

    fn records_after(
        &self,
        prefix: String,
        after: String,
        limit: usize,
    ) -> StoreFuture<Vec<Record>> {
        let current = self.bucket.require_current();
        let records = current.map(|()| self.bucket.list(&prefix, &after, limit));
        ready(records).boxed()
    }

    fn swap(&self, key: String, expected: Expect, value: Option<Vec<u8>>) -> StoreFuture<bool> {
        let bucket = Arc::clone(&self.bucket);
        async move {
            bucket.require_current()?;
            bucket.swap(&key, expected, value.as_deref()).await
        }
        .boxed()
    }

    fn shared(&self) -> Option<&dyn Shared> {
        Some(self)
    }
}

impl Shared for Nats {
    fn watch(&self, observer: Observer) {
        self.bucket.watch(observer);
    }

    fn report_if_replaced(&self, key: &str, value: Option<&[u8]>) {
        self.bucket.report_if_replaced(key, value);
    }

    fn catch_up(&self, extent: Extent) -> StoreFuture<()> {
        let bucket = Arc::clone(&self.bucket);
        self.with_log(async move |log| {
            bucket.require_current()?;
            let records = bucket.feed.catch_up(STALE_AFTER);
            match extent {
                Extent::Records => records.await,
                Extent::RecordsAndEvents => {
                    try_join(records, log.feed.catch_up(STALE_AFTER)).await?;
                    Ok(())
                }
            }
        })
    }

    fn await_others(&self) -> BoxFuture<'static, ()> {
        let bucket = Arc::clone(&self.bucket);
        async move { barrier::await_others(&bucket).await }.boxed()
    }

    fn leave(&self) -> BoxFuture<'static, ()> {
        let (has_left, left) = oneshot::channel();
        let _ = self.leaving.try_send(has_left);
        left.map(drop).boxed()
    }

    fn require_current(&self) -> Result<(), StoreError> {
        self.bucket.require_current()
    }

    fn age_of(&self, key: &str) -> Option<Duration> {
        self.bucket.age_of(key)
    }
}

impl Import for Nats {
    fn put_events(&self, entries: Vec<Entry>) -> StoreFuture<()> {
        let is_next = |one: &Entry, next: &Entry| {
            one.event.channel == next.event.channel && one.cursor == next.cursor.just_before()
        };
        let append = |run: &[Entry]| {
            let events = run.iter().map(|entry| Arc::clone(&entry.event)).collect();
            let last = run.last().map(|entry| entry.cursor);
            // A dedupe key lets the batch be sent again.
            let dedupe = last.map(|last| Digest::of(&[b"import", &last.position().to_be_bytes()]));
            let batch = Batch {
                events,
                dedupe,
                fingerprint: None,
            };
            self.appender.append(batch, last)
        };
        let is_small = |entry: &Entry| entry.event.content.size() < 4096;
        let runs = entries
            .chunk_by(|one, next| is_next(one, next) && is_small(one) && is_small(next))
            .flat_map(|run| run.chunks(32));
        let answers: Result<Vec<_>, _> = runs.map(append).collect();
        async move {
            try_join_all(answers?).await?;
            Ok(())
        }
        .boxed()
    }

    fn finish(&self, head: Cursor) -> StoreFuture<()> {
        let bucket = Arc::clone(&self.bucket);
        self.with_log(async move |log| {
            let imported = log.stream.info().await?.state.last_seq;
            let numbering = Numbering {
                imported,
                base: head,
            };
            let value = serde_json::json!(numbering).to_string();
            bucket
                .swap(&numbering_key(), Expect::Anything, Some(value.as_bytes()))
                .await?;
            Ok(())
        })
    }
}
