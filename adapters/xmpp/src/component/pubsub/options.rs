//! A subscription's options as a form.

use jiff::Timestamp;
use windrose_core::control::SubscriptionView;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Depth, Filter};
use windrose_core::policy::{DeliveryOptions, SubscriptionState};

use crate::component::fault::{Fault, Kind};
use crate::component::form::{Field, FieldKind, Filled, form, put, put_text, read_switch, switch};
use crate::trail::WINDROSE;
use crate::xml::Element;

const FORM_TYPE: &str = "http://jabber.org/protocol/pubsub#subscribe_options";

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Options {
    pub(super) is_paused: bool,
    with_text: bool,
    expires: Option<Timestamp>,
    /// Of nodes below. Absent, all of them.
    pub(super) levels: Option<usize>,
    filter: Filter,
}

macro_rules! filter {
    ($var:literal, $label:literal, $part:ident) => {
        Field {
            var: $var,
            label: $label,
            control: FieldKind::Line,
            get: |options| options.filter.$part.clone().unwrap_or_default(),
            set: |options, given| put_text(&mut options.filter.$part, given),
        }
    };
}

const FIELDS: &[Field<Options>] = &[
    Field {
        var: "pubsub#deliver",
        label: "Send notifications",
        control: FieldKind::Switch,
        get: |options| switch(!options.is_paused),
        set: |options, given| put(&mut options.is_paused, read_switch(given).map(|delivers| !delivers)),
    },
    Field {
        var: "pubsub#include_body",
        label: "Add the text as a message body",
        control: FieldKind::Switch,
        get: |options| switch(options.with_text),
        set: |options, given| put(&mut options.with_text, read_switch(given)),
    },
    Field {
        var: "pubsub#expire",
        label: "When the subscription ends, as in 2030-01-31T12:00:00Z",
        control: FieldKind::Line,
        get: |options| options.expires.map(|time| format!("{time:.0}")).unwrap_or_default(),
        set: |options, given| {
            let time = given.parse().ok().filter(|time| *time > Timestamp::now());
            put(&mut options.expires, if given.is_empty() { Some(None) } else { time.map(Some) })
        },
    },
    Field {
        var: "pubsub#subscription_depth",
        label: "How many levels of nodes below this one, or all",
        control: FieldKind::Line,
        get: |options| options.levels.map_or_else(|| "all".into(), |levels| levels.to_string()),
        set: |options, given| {
            put(&mut options.levels, if given == "all" { Some(None) } else { given.parse().ok().map(Some) })
        },
    },
    Field {
        var: "{urn:xmpp:pubsub-ext-sub:0}depth",
        label: "The same, with -1 for all",
        control: FieldKind::Line,
        get: |options| options.levels.map_or_else(|| "-1".into(), |levels| levels.to_string()),
        set: |options, given| {
            put(&mut options.levels, given.parse::<isize>().ok().map(|levels| levels.try_into().ok()))
        },
    },
    Field {
        var: "{urn:windrose:0}tags",
        label: "Only items with all of these tags",
        control: FieldKind::Lines,
        get: |options| options.filter.tags.join("\n"),
        set: |options, given| {
            let tags = given.lines().map(str::trim).filter(|tag| !tag.is_empty());
            put(&mut options.filter.tags, Some(tags.map(str::to_owned).collect()))
        },
    },
    filter!("{urn:windrose:0}subject", "Only items whose subject contains this", subject),
    filter!("{urn:windrose:0}text", "Only items whose text contains this", text),
    filter!("{urn:windrose:0}sender", "Only items from this principal or address", sender),
];

impl Options {
    pub(super) fn of(held: &SubscriptionView) -> Self {
        Self {
            is_paused: held.state == SubscriptionState::Paused,
            with_text: held.delivery_options.with_text,
            expires: held.expires,
            levels: if held.scope.depth == Depth::Exact { Some(0) } else { held.delivery_options.levels },
            filter: held.filter.clone(),
        }
    }

    pub(super) fn show(&self, kind: &str) -> Element {
        form(kind, FORM_TYPE, FIELDS.iter().map(|field| field.show(self)))
    }

    /// Options that other services have are passed over, but a filter that is misspelled is refused.
    pub(super) fn changed_by(&self, filled: &Filled) -> Result<Self, Fault> {
        if let Some(name) = filled.unknown(FIELDS).find(|name| name.contains(WINDROSE)) {
            return Err(invalid(format!("there is no filter {name:?}")));
        }
        if !filled.may_be(FORM_TYPE) {
            return Err(invalid(format!("FORM_TYPE must be {FORM_TYPE}")));
        }
        filled.apply(FIELDS, self).map_err(invalid)
    }

    pub(super) fn added_to(&self, subscribe_request: SubscribeRequest) -> SubscribeRequest {
        let seconds_left = |end: Timestamp| end.duration_since(Timestamp::now()).as_secs_f64().round().max(1.0) as u64;
        SubscribeRequest {
            depth: if self.levels == Some(0) { Depth::Exact } else { Depth::Tree },
            filter: self.filter.clone(),
            lease: self.expires.map(seconds_left),
            delivery_options: DeliveryOptions {
                with_text: self.with_text,
                levels: self.levels,
                ..DeliveryOptions::default()
            },
            ..subscribe_request
        }
    }
}

pub(super) fn invalid(why: impl ToString) -> Fault {
    Kind::BAD_REQUEST.because(why).detailed("invalid-options")
}
