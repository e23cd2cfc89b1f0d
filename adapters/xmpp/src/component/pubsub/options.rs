//! A subscription's options as a form.

use jiff::Timestamp;
use windrose_core::control::SubscriptionView;
use windrose_core::control::subscriptions::SubscribeRequest;
use windrose_core::model::{Depth, Filter};
use windrose_core::policy::{DeliveryOptions, SubscriptionState};

use crate::component::form::{
    Field, FieldKind, SubmittedForm, assign, assign_text, form, read_switch, switch,
};
use crate::error_reply::{ErrorKind, ErrorReply};
use crate::trail::WINDROSE;
use crate::xml::Element;

const FORM_TYPE: &str = "http://jabber.org/protocol/pubsub#subscribe_options";

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Options {
    pub(super) is_paused: bool,
    with_text: bool,
    expires: Option<Timestamp>,
    /// The subscription covers this many levels of nodes below, or all if there is no number.
    pub(super) levels: Option<usize>,
    filter: Filter,
}

macro_rules! filter {
    ($var:literal, $label:literal, $part:ident) => {
        Field {
            var: $var,
            label: $label,
            kind: FieldKind::Line,
            get: |options| options.filter.$part.clone().unwrap_or_default(),
            set: |options, given| assign_text(&mut options.filter.$part, given),
        }
    };
}

const FIELDS: &[Field<Options>] = &[
    Field {
        var: "pubsub#deliver",
        label: "Send notifications",
        kind: FieldKind::Switch,
        get: |options| switch(!options.is_paused),
        set: |options, given| {
            options.is_paused = !read_switch(given)?;
            Some(())
        },
    },
    Field {
        var: "pubsub#include_body",
        label: "Add the text as a message body",
        kind: FieldKind::Switch,
        get: |options| switch(options.with_text),
        set: |options, given| assign(&mut options.with_text, read_switch(given)),
    },
    Field {
        var: "pubsub#expire",
        label: "When the subscription ends, as in 2030-01-31T12:00:00Z",
        kind: FieldKind::Line,
        get: |options| {
            options
                .expires
                .map(|time| format!("{time:.0}"))
                .unwrap_or_default()
        },
        set: |options, given| {
            options.expires = match given {
                "" => None,
                _ => Some(given.parse().ok().filter(|time| *time > Timestamp::now())?),
            };
            Some(())
        },
    },
    Field {
        var: "pubsub#subscription_depth",
        label: "How many levels of nodes below this one, or all",
        kind: FieldKind::Line,
        get: |options| match options.levels {
            Some(levels) => levels.to_string(),
            None => "all".into(),
        },
        set: |options, given| {
            options.levels = match given {
                "all" => None,
                _ => Some(given.parse().ok()?),
            };
            Some(())
        },
    },
    Field {
        var: "{urn:xmpp:pubsub-ext-sub:0}depth",
        label: "The same, with -1 for all",
        kind: FieldKind::Line,
        get: |options| match options.levels {
            Some(levels) => levels.to_string(),
            None => "-1".into(),
        },
        set: |options, given| {
            let levels: isize = given.parse().ok()?;
            options.levels = levels.try_into().ok();
            Some(())
        },
    },
    Field {
        var: "{urn:windrose:0}tags",
        label: "Only items with all of these tags",
        kind: FieldKind::Lines,
        get: |options| options.filter.tags.join("\n"),
        set: |options, given| {
            let tags = given.lines().map(str::trim).filter(|tag| !tag.is_empty());
            options.filter.tags = tags.map(str::to_owned).collect();
            Some(())
        },
    },
    filter!(
        "{urn:windrose:0}subject",
        "Only items whose subject contains this",
        subject
    ),
    filter!(
        "{urn:windrose:0}text",
        "Only items whose text contains this",
        text
    ),
    filter!(
        "{urn:windrose:0}sender",
        "Only items from this principal or address",
        sender
    ),
];

impl Options {
    pub(super) fn of(subscription: &SubscriptionView) -> Self {
        Self {
            is_paused: subscription.state == SubscriptionState::Paused,
            with_text: subscription.delivery_options.with_text,
            expires: subscription.expires,
            levels: if subscription.scope.depth == Depth::Exact {
                Some(0)
            } else {
                subscription.delivery_options.levels
            },
            filter: subscription.filter.clone(),
        }
    }

    pub(super) fn show(&self, kind: &str) -> Element {
        form(kind, FORM_TYPE, FIELDS.iter().map(|field| field.show(self)))
    }

    /// Options that other services have are passed over, but a filter that is misspelled is
    /// refused.
    pub(super) fn changed_by(&self, submitted: &SubmittedForm) -> Result<Self, ErrorReply> {
        if let Some(name) = submitted
            .unknown(FIELDS)
            .find(|name| name.contains(WINDROSE))
        {
            return Err(invalid(format!("there is no filter {name:?}")));
        }
        if !submitted.may_be(FORM_TYPE) {
            return Err(invalid(format!("FORM_TYPE must be {FORM_TYPE}")));
        }
        submitted.apply(FIELDS, self).map_err(invalid)
    }

    pub(super) fn added_to(&self, subscribe_request: SubscribeRequest) -> SubscribeRequest {
        let seconds_left = |end: Timestamp| {
            end.duration_since(Timestamp::now())
                .as_secs_f64()
                .round()
                .max(1.0) as u64
        };
        SubscribeRequest {
            depth: if self.levels == Some(0) {
                Depth::Exact
            } else {
                Depth::Tree
            },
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

pub(super) fn invalid(why: impl ToString) -> ErrorReply {
    ErrorKind::BAD_REQUEST
        .because(why)
        .with_pubsub_condition("invalid-options")
}
