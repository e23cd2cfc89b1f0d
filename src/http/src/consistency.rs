//! Letting a caller go from one gateway to another, and find there all that the first has told
//! them.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use windrose_core::control::Control;
use windrose_core::log::store::Extent;

use crate::Problem;

/// A gateway that is cut off from the others then refuses every request.
pub fn with_catch_up(routes: Router, control: Control) -> Router {
    if control.is_clustered() {
        routes.layer(from_fn_with_state(control, catch_up))
    } else {
        routes
    }
}

async fn catch_up(
    State(control): State<Control>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    // A post that reads events to change something takes the cluster's lock, which catches up with
    // them.
    let extent = if request.method() == Method::POST {
        Extent::Records
    } else {
        Extent::RecordsAndEvents
    };
    control.catch_up(extent).await?;
    Ok(next.run(request).await)
}
