//! `/api/v1/principals` and `/api/v1/directory`.

use std::sync::Arc;

use axum::extract::{FromRequestParts, Path};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use futures::future::ready;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use windrose_core::control::Control;
use windrose_core::control::directory::{self, ApprovalRequest, DirectoryStatus};
use windrose_core::control::principals::{
    self, Erased, Export, ExportPage, PrincipalSummary, PrincipalView,
};
use windrose_core::log::store::StoreError;
use windrose_core::model::{Cursor, PrincipalName};
use windrose_http::{Body, EntryView, Params, Problem, Routes};

use super::{Reply, Visitor, get, post};

pub(super) fn routes() -> Routes<Control> {
    let as_person = |operation: windrose_http::Operation| {
        operation.gives::<PrincipalView>(200, "The principal")
    };
    let as_status = |operation: windrose_http::Operation| {
        operation.gives::<DirectoryStatus>(200, "How the copy stands")
    };
    Routes::default()
        .on(
            list,
            get("principals", "List principals")
                .query::<After>()
                .gives_list::<PrincipalSummary>("principals"),
        )
        .on(
            show,
            as_person(get("principals/{name}", "Show what a principal holds")),
        )
        .on(
            disable,
            as_person(post("principals/{name}/disable", "Shut a principal out")),
        )
        .on(
            enable,
            as_person(post("principals/{name}/enable", "Let a principal in again")),
        )
        .on(
            export,
            get("principals/{name}/export", "Export a principal")
                .gives::<Value>(200, "All that is held about them"),
        )
        .on(
            erase,
            post("principals/{name}/erase", "Erase a principal")
                .query::<Erasing>()
                .gives::<Erased>(200, "What has gone"),
        )
        .on(
            status,
            as_status(get("directory", "Show how the directory's copy stands")),
        )
        .on(
            refresh,
            as_status(post("directory/refresh", "Ask the directory now")),
        )
        .on(
            approve,
            as_status(
                post("directory/approve", "Apply a refresh that is held")
                    .takes::<ApprovalRequest>(),
            ),
        )
}

/// The principal in a path, whose name may have capitals.
struct Named(PrincipalName);

impl FromRequestParts<Control> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, control: &Control) -> Result<Self, Problem> {
        let Path(written) = Path::<String>::from_request_parts(parts, control)
            .await
            .map_err(Problem::bad_request)?;
        PrincipalName::in_any_case(&written)
            .map(Self)
            .map_err(Problem::bad_request)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct After {
    after: Option<PrincipalName>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Erasing {
    /// Only tell what would be erased.
    #[serde(default)]
    dry_run: bool,
}

async fn list(visitor: Visitor, Params(After { after }): Params<After>) -> Reply {
    visitor.list(
        "principals",
        principals::list(&visitor.session(), after.as_ref()),
    )
}

async fn show(visitor: Visitor, Named(name): Named) -> Reply {
    visitor.show(principals::show(&visitor.session(), &name))
}

async fn disable(visitor: Visitor, Named(name): Named) -> Reply {
    visitor.show(principals::disable(&visitor.session(), name).await)
}

async fn enable(visitor: Visitor, Named(name): Named) -> Reply {
    visitor.show(principals::enable(&visitor.session(), name).await)
}

async fn erase(
    visitor: Visitor,
    Named(name): Named,
    Params(Erasing { dry_run }): Params<Erasing>,
) -> Reply {
    if dry_run {
        return visitor.show(principals::preview_erasure(&visitor.session(), &name).await);
    }
    visitor.show(principals::erase(&visitor.session(), name).await)
}

/// The answer is written as the log is read. One that breaks off is no JSON, and so cannot pass for whole.
async fn export(visitor: Visitor, Named(name): Named) -> Reply {
    let export = Arc::new(visitor.allowed(principals::export(&visitor.session(), &name).await)?);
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
    Ok((headers, axum::body::Body::from_stream(whole)).into_response())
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

async fn status(visitor: Visitor) -> Reply {
    visitor.show(directory::get(&visitor.session()).await)
}

async fn refresh(visitor: Visitor) -> Reply {
    visitor.show(directory::refresh(&visitor.session()).await)
}

async fn approve(visitor: Visitor, body: Body) -> Reply {
    visitor.show(directory::approve(&visitor.session(), body.json()?).await)
}
