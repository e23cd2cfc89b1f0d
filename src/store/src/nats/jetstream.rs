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

/// Longer than the nodes usually take to choose a new leader.
pub(super) const PATIENCE: Duration = Duration::from_secs(12);
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(2);
pub(super) const PAUSE: Duration = Duration::from_millis(100);
const MOST_AT_ONCE: usize = 128;
const BYTES_AT_ONCE: usize = 2 << 20;

const NO_MESSAGE: u32 = 10037;
pub(super) const NO_STREAM: u32 = 10059;
pub(super) const WRONG_LAST_SEQUENCE: u32 = 10071;
/// Newer servers say these of a write that another, not yet stored, has forestalled.
const FORESTALLED: [u32; 2] = [10158, 10164];
const NOT_AVAILABLE: u32 = 10008;
/// The account's, and the server's.
const OUT_OF_SPACE: [u32; 2] = [10002, 10023];

#[derive(Debug, thiserror::Error)]
pub(super) enum JetStreamError {
    /// So it did nothing.
    #[error("no node leads the stream")]
    NoLeader,
    #[error("the cluster does not answer, or has no such stream")]
    Silence,
    /// So it stored nothing.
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
        self.is(WRONG_LAST_SEQUENCE) || FORESTALLED.iter().any(|code| self.is(*code))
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
    pub(super) subjects: HashMap<String, IgnoredAny>,
}

#[derive(Clone)]
pub(super) struct Stream {
    pub(super) client: Client,
    pub(super) name: String,
    /// Its subjects start with this.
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
    match serde_json::from_slice::<Outcome>(answer)
        .map_err(|_| JetStreamError::unreadable())?
        .error
    {
        Some(Error {
            err_code: NOT_AVAILABLE,
            ..
        }) => Err(JetStreamError::NoLeader),
        Some(Error { err_code, .. }) if OUT_OF_SPACE.contains(&err_code) => {
            Err(JetStreamError::Full)
        }
        Some(Error {
            err_code,
            description,
        }) => Err(JetStreamError::Refused {
            code: err_code,
            description,
        }),
        None => serde_json::from_slice(answer).map_err(|_| JetStreamError::unreadable()),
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
        let request = Request::new().payload(body).timeout(Some(ANSWER_WITHIN));
        let request = if headers.is_empty() {
            request
        } else {
            request.headers(headers)
        };
        // The client waits for as long as it is not connected, before its own time begins.
        match tokio::time::timeout(ANSWER_WITHIN, self.client.send_request(subject, request)).await
        {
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
        self.request(
            format!("$JS.API.STREAM.{action}.{}", self.name),
            HeaderMap::new(),
            if question.is_null() {
                Bytes::new()
            } else {
                question.to_string().into()
            },
        )
        .await
    }

    /// For what does no harm if it is done twice.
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

    /// All that have messages, among those that `filter` matches.
    pub(super) async fn subjects(&self, filter: &str) -> Result<Vec<String>, JetStreamError> {
        /// The most that the server lists at once.
        const PAGE: usize = 100_000;
        let mut subjects = Vec::new();
        loop {
            let page: Info = self
                .ask(
                    "INFO",
                    json!({"subjects_filter": filter, "offset": subjects.len()}),
                )
                .await?;
            let is_last = page.state.subjects.len() < PAGE;
            subjects.extend(page.state.subjects.into_keys());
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
        self.ask::<IgnoredAny>("PURGE", json!({"filter": subject, "seq": seq}))
            .await
            .map(drop)
    }

    pub(super) async fn newest(&self) -> Result<Option<Message>, JetStreamError> {
        self.last(">").await
    }

    pub(super) async fn last(&self, filter: &str) -> Result<Option<Message>, JetStreamError> {
        self.get(json!({"last_by_subj": filter})).await
    }

    /// Like [`Self::purge`], which leaves the bytes in the nodes' files. This has them overwritten
    /// first.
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
            join_all(
                questions
                    .iter()
                    .map(|question| self.ask_once::<IgnoredAny>("MSG.DELETE", question)),
            )
            .await;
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

    /// The first from `seq` on that `filter` matches.
    pub(super) async fn next(
        &self,
        filter: &str,
        seq: u64,
    ) -> Result<Option<Message>, JetStreamError> {
        self.get(json!({"next_by_subj": filter, "seq": seq.max(1)}))
            .await
    }

    /// Matching messages from `first` through `last`, in order: all, or at least `enough` of them
    /// or some megabytes. Also tells through which number it has looked.
    pub(super) async fn scan(
        &self,
        filter: &str,
        first: u64,
        last: u64,
        enough: usize,
    ) -> Result<(Vec<Message>, u64), JetStreamError> {
        let (mut found, mut from, mut width, mut bytes) =
            (Vec::<Message>::new(), first.max(1), 1, 0);
        while from <= last {
            if found.len() >= enough || bytes >= BYTES_AT_ONCE {
                return Ok((found, from - 1));
            }
            // Where matches lie close together, asking for several numbers at once finds several.
            let (asked, before) = ((from..=last).take(width), found.len());
            for answer in try_join_all(asked.map(|seq| self.next(filter, seq))).await? {
                match answer.filter(|message| message.seq <= last) {
                    None => return Ok((found, last)),
                    Some(message) if message.seq >= from => {
                        (from, bytes) = (message.seq + 1, bytes + message.body.len());
                        found.push(message);
                    }
                    Some(_) => {}
                }
            }
            let room = (BYTES_AT_ONCE * found.len() / bytes.max(1))
                .min(enough.saturating_sub(found.len()));
            width = ((found.len() - before) * 2)
                .min(room)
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
        match self.ask("MSG.GET", question).await {
            Ok(Answer {
                message: Stored { seq, data },
            }) => Ok(Some(Message {
                seq,
                body: BASE64_STANDARD
                    .decode(data)
                    .map_err(|_| JetStreamError::unreadable())?
                    .into(),
            })),
            Err(error) if error.is(NO_MESSAGE) => Ok(None),
            Err(error) => Err(error),
        }
    }
}
