//! A channel's policy as a node's configuration form.

use std::time::Duration;

use tokio_xmpp::parsers::ns;
use windrose_core::policy::{ItemRules, Policy, Publishers, Readers, SendLast};

use crate::component::form::{
    Field, FieldKind, SubmittedForm, assign, assign_text, field, form, read_switch, switch,
};
use crate::component::service::Service;
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::xml::{Build, Element};

const READERS: [(&str, Readers); 3] = [
    ("open", Readers::Open),
    ("whitelist", Readers::Listed),
    ("authorize", Readers::Approved),
];
const PUBLISHERS: [(&str, Publishers); 3] = [
    ("publishers", Publishers::Listed),
    ("subscribers", Publishers::Subscribers),
    ("open", Publishers::Open),
];
const SEND_LAST: [(&str, SendLast); 3] = [
    ("never", SendLast::Never),
    ("on_sub", SendLast::OnSubscribing),
    ("on_sub_and_presence", SendLast::OnArrival),
];
const LIVE_ONLY: [(&str, bool); 2] = [("normal", false), ("headline", true)];
const ACCESS_MODEL: &str = "pubsub#access_model";
const NODE_TYPE: &str = "pubsub#node_type";

macro_rules! switch {
    ($var:literal, $label:literal, $rule:ident) => {
        Field {
            var: $var,
            label: $label,
            kind: FieldKind::Switch,
            get: |policy| switch(policy.items.$rule),
            set: |policy, given| assign(&mut policy.items.$rule, read_switch(given)),
        }
    };
}

macro_rules! choice {
    ($var:expr, $label:literal, $choices:ident, $($part:ident).+) => {
        Field {
            var: $var,
            label: $label,
            kind: FieldKind::Choice(|| $choices.map(|(name, _)| name).into()),
            get: |policy| {
                let chosen = $choices.iter().find(|(_, value)| *value == policy.$($part).+);
                chosen.map_or("", |(name, _)| name).to_owned()
            },
            set: |policy, given| {
                let chosen = $choices.iter().find(|(name, _)| *name == given);
                assign(&mut policy.$($part).+, chosen.map(|(_, value)| *value))
            },
        }
    };
}

macro_rules! text {
    ($var:literal, $label:literal, $($part:ident).+) => {
        Field {
            var: $var,
            label: $label,
            kind: FieldKind::Line,
            get: |policy| policy.$($part).+.clone().unwrap_or_default(),
            set: |policy, given| assign_text(&mut policy.$($part).+, given),
        }
    };
}

pub(super) const FIELDS: &[Field<Policy>] = &[
    text!("pubsub#title", "Title", title),
    text!("pubsub#description", "Description", description),
    text!(
        "pubsub#type",
        "The namespace of payloads",
        items.payload_type
    ),
    choice!(ACCESS_MODEL, "Who may subscribe and read", READERS, readers),
    choice!(
        "pubsub#publish_model",
        "Who may publish",
        PUBLISHERS,
        publishers
    ),
    switch!("pubsub#persist_items", "Keep items", persist),
    Field {
        var: "pubsub#max_items",
        label: "How many items to keep, or max",
        kind: FieldKind::Line,
        get: |policy| number_or_max(policy.items.max),
        set: |policy, given| {
            let max = read_number::<usize>(given)?;
            policy.items.max = max.map(|max| max.min(ItemRules::MOST));
            Some(())
        },
    },
    Field {
        var: "pubsub#item_expire",
        label: "For how many seconds to keep items, or max",
        kind: FieldKind::Line,
        get: |policy| number_or_max(policy.retain.map(|time| time.as_secs())),
        set: |policy, given| {
            let seconds = read_number::<u32>(given)?;
            policy.retain = seconds.map(|seconds| Duration::from_secs(seconds.into()));
            Some(())
        },
    },
    switch!(
        "pubsub#deliver_notifications",
        "Notify of new items",
        announce_items
    ),
    switch!(
        "pubsub#deliver_payloads",
        "Send payloads with notifications",
        announce_payloads
    ),
    switch!(
        "pubsub#notify_retract",
        "Notify when items are retracted or purged",
        announce_retractions
    ),
    switch!(
        "pubsub#notify_delete",
        "Notify when the node is deleted",
        announce_deletion
    ),
    switch!(
        "pubsub#notify_config",
        "Notify when this configuration changes",
        announce_changes
    ),
    choice!(
        "pubsub#send_last_published_item",
        "When to send the newest item",
        SEND_LAST,
        items.send_last
    ),
    choice!(
        "pubsub#notification_type",
        "Type of notifications; a headline does not wait for a login",
        LIVE_ONLY,
        items.live_only
    ),
    Field {
        var: NODE_TYPE,
        label: "Every node holds items, and may have others below it",
        kind: FieldKind::Choice(|| vec!["leaf"]),
        get: |_| "leaf".into(),
        set: |_, _| None,
    },
];

/// `kind` is the form's type.
pub(super) fn show(service: &Service, kind: &str, policy: &Policy) -> Element {
    form(kind, ns::PUBSUB_CONFIGURE, fields(service, policy))
}

pub(super) fn fields(service: &Service, policy: &Policy) -> impl Iterator<Item = Element> {
    let limit = field(
        "pubsub#max_payload_size",
        "text-single",
        [service.max_payload_bytes().to_string()],
    );
    FIELDS
        .iter()
        .map(|field| field.show(policy))
        .chain([limit.with("label", "The largest payload; set by the operator")])
}

/// Checks for the errors for which the XEP has conditions of their own.
pub(super) fn check(submitted: &SubmittedForm, form_type: &str) -> Result<(), ErrorReply> {
    if !submitted.may_be(form_type) {
        Err(ErrorKind::BAD_REQUEST.because(format!("FORM_TYPE must be {form_type}")))
    } else if submitted.get(NODE_TYPE) == Some("collection") {
        Err(ErrorReply::unsupported("collections"))
    } else if submitted
        .get(ACCESS_MODEL)
        .is_some_and(|model| READERS.iter().all(|(name, _)| *name != model))
    {
        Err(ErrorKind::NOT_ACCEPTABLE
            .because("choose open, whitelist or authorize")
            .with_pubsub_condition("unsupported-access-model"))
    } else {
        Ok(())
    }
}

fn number_or_max(number: Option<impl ToString>) -> String {
    match number {
        Some(number) => number.to_string(),
        None => "max".into(),
    }
}

/// Reads a number other than zero, or `max` as no number. The outer `None` refuses the value.
fn read_number<T: std::str::FromStr + Default + PartialEq>(given: &str) -> Option<Option<T>> {
    if matches!(given, "max" | "") {
        return Some(None);
    }
    let number: T = given.parse().ok()?;
    if number == T::default() {
        return None;
    }
    Some(Some(number))
}
