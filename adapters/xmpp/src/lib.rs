//! The XMPP adapter.

mod atom;
mod client;
mod item;
mod line;
mod stanza;
mod xml;

pub use client::Client;

/// The scheme of addresses such as `xmpp:alice@example.org`.
pub const SCHEME: &str = "xmpp";
