//! The metrics that mean the same for each store.

use std::time::Duration;

use metrics::{counter, describe_counter, describe_histogram, histogram};

const COMMIT_SECONDS: &str = "windrose_store_commit_seconds";
const FAILURES: &str = "windrose_store_failures_total";

/// Call it once the recorder is installed.
pub fn describe_metrics() {
    describe_histogram!(COMMIT_SECONDS, "Time to make one group of writes durable.");
    describe_counter!(
        FAILURES,
        "Groups of writes that failed. Their senders were asked to try again."
    );
}

pub(crate) fn note_commit(took: Duration, has_succeeded: bool) {
    histogram!(COMMIT_SECONDS).record(took);
    counter!(FAILURES).increment((!has_succeeded).into());
}
