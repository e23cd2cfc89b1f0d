//! Following a stream: the server repeats each message as it stores it, and what is missed is
//! fetched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_nats::Subscriber;
use futures::{FutureExt, StreamExt};
use serde_json::json;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use windrose_core::log::store::StoreError;

use super::jetstream::{Info, JetStreamError, Message, PATIENCE, PAUSE, Stream};

/// A reader that is further behind starts afresh.
pub(super) const LONGEST_GAP: u64 = 4096;
const AT_ONCE: usize = 512;
/// Only then is it noticed that the last messages were missed.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A message that the server is known to have is repeated sooner than this, if at all.
const ECHO_WITHIN: Duration = Duration::from_millis(50);

pub(super) trait Reader: Send + Sync + 'static {
    /// Whether its newest message usually is.
    const IS_SMALL: bool = false;

    /// All that the stream has up to `through`, since the last call.
    fn take(
        &self,
        messages: Vec<Message>,
        through: u64,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Tells how far that has got it.
    fn start_afresh(&self) -> impl Future<Output = Result<u64, StoreError>> + Send;
}

#[derive(Clone, Copy)]
struct Progress {
    position: u64,
    /// The reader has all that was stored before this.
    as_of: Instant,
}

pub(super) struct Feed {
    progress: watch::Sender<Progress>,
    asked: Notify,
}

impl Feed {
    pub(super) fn new() -> Self {
        Self {
            progress: watch::Sender::new(Progress {
                position: 0,
                as_of: Instant::now(),
            }),
            asked: Notify::new(),
        }
    }

    /// Waits until the reader has all that is stored now. Those who ask together share a request.
    pub(super) async fn catch_up(&self, within: Duration) -> Result<(), StoreError> {
        let now = Instant::now();
        self.asked.notify_one();
        self.wait(within, |progress| progress.as_of >= now).await
    }

    pub(super) async fn reach(&self, seq: u64) -> Result<(), StoreError> {
        let has_it = |progress: &Progress| progress.position >= seq;
        if self.wait(ECHO_WITHIN, has_it).await.is_ok() {
            return Ok(());
        }
        self.asked.notify_one();
        self.wait(PATIENCE, has_it).await
    }

    async fn wait(
        &self,
        within: Duration,
        is_done: impl FnMut(&Progress) -> bool,
    ) -> Result<(), StoreError> {
        timeout(within, self.progress.subscribe().wait_for(is_done))
            .await
            .map(drop)
            .map_err(|_| JetStreamError::Silence.into())
    }

    /// Gives the reader its start, and returns the work of following from there.
    pub(super) async fn open<R: Reader>(
        self: &Arc<Self>,
        stream: Stream,
        reader: Arc<R>,
    ) -> Result<impl Future<Output = ()> + Send + use<R>, StoreError> {
        let echoes = stream
            .client
            .subscribe(format!("{}.>", stream.echo))
            .await
            .map_err(StoreError::failed)?;
        let position = reader.start_afresh().await?;
        self.progress
            .send_modify(|progress| progress.position = position);
        Ok(Following {
            feed: Arc::clone(self),
            stream,
            echoes,
            reader,
            position,
        }
        .run())
    }
}

struct Following<R> {
    feed: Arc<Feed>,
    stream: Stream,
    echoes: Subscriber,
    reader: Arc<R>,
    position: u64,
}

impl<R: Reader> Following<R> {
    async fn run(mut self) {
        let mut looks = tokio::time::interval(LOOK_EVERY);
        looks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let outcome = tokio::select! {
                Some(echo) = self.echoes.next() => self.take_echoes(echo).await,
                () = self.feed.asked.notified() => self.look().await,
                _ = looks.tick() => self.look().await,
            };
            if let Err(error) = outcome {
                tracing::debug!(stream = self.stream.name, %error, "cannot follow the stream");
                sleep(PAUSE).await;
                self.feed.asked.notify_one();
            }
        }
    }

    async fn look(&mut self) -> Result<(), StoreError> {
        let as_of = Instant::now();
        // The server spends far less on a small message than on a report.
        let newest = if R::IS_SMALL {
            self.stream.newest().await?
        } else {
            None
        };
        let last = match newest {
            Some(message) => message.seq,
            None => {
                self.stream
                    .ask_once::<Info>("INFO", &json!({}))
                    .await?
                    .state
                    .last_seq
            }
        };
        while self.position < last {
            match timeout(ECHO_WITHIN, self.echoes.next()).await {
                Ok(Some(echo)) => self.take_echoes(echo).await?,
                _ => self.fetch_through(last).await?,
            }
        }
        self.feed
            .progress
            .send_modify(|progress| progress.as_of = as_of);
        Ok(())
    }

    async fn take_echoes(&mut self, first: async_nats::Message) -> Result<(), StoreError> {
        let more = std::iter::from_fn(|| self.echoes.next().now_or_never().flatten());
        let numbered = |echo: async_nats::Message| {
            Some(Message {
                seq: echo.headers?.get("Nats-Sequence")?.as_str().parse().ok()?,
                body: echo.payload,
            })
        };
        let echoes: Vec<Message> = [first]
            .into_iter()
            .chain(more)
            .take(AT_ONCE)
            .filter_map(numbered)
            .collect();
        for run in echoes.chunk_by(|one, next| next.seq == one.seq + 1) {
            let (Some(first), Some(last)) = (run.first(), run.last()) else {
                continue;
            };
            self.fetch_through(first.seq.saturating_sub(1)).await?;
            self.hand_over(
                run.iter()
                    .filter(|message| message.seq > self.position)
                    .cloned()
                    .collect(),
                last.seq,
            )
            .await?;
        }
        Ok(())
    }

    async fn fetch_through(&mut self, last: u64) -> Result<(), StoreError> {
        if last > self.position + LONGEST_GAP {
            self.position = self.reader.start_afresh().await?;
            self.feed
                .progress
                .send_modify(|progress| progress.position = self.position);
        }
        while self.position < last {
            let (messages, through) = self
                .stream
                .scan(&self.stream.everything(), self.position + 1, last, AT_ONCE)
                .await?;
            self.hand_over(messages, through).await?;
        }
        Ok(())
    }

    async fn hand_over(&mut self, messages: Vec<Message>, through: u64) -> Result<(), StoreError> {
        if through > self.position {
            self.reader.take(messages, through).await?;
            self.position = through;
            self.feed
                .progress
                .send_modify(|progress| progress.position = through);
        }
        Ok(())
    }
}
