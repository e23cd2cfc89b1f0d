//! The log's messages as they stand after erasures.

use std::collections::{BTreeMap, HashMap};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use async_nats::HeaderMap;
use windrose_core::log::store::{Expect, StoreError};

use super::bucket::{Bucket, OWN};
use super::format::{is_channel_subject, is_replacement, matches, replacement_subject};
use super::jetstream::{Ack, Message, Stream};
use super::liveness::STALE_AFTER;

/// The log's stream, with each replacement in the place of the message that it replaces.
///
/// A message holds many events, and JetStream cannot change one. So an event is erased by
/// publishing the others again under a subject of their own, and deleting the original. This type
/// hides that: it gives a replacement the number of its original, from which the cursors follow.
///
/// - A record names the original before a replacement is published, and is deleted last. A crash at
///   any step leaves the other events readable, and leaves no copy that trimming would miss.
/// - A reader who finds a message missing catches up with those records before believing it.
pub(super) struct Messages {
    pub(super) stream: Stream,
    bucket: Arc<Bucket>,
}

/// Returns the key of the record that marks a message as replaced, and holds its subject. The keys
/// sort as the numbers do.
fn key_of(seq: u64) -> String {
    format!("{OWN}replaced/{seq:020}")
}

fn seq_in(key: &str) -> Option<u64> {
    let (_, number) = key.rsplit_once('/')?;
    number.parse().ok()
}

impl Messages {
    pub(super) fn new(stream: Stream, bucket: Arc<Bucket>) -> Self {
        Self { stream, bucket }
    }

    /// See [`Stream::scan`].
    pub(super) async fn scan(
        &self,
        filter: &str,
        first: u64,
        last: u64,
        enough: usize,
    ) -> Result<(Vec<Message>, u64), StoreError> {
        let (found, through) = self.stream.scan(filter, first, last, enough).await?;
        let scanned = (through + 1).saturating_sub(first);
        if (found.len() as u64) < scanned {
            self.catch_up().await?;
        }
        let messages = self
            .with_replacements(found, filter, first..=through)
            .await?;
        Ok((messages, through))
    }

    /// Scans without catching up, for a caller who makes many scans and then catches up once. If
    /// [`Self::replacements_known`] has changed by then, the scans may have missed a message.
    pub(super) async fn scan_as_known(
        &self,
        filter: &str,
        first: u64,
        last: u64,
        enough: usize,
    ) -> Result<(Vec<Message>, u64), StoreError> {
        let (found, through) = self.stream.scan(filter, first, last, enough).await?;
        let messages = self
            .with_replacements(found, filter, first..=through)
            .await?;
        Ok((messages, through))
    }

    pub(super) fn replacements_known(&self, seqs: RangeInclusive<u64>) -> Vec<u64> {
        self.replaced(">", seqs).into_keys().collect()
    }

    async fn with_replacements(
        &self,
        found: Vec<Message>,
        filter: &str,
        seqs: RangeInclusive<u64>,
    ) -> Result<Vec<Message>, StoreError> {
        let originals = found.into_iter().filter(|message| !is_replacement(message));
        let mut by_seq: BTreeMap<u64, Message> =
            originals.map(|message| (message.seq, message)).collect();
        for seq in self.replaced(filter, seqs).into_keys() {
            if let Some(replacement) = self.replacement_of(seq).await? {
                by_seq.insert(seq, replacement);
            }
        }
        Ok(by_seq.into_values().collect())
    }

    /// Returns the first message from `seq` on that matches `filter`.
    pub(super) async fn next(&self, filter: &str, seq: u64) -> Result<Option<Message>, StoreError> {
        let mut found = self.stream.next(filter, seq).await?;
        while let Some(replacement) = found.take_if(|message| is_replacement(message)) {
            found = self.stream.next(filter, replacement.seq + 1).await?;
        }
        let through = found.as_ref().map_or(u64::MAX, |message| message.seq);
        if through > seq {
            self.catch_up().await?;
        }
        let replaced = self.replaced(filter, seq..=through).into_keys();
        Ok(self.first_replacement(replaced).await?.or(found))
    }

    /// Returns the message with exactly this number, if it matches `filter`.
    pub(super) async fn at(&self, filter: &str, seq: u64) -> Result<Option<Message>, StoreError> {
        let next = self.next(filter, seq).await?;
        Ok(next.filter(|message| message.seq == seq))
    }

    /// Returns the newest message on one channel's subject.
    pub(super) async fn last(&self, subject: &str) -> Result<Option<Message>, StoreError> {
        let found = self.last_stored(subject).await?;
        self.catch_up().await?;
        let from = found.as_ref().map_or(0, |message| message.seq);
        let replaced = self.replaced(subject, from..=u64::MAX).into_keys().rev();
        Ok(self.first_replacement(replaced).await?.or(found))
    }

    /// Returns a number that no message which matches `filter` exceeds.
    pub(super) async fn highest_seq(&self, filter: &str) -> Result<u64, StoreError> {
        let last = self.last_stored(filter).await?;
        let stored = last.map_or(0, |message| message.seq);
        self.catch_up().await?;
        let replaced = self.replaced(filter, stored..=u64::MAX);
        Ok(replaced.into_keys().next_back().unwrap_or(stored))
    }

    /// Lists the channels' subjects that match `filter` and have messages, each with about their number.
    pub(super) async fn subjects(&self, filter: &str) -> Result<HashMap<String, u64>, StoreError> {
        let mut subjects: HashMap<String, u64> =
            self.stream.subjects(filter).await?.into_iter().collect();
        subjects.retain(|subject, _| is_channel_subject(subject));
        self.catch_up().await?;
        for subject in self.replaced(filter, 0..=u64::MAX).into_values() {
            *subjects.entry(subject).or_default() += 1;
        }
        Ok(subjects)
    }

    /// Publishes `body` in the place of a message, and overwrites what stood there.
    pub(super) async fn replace(
        &self,
        subject: &str,
        seq: u64,
        body: Vec<u8>,
    ) -> Result<(), StoreError> {
        self.bucket
            .swap(&key_of(seq), Expect::Anything, Some(subject.as_bytes()))
            .await?;
        let _: Ack = self
            .stream
            .request(self.replacement_subject(seq), HeaderMap::new(), body.into())
            .await?;
        self.erase_superseded(subject, seq).await
    }

    /// Overwrites all but the newest version of a message. A crash may have left some.
    pub(super) async fn erase_superseded(&self, subject: &str, seq: u64) -> Result<(), StoreError> {
        let replacements = self.replacement_subject(seq);
        if let Some(newest) = self.stream.last(&replacements).await? {
            self.stream.erase(subject, seq..seq + 1).await?;
            self.stream.erase(&replacements, seq..newest.seq).await?;
        }
        Ok(())
    }

    /// Overwrites a subject's messages in every version.
    pub(super) async fn erase(&self, subject: &str, seqs: Range<u64>) -> Result<(), StoreError> {
        // The originals go first, or a crash would bring back events that had been erased from
        // them.
        self.stream.erase(subject, seqs.clone()).await?;
        let replaced = self.replaced(subject, seqs.start..=seqs.end.saturating_sub(1));
        for seq in replaced.into_keys() {
            let replacements = self.replacement_subject(seq);
            if let Some(newest) = self.stream.last(&replacements).await? {
                self.stream.erase(&replacements, seq..newest.seq).await?;
                self.stream
                    .erase(&replacements, newest.seq..newest.seq + 1)
                    .await?;
            }
            self.bucket
                .swap(&key_of(seq), Expect::Anything, None)
                .await?;
        }
        Ok(())
    }

    pub(super) async fn catch_up(&self) -> Result<(), StoreError> {
        self.bucket.feed.catch_up(STALE_AFTER).await
    }

    /// The numbers and subjects of the messages that may have a replacement.
    fn replaced(&self, filter: &str, seqs: RangeInclusive<u64>) -> BTreeMap<u64, String> {
        if seqs.is_empty() {
            return BTreeMap::new();
        }
        let records = self
            .bucket
            .range(key_of(*seqs.start())..=key_of(*seqs.end()));
        let mut replaced = BTreeMap::new();
        for record in records {
            if let Some(seq) = seq_in(&record.key)
                && let Ok(subject) = String::from_utf8(record.value)
                && matches(filter, &subject)
            {
                replaced.insert(seq, subject);
            }
        }
        replaced
    }

    async fn first_replacement(
        &self,
        seqs: impl Iterator<Item = u64>,
    ) -> Result<Option<Message>, StoreError> {
        for seq in seqs {
            if let Some(replacement) = self.replacement_of(seq).await? {
                return Ok(Some(replacement));
            }
        }
        Ok(None)
    }

    async fn replacement_of(&self, seq: u64) -> Result<Option<Message>, StoreError> {
        let newest = self.stream.last(&self.replacement_subject(seq)).await?;
        Ok(newest.map(|replacement| Message {
            seq,
            body: replacement.body,
        }))
    }

    fn replacement_subject(&self, seq: u64) -> String {
        replacement_subject(&self.stream.prefix, seq)
    }

    /// A server of 2.9 finds no last message once the newest on a subject has been deleted,
    /// although older ones remain. This then bisects for it.
    async fn last_stored(&self, filter: &str) -> Result<Option<Message>, StoreError> {
        if let Some(last) = self.stream.last(filter).await? {
            return Ok(Some(last));
        }
        let Some(mut found) = self.stream.next(filter, 1).await? else {
            return Ok(None);
        };
        let mut bound = self.stream.info().await?.state.last_seq;
        while found.seq < bound {
            let middle = (found.seq + 1).midpoint(bound);
            match self.stream.next(filter, middle).await? {
                Some(later) => found = later,
                None => bound = middle - 1,
            }
        }
        Ok(Some(found))
    }
}

/// Deletes the records of replacements once the log has been deleted, since a new log gives their
/// numbers to other messages.
pub(super) async fn forget_replacements(bucket: &Bucket) -> Result<(), StoreError> {
    for record in bucket.range(key_of(0)..=key_of(u64::MAX)) {
        bucket.swap(&record.key, Expect::Anything, None).await?;
    }
    Ok(())
}
