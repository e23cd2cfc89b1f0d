//! `/api/v1/channels` and `/api/v1/grants`.

use axum::Router;
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use serde::Deserialize;
use windrose_core::{Channel, ChannelSettings, Office, Party};
use windrose_http::{Body, Params, Problem, channel_in};

use super::{Reply, Visitor, reply};

const CHANNELS: &str = "/api/v1/channels";

pub(super) fn routes() -> Router<Office> {
    let one = get(show).post(create).put(configure).delete(delete);
    Router::new()
        .route(CHANNELS, get(list))
        .route(&format!("{CHANNELS}/"), one.clone())
        .route(&format!("{CHANNELS}/{{*channel}}"), one)
        .route("/api/v1/grants", get(grants).delete(revoke))
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Wanted {
    channel: Channel,
    after: Option<Channel>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Under {
    channel: Channel,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Granted {
    channel: Channel,
    principal: Party,
}

async fn list(visitor: Visitor, Params(wanted): Params<Wanted>) -> Reply {
    visitor.list("channels", visitor.desk().channels(wanted.channel, wanted.after).await)
}

async fn show(visitor: Visitor, uri: Uri) -> Reply {
    visitor.show(visitor.desk().channel(channel_in(&uri, CHANNELS)?).await)
}

async fn create(visitor: Visitor, uri: Uri, body: Body) -> Reply {
    let created = visitor.desk().create_channel(channel_in(&uri, CHANNELS)?, keys_in(&body)?).await;
    Ok(reply(StatusCode::CREATED, visitor.allowed(created)?))
}

/// An empty body would open a secure channel, so here it is not taken for `{}`.
async fn configure(visitor: Visitor, uri: Uri, body: Body) -> Reply {
    visitor.show(visitor.desk().configure_channel(channel_in(&uri, CHANNELS)?, body.json()?).await)
}

async fn delete(visitor: Visitor, uri: Uri) -> Reply {
    visitor.done(visitor.desk().delete_channel(channel_in(&uri, CHANNELS)?, None).await)
}

async fn grants(visitor: Visitor, Params(under): Params<Under>) -> Reply {
    visitor.list("grants", visitor.desk().grants(&under.channel))
}

async fn revoke(visitor: Visitor, Params(granted): Params<Granted>) -> Reply {
    visitor.done(visitor.desk().revoke(granted.channel, granted.principal).await)
}

fn keys_in(body: &Body) -> Result<ChannelSettings, Problem> {
    if body.bytes.is_empty() { Ok(ChannelSettings::default()) } else { body.json() }
}
