//! One file for each page, with the forms that it posts.

mod account;
mod audit;
mod changing;
mod channel;
mod composer;
mod dead;
mod destinations;
mod event;
mod explain;
mod inbox;
mod manage;
mod orphans;
mod overview;
mod people;
mod presence;
mod requests;
mod search;
mod sign_in;
mod subscribing;
mod subscriptions;
mod thread;
pub(super) mod tree;
mod unread;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::MethodRouter;
use windrose_core::control::ControlError;
use windrose_http::Problem;

use super::Invitations;

pub(super) fn routes(invitations: Invitations) -> Router {
    let pages = [
        account::routes(),
        audit::routes(),
        changing::routes(),
        channel::routes(),
        dead::routes(),
        destinations::routes(),
        event::routes(),
        explain::routes(),
        inbox::routes(),
        manage::routes(),
        orphans::routes(),
        overview::routes(),
        presence::routes(),
        people::routes(),
        requests::routes(),
        search::routes(),
        subscriptions::routes(),
        thread::routes(),
        unread::routes(),
    ];
    pages
        .into_iter()
        .fold(sign_in::routes(invitations), Router::merge)
}

/// Makes the routes for a path that ends in a channel's name, which may be empty.
fn for_channels(prefix: &str, served: &MethodRouter) -> Router {
    let mut router = Router::new();
    for rest in ["", "/", "/{*channel}"] {
        router = router.route(&format!("{prefix}{rest}"), served.clone());
    }
    router
}

/// A form has no header that could be its precondition, so one that is out of date is a plain
/// conflict.
fn conflict(error: ControlError) -> Problem {
    match error {
        ControlError::Outdated(why) => {
            Problem::new(StatusCode::CONFLICT, format!("{why}. Reload this page"))
        }
        other => other.into(),
    }
}
