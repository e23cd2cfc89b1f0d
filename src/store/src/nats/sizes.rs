//! Estimating what each channel takes. JetStream counts a subject's messages, but not their bytes.

use std::collections::HashMap;
use std::slice;

use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use windrose_core::log::store::StoreError;
use windrose_core::model::Channel;

use super::log::Log;

const SAMPLES: u64 = 8;
/// A message may hold megabytes.
const SUBJECTS_AT_ONCE: usize = 8;

/// The last estimate of each subject. It holds for as long as the subject has that many messages.
#[derive(Default)]
pub(super) struct Estimates(Mutex<HashMap<(String, u64), (Channel, u64)>>);

pub(super) async fn of_channels(
    log: &Log,
    last: &Estimates,
) -> Result<Vec<(Channel, u64)>, StoreError> {
    log.readable().await?;
    let subjects = log.messages.subjects(&log.stream.everything()).await?;
    let mut earlier = std::mem::take(&mut *last.0.lock());
    let estimates = stream::iter(subjects).map(|counted| {
        let known = earlier.remove(&counted);
        async move {
            let size = match known {
                Some(size) => Some(size),
                None => estimate(log, &counted.0, counted.1).await?,
            };
            Ok::<_, StoreError>(size.map(|size| (counted, size)))
        }
    });
    let all: Vec<_> = estimates
        .buffer_unordered(SUBJECTS_AT_ONCE)
        .try_collect()
        .await?;
    let current: HashMap<_, _> = all.into_iter().flatten().collect();
    let sizes = current.values().cloned().collect();
    *last.0.lock() = current;
    Ok(sizes)
}

/// Reads some messages that lie evenly between the subject's oldest and its newest.
async fn estimate(
    log: &Log,
    subject: &str,
    count: u64,
) -> Result<Option<(Channel, u64)>, StoreError> {
    let last = log.messages.highest_seq(subject).await?;
    let mut channel = None;
    let mut sampled = 0;
    let mut bytes = 0;
    let mut from = 1;
    while sampled < SAMPLES.min(count)
        && let Some(message) = log.messages.next(subject, from).await?
    {
        sampled += 1;
        bytes += message.body.len() as u64;
        for entry in log.entries_in(slice::from_ref(&message))? {
            bytes += entry.event.content.stored_file_bytes();
            channel = Some(entry.event.channel.clone());
        }
        let step = match count {
            ..=SAMPLES => 1,
            _ => last.saturating_sub(message.seq) / (SAMPLES - sampled).max(1),
        };
        from = message.seq + step.max(1);
    }
    Ok(channel.map(|channel| (channel, bytes * count / sampled)))
}
