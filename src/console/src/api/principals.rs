//! `/api/v1/principals` and `/api/v1/directory`.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use windrose_core::control::Control;
use windrose_core::control::directory::{self, ApprovalRequest, DirectoryStatus};
use windrose_core::control::principals::{self, Erased, PrincipalSummary, PrincipalView};
use windrose_core::model::PrincipalName;
use windrose_http::{Body, Params, Problem, Routes};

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

async fn export(visitor: Visitor, Named(name): Named) -> Reply {
    let export = principals::export(&visitor.session(), &name).await;
    Ok(crate::export::response(visitor.allowed(export)?))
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
