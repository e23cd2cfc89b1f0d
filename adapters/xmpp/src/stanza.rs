//! The parts that all kinds of stanza share, read leniently: a part that we cannot read is absent.

use std::fmt;

use jiff::Timestamp;
use rxml::{Namespace, NcName};
use tokio_xmpp::jid::Jid;
use tokio_xmpp::parsers::ns;
use windrose_core::{SettingError, Trail};

use crate::xml::{Build, Element, element};

/// Of the element in which the trail travels.
pub(crate) const WINDROSE: &str = "urn:windrose:0";
pub(crate) const SHIM: &str = "http://jabber.org/protocol/shim";
/// Under the 256 KiB at which Prosody and ejabberd end a client's stream.
pub(crate) const USUAL_STANZA_BYTES: usize = 200_000;
/// RFC 6120 has every server take this much.
pub(crate) const SAFE_STANZA_BYTES: usize = 10_000;

/// Checks the setting `max_stanza_bytes`.
pub(crate) fn stanza_limit(set: Option<usize>) -> Result<usize, SettingError> {
    let why = || format!("every server takes {SAFE_STANZA_BYTES}; set at least that");
    let limit = Some(set.unwrap_or(USUAL_STANZA_BYTES)).filter(|limit| *limit >= SAFE_STANZA_BYTES);
    limit.ok_or_else(|| SettingError::new("max_stanza_bytes", why()))
}

/// The condition that a stream error names.
pub(crate) fn stream_error(error: &Element) -> String {
    format!("{:.40}", error.children().map(Element::name).find(|name| *name != "text").unwrap_or_default())
}

pub(crate) fn sender(stanza: &Element) -> Option<Jid> {
    stanza.attr("from")?.parse().ok()
}

pub(crate) fn has_type(stanza: &Element, wanted: &str) -> bool {
    stanza.attr("type") == Some(wanted)
}

/// Whether an answer to disco#info lists a feature.
pub(crate) fn has_feature(answer: &Element, name: &str) -> bool {
    answer
        .children()
        .flat_map(Element::children)
        .any(|child| child.name() == "feature" && child.attr("var") == Some(name))
}

/// A child that only a server may add. Servers miss some forgeries, so with two, neither counts.
pub(crate) fn sole<'a>(mut candidates: impl Iterator<Item = &'a Element>) -> Option<&'a Element> {
    candidates.next().filter(|_| candidates.next().is_none())
}

/// When a stanza that was held back was first sent.
pub(crate) fn delayed_from(parent: &Element) -> Option<Timestamp> {
    parent.get_child("delay", ns::DELAY)?.attr("stamp")?.parse().ok()
}

pub(crate) fn iq(kind: &str, to: &str, id: &str) -> Element {
    element("iq", ns::JABBER_CLIENT).with("type", kind).with("to", to).with("id", id)
}

pub(crate) fn submitted_form(kind: &str, fields: &[(&str, &str)]) -> Element {
    let field = |name: &str, value: &str| {
        element("field", ns::DATA_FORMS).with("var", name).holding(element("value", ns::DATA_FORMS).saying(value))
    };
    (element("x", ns::DATA_FORMS).with("type", "submit"))
        .holding(field("FORM_TYPE", kind).with("type", "hidden"))
        .holding_all(fields.iter().map(|(name, value)| field(name, value)))
}

pub(crate) fn trail_element(trail: &Trail) -> Element {
    element("trail", WINDROSE).saying(&trail.to_string())
}

pub(crate) fn trail_in(parent: &Element) -> Option<Trail> {
    parent.get_child("trail", WINDROSE)?.text().parse().ok()
}

/// For an element that may hold no child of ours.
pub(crate) fn with_trail(mut request: Element, trail: &Trail) -> Element {
    if let Ok(name) = NcName::try_from("trail") {
        request.set_attr(Namespace::from(WINDROSE), name, trail.to_string());
    }
    request
}

pub(crate) fn trail_on(request: &Element) -> Option<Trail> {
    request.attrs().get(WINDROSE, "trail")?.parse().ok()
}

/// What an error asks of its receiver (RFC 6120, 8.3.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Advice {
    Authenticate,
    Cancel,
    Modify,
    Wait,
}

/// The conditions that we tell apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Conflict,
    Forbidden,
    NotAcceptable,
    NotFound,
    /// Also what a client or room says of a request that it does not know.
    Unsupported,
    Unreachable,
    /// There was an answer, which we could not read.
    Unreadable,
    Other,
}

/// A stanza error, or the lack of an answer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) advice: Advice,
    pub(crate) condition: Condition,
    /// The peer's own text is left out, since it may quote a message.
    names: String,
}

impl Failure {
    pub(crate) fn of(stanza: &Element) -> Self {
        let error = stanza.get_child("error", ns::JABBER_CLIENT);
        let details = error.into_iter().flat_map(Element::children).filter(|detail| detail.name() != "text");
        let (defined, specific): (Vec<_>, Vec<_>) = details.take(2).partition(|detail| detail.has_ns(ns::XMPP_STANZAS));
        let condition = match defined.first().map_or("", |condition| condition.name()) {
            "conflict" => Condition::Conflict,
            "forbidden" | "not-allowed" | "not-authorized" | "registration-required" => Condition::Forbidden,
            "not-acceptable" => Condition::NotAcceptable,
            "item-not-found" => Condition::NotFound,
            "feature-not-implemented" | "service-unavailable" => Condition::Unsupported,
            "remote-server-not-found" | "remote-server-timeout" => Condition::Unreachable,
            _ => Condition::Other,
        };
        let advice = match error.and_then(|error| error.attr("type")) {
            Some("auth") => Advice::Authenticate,
            Some("modify") => Advice::Modify,
            Some("wait") => Advice::Wait,
            _ => Advice::Cancel,
        };
        let names: Vec<String> =
            defined.iter().chain(&specific).map(|detail| format!("{:.40}", detail.name())).collect();
        Self { advice, condition, names: names.join(", ") }
    }

    pub(crate) fn silence() -> Self {
        Self { advice: Advice::Wait, condition: Condition::Unreachable, names: "no answer".into() }
    }

    pub(crate) fn unreadable() -> Self {
        Self { advice: Advice::Cancel, condition: Condition::Unreadable, names: "an unreadable answer".into() }
    }

    /// Whether asking again later may work.
    pub(crate) fn is_passing(&self) -> bool {
        self.advice == Advice::Wait || self.condition == Condition::Unreachable
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names)
    }
}
