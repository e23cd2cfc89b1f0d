//! Waiting until each other gateway has applied this one's changes, or has stopped serving.
//!
//! A gateway serves only for a few seconds after it has begun a heartbeat, and has then applied all records before that
//! heartbeat. So one that does not answer is waited for until its last known heartbeat is that old.

use std::sync::Arc;
use std::time::Duration;

use async_nats::Request;
use futures::StreamExt;
use futures::future::join_all;
use tokio::time::{sleep, timeout};
use windrose_core::log::store::StoreError;

use super::bucket::Bucket;
use super::heartbeat;
use super::jetstream::PAUSE;
use super::liveness::STALE_AFTER;

/// Two machines' clocks may run at different rates.
const MARGIN: Duration = Duration::from_millis(150);
/// A question is lost if either side is reconnecting.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(500);
const ANSWERED_AT_ONCE: usize = 256;

fn subject_of(bucket: &Bucket, gateway: &str) -> String {
    format!("{}_applied.{gateway}", bucket.stream.echo)
}

/// Returns the future that answers the other gateways, which the caller must spawn.
pub(super) async fn answer_others(
    bucket: Arc<Bucket>,
    gateway: &str,
) -> Result<impl Future<Output = ()> + Send + use<>, StoreError> {
    let subscribing = bucket.stream.client.subscribe(subject_of(&bucket, gateway));
    let questions = subscribing.await.map_err(StoreError::failed)?;
    Ok(
        questions.for_each_concurrent(ANSWERED_AT_ONCE, move |question| {
            answer(Arc::clone(&bucket), question)
        }),
    )
}

async fn answer(bucket: Arc<Bucket>, question: async_nats::Message) {
    if let Ok(seq) = serde_json::from_slice(&question.payload)
        && let Some(reply) = question.reply
        && bucket.feed.reach(seq).await.is_ok()
    {
        let _ = bucket.stream.client.publish(reply, question.payload).await;
    }
}

/// Waits for all records that this gateway has applied.
pub(super) async fn await_others(bucket: &Bucket) {
    let seq = bucket.feed.position();
    let waits = heartbeat::ages_of_others(bucket)
        .into_iter()
        .filter_map(|(gateway, age)| {
            let may_serve_for = (STALE_AFTER + MARGIN).checked_sub(age)?;
            Some(timeout(may_serve_for, ask(bucket, gateway, seq)))
        });
    join_all(waits).await;
}

async fn ask(bucket: &Bucket, gateway: String, seq: u64) {
    loop {
        let question = Request::new()
            .payload(seq.to_string().into())
            .timeout(Some(ASK_AGAIN_AFTER));
        let answer = bucket
            .stream
            .client
            .send_request(subject_of(bucket, &gateway), question);
        if answer.await.is_ok() {
            return;
        }
        sleep(PAUSE).await;
    }
}
