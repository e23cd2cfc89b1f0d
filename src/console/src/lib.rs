//! The management API and the web pages. Both translate requests into calls on a
//! [`windrose_core::control::Session`], and decide nothing.

mod api;
mod export;
mod web;

use windrose_core::control::Control;
use windrose_http::{Routes, Settings};

pub use self::api::{CANCELLED_HEADER, STILL_READS_HEADER};
pub use self::web::{INVITATIONS, Invitations};

pub fn routes(control: Control, settings: &Settings, invitations: Invitations) -> Routes {
    let api = api::routes().with_state(control.clone());
    if settings.console {
        api.merge(web::routes(control, settings, invitations))
    } else {
        api
    }
}
