//! The native API's events, and what is known about them.

mod publish;
mod read;
mod reports;
mod stream;
mod upload;

use axum::Router;
use axum::http::Method;
use axum::routing::get;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use windrose_core::adapter::Port;
use windrose_core::control::statistics::Statistics;
use windrose_core::model::Cursor;
use windrose_http::{Operation, Problem, Routes};

pub(crate) use self::publish::Published;
use crate::event_fields::Fields;
use crate::{Jwks, cloudevents};

pub(crate) const EVENTS: &str = "/api/v1/events";

pub(crate) fn routes() -> Routes<Port> {
    let events = format!("{EVENTS}/{{channel}}");
    let publishing = Operation::new(Method::POST, &events, "Publish one event or several")
        .query::<Fields<TagList>>()
        .header(
            "Idempotency-Key",
            "A repeat gets the first answer, and stores nothing",
        )
        .takes::<publish::PublishBody>()
        .takes_as::<String>("text/plain")
        .takes_as::<upload::FormParts>("multipart/form-data")
        .takes_as::<String>("application/octet-stream")
        .takes_as::<String>(publish::JOSE)
        .takes_as::<Value>(cloudevents::STRUCTURED)
        .takes_as::<Vec<Value>>(cloudevents::BATCH)
        .gives::<Published>(201, "It is synced")
        .gives::<Published>(202, "It is ephemeral")
        .gives_nothing(208, "Its trail says that it has been here");
    let reading = Operation::new(Method::GET, &events, "Read events, oldest first")
        .query::<read::ReadParams>()
        .header("Last-Event-ID", "Where a stream goes on from")
        .gives_as::<String>(200, stream::MEDIA_TYPE, "")
        .gives_as::<Value>(200, cloudevents::STRUCTURED, "")
        .gives_as::<Vec<Value>>(200, cloudevents::BATCH, "")
        .gives::<read::Events<'_>>(
            200,
            "Some events. `Windrose-Cursor` says where to go on from.",
        )
        .gives_nothing(
            204,
            "There are none. `Windrose-Cursor` says where to go on from.",
        );
    let auditing = Operation::new(Method::GET, "/api/v1/audit", "Read the audit river")
        .query::<reports::AuditParams>()
        .gives::<reports::AuditPage>(200, "Some entries")
        .gives_nothing(204, "There are none");
    let counting = Operation::new(Method::GET, "/api/v1/stats", "Count what you may read")
        .query::<reports::StatisticsParams>();
    let unlisted = Router::new()
        .route(EVENTS, get(read::read).post(publish::publish))
        .route("/.well-known/jwks.json", get(reports::keys));
    Routes::from(unlisted)
        .publishing_at(|path| path.starts_with(EVENTS))
        .on(publish::publish, publishing)
        .on(read::read, reading)
        .on(reports::audit, auditing)
        .on(
            reports::statistics,
            counting.gives::<Statistics>(200, "Counts, ages and backlog"),
        )
        .on(
            reports::keys,
            Operation::new(Method::GET, "/api/v1/jwks", "Fetch publishers' keys")
                .gives::<Jwks>(200, "The keys"),
        )
}

/// Tags as a query gives them, with commas between.
#[derive(Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "String")]
pub(crate) struct TagList(Vec<String>);

impl From<String> for TagList {
    fn from(written: String) -> Self {
        let tags = written.split(',').map(str::trim);
        let tags = tags.filter(|tag| !tag.is_empty());
        Self(tags.map(str::to_owned).collect())
    }
}

impl Fields<TagList> {
    /// Gives a query's fields as a body would have them.
    fn into_body_fields(self) -> Fields {
        Fields {
            text: self.text,
            subject: self.subject,
            tags: self.tags.0,
            recipient: self.recipient,
            key: self.key,
            thread: self.thread,
            reply_to: self.reply_to,
            replaces: self.replaces,
            action: self.action,
            ttl: self.ttl,
            ephemeral: self.ephemeral,
            payload: self.payload,
            attachments: self.attachments,
            filename: self.filename,
            trail: self.trail,
        }
    }
}

/// Returns `None` for `now`.
fn start_at(after: Option<&str>) -> Result<Option<Cursor>, Problem> {
    match after {
        None => Ok(Some(Cursor::START)),
        Some("now") => Ok(None),
        Some(cursor) => cursor
            .parse()
            .map(Some)
            .map_err(|why| Problem::bad_request(format!("`after`: {why}"))),
    }
}
