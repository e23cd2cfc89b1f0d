//! The few requests of JetStream's API that the store needs.
//!
//! They are made directly. The client's own layer expects answers that Debian's server does not
//! give, and its consumers take many seconds to notice that their node has died.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use async_nats::{Client, HeaderMap, Request, RequestErrorKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures::future::{join_all, try_join_all};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};
use windrose_core::log::store::StoreError;

/// How long a request is retried. The nodes usually choose a new leader sooner.
pub(super) const PATIENCE: Duration = Duration::from_secs(12);
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(2);
pub(super) const PAUSE: Duration = Duration::from_millis(100);
const MOST_AT_ONCE: usize = 128;
const BYTES_AT_ONCE: usize = 2 << 20;

const NO_MESSAGE: u32 = 10037;
pub(super) const NO_STREAM: u32 = 10059;
pub(super) const WRONG_LAST_SEQUENCE: u32 = 10071;
/// The codes with which newer servers refuse a write that conflicts with one not yet stored.
const PENDING_CONFLICT: [u32; 2] = [10158, 10164];
const NOT_AVAILABLE: u32 = 10008;
/// The codes for a full account and a full server.
const OUT_OF_SPACE: [u32; 2] = [10002, 10023];

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum JetStreamError {
    /// The request had no effect.
    #[error("no node leads the stream")]
    NoLeader,
    #[error("the cluster does not answer for this stream")]
    Silence,
    /// The write was not stored.
    #[error("JetStream is full; raise its `max_file_store`")]
    Full,
    #[error("{description}")]
    Refused { code: u32, description: String },
}

impl From<JetStreamError> for StoreError {
    fn from(error: JetStreamError) -> Self {
        match error {
            JetStreamError::Full => Self::Full,
            error => Self::CutOff(error.to_string()),
        }
    }
}

impl JetStreamError {
    pub(super) fn is(&self, wanted: u32) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    pub(super) fn is_conflict(&self) -> bool {
        self.is(WRONG_LAST_SEQUENCE) || PENDING_CONFLICT.iter().any(|code| self.is(*code))
    }

    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::NoLeader | Self::Silence)
    }

    fn unreadable() -> Self {
        Self::Refused {
            code: 0,
            description: "its answer is not JetStream's".into(),
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct Message {
    pub(super) seq: u64,
    pub(super) body: Bytes,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub(super) struct Ack {
    pub(super) seq: u64,
    #[serde(default)]
    pub(super) duplicate: bool,
}

#[derive(Deserialize)]
pub(super) struct Info {
    pub(super) config: Value,
    pub(super) state: State,
    #[serde(default)]
    pub(super) cluster: Value,
}

#[derive(Deserialize)]
pub(super) struct State {
    pub(super) bytes: u64,
    pub(super) last_seq: u64,
    #[serde(default)]
    pub(super) subjects: HashMap<String, u64>,
}

#[derive(Clone)]
pub(super) struct Stream {
    pub(super) client: Client,
    pub(super) name: String,
    /// The prefix of the stream's subjects.
    pub(super) prefix: String,
    /// Where the server repeats each message that it has stored.
    pub(super) echo: String,
}

pub(super) fn decode<T: DeserializeOwned>(answer: &[u8]) -> Result<T, JetStreamError> {
    #[derive(Deserialize)]
    struct Outcome {
        error: Option<Error>,
    }
    #[derive(Deserialize)]
    struct Error {
        #[serde(default)]
        err_code: u32,
        #[serde(default)]
        description: String,
    }
    let outcome: Outcome =
        serde_json::from_slice(answer).map_err(|_| JetStreamError::unreadable())?;
    let Some(error) = outcome.error else {
        return serde_json::from_slice(answer).map_err(|_| JetStreamError::unreadable());
    };
    match error.err_code {
        NOT_AVAILABLE => Err(JetStreamError::NoLeader),
        code if OUT_OF_SPACE.contains(&code) => Err(JetStreamError::Full),
        code => Err(JetStreamError::Refused {
            code,
            description: error.description,
        }),
    }
}

impl Stream {
    pub(super) fn everything(&self) -> String {
        format!("{}.>", self.prefix)
    }

    pub(super) async fn request<T: DeserializeOwned>(
        &self,
        subject: String,
        headers: HeaderMap,
        body: Bytes,
    ) -> Result<T, JetStreamError> {
        let mut request = Request::new().payload(body).timeout(Some(ANSWER_WITHIN));
        if !headers.is_empty() {
            request = request.headers(headers);
        }
        // The client's own timeout starts only once it is connected, so a second one is needed.
        let sending = self.client.send_request(subject, request);
        match tokio::time::timeout(ANSWER_WITHIN, sending).await {
            Ok(Ok(answer)) => decode(&answer.payload),
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                Err(JetStreamError::NoLeader)
            }
            _ => Err(JetStreamError::Silence),
        }
    }

    pub(super) async fn ask_once<T: DeserializeOwned>(
        &self,
        action: &str,
        question: &Value,
    ) -> Result<T, JetStreamError> {
        let subject = format!("$JS.API.STREAM.{action}.{}", self.name);
        let body = if question.is_null() {
            Bytes::new()
        } else {
            question.to_string().into()
        };
        self.request(subject, HeaderMap::new(), body).await
    }

    /// Asks with retries, so the action must be safe to repeat.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        action: &str,
        question: Value,
    ) -> Result<T, JetStreamError> {
        let began = Instant::now();
        loop {
            match self.ask_once(action, &question).await {
                Err(error) if error.may_pass() && began.elapsed() < PATIENCE => {
                    tokio::time::sleep(PAUSE).await
                }
                answer => return answer,
            }
        }
    }

    pub(super) async fn info(&self) -> Result<Info, JetStreamError> {
        self.ask("INFO", json!({})).await
    }

    /// Lists the subjects that match `filter` and have messages, each with their number.
    pub(super) async fn subjects(
        &self,
        filter: &str,
    ) -> Result<Vec<(String, u64)>, JetStreamError> {
        /// The most that the server lists at once.
        const PAGE: usize = 100_000;
        let mut subjects = Vec::new();
        loop {
            let question = json!({"subjects_filter": filter, "offset": subjects.len()});
            let page: Info = self.ask("INFO", question).await?;
            let is_last = page.state.subjects.len() < PAGE;
            subjects.extend(page.state.subjects);
            if is_last {
                return Ok(subjects);
            }
        }
    }

    /// Removes a subject's messages before `seq`.
    pub(super) async fn purge(&self, subject: &str, seq: u64) -> Result<(), JetStreamError> {
        // To the server, a lower number means all of them.
        if seq <= 1 {
            return Ok(());
        }
        let question = json!({"filter": subject, "seq": seq});
        self.ask::<IgnoredAny>("PURGE", question).await?;
        Ok(())
    }

    pub(super) async fn newest(&self) -> Result<Option<Message>, JetStreamError> {
        self.last(">").await
    }

    pub(super) async fn last(&self, filter: &str) -> Result<Option<Message>, JetStreamError> {
        self.get(json!({"last_by_subj": filter})).await
    }

    /// Removes messages and has their bytes overwritten, which [`Self::purge`] leaves in the nodes'
    /// files.
    pub(super) async fn erase(
        &self,
        subject: &str,
        seqs: Range<u64>,
    ) -> Result<(), JetStreamError> {
        let mut from = seqs.start;
        while from < seqs.end {
            let (messages, through) = self.scan(subject, from, seqs.end - 1, MOST_AT_ONCE).await?;
            let questions: Vec<Value> = messages
                .iter()
                .map(|message| json!({"seq": message.seq}))
                .collect();
            // Another gateway may have been quicker, so what counts is whether any is left.
            let deletions = questions
                .iter()
                .map(|question| self.ask_once::<IgnoredAny>("MSG.DELETE", question));
            join_all(deletions).await;
            from = through + 1;
        }
        if seqs.start <= 1 {
            return self.purge(subject, seqs.end).await;
        }
        match self.next(subject, seqs.start).await? {
            Some(left) if left.seq < seqs.end => Err(JetStreamError::Silence),
            _ => Ok(()),
        }
    }

    /// Returns the first message from `seq` on that matches `filter`.
    pub(super) async fn next(
        &self,
        filter: &str,
        seq: u64,
    ) -> Result<Option<Message>, JetStreamError> {
        self.get(json!({"next_by_subj": filter, "seq": seq.max(1)}))
            .await
    }

    /// Returns the matching messages from `first` through `last` in order, and the number through
    /// which it has looked. It stops early once it has `enough` of them, or some megabytes.
    pub(super) async fn scan(
        &self,
        filter: &str,
        first: u64,
        last: u64,
        enough: usize,
    ) -> Result<(Vec<Message>, u64), JetStreamError> {
        let mut found: Vec<Message> = Vec::new();
        let mut from = first.max(1);
        let mut width = 1;
        let mut bytes = 0;
        while from <= last {
            if found.len() >= enough || bytes >= BYTES_AT_ONCE {
                return Ok((found, from - 1));
            }
            // Where matches lie close together, asking for several numbers at once finds several.
            let found_before = found.len();
            let requests = (from..=last).take(width).map(|seq| self.next(filter, seq));
            for answer in try_join_all(requests).await? {
                let Some(message) = answer.filter(|message| message.seq <= last) else {
                    return Ok((found, last));
                };
                if message.seq >= from {
                    from = message.seq + 1;
                    bytes += message.body.len();
                    found.push(message);
                }
            }
            let newly_found = found.len() - found_before;
            let fitting = BYTES_AT_ONCE * found.len() / bytes.max(1);
            let missing = enough.saturating_sub(found.len());
            width = (newly_found * 2)
                .min(fitting)
                .min(missing)
                .clamp(1, MOST_AT_ONCE);
        }
        Ok((found, last))
    }

    async fn get(&self, question: Value) -> Result<Option<Message>, JetStreamError> {
        #[derive(Deserialize)]
        struct Answer {
            message: Stored,
        }
        #[derive(Deserialize)]
        struct Stored {
            seq: u64,
            #[serde(default)]
            data: String,
        }
        let stored = match self.ask::<Answer>("MSG.GET", question).await {
            Ok(answer) => answer.message,
            Err(error) if error.is(NO_MESSAGE) => return Ok(None),
            Err(error) => return Err(error),
        };
        let body = BASE64_STANDARD
            .decode(stored.data)
            .map_err(|_| JetStreamError::unreadable())?;
        Ok(Some(Message {
            seq: stored.seq,
            body: body.into(),
        }))
    }
}
