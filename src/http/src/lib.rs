//! The one HTTP server that adapters mount their routes on, and what those routes share.

mod bearer;
mod problem;
mod request;
mod server;
mod view;

use axum::Router;
use windrose_core::Port;

pub use bearer::Bearer;
pub use problem::Problem;
pub use request::{Body, Params, channel_in};
pub use server::serve;
pub use view::EventView;

/// An adapter that answers HTTP requests.
pub trait Mount {
    fn routes(&self, port: Port) -> Router;
}
