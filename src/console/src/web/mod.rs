//! The web console: pages rendered here, and a little script that keeps them live.

mod assets;
mod cookie;
mod counts;
mod endpoints;
mod files;
mod flash;
mod guard;
mod layout;
mod live;
mod message;
mod message_actions;
mod pages;
mod paths;
mod refusal;
mod selection;
mod thread;
mod visitor;
mod widgets;
mod words;

use std::sync::Arc;

use axum::middleware::from_fn_with_state;
use axum::response::Response;
use axum::routing::{any, get};
use windrose_core::control::{Control, ControlError};
use windrose_http::{Problem, Root, Routes, Settings};

/// A link's secret after this signs in at once.
pub const INVITATIONS: &str = "/sign-in/start/";

/// Whether merely opening a link may sign in. A scanner would use up one that was mailed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Invitations {
    Accepted,
    Refused,
}

struct Console {
    control: Control,
    public_url: Option<String>,
    is_encrypted: bool,
}

type Reply = Result<Response, Problem>;

pub(crate) fn routes(control: Control, settings: &Settings, invitations: Invitations) -> Routes {
    let public_url = settings.public_url().map(str::to_owned);
    let console = Arc::new(Console {
        control,
        public_url,
        is_encrypted: settings.is_encrypted(),
    });
    let guard = from_fn_with_state(console, guard::middleware);
    let for_browsers = Some(get(pages::tree::show).route_layer(guard.clone()));
    let not_found_page =
        Some(any(async || Problem::from(ControlError::NotFound("page"))).layer(guard.clone()));
    let root = Root {
        for_browsers,
        not_found_page,
        ..Root::default()
    };
    let pages = pages::routes(invitations)
        .route(live::PATH, get(live::serve))
        .route_layer(guard);
    Routes::from(pages).merge(assets::routes()).merge(root)
}
