//! `/api/v1/hooks`.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use windrose_core::control::hooks::{HookRequest, HookService, HookView, NewHookView};
use windrose_core::control::{Control, ControlError};
use windrose_core::model::{Channel, Name};
use windrose_core::policy::Caller;
use windrose_http::{Bearer, Body, Operation, Problem, Routes};

use super::registry::Hooks;
use super::translator::Format;

const PATH: &str = "/api/v1/hooks";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "HookRequest")]
struct RequestBody {
    channel: Channel,
    format: Option<Format>,
    /// For an administrator, in place of a `format`.
    template: Option<String>,
    label: Option<String>,
}

#[derive(Clone)]
struct Manager(Arc<Hooks>);

impl AsRef<Control> for Manager {
    fn as_ref(&self) -> &Control {
        self.0.port.control()
    }
}

pub(super) fn routes(hooks: Arc<Hooks>) -> Routes {
    let listing = Operation::new(Method::GET, PATH, "List hooks").gives_list::<HookView>("hooks");
    let issuing = Operation::new(Method::POST, PATH, "Make a hook for a channel of yours")
        .takes::<RequestBody>()
        .gives::<NewHookView>(201, "The hook. Its secret is shown this once.");
    let revoking = Operation::new(Method::DELETE, &format!("{PATH}/{{name}}"), "Revoke a hook")
        .gives_nothing(204, "Revoked");
    Routes::default()
        .on(list, listing)
        .on(issue, issuing)
        .on(revoke, revoking)
        .with_state(Manager(hooks))
}

async fn issue(
    State(Manager(hooks)): State<Manager>,
    bearer: Bearer,
    body: Body,
) -> Result<Response, Problem> {
    let caller = principal_in(&bearer)?;
    let wanted: RequestBody = body.json()?;
    let request = HookRequest {
        channel: wanted.channel,
        format: wanted.format.map(|format| format.name().into()),
        template: wanted.template,
        label: wanted.label,
        once: None,
    };
    let view = hooks.issue(caller, request).await?;
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((StatusCode::CREATED, headers, Json(view)).into_response())
}

async fn list(
    State(Manager(hooks)): State<Manager>,
    bearer: Bearer,
) -> Result<Json<Value>, Problem> {
    let caller = principal_in(&bearer)?;
    Ok(Json(json!({"hooks": hooks.list(caller)?})))
}

async fn revoke(
    State(Manager(hooks)): State<Manager>,
    bearer: Bearer,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let caller = principal_in(&bearer)?;
    let name: Name = name.parse().map_err(|_| ControlError::NotFound("hook"))?;
    hooks.revoke(caller, name).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn principal_in(bearer: &Bearer) -> Result<&Caller, Problem> {
    if bearer.0.principal().is_none() {
        let why = "this is for a principal of this site";
        return Err(bearer.refused(ControlError::Denied(why.into())));
    }
    Ok(&bearer.0)
}
