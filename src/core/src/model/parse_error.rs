//! Why a text is not the value that it should stand for.

/// A variant that holds a text holds the one that was written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ParseError {
    #[error("{0:?} cannot name a group; use up to 256 bytes, with no `*` and no control character")]
    Group(String),
    #[error("{0:?} is not an action; use publish, subscribe, subscribe_tree, create or own")]
    Action(String),
    #[error("{0:?} is not an address; write it as SCHEME:NAME")]
    Address(String),
    #[error("this is not a cursor; use one from an earlier answer")]
    Cursor,
    #[error("this is not an event's id; use the `id` that publishing or reading gave")]
    EventId,
    #[error("a filter may hold {most} bytes; shorten it")]
    FilterTooLong { most: usize },
    #[error("{0:?} is not a server; write it as HOST or HOST:PORT")]
    Host(String),
    #[error("{0:?} is not a name; use up to 64 letters, digits, `-`, `_` and `.`")]
    Name(String),
    #[error("{0:?} is not a network; write it as 192.0.2.0/24 or 192.0.2.7")]
    Network(String),
    #[error("{0:?} is not a principal; give a bare name, such as `alice`")]
    Principal(String),
    #[error("{0:?} is not a principal; write it in lower case")]
    PrincipalCase(String),
    #[error("use open, restricted, secure or deleted")]
    Privacy,
    #[error("{0:?} has its own meaning in rules; give the principal another name")]
    ReservedPrincipal(String),
    #[error("this is not a version; use the `version` that reading gave")]
    Version,
}
