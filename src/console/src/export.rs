//! A person's export as JSON, for the API and the pages alike.

use std::sync::Arc;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures::future::ready;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use windrose_core::control::principals::{Export, ExportPage};
use windrose_core::log::store::StoreError;
use windrose_core::model::Cursor;
use windrose_http::EntryView;

/// The answer is written as the log is read. One that breaks off is no JSON, and so cannot pass for whole.
pub(crate) fn response(export: Export) -> Response {
    let export = Arc::new(export);
    let text = |text: String| stream::once(ready(Ok(text)));
    let head = format!(
        r#"{{"principal":{},"records":{},"events":["#,
        json!(export.principal),
        json!(export.records)
    );
    let events = elements(Arc::clone(&export), |page| {
        page.events
            .iter()
            .map(|it| json!(EntryView::of(it, false)))
            .collect()
    });
    let audit = elements(export, |page| {
        page.audit.iter().map(|it| json!(it)).collect()
    });
    let whole = text(head)
        .chain(events)
        .chain(text(r#"],"audit":["#.into()))
        .chain(audit)
        .chain(text("]}\n".into()));
    let headers = [
        (CONTENT_TYPE, "application/json"),
        (CACHE_CONTROL, "no-store"),
    ];
    (headers, Body::from_stream(whole)).into_response()
}

/// Writes what `pick` finds on each page, with commas between.
fn elements(
    export: Arc<Export>,
    pick: fn(ExportPage) -> Vec<Value>,
) -> impl Stream<Item = Result<String, StoreError>> {
    let pages = stream::try_unfold((export, Cursor::START), move |(export, after)| async move {
        let page = export.page_after(after).await?;
        Ok::<_, StoreError>(
            page.map(|(page, next)| (stream::iter(pick(page)).map(Ok), (export, next))),
        )
    });
    pages
        .try_flatten()
        .enumerate()
        .map(|(index, element): (usize, Result<Value, StoreError>)| {
            let comma = if index == 0 { "" } else { "," };
            Ok(format!("{comma}\n{}", element?))
        })
}
