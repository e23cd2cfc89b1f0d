//! The listeners and their connections, which join the protocol in `smtp` to the decisions in
//! `inbound`.

mod connection;
mod listener;

pub(crate) use self::listener::Listener;
