//! Deliveries that were given up. Each is kept as long as its event.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::records::Records;
use crate::store::{Entry, Expect, Lookup, StoreError};
use crate::{EventId, Leg, meters};

const PREFIX: &str = "dead/";

#[derive(Serialize, Deserialize)]
struct DeadLetter {
    event: EventId,
    destination: String,
    reason: String,
    time: Timestamp,
}

pub(crate) struct DeadLetters<'a>(pub(crate) &'a Records);

impl DeadLetters<'_> {
    pub(crate) async fn add(&self, leg: &Leg, entry: &Entry, reason: String) -> Result<(), StoreError> {
        let event = entry.event.id;
        tracing::warn!(link = %leg, %event, reason, "event cannot be delivered; kept as a dead letter");
        let letter = DeadLetter { event, destination: leg.id.to_string(), reason, time: Timestamp::now() };
        if self.0.put(&format!("{PREFIX}{}/{}", entry.cursor, leg.id), Expect::Absent, &letter).await? {
            meters::dead_letters().increment(1);
        }
        Ok(())
    }

    /// Sets the metric from what is stored.
    pub(crate) async fn count(&self) -> Result<(), StoreError> {
        meters::dead_letters().set(self.0.list::<DeadLetter>(PREFIX).await?.len() as f64);
        Ok(())
    }

    pub(crate) async fn drop_trimmed(&self) -> Result<(), StoreError> {
        for (key, letter) in self.0.list::<DeadLetter>(PREFIX).await? {
            if self.0.0.find(Lookup::Id(letter.event)).await?.is_none() {
                self.0.delete(&key).await?;
                meters::dead_letters().decrement(1);
            }
        }
        Ok(())
    }
}
