//! What this gateway has found in the store and cannot read.
//!
//! While there is any, the store refuses every request. The gateway thus decides nothing by a rule
//! that has been replaced, moves no cursor past an event, and leaves its work to the gateways that
//! can read it.

use std::collections::BTreeMap;

use bytes::Bytes;
use parking_lot::Mutex;
use windrose_core::log::store::{DecodeError, StoreError};

#[derive(Default)]
pub(super) struct Undecodable(Mutex<Found>);

#[derive(Default)]
struct Found {
    records: BTreeMap<String, UndecodableRecord>,
    /// An event never changes, so only another version of the gateway gets past it.
    event: Option<StoreError>,
}

struct UndecodableRecord {
    error: StoreError,
    value_in_effect: Option<Bytes>,
}

impl Undecodable {
    pub(super) fn require_none(&self) -> Result<(), StoreError> {
        let found = self.0.lock();
        let record = found.records.values().next().map(|record| &record.error);
        match found.event.as_ref().or(record) {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }

    pub(super) fn add_event(&self, stream: &str, seq: u64) -> StoreError {
        let error = StoreError::Undecodable {
            what: format!("message {seq} of {stream}"),
            cause: DecodeError::Newer,
        };
        self.0.lock().event.get_or_insert(error).clone()
    }

    pub(super) fn add_record(&self, key: &str, cause: DecodeError, value_in_effect: Option<Bytes>) {
        let error = StoreError::undecodable_record(key, cause);
        let record = UndecodableRecord {
            error,
            value_in_effect,
        };
        self.0.lock().records.insert(key.to_owned(), record);
    }

    pub(super) fn remove_record(&self, key: &str) {
        self.0.lock().records.remove(key);
    }

    /// The value that observers last took in, given the one that is stored.
    pub(super) fn value_in_effect(&self, key: &str, stored: Option<Bytes>) -> Option<Bytes> {
        match self.0.lock().records.get(key) {
            Some(record) => record.value_in_effect.clone(),
            None => stored,
        }
    }
}
