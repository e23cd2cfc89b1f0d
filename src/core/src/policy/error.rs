//! Why a rule, an address or a token in the settings cannot be taken.

use crate::model::{Address, GroupName, Name, ParseError, PrincipalName};

/// A field named `written` holds the text as the operator wrote it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PolicyError {
    #[error(transparent)]
    Parse(#[from] ParseError),
    #[error("{written:?} is not a pattern; only `*` and `?` are wildcards")]
    BadWildcard { written: String },
    #[error("{written:?} can match no address; write it as SCHEME:NAME@DOMAIN")]
    MatchesNothing { written: String },
    #[error("nobody is in the group `{0}`; check its name")]
    EmptyGroup(GroupName),
    #[error("there is no [link.{0}]; name a link, or use `link:*`")]
    UnknownLinkInList(Name),
    #[error("there is no [link.{0}]; name another")]
    UnknownLink(Name),
    #[error("a list may have {most} entries; use a group or a pattern")]
    ListTooLong { most: usize },
    #[error("an entry may hold {most} bytes; shorten it")]
    EntryTooLong { most: usize },
    #[error("`{entry}` cannot be denied, since anybody can unsubscribe; remove it")]
    CannotDeny { entry: &'static str },
    #[error("{address} already belongs to {holder}")]
    AddressTaken {
        address: Address,
        holder: PrincipalName,
    },
    #[error(
        "a token needs at least {least} ASCII characters and no blanks; `openssl rand -hex 24` makes one"
    )]
    WeakToken { least: usize },
    #[error("{0} has the same token; give each their own")]
    SharedToken(PrincipalName),
    #[error("{written:?} is not one address; write SCHEME:NAME@DOMAIN")]
    NotOneAddress { written: String },
    #[error("{written:?} has no known scheme; use {}", known.join(", "))]
    SchemelessAddress {
        written: String,
        known: Vec<&'static str>,
    },
    #[error("{written:?} is no known scheme; use {}", known.join(", "))]
    UnknownScheme {
        written: String,
        known: Vec<&'static str>,
    },
    #[error("case matters in {scheme} addresses; write {home}, not {written}")]
    DomainCase {
        scheme: String,
        home: String,
        written: String,
    },
}
