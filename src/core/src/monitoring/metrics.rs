//! The metrics that mean the same for every adapter. No label holds text that a user chose.

use metrics::{
    Counter, Gauge, Histogram, NoopRecorder, counter, describe_counter, describe_gauge,
    describe_histogram, gauge, histogram, with_local_recorder,
};

use crate::model::Name;

const UP: &str = "windrose_adapter_up";
const EVENTS: &str = "windrose_events_total";
const DELIVERIES: &str = "windrose_deliveries_total";
const DELIVERY_SECONDS: &str = "windrose_delivery_seconds";
const BACKLOG: &str = "windrose_backlog_oldest_seconds";
const BROKEN: &str = "windrose_destinations_broken";
const LOOP_BREAKS: &str = "windrose_loop_breaks_total";
const GAPS: &str = "windrose_gaps_total";
const LINK_REFUSALS: &str = "windrose_link_refusals_total";
const DEAD_LETTERS: &str = "windrose_dead_letters";
const HELD: &str = "windrose_adapter_held";
const MEMBERS: &str = "windrose_cluster_members";
const SUBSCRIPTIONS: &str = "windrose_subscriptions";
const DIRECTORY_UP: &str = "windrose_directory_up";
const DIRECTORY_HELD: &str = "windrose_directory_held";
const DIRECTORY_PEOPLE: &str = "windrose_directory_people";
const STORE_UP: &str = "windrose_store_up";
const STORE_BYTES: &str = "windrose_store_bytes";
const STORE_ROOM: &str = "windrose_store_room_bytes";
const STORE_DAMAGED: &str = "windrose_store_damaged_events";
const TRIMMED: &str = "windrose_store_trimmed_total";

pub(crate) fn describe() {
    describe_gauge!(
        HELD,
        "1 if this gateway does the adapter's work, and 0 if it stands by."
    );
    describe_gauge!(MEMBERS, "Gateways that are alive on this store.");
    describe_gauge!(SUBSCRIPTIONS, "Subscriptions in any state.");
    describe_gauge!(
        STORE_UP,
        "1 while the store answers and has room for events."
    );
    describe_gauge!(STORE_BYTES, "What the events, records and files take.");
    describe_gauge!(
        DIRECTORY_UP,
        "0 if there is a directory, and its last refresh was not applied."
    );
    describe_gauge!(
        DIRECTORY_HELD,
        "1 while a refresh of the directory waits for an administrator."
    );
    describe_gauge!(DIRECTORY_PEOPLE, "People in the copy of the directory.");
    describe_gauge!(
        STORE_ROOM,
        "How much more the store would take before it refuses events."
    );
    describe_gauge!(
        STORE_DAMAGED,
        "Stored events that were found damaged since the start, and are passed over."
    );
    describe_counter!(
        TRIMMED,
        "Events removed from the log, by the limit that they had passed."
    );
    for limit in [TrimLimit::Age, TrimLimit::Size] {
        trimmed(limit).increment(0);
    }
    describe_gauge!(
        UP,
        "1 once the adapter is connected and all its links are established."
    );
    describe_counter!(EVENTS, "Messages that came in, by what became of them.");
    describe_counter!(
        DELIVERIES,
        "Attempts to deliver an event, by what became of them."
    );
    describe_histogram!(
        DELIVERY_SECONDS,
        "Time from accepting an event to its delivery."
    );
    describe_gauge!(
        BACKLOG,
        "Age of the oldest event that waits for delivery, or 0."
    );
    describe_gauge!(
        BROKEN,
        "Destinations that refuse everything, and whose events are held."
    );
    describe_counter!(
        LOOP_BREAKS,
        "Events set aside because they looked like a loop."
    );
    describe_counter!(
        GAPS,
        "Times that a peer no longer had all that the gateway had missed."
    );
    describe_counter!(
        LINK_REFUSALS,
        "Messages that came in by a link and were refused, which their authors are not told."
    );
    describe_gauge!(
        DEAD_LETTERS,
        "Deliveries that were given up, and whose events are still kept."
    );
}

pub(crate) fn dead_letters() -> Gauge {
    gauge!(DEAD_LETTERS)
}

pub(crate) fn members() -> Gauge {
    gauge!(MEMBERS)
}

pub(crate) fn subscriptions() -> Gauge {
    gauge!(SUBSCRIPTIONS)
}

pub(crate) fn trimmed(limit: TrimLimit) -> Counter {
    counter!(TRIMMED, "limit" => limit.key())
}

/// One adapter's metrics. All are registered at once, so that they are exported from zero.
pub(crate) struct AdapterMetrics {
    pub(crate) up: Gauge,
    pub(crate) held: Gauge,
    pub(crate) backlog: Gauge,
    pub(crate) broken: Gauge,
    pub(crate) loop_breaks: Counter,
    pub(crate) gaps: Counter,
    pub(crate) link_refusals: Counter,
    pub(crate) delivery_seconds: Histogram,
    pub(crate) events: EventCounts,
    pub(crate) deliveries: DeliveryCounts,
}

pub(crate) struct EventCounts {
    pub(crate) accepted: Counter,
    pub(crate) repeat: Counter,
    pub(crate) echo: Counter,
    pub(crate) looped: Counter,
    pub(crate) denied: Counter,
    pub(crate) invalid: Counter,
    pub(crate) abandoned: Counter,
    pub(crate) unavailable: Counter,
}

pub(crate) struct DeliveryCounts {
    pub(crate) delivered: Counter,
    pub(crate) unread: Counter,
    pub(crate) retry: Counter,
    pub(crate) broken: Counter,
    pub(crate) dead: Counter,
    pub(crate) expired: Counter,
    pub(crate) trimmed: Counter,
    pub(crate) skipped: Counter,
}

impl AdapterMetrics {
    pub(crate) fn new(adapter: &Name) -> Self {
        let labels = [("adapter", adapter.to_string())];
        let count = |outcome| outcome_counter(DELIVERIES, adapter, outcome);
        Self {
            up: gauge!(UP, &labels),
            held: gauge!(HELD, &labels),
            backlog: gauge!(BACKLOG, &labels),
            broken: gauge!(BROKEN, &labels),
            loop_breaks: counter!(LOOP_BREAKS, &labels),
            gaps: counter!(GAPS, &labels),
            link_refusals: counter!(LINK_REFUSALS, &labels),
            delivery_seconds: histogram!(DELIVERY_SECONDS, &labels),
            events: EventCounts::new(adapter),
            deliveries: DeliveryCounts {
                delivered: count("delivered"),
                unread: count("unread"),
                retry: count("retry"),
                broken: count("broken"),
                dead: count("dead"),
                expired: count("expired"),
                trimmed: count("trimmed"),
                skipped: count("skipped"),
            },
        }
    }

    /// Exports only the counts of incoming events, for a source that delivers nothing.
    pub(crate) fn of_intake(name: &Name) -> Self {
        Self {
            events: EventCounts::new(name),
            ..with_local_recorder(&NoopRecorder, || Self::new(name))
        }
    }
}

impl EventCounts {
    fn new(adapter: &Name) -> Self {
        let count = |outcome| outcome_counter(EVENTS, adapter, outcome);
        Self {
            accepted: count("accepted"),
            repeat: count("repeat"),
            echo: count("echo"),
            looped: count("loop"),
            denied: count("denied"),
            invalid: count("invalid"),
            abandoned: count("abandoned"),
            unavailable: count("unavailable"),
        }
    }
}

fn outcome_counter(name: &'static str, adapter: &Name, outcome: &'static str) -> Counter {
    counter!(name, "adapter" => adapter.to_string(), "outcome" => outcome)
}

/// What made retention remove an event.
#[derive(Clone, Copy)]
pub(crate) enum TrimLimit {
    Age,
    Size,
}

impl TrimLimit {
    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Age => "retain",
            Self::Size => "max_size",
        }
    }
}

pub(crate) fn note_directory(is_up: bool, is_held: bool, people: usize) {
    gauge!(DIRECTORY_UP).set(u8::from(is_up));
    gauge!(DIRECTORY_HELD).set(u8::from(is_held));
    gauge!(DIRECTORY_PEOPLE).set(people as f64);
}

pub(crate) fn note_store_up(is_up: bool) {
    gauge!(STORE_UP).set(u8::from(is_up));
}

pub(crate) fn note_store_size(bytes: u64, room: Option<u64>, damaged_events: usize) {
    gauge!(STORE_DAMAGED).set(damaged_events as f64);
    gauge!(STORE_BYTES).set(bytes as f64);
    if let Some(room) = room {
        gauge!(STORE_ROOM).set(room as f64);
    }
}
