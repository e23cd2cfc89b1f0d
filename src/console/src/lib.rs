//! The management API. It translates requests into calls at a [`windrose_core::Desk`], and decides nothing.

mod api;

use windrose_core::Office;
use windrose_http::Routes;

pub fn routes(office: Office) -> Routes {
    api::routes().with_state(office)
}
