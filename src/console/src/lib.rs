//! The management API. It translates requests into calls at a [`windrose_core::Desk`], and decides nothing.

mod api;

use axum::Router;
use windrose_core::Office;

pub fn routes(office: Office) -> Router {
    api::routes().with_state(office)
}
