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
/// How often the server is asked for its last number. Nothing else reveals that the newest messages
/// were missed.
const POLL_EVERY: Duration = Duration::from_secs(1);
/// A message that the server is known to have is repeated sooner than this, if at all.
const ECHO_WITHIN: Duration = Duration::from_millis(50);

pub(super) trait Reader: Send + Sync + 'static {
    /// Whether the stream's newest message is usually small.
    const IS_SMALL: bool = false;

    /// Receives every message after those of the last call, up to `through`.
    fn take(
        &self,
        messages: Vec<Message>,
        through: u64,
    ) -> impl Future<Output = Result<(), StoreError>> + Send;

    /// Discards the reader's position, and returns the number from which it now follows the stream.
    fn start_afresh(&self) -> impl Future<Output = Result<u64, StoreError>> + Send;
}

#[derive(Clone, Copy)]
struct Progress {
    position: u64,
    /// The reader has every message that was stored before this moment.
    as_of: Instant,
}

/// How far a [`Reader`] has followed its stream.
///
/// - The reader gets each message once and in order, unless it is told to start afresh.
/// - Progress is published only after the reader has taken the messages.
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

    /// The reader has taken the messages up to this one.
    pub(super) fn position(&self) -> u64 {
        self.progress.borrow().position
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
        let mut progress = self.progress.subscribe();
        match timeout(within, progress.wait_for(is_done)).await {
            Ok(_) => Ok(()),
            Err(_) => Err(JetStreamError::Silence.into()),
        }
    }

    /// Starts the reader, and returns the future that follows the stream from there.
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
        let follower = Follower {
            feed: Arc::clone(self),
            stream,
            echoes,
            reader,
            position,
        };
        Ok(follower.run())
    }
}

struct Follower<R> {
    feed: Arc<Feed>,
    stream: Stream,
    echoes: Subscriber,
    reader: Arc<R>,
    position: u64,
}

impl<R: Reader> Follower<R> {
    async fn run(mut self) {
        let mut polls = tokio::time::interval(POLL_EVERY);
        polls.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let outcome = tokio::select! {
                Some(echo) = self.echoes.next() => self.take_echoes(echo).await,
                () = self.feed.asked.notified() => self.poll().await,
                _ = polls.tick() => self.poll().await,
            };
            if let Err(error) = outcome {
                tracing::debug!(stream = self.stream.name, %error, "cannot follow the stream");
                sleep(PAUSE).await;
                self.feed.asked.notify_one();
            }
        }
    }

    async fn poll(&mut self) -> Result<(), StoreError> {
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
                let info: Info = self.stream.ask_once("INFO", &json!({})).await?;
                info.state.last_seq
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
        let echoes: Vec<Message> = [first]
            .into_iter()
            .chain(more)
            .take(AT_ONCE)
            .filter_map(message_in)
            .collect();
        for run in echoes.chunk_by(|one, next| next.seq == one.seq + 1) {
            let (Some(first), Some(last)) = (run.first(), run.last()) else {
                continue;
            };
            self.fetch_through(first.seq.saturating_sub(1)).await?;
            let unseen: Vec<Message> = run
                .iter()
                .filter(|message| message.seq > self.position)
                .cloned()
                .collect();
            self.hand_over(unseen, last.seq).await?;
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

fn message_in(echo: async_nats::Message) -> Option<Message> {
    let headers = echo.headers?;
    let seq = headers.get("Nats-Sequence")?.as_str().parse().ok()?;
    Some(Message {
        seq,
        body: echo.payload,
    })
}
