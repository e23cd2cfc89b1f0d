//! Making, listing and revoking hooks at run time.

use std::sync::{Arc, OnceLock};

use axum::Json;
use axum::extract::{Path, State};
use axum::http::header::CACHE_CONTROL;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use windrose_core::control::{Control, ControlError, Session};
use windrose_core::model::{AuditAction, Channel, Name, PrincipalName};
use windrose_core::policy::Action;
use windrose_http::{Bearer, Body, Operation, Problem, Routes};

use super::issued::IssuedHook;
use super::registry::{Hook, Hooks};
use super::translator::Format;

const PATH: &str = "/api/v1/hooks";
const MAX_FOR_ONE_PRINCIPAL: usize = 1000;
const MAX_LABEL_BYTES: usize = 1024;
const MAX_TEMPLATE_BYTES: usize = 16 * 1024;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct HookRequest {
    channel: Channel,
    format: Option<Format>,
    /// For an administrator, in place of a `format`.
    template: Option<String>,
    label: Option<String>,
}

#[derive(Serialize, JsonSchema)]
struct HookView {
    name: Name,
    channel: Channel,
    principal: PrincipalName,
    /// A hook with a template has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    format: Option<Format>,
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<String>,
    /// A hook of the settings has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    created: Option<Timestamp>,
    /// Why it takes no requests just now.
    #[serde(skip_serializing_if = "Option::is_none")]
    stopped: Option<String>,
    url: String,
}

#[derive(Serialize, JsonSchema)]
struct NewHookView {
    #[serde(flatten)]
    hook: HookView,
    secret: String,
    /// For a tool that takes only a URL.
    secret_url: String,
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
        .takes::<HookRequest>()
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
    let session = session_of(&hooks, &bearer)?;
    let issued = admit(&hooks, &session, body.json()?)?;
    let secret = issued.secret(&hooks.signing_key);
    let hook = view_of_issued(&hooks, &issued);

    let _turn = hooks.changing.lock().await;
    let own = hooks
        .issued
        .keys_where(|other| other.principal == issued.principal);
    if own.len() >= MAX_FOR_ONE_PRINCIPAL {
        let why = format!("a principal may have {MAX_FOR_ONE_PRINCIPAL} hooks; revoke some");
        return Err(ControlError::TooMany(why).into());
    }
    hooks.issued.put(issued).await.map_err(ControlError::from)?;
    session.note(AuditAction::Share, &hook.channel);
    let view = NewHookView {
        secret_url: format!("{}/{secret}", hook.url),
        secret,
        hook,
    };
    let headers = [(CACHE_CONTROL, "no-store")];
    Ok((StatusCode::CREATED, headers, Json(view)).into_response())
}

/// Makes the record, if the caller may have such a hook.
fn admit(hooks: &Hooks, session: &Session, wanted: HookRequest) -> Result<IssuedHook, Problem> {
    session.require_action(Action::Own, &wanted.channel)?;
    session.require_action(Action::Publish, &wanted.channel)?;
    // Fuel bounds each run of a template, but one that uses it all would slow the gateway at every request.
    if wanted.template.is_some() && session.require_admin().is_err() {
        let why = "only an administrator may give a `template`; choose a `format`";
        return Err(ControlError::Denied(why.into()).into());
    }
    require_length("label", wanted.label.as_deref(), MAX_LABEL_BYTES)?;
    require_length("template", wanted.template.as_deref(), MAX_TEMPLATE_BYTES)?;
    let caller = session.caller();
    let token_digest = hooks.port.control().token_digest_of(caller);
    let (Some(principal), Some(token_digest)) = (caller.principal(), token_digest) else {
        return Err(ControlError::NotFound("token").into());
    };
    let name = hex::encode(rand::random::<[u8; 10]>());
    let issued = IssuedHook {
        name: name.parse().map_err(Problem::bad_request)?,
        channel: wanted.channel,
        principal: principal.clone(),
        format: wanted.format,
        template: wanted.template,
        label: wanted.label,
        created: Timestamp::now(),
        token_digest,
        compiled: OnceLock::new(),
    };
    issued.translator().map_err(Problem::bad_request)?;
    Ok(issued)
}

fn require_length(field: &str, text: Option<&str>, most: usize) -> Result<(), Problem> {
    if text.is_some_and(|text| text.len() > most) {
        let why = format!("`{field}` may hold {most} bytes; shorten it");
        return Err(Problem::bad_request(why));
    }
    Ok(())
}

/// Those of the settings come first, and then the oldest.
async fn list(
    State(Manager(hooks)): State<Manager>,
    bearer: Bearer,
) -> Result<Json<Value>, Problem> {
    let session = session_of(&hooks, &bearer)?;
    let mut views = Vec::new();
    if bearer.0.is_admin() {
        let configured = hooks.configured();
        views.extend(configured.map(|hook| view_of_configured(&hooks, hook)));
    }
    for name in hooks.issued.keys_where(|_| true) {
        if let Some(issued) = managed_by(&hooks, &session, &name) {
            views.push(view_of_issued(&hooks, &issued));
        }
    }
    views.sort_by_key(|view| view.created);
    Ok(Json(json!({"hooks": views})))
}

async fn revoke(
    State(Manager(hooks)): State<Manager>,
    bearer: Bearer,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    let session = session_of(&hooks, &bearer)?;
    let name: Name = name.parse().map_err(|_| ControlError::NotFound("hook"))?;
    if bearer.0.is_admin() && hooks.configured_as(&name).is_some() {
        let why = format!("this hook is in the settings; remove [hook.{name}] there, and reload");
        return Err(Problem::new(StatusCode::CONFLICT, why));
    }
    let _turn = hooks.changing.lock().await;
    let issued = managed_by(&hooks, &session, &name).ok_or(ControlError::NotFound("hook"))?;
    let deleted = hooks.issued.delete(&name).await;
    deleted.map_err(ControlError::from)?;
    session.note(AuditAction::Revoke, &issued.channel);
    hooks.forget_refusals_of_former_hooks();
    Ok(StatusCode::NO_CONTENT)
}

/// Gives a hook to its maker, to an owner of its channel and to an administrator.
fn managed_by(hooks: &Hooks, session: &Session, name: &Name) -> Option<Arc<IssuedHook>> {
    let issued = hooks.issued.get(name)?;
    let caller = session.caller();
    let may_manage = caller.is_admin()
        || caller.principal() == Some(&issued.principal)
        || session.may(Action::Own, &issued.channel);
    may_manage.then_some(issued)
}

fn session_of(hooks: &Hooks, bearer: &Bearer) -> Result<Session, Problem> {
    if bearer.0.principal().is_none() {
        let why = "this is for a principal of this site";
        return Err(bearer.refused(ControlError::Denied(why.into())));
    }
    Ok(hooks.port.control().session(bearer.0.clone()))
}

fn view_of_configured(hooks: &Hooks, hook: &Hook) -> HookView {
    let session = hooks
        .port
        .control()
        .session(hooks.port.hook_publisher(&hook.principal));
    let is_refused = !session.may(Action::Publish, &hook.channel);
    HookView {
        name: hook.name.clone(),
        channel: hook.channel.clone(),
        principal: hook.principal.clone(),
        format: hook.translator.format(),
        label: None,
        created: None,
        stopped: is_refused.then(|| "its principal may not publish on its channel".into()),
        url: hooks.url_of(&hook.name),
    }
}

fn view_of_issued(hooks: &Hooks, issued: &IssuedHook) -> HookView {
    let maker = hooks.maker(&issued.principal, issued.token_digest, &issued.channel);
    HookView {
        name: issued.name.clone(),
        channel: issued.channel.clone(),
        principal: issued.principal.clone(),
        format: issued.format,
        label: issued.label.clone(),
        created: Some(issued.created),
        stopped: maker.err().map(|error| error.to_string()),
        url: hooks.url_of(&issued.name),
    }
}
