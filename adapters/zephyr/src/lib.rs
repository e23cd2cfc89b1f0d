//! The Zephyr adapter: our own wire code over UDP, with or without Kerberos 5.

mod client;
mod kerberos;
mod markup;
mod place;
mod translate;
mod wire;

pub use client::Client;

/// The scheme of addresses such as `zephyr:alice@EXAMPLE.ORG`.
pub const SCHEME: &str = "zephyr";
