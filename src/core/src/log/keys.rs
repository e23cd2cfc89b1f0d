//! The keys under which adapters' own records are stored.

use crate::model::{Digest, Leg, Name};

pub(crate) const ADAPTER_RECORDS: &str = "adapter/";

/// Gives the adapter's id as it is written, and the name that the adapter gave the record.
pub(crate) fn split_adapter_key(key: &str) -> Option<(Name, &str)> {
    let (adapter, name) = key.strip_prefix(ADAPTER_RECORDS)?.split_once('/')?;
    Some((adapter.parse().ok()?, name))
}

/// Differs with the direction too: what was said while a link only sent is not news to it.
pub(crate) fn bookmark_key(leg: &Leg) -> String {
    let place = Digest::of(&[leg.remote.as_bytes(), &[leg.direction.takes_in().into()]]);
    format!("leg/{}/bookmark/{place}", leg.id)
}
