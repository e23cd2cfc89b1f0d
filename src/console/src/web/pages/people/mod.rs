//! `/admin/people`: the site's people, and what an administrator can do about each.

mod erasing;
mod list;
mod named;
mod person;

use axum::Router;
use axum::routing::{get, post};

pub(super) use self::person::download;
use crate::web::paths::PEOPLE;

pub(super) fn routes() -> Router {
    let path = |rest: &str| format!("{PEOPLE}/{{name}}{rest}");
    Router::new()
        .route(PEOPLE, get(list::show))
        .route(&path(""), get(person::show))
        .route(&path("/disable"), post(person::disable))
        .route(&path("/enable"), post(person::enable))
        .route(&path("/export"), post(person::export))
        .route(&path("/erase"), get(erasing::ask).post(erasing::erase))
}
