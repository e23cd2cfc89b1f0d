//! The errors that we answer with (RFC 6120, 8.3).

use tokio_xmpp::parsers::ns;
use windrose_core::control::ControlError;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;
use windrose_core::model::ChannelError;

use crate::xml::{Build, Element, element};

const MAX_TEXT_BYTES: usize = 1000;

/// An error's type, and its defined condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind(&'static str, &'static str);

impl Kind {
    pub(super) const BAD_REQUEST: Self = Self("modify", "bad-request");
    pub(super) const BUSY: Self = Self("wait", "resource-constraint");
    pub(super) const CONFLICT: Self = Self("cancel", "conflict");
    pub(super) const FORBIDDEN: Self = Self("auth", "forbidden");
    pub(super) const MALFORMED_JID: Self = Self("modify", "jid-malformed");
    pub(super) const NOT_ACCEPTABLE: Self = Self("modify", "not-acceptable");
    pub(super) const NOT_ALLOWED: Self = Self("cancel", "not-allowed");
    pub(super) const NOT_AUTHORIZED: Self = Self("auth", "not-authorized");
    pub(super) const NOT_FOUND: Self = Self("cancel", "item-not-found");
    pub(super) const NOT_IMPLEMENTED: Self = Self("cancel", "feature-not-implemented");
    pub(super) const NOT_IN_ROOM: Self = Self("cancel", "not-acceptable");
    pub(super) const NOT_REGISTERED: Self = Self("auth", "registration-required");
    pub(super) const TOO_LARGE: Self = Self("modify", "policy-violation");
    pub(super) const TOO_MANY: Self = Self("wait", "policy-violation");
    pub(super) const UNAVAILABLE: Self = Self("cancel", "service-unavailable");
    pub(super) const UNEXPECTED: Self = Self("cancel", "unexpected-request");
    pub(super) const UNREACHABLE: Self = Self("cancel", "recipient-unavailable");

    /// The same condition under another type, as some XEPs ask.
    pub(super) const fn typed(self, kind: &'static str) -> Self {
        Self(kind, self.1)
    }

    pub(super) fn because(self, text: impl ToString) -> Fault {
        Fault { kind: self, text: text.to_string(), detail: None, beside: Vec::new() }
    }
}

#[derive(Debug)]
pub(super) struct Fault {
    pub(super) kind: Kind,
    text: String,
    detail: Option<Box<Element>>,
    /// What goes before the error in its stanza.
    beside: Vec<Element>,
}

impl Fault {
    /// Adds one of pubsub's own conditions.
    pub(super) fn detailed(self, condition: &str) -> Self {
        Self { detail: Some(Box::new(element(condition, ns::PUBSUB_ERRORS))), ..self }
    }

    pub(super) fn unsupported(feature: &str) -> Self {
        let detail = element("unsupported", ns::PUBSUB_ERRORS).with("feature", feature);
        Self {
            detail: Some(Box::new(detail)),
            ..Kind::NOT_IMPLEMENTED.because(format!("{feature} is not offered here"))
        }
    }

    pub(super) fn beside(mut self, child: Element) -> Self {
        self.beside.push(child);
        self
    }

    /// Makes an error of a reply.
    pub(super) fn put_in(self, reply: Element) -> Element {
        let Self { kind: Kind(kind, condition), text, detail, beside } = self;
        let error = (element("error", ns::JABBER_CLIENT).with("type", kind))
            .holding(element(condition, ns::XMPP_STANZAS))
            .holding(element("text", ns::XMPP_STANZAS).saying(&text[..text.floor_char_boundary(MAX_TEXT_BYTES)]))
            .holding_all(detail.map(|detail| *detail));
        reply.with("type", "error").holding_all(beside).holding(error)
    }

    pub(super) fn text(&self) -> &str {
        &self.text
    }
}

impl From<ControlError> for Fault {
    fn from(control_error: ControlError) -> Self {
        let kind = match control_error {
            ControlError::Denied(_) => Kind::FORBIDDEN,
            ControlError::NotFound(_) => Kind::NOT_FOUND,
            ControlError::Invalid(_) => Kind::NOT_ACCEPTABLE,
            ControlError::Conflict(_) => Kind::NOT_ALLOWED,
            ControlError::Outdated(_) => Kind::CONFLICT,
            ControlError::TooMany(_) => Kind::TOO_MANY,
            ControlError::Unavailable(_) => Kind::BUSY,
        };
        kind.because(control_error)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Denied(_) => Kind::FORBIDDEN,
            Refusal::TooLarge | Refusal::Invalid(_) | Refusal::KeyReused | Refusal::Echo | Refusal::Loop => {
                Kind::NOT_ACCEPTABLE
            }
            Refusal::Unreachable => Kind::UNAVAILABLE,
            Refusal::Unavailable(_) => Kind::BUSY,
        };
        kind.because(refusal)
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        ControlError::from(error).into()
    }
}

impl From<ChannelError> for Fault {
    fn from(error: ChannelError) -> Self {
        Kind::NOT_ACCEPTABLE.because(error)
    }
}
