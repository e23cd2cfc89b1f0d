//! The `queue` adapter: publishing and reading events over HTTP.

mod publish;
mod read;

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use futures::FutureExt;
use serde::Deserialize;
use windrose_core::{Adapter, Leg, NoKeys, Outbox, Port, SettingError, StartError, Task};
use windrose_http::Mount;

const EVENTS: &str = "/api/v1/events";

pub struct Queue;

impl Adapter for Queue {
    const TYPE: &'static str = "queue";
    type Settings = NoKeys;
    type LinkSettings = NoKeys;

    fn new(_: NoKeys) -> Result<Self, SettingError> {
        Ok(Self)
    }

    fn add_leg(&mut self, _: Arc<Leg>, _: &NoKeys) -> Result<(), SettingError> {
        Err(SettingError::new("adapter", "a queue adapter has no links; name another adapter"))
    }

    async fn start(self, port: Port, _: Outbox) -> Result<Task, StartError> {
        port.connected();
        Ok(async move { port.stopping().await }.boxed())
    }
}

impl Mount for Queue {
    fn routes(&self, port: Port) -> Router {
        let events = get(read::read).post(publish::publish);
        (["", "/", "/{*channel}"].into_iter())
            .fold(Router::new(), |routes, rest| routes.route(&format!("{EVENTS}{rest}"), events.clone()))
            .with_state(port)
    }
}

/// Tags as a query gives them, with commas between.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(from = "String")]
struct TagList(Vec<String>);

impl From<String> for TagList {
    fn from(written: String) -> Self {
        Self(written.split(',').map(str::trim).filter(|tag| !tag.is_empty()).map(str::to_owned).collect())
    }
}
