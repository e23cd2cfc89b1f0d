//! Stanza errors that we are sent.

use tokio_xmpp::parsers::ns;

use crate::xml::Element;

/// The type tells an error's receiver what to do next (RFC 6120, 8.3.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ErrorType {
    Authenticate,
    Cancel,
    Modify,
    Wait,
}

/// Conditions that we treat alike share a variant.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Condition {
    Conflict,
    Forbidden,
    /// The room or node existed, and was destroyed.
    Gone,
    /// The server does not take the JID.
    Malformed,
    NotAcceptable,
    NotFound,
    /// A limit of the server's has been reached.
    Exhausted,
    /// A client or room also says this of a request that it does not know.
    Unsupported,
    Unreachable,
    /// There was an answer, which we could not read.
    Unreadable,
    Other,
}

/// A missing or unreadable answer is represented as a stanza error too, so that callers have one
/// case to handle.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{names}")]
pub(crate) struct StanzaError {
    pub(crate) error_type: ErrorType,
    pub(crate) condition: Condition,
    /// The peer's own text is left out, since it may quote a message.
    names: String,
}

impl StanzaError {
    pub(crate) fn of(stanza: &Element) -> Self {
        let error = stanza.get_child("error", ns::JABBER_CLIENT);
        let details = error
            .into_iter()
            .flat_map(Element::children)
            .filter(|detail| detail.name() != "text");
        let (defined, specific): (Vec<_>, Vec<_>) = details
            .take(2)
            .partition(|detail| detail.has_ns(ns::XMPP_STANZAS));
        let condition = match defined.first().map_or("", |condition| condition.name()) {
            "conflict" => Condition::Conflict,
            "forbidden" | "not-allowed" | "not-authorized" | "registration-required" => {
                Condition::Forbidden
            }
            "gone" => Condition::Gone,
            "jid-malformed" => Condition::Malformed,
            "not-acceptable" => Condition::NotAcceptable,
            "resource-constraint" => Condition::Exhausted,
            "item-not-found" => Condition::NotFound,
            "feature-not-implemented" | "service-unavailable" => Condition::Unsupported,
            "remote-server-not-found" | "remote-server-timeout" => Condition::Unreachable,
            _ => Condition::Other,
        };
        let error_type = match error.and_then(|error| error.attr("type")) {
            Some("auth") => ErrorType::Authenticate,
            Some("modify") => ErrorType::Modify,
            Some("wait") => ErrorType::Wait,
            _ => ErrorType::Cancel,
        };
        let names: Vec<String> = defined
            .iter()
            .chain(&specific)
            .map(|detail| format!("{:.40}", detail.name()))
            .collect();
        Self {
            error_type,
            condition,
            names: names.join(", "),
        }
    }

    pub(crate) fn timeout() -> Self {
        Self {
            error_type: ErrorType::Wait,
            condition: Condition::Unreachable,
            names: "no answer".into(),
        }
    }

    pub(crate) fn unreadable() -> Self {
        Self {
            error_type: ErrorType::Cancel,
            condition: Condition::Unreadable,
            names: "an unreadable answer".into(),
        }
    }

    /// From a room, this is about its password.
    pub(crate) fn is_unauthorized(&self) -> bool {
        self.names.starts_with("not-authorized")
    }

    /// Returns whether the error says that there is no such room or node.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(self.condition, Condition::NotFound | Condition::Gone)
    }

    /// Returns whether asking again later may work.
    pub(crate) fn is_temporary(&self) -> bool {
        self.error_type == ErrorType::Wait || self.condition == Condition::Unreachable
    }
}
