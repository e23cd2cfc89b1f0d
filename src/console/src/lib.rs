//! The management API and the web pages. Both translate requests into calls at a [`windrose_core::control::Session`], and decide
//! nothing.

mod api;
mod web;

use windrose_core::control::Control;
use windrose_http::{Routes, Settings};

pub use self::api::CANCELLED_HEADER;
pub use self::web::{INVITATIONS, Invitations};

pub fn routes(control: Control, settings: &Settings, invitations: Invitations) -> Routes {
    let pages = settings.console.then(|| web::routes(control.clone(), settings, invitations));
    pages.into_iter().fold(api::routes().with_state(control), Routes::merge)
}
