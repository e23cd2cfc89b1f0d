//! The one HTTP server that adapters mount their routes on, what those routes share, and the one
//! guarded client.

mod admission;
mod bearer;
mod budget;
mod capacity;
mod consistency;
mod encoding_cache;
mod files;
mod form;
pub mod listen;
mod openapi;
mod outbound;
mod problem;
mod request;
mod root;
mod server;
mod settings;
mod tls;
mod view;

use futures::future::LocalBoxFuture;
use windrose_core::adapter::Port;
use windrose_core::log::SigningKey;
use windrose_core::model::Finding;

pub use admission::proxied_user;
pub use bearer::Bearer;
pub use capacity::{ReaderSlot, ReaderSlots};
pub use encoding_cache::EncodingCache;
pub use files::{UploadBody, peek_multipart, read_multipart, routes as file_routes};
pub use form::Form;
pub use openapi::{Operation, Routes};
pub use outbound::{HttpResponse, Outbound, Redirects, RequestError, outcome_of};
pub use problem::{PROBLEM_TYPE, Problem};
pub use request::{Body, Params, channel_in, media_type_of};
pub use root::Root;
pub use server::{Server, ServerState};
pub use settings::{Settings, time_setting};
pub use tls::{certificate_expiry, tls_acceptor};
pub use view::{EntryView, EventView};
pub use windrose_core::format::pages::{path_of, path_segment};

/// An adapter that answers HTTP requests.
pub trait Mount {
    /// The daemon calls this once, before it starts the adapter, and serves the routes only after
    /// the start.
    fn mount(&mut self, port: Port, signing_key: SigningKey, settings: &Settings) -> Routes;

    /// Tries the remotes that it reaches by HTTP, for `windrose doctor`.
    fn examine_links<'a>(&'a self, _: &'a Settings) -> LocalBoxFuture<'a, Vec<Finding>> {
        Box::pin(async { Vec::new() })
    }
}
