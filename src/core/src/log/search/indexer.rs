//! The task that keeps the index in step with the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::{OptionFuture, join};
use tokio::time::{Instant, sleep, timeout};

use super::handle::{RoundError, Search};
use super::index::{IndexError, Removal, SearchIndex};
use super::reading::{Batch, read_batch};
use super::terms;
use super::trimming::Trimming;
use crate::log::handle::Log;
use crate::log::policy_store::PolicyStore;
use crate::log::store::StoreError;
use crate::log::stored::tables::RESTORE_GAP;
use crate::model::{Cursor, Digest};
use crate::runtime::Backoff;

/// New messages are gathered for this long, unless somebody searches. No step of a round goes on for longer.
const ROUND: Duration = Duration::from_secs(1);

/// With more entries a second than this, posts need the processor, and the index falls behind.
const BUSY_RATE: f64 = 5000.0;

const BATCH: usize = 8000;
const BATCH_WHILE_BUSY: usize = 1000;

struct Indexer<'a> {
    search: &'a Search,
    log: &'a Log,
    policy: &'a Arc<PolicyStore>,
    trimming: Trimming,
    /// When the log's rate was last measured, and its count of entries then.
    measured: (Instant, u64),
    is_busy: bool,
    /// When the index was last told its position.
    saved: Instant,
    has_room: bool,
}

/// Never returns.
pub(crate) async fn keep_indexed(
    search: &Search,
    index: Box<dyn SearchIndex>,
    log: &Log,
    policy: &Arc<PolicyStore>,
) {
    search.install(index).await;
    let mut indexer = Indexer {
        search,
        log,
        policy,
        trimming: Trimming::new(Instant::now()),
        measured: (Instant::now(), log.count_announced()),
        is_busy: false,
        saved: Instant::now(),
        has_room: true,
    };
    // A disk that keeps failing must not be kept busy with rebuilding.
    let mut backoff = Backoff::new(ROUND / 4, Duration::from_secs(60));
    loop {
        match indexer.round().await {
            Ok(true) if !indexer.is_busy => {}
            Ok(_) => {
                backoff.reset();
                let _ = timeout(ROUND, search.wanted.notified()).await;
            }
            // The store has logged its own trouble.
            Err(RoundError::Store(_)) => sleep(ROUND).await,
            Err(RoundError::Index(_)) => sleep(backoff.next_wait()).await,
        }
    }
}

impl Indexer<'_> {
    /// Tells whether work is left.
    async fn round(&mut self) -> Result<bool, RoundError> {
        let position = self.open().await?;
        self.measure_rate();
        let is_behind = self.catch_up(position).await?;
        self.remove_unannounced().await?;
        let has_more_expired = self.remove_expired().await?;
        let until = Instant::now() + ROUND;
        let trimmed = self.trimming.run(self.search, self.log, self.policy, until);
        let has_more_trimmed = trimmed.await;
        self.search.with(|index| index.erase_removed()).await?;
        Ok(has_more_trimmed? || has_more_expired || is_behind)
    }

    /// Gives the index's position, after resetting one that is damaged or was built from another log.
    async fn open(&mut self) -> Result<Cursor, RoundError> {
        let search = self.search;
        let is_damaged = search.is_damaged.load(Ordering::Relaxed);
        if !is_damaged && let Some(position) = *search.position.borrow() {
            return Ok(position);
        }
        search.position.send_replace(None);
        // A new index gives its series other ids.
        self.trimming = Trimming::new(Instant::now());
        let source = self.source().await?;
        let head = self.log.head();
        let opening = search.with(move |index| {
            if !is_damaged && let Some(position) = index.position(source)?.filter(|it| *it <= head)
            {
                return Ok(position);
            }
            index.reset(source)?;
            Ok(Cursor::START)
        });
        let position = opening.await?;
        if is_damaged {
            search.is_damaged.store(false, Ordering::Relaxed);
        }
        search.position.send_replace(Some(position));
        Ok(position)
    }

    /// It differs for another site, after a restore, and after a move to or from a cluster.
    async fn source(&self) -> Result<Digest, StoreError> {
        let log = self.log;
        let restored = log.store.record(RESTORE_GAP.only().as_str().into()).await?;
        Ok(Digest::of(&[
            &[terms::VERSION, log.is_alone().into()],
            log.gateway.to_string().as_bytes(),
            &restored.map(|record| record.value).unwrap_or_default(),
        ]))
    }

    fn measure_rate(&mut self) {
        let (since, earlier) = self.measured;
        if since.elapsed() >= ROUND / 2 {
            let count = self.log.count_announced();
            self.is_busy = (count - earlier) as f64 > BUSY_RATE * since.elapsed().as_secs_f64();
            self.measured = (Instant::now(), count);
        }
    }

    /// Reads each batch while the one before it is written. Tells whether it has stopped short.
    async fn catch_up(&mut self, position: Cursor) -> Result<bool, RoundError> {
        let log = self.log;
        let head = log.head();
        if position >= head || !self.check_room().await? {
            return Ok(false);
        }
        let (limit, until) = if self.is_busy {
            (BATCH_WHILE_BUSY, Instant::now())
        } else {
            (BATCH, Instant::now() + ROUND)
        };
        let mut batch = read_batch(log, position, limit).await?;
        loop {
            let through = batch.through;
            let goes_on = through < head && Instant::now() < until;
            let reading = OptionFuture::from(goes_on.then(|| read_batch(log, through, limit)));
            let (written, next) = join(self.write(batch), reading).await;
            written?;
            match next {
                Some(next) => batch = next?,
                None => return Ok(through < head),
            }
        }
    }

    async fn check_room(&mut self) -> Result<bool, IndexError> {
        let has_room = self.search.with(|index| Ok(index.has_room())).await?;
        if self.has_room && !has_room {
            tracing::warn!(
                "the disk is nearly full, so the search index falls behind; free some space"
            );
        }
        self.has_room = has_room;
        Ok(has_room)
    }

    async fn write(&mut self, batch: Batch) -> Result<(), IndexError> {
        let Batch {
            removals,
            mut documents,
            through,
        } = batch;
        // Every read is noted in the log, and passing such notes is not worth a write each.
        if !(removals.is_empty() && documents.is_empty()) || self.saved.elapsed() >= ROUND {
            let policy = Arc::clone(self.policy);
            let writing = self.search.with(move |index| {
                // A message that was deleted after it was read has had its removal already.
                let state = policy.read();
                documents.retain(|document| state.erasures.get(document.message).is_none());
                drop(state);
                index.remove(&removals)?;
                index.add(&documents, through)
            });
            writing.await?;
            self.saved = Instant::now();
        }
        self.search.position.send_replace(Some(through));
        Ok(())
    }

    /// A full store takes no entry that would tell this gateway of another's deletion.
    async fn remove_unannounced(&self) -> Result<(), IndexError> {
        let removals: Vec<Removal> = {
            let state = self.policy.read();
            let erased = state.erasures.unfinished().filter(|it| it.is_erased);
            erased
                .map(|erasure| Removal {
                    position: erasure.cursor,
                    message: erasure.message,
                })
                .collect()
        };
        if removals.is_empty() {
            return Ok(());
        }
        self.search.with(move |index| index.remove(&removals)).await
    }

    /// Tells whether there may be more.
    async fn remove_expired(&self) -> Result<bool, IndexError> {
        // A clock that has jumped ahead must not take messages that are shown again once it is right.
        let now = self.log.clock.earliest();
        let until = Instant::now() + ROUND;
        let remove_some = move |index: &mut dyn SearchIndex| index.remove_expired(now);
        while self.search.with(remove_some).await? {
            if Instant::now() >= until {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
