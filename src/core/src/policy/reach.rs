//! The kinds of address that adapters deliver to.

use std::error::Error;
use std::time::Duration;

use crate::model::Party;

/// What an adapter reads in the name of an endpoint. The core never looks into the name itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParsedEndpoint {
    /// The name in its one proper spelling.
    pub name: String,
    /// Whose outlet this is, if it is one. A seat in a room is an outlet of its occupant.
    pub person: Option<String>,
    /// Events are held until such a period ends, and then come as one window.
    pub digest_period: Option<Duration>,
    /// The adapter holds no copy of an event for this endpoint alone, since it writes by
    /// [`Parcel::encode_once`](crate::delivery::Parcel::encode_once). Large events then go to many at once.
    pub shares_encodings: bool,
}

impl ParsedEndpoint {
    /// Somebody's own address, which gets each event as it comes.
    pub fn plain(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            person: None,
            digest_period: None,
            shares_encodings: false,
        }
    }
}

/// Why an address cannot be an endpoint.
#[derive(Debug, thiserror::Error)]
pub enum EndpointError {
    #[error(
        "no adapter here delivers to that kind of address (kinds: {}); use another, or poll",
        list_schemes(known)
    )]
    UnknownScheme { known: Vec<&'static str> },
    #[error("an address may hold {most} bytes; use another")]
    TooLong { most: usize },
    #[error("{advice}")]
    Malformed { advice: &'static str },
    /// Its adapter can read it, and will not deliver there.
    #[error(transparent)]
    Refused(Box<dyn Error + Send + Sync>),
}

impl EndpointError {
    pub fn malformed(advice: &'static str) -> Self {
        Self::Malformed { advice }
    }

    pub fn refused(cause: impl Error + Send + Sync + 'static) -> Self {
        Self::Refused(Box::new(cause))
    }
}

fn list_schemes(schemes: &[&str]) -> String {
    if schemes.is_empty() {
        return "none".into();
    }
    let prefixes: Vec<String> = schemes.iter().map(|scheme| format!("{scheme}:")).collect();
    prefixes.join(", ")
}

type Parser = fn(&str) -> Result<ParsedEndpoint, EndpointError>;

/// A kind of address that can be a subscription's endpoint.
#[derive(Debug, Clone, Copy)]
pub struct Reach {
    pub(crate) scheme: &'static str,
    second_scheme: Option<&'static str>,
    pub(crate) parse: Parser,
    is_hosted: bool,
    pub(crate) digests: &'static [&'static str],
    pub(crate) presence_record: Option<fn(&str) -> Option<String>>,
    pub(crate) takes_chat: bool,
    pub(crate) missed_personals: Option<fn(&str, &Party) -> String>,
}

impl Reach {
    /// `parse` is given an address without its scheme.
    pub fn new(scheme: &'static str, parse: Parser) -> Self {
        Self {
            scheme,
            second_scheme: None,
            parse,
            is_hosted: false,
            digests: &[],
            presence_record: None,
            takes_chat: false,
            missed_personals: None,
        }
    }

    /// Adds a scheme under which names are spelled alike.
    #[must_use]
    pub fn and(self, scheme: &'static str) -> Self {
        Self {
            second_scheme: Some(scheme),
            ..self
        }
    }

    pub(crate) fn schemes(&self) -> impl Iterator<Item = &'static str> {
        [self.scheme].into_iter().chain(self.second_scheme)
    }

    /// Marks a service that people come to. It delivers to its scheme in place of any other
    /// adapter, and people may have outlets there beside their own address.
    #[must_use]
    pub fn hosted(self) -> Self {
        Self {
            is_hosted: true,
            ..self
        }
    }

    /// Names the digests to offer people, each as the ending that it adds to their address.
    #[must_use]
    pub fn offering_digests(self, digests: &'static [&'static str]) -> Self {
        Self { digests, ..self }
    }

    /// Marks a protocol that asks whether news is welcome before it sends any. `record` gives the key of the record
    /// that the adapter keeps while an address shows it its presence.
    #[must_use]
    pub fn heeding_presence(self, record: fn(&str) -> Option<String>) -> Self {
        Self {
            presence_record: Some(record),
            ..self
        }
    }

    /// Marks a protocol in which anybody may be sent a personal message without having asked for it.
    #[must_use]
    pub fn taking_chat(self) -> Self {
        Self {
            takes_chat: true,
            ..self
        }
    }

    /// Marks a protocol whose personal messages pass the gateway by. `note` says so to a subscriber, and is given the
    /// adapter's account.
    #[must_use]
    pub fn missing_personals(self, note: fn(&str, &Party) -> String) -> Self {
        Self {
            missed_personals: Some(note),
            ..self
        }
    }

    /// The scheme that it hosts, if it does.
    pub fn hosts(&self) -> Option<&'static str> {
        self.is_hosted.then_some(self.scheme)
    }
}
