//! The XMPP adapter.

mod atom;
mod blame;
mod client;
mod component;
mod connect_error;
mod connection;
mod ending;
mod failure;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod item;
mod line;
mod localpart;
mod locations;
mod peer;
mod stanza;
mod tcp;
mod timing;
mod trail;
mod words;
mod xml;

pub use client::Client;
pub use component::Component;

/// The scheme of addresses such as `xmpp:alice@example.org`.
pub const SCHEME: &str = "xmpp";
