//! Letting a caller go from one gateway to another, and find there all that the first has told
//! them.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::Method;
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;
use windrose_core::control::Control;
use windrose_core::log::store::Extent;

use crate::Problem;

/// Tells whether a POST or a PUT to a path does nothing but publish.
pub(crate) type IsPublishing = fn(&str) -> bool;

struct Consistency {
    control: Control,
    publishing: Vec<IsPublishing>,
}

/// A gateway that is cut off from the others then refuses every request.
pub(crate) fn with_catch_up(
    routes: Router,
    control: Control,
    publishing: Vec<IsPublishing>,
) -> Router {
    if control.is_clustered() {
        let consistency = Arc::new(Consistency {
            control,
            publishing,
        });
        routes.layer(from_fn_with_state(consistency, catch_up))
    } else {
        routes
    }
}

async fn catch_up(
    State(consistency): State<Arc<Consistency>>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    let Consistency {
        control,
        publishing,
    } = &*consistency;
    let is_publishing = publishing
        .iter()
        .any(|matches| matches(request.uri().path()));
    match request.method().clone() {
        // A change of the rules is answered only once it holds here, so a sender need not wait.
        Method::POST | Method::PUT if is_publishing => control.require_current()?,
        // A post that reads events to change something takes the cluster's lock, which catches up with them.
        Method::POST => control.catch_up(Extent::Records).await?,
        _ => control.catch_up(Extent::RecordsAndEvents).await?,
    }
    Ok(next.run(request).await)
}
