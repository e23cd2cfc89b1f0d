//! The errors that we answer with (RFC 6120, 8.3).

use tokio_xmpp::parsers::ns;
use windrose_core::control::ControlError;
use windrose_core::ingest::Refusal;
use windrose_core::log::store::StoreError;
use windrose_core::model::ChannelError;

use crate::xml::{Build, Element, element};

const MAX_TEXT_BYTES: usize = 1000;

/// A kind pairs an error's type with its defined condition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ErrorKind(&'static str, &'static str);

impl ErrorKind {
    pub(crate) const AGAINST_POLICY: Self = Self("modify", "policy-violation");
    pub(crate) const BAD_REQUEST: Self = Self("modify", "bad-request");
    pub(crate) const BUSY: Self = Self("wait", "resource-constraint");
    pub(crate) const CONFLICT: Self = Self("cancel", "conflict");
    pub(crate) const FORBIDDEN: Self = Self("auth", "forbidden");
    pub(crate) const MALFORMED_JID: Self = Self("modify", "jid-malformed");
    pub(crate) const NOT_ACCEPTABLE: Self = Self("modify", "not-acceptable");
    pub(crate) const NOT_ALLOWED: Self = Self("cancel", "not-allowed");
    pub(crate) const NOT_AUTHORIZED: Self = Self("auth", "not-authorized");
    pub(crate) const NOT_FOUND: Self = Self("cancel", "item-not-found");
    pub(crate) const NOT_IMPLEMENTED: Self = Self("cancel", "feature-not-implemented");
    pub(crate) const NOT_IN_ROOM: Self = Self("cancel", "not-acceptable");
    pub(crate) const NOT_REGISTERED: Self = Self("auth", "registration-required");
    pub(crate) const TOO_LARGE: Self = Self("modify", "policy-violation");
    pub(crate) const TOO_MANY: Self = Self("wait", "policy-violation");
    pub(crate) const UNAVAILABLE: Self = Self("cancel", "service-unavailable");
    pub(crate) const UNEXPECTED: Self = Self("cancel", "unexpected-request");
    pub(crate) const UNREACHABLE: Self = Self("cancel", "recipient-unavailable");

    /// Returns the same condition under another type, as some XEPs ask.
    pub(crate) const fn with_type(self, kind: &'static str) -> Self {
        Self(kind, self.1)
    }

    pub(crate) fn because(self, text: impl ToString) -> ErrorReply {
        ErrorReply {
            kind: self,
            text: text.to_string(),
            detail: None,
            siblings: Vec::new(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct ErrorReply {
    pub(crate) kind: ErrorKind,
    text: String,
    detail: Option<Box<Element>>,
    /// These elements go before the error in its stanza.
    siblings: Vec<Element>,
}

impl ErrorReply {
    /// Adds one of pubsub's own conditions.
    pub(crate) fn with_pubsub_condition(self, condition: &str) -> Self {
        Self {
            detail: Some(Box::new(element(condition, ns::PUBSUB_ERRORS))),
            ..self
        }
    }

    pub(crate) fn unsupported(feature: &str) -> Self {
        let detail = element("unsupported", ns::PUBSUB_ERRORS).with("feature", feature);
        Self {
            detail: Some(Box::new(detail)),
            ..ErrorKind::NOT_IMPLEMENTED.because(format!("{feature} is not offered here"))
        }
    }

    pub(crate) fn with_sibling(mut self, child: Element) -> Self {
        self.siblings.push(child);
        self
    }

    /// Turns a reply into an error stanza.
    pub(crate) fn into_stanza(self, reply: Element) -> Element {
        let Self {
            kind: ErrorKind(kind, condition),
            text,
            detail,
            siblings,
        } = self;
        let text = &text[..text.floor_char_boundary(MAX_TEXT_BYTES)];
        let error = element("error", ns::JABBER_CLIENT)
            .with("type", kind)
            .with_child(element(condition, ns::XMPP_STANZAS))
            .with_child(element("text", ns::XMPP_STANZAS).with_text(text))
            .with_children(detail.map(|detail| *detail));
        reply
            .with("type", "error")
            .with_children(siblings)
            .with_child(error)
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }
}

impl From<ControlError> for ErrorReply {
    fn from(error: ControlError) -> Self {
        let kind = match error {
            ControlError::Denied(_) => ErrorKind::FORBIDDEN,
            ControlError::NotFound(_) => ErrorKind::NOT_FOUND,
            ControlError::Invalid(_) => ErrorKind::NOT_ACCEPTABLE,
            ControlError::Conflict(_) => ErrorKind::NOT_ALLOWED,
            ControlError::Outdated(_) => ErrorKind::CONFLICT,
            ControlError::TooMany(_) => ErrorKind::TOO_MANY,
            ControlError::Unavailable(_) => ErrorKind::BUSY,
        };
        kind.because(error)
    }
}

impl From<Refusal> for ErrorReply {
    fn from(refusal: Refusal) -> Self {
        let kind = match refusal {
            Refusal::Denied(_) => ErrorKind::FORBIDDEN,
            Refusal::TooLarge
            | Refusal::FileLimit(_)
            | Refusal::Invalid(_)
            | Refusal::KeyReused
            | Refusal::Echo
            | Refusal::Loop => ErrorKind::NOT_ACCEPTABLE,
            Refusal::Unreachable => ErrorKind::UNAVAILABLE,
            Refusal::UnknownMessage => ErrorKind::NOT_FOUND,
            Refusal::Unavailable(_) => ErrorKind::BUSY,
        };
        kind.because(refusal)
    }
}

impl From<StoreError> for ErrorReply {
    fn from(error: StoreError) -> Self {
        ControlError::from(error).into()
    }
}

impl From<ChannelError> for ErrorReply {
    fn from(error: ChannelError) -> Self {
        ErrorKind::NOT_ACCEPTABLE.because(error)
    }
}
