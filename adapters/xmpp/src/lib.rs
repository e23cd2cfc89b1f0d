//! The XMPP adapter.

mod atom;
mod client;
mod component;
mod connect_error;
mod connection;
mod conversations;
mod disconnect;
mod error_reply;
mod files;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod item;
mod line;
mod localpart;
mod locations;
mod payload_text;
mod peer;
mod stanza;
mod stanza_error;
mod stream_failures;
mod tcp;
mod timing;
mod trail;
mod xml;

pub use client::Client;
pub use component::Component;

/// The scheme of addresses such as `xmpp:alice@example.org`.
pub const SCHEME: &str = "xmpp";
