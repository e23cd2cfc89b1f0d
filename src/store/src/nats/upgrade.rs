//! Taking a cluster over from gateways of format 1.
//!
//! Those apply a rule that they cannot read as a deletion, so none may run once anything newer is
//! written. The streams' contents need no change. Every step can be repeated, by any number of
//! gateways at once.

use windrose_core::log::store::{Record, StoreError};

use super::bucket::{Bucket, OWN};
use super::connect::{NatsError, Streams, mark_as_current};
use super::heartbeat;

pub(super) async fn from_format_1(streams: &Streams, bucket: &Bucket) -> Result<(), NatsError> {
    require_no_older_gateway(bucket).await?;
    // A full cluster has no reserve to give up yet, and must stay one that 0.1 opens.
    match bucket.put_once(&format!("{OWN}probe"), None, None).await {
        Err(StoreError::Full) => return Err(NatsError::FullBeforeUpgrade),
        outcome => outcome?,
    }
    // From here on, no older gateway starts.
    mark_as_current(&streams.log).await?;
    // An older gateway may have been starting just then.
    require_no_older_gateway(bucket).await?;
    // An older gateway that is frozen or cut off exits when it finds its heartbeat gone.
    for record in heartbeat::of_others(bucket)
        .into_iter()
        .filter(is_of_format_1)
    {
        let subject = bucket.subject_of(&record.key);
        bucket
            .stream
            .purge(&subject, record.revision.0 + 1)
            .await
            .map_err(StoreError::from)?;
    }
    // This comes last, so that the steps above are done again after a crash.
    mark_as_current(&streams.bucket).await?;
    tracing::info!("the cluster now has format 2, which Windrose 0.1 does not open");
    Ok(())
}

async fn require_no_older_gateway(bucket: &Bucket) -> Result<(), NatsError> {
    let heartbeats = heartbeat::of_live_gateways(bucket).await?;
    if heartbeats.iter().any(is_of_format_1) {
        Err(NatsError::OlderMember)
    } else {
        Ok(())
    }
}

fn is_of_format_1(record: &Record) -> bool {
    record.value.is_empty()
}
