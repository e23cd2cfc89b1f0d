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
use tokio::sync::{Semaphore, SemaphorePermit};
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
    turns: Semaphore,
}

/// A page may hold megabytes of messages while it is written.
const PAGES_AT_ONCE: usize = 8;

impl Console {
    /// Hold this while messages are loaded and written, and never while waiting for one.
    async fn take_turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }
}

type Reply = Result<Response, Problem>;

pub(crate) fn routes(control: Control, settings: &Settings, invitations: Invitations) -> Routes {
    let public_url = settings.public_url().map(str::to_owned);
    let console = Arc::new(Console {
        control,
        public_url,
        is_encrypted: settings.is_encrypted(),
        turns: Semaphore::new(PAGES_AT_ONCE),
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
