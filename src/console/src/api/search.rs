//! `/api/v1/search`.

use axum::http::StatusCode;
use schemars::JsonSchema;
use serde::Serialize;
use windrose_core::control::Control;
use windrose_core::control::search::{self, Before, SearchRequest};
use windrose_http::{EventView, Params, Routes};

use super::{Reply, Visitor, get, reply};

pub(super) fn routes() -> Routes<Control> {
    let searching = get("search", "Find messages by their words")
        .query::<SearchRequest>()
        .gives::<FoundView<'_>>(200, "Those that you may read, the newest first");
    Routes::default().on(find, searching)
}

#[derive(Serialize, JsonSchema)]
struct FoundView<'a> {
    /// Each message once, with its newest text.
    events: Vec<EventView<'a>>,
    /// There may be more. Ask again with this as `before`.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<Before>,
    /// The index has not caught up with the log, so messages may be missing.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    behind: bool,
}

async fn find(visitor: Visitor, Params(request): Params<SearchRequest>) -> Reply {
    let found = search::search(&visitor.session(), &request, search::PAGE).await;
    let found = visitor.allowed(found)?;
    let view = FoundView {
        events: found.hits.iter().map(|hit| (&hit.entry).into()).collect(),
        next: found.next,
        behind: found.is_behind,
    };
    Ok(reply(StatusCode::OK, view))
}
