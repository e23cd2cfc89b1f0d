//! The Zephyr adapter: our own wire code over UDP, with or without Kerberos 5.

mod class_mapping;
mod client;
mod elsewhere;
#[cfg(any(test, feature = "fuzz"))]
#[doc(hidden)]
pub mod fuzz;
mod import;
mod kerberos;
mod markup;
mod naming;
mod server;
mod settings;
mod translate;
mod wire;

pub use client::Client;
pub use import::{ImportError, Imported, Role, import_realm, import_subscriptions};
pub use server::Server;

/// The scheme of addresses such as `zephyr:alice@EXAMPLE.ORG`.
pub const SCHEME: &str = "zephyr";
