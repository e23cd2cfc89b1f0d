//! Making, listing and revoking hooks at run time, for the API and the console alike.

use std::sync::{Arc, OnceLock};

use futures::FutureExt;
use futures::future::BoxFuture;
use jiff::Timestamp;
use windrose_core::control::hooks::{HookFormat, HookRequest, HookService, HookView, NewHookView};
use windrose_core::control::tokens::SECRET_SHOWN_FOR;
use windrose_core::control::{ControlError, Session};
use windrose_core::model::{AuditAction, Name, PrincipalName};
use windrose_core::policy::{Action, Caller};

use super::issued::IssuedHook;
use super::registry::{Hook, Hooks};
use super::translator::Format;

const MAX_FOR_ONE_PRINCIPAL: usize = 1000;
const MAX_LABEL_BYTES: usize = 1024;
const MAX_TEMPLATE_BYTES: usize = 16 * 1024;
const NAME_BYTES: usize = 10;

impl HookService for Hooks {
    fn formats(&self) -> Vec<HookFormat> {
        Format::ALL.map(Format::described).into()
    }

    fn list(&self, caller: &Caller) -> Result<Vec<HookView>, ControlError> {
        let session = &self.port.control().session(caller.clone());
        principal_of(session)?;
        let mut views = Vec::new();
        if session.caller().is_admin() {
            views.extend(self.configured().map(|hook| view_of_configured(self, hook)));
        }
        for name in self.issued.keys_where(|_| true) {
            if let Some(issued) = managed_by(self, session, &name) {
                views.push(view_of_issued(self, &issued));
            }
        }
        views.sort_by_key(|view| view.created);
        Ok(views)
    }

    fn issue<'a>(
        &'a self,
        caller: &'a Caller,
        request: HookRequest,
    ) -> BoxFuture<'a, Result<NewHookView, ControlError>> {
        let session = self.port.control().session(caller.clone());
        async move { issue(self, &session, request).await }.boxed()
    }

    fn revoke<'a>(
        &'a self,
        caller: &'a Caller,
        name: Name,
    ) -> BoxFuture<'a, Result<(), ControlError>> {
        let session = self.port.control().session(caller.clone());
        async move { revoke(self, &session, name).await }.boxed()
    }
}

async fn issue(
    hooks: &Hooks,
    session: &Session,
    mut request: HookRequest,
) -> Result<NewHookView, ControlError> {
    let once = request.once.take();
    let mut issued = admit(hooks, session, request)?;
    let _turn = hooks.changing.lock().await;
    let own = hooks
        .issued
        .keys_where(|other| other.principal == issued.principal);
    if let Some(once) = once {
        let name_at = |created| name_for(hooks, &issued, &once, created);
        let mut earlier = own.iter().filter_map(|name| hooks.issued.get(name));
        if let Some(same) = earlier.find(|it| it.name.as_str() == name_at(it.created)) {
            return shown_again(hooks, &same);
        }
        issued.name = name_at(issued.created)
            .parse()
            .map_err(ControlError::invalid)?;
    }
    if own.len() >= MAX_FOR_ONE_PRINCIPAL {
        let why = format!("a principal may have {MAX_FOR_ONE_PRINCIPAL} hooks; revoke some");
        return Err(ControlError::TooMany(why));
    }
    let view = with_secret(hooks, &issued);
    hooks.issued.put(issued).await?;
    session.note(AuditAction::Share, &view.hook.channel);
    Ok(view)
}

/// The time is part of it, so that a request that is sent again cannot bring back a secret that was revoked.
fn name_for(hooks: &Hooks, wanted: &IssuedHook, once: &str, created: Timestamp) -> String {
    let format = wanted.format.map(Format::name).unwrap_or_default();
    let mark = hooks.signing_key.mark_parts(&[
        b"hook's name",
        once.as_bytes(),
        wanted.channel.to_string().as_bytes(),
        format.as_bytes(),
        wanted.label.as_deref().unwrap_or_default().as_bytes(),
        &created.as_nanosecond().to_be_bytes(),
    ]);
    hex::encode(&mark.as_bytes()[..NAME_BYTES])
}

fn shown_again(hooks: &Hooks, issued: &IssuedHook) -> Result<NewHookView, ControlError> {
    if Timestamp::now().duration_since(issued.created) >= SECRET_SHOWN_FOR {
        let why = "that hook is made already, and its secret is not shown again; if you have lost that, revoke the \
                   hook and make another";
        return Err(ControlError::Conflict(why.into()));
    }
    Ok(with_secret(hooks, issued))
}

/// Makes the record, if the caller may have such a hook.
fn admit(
    hooks: &Hooks,
    session: &Session,
    wanted: HookRequest,
) -> Result<IssuedHook, ControlError> {
    let principal = principal_of(session)?;
    session.require_action(Action::Own, &wanted.channel)?;
    session.require_action(Action::Publish, &wanted.channel)?;
    // Fuel bounds each run of a template, but one that uses it all would slow the gateway at every request.
    if wanted.template.is_some() && session.require_admin().is_err() {
        let why = "only an administrator may give a `template`; choose a `format`";
        return Err(ControlError::Denied(why.into()));
    }
    require_length("label", wanted.label.as_deref(), MAX_LABEL_BYTES)?;
    require_length("template", wanted.template.as_deref(), MAX_TEMPLATE_BYTES)?;
    let name = hex::encode(rand::random::<[u8; NAME_BYTES]>());
    let issued = IssuedHook {
        name: name.parse().map_err(ControlError::invalid)?,
        channel: wanted.channel,
        principal: principal.clone(),
        format: wanted.format.as_deref().map(format_called).transpose()?,
        template: wanted.template,
        label: wanted.label,
        created: Timestamp::now(),
        token_digest: hooks.port.control().bearer_digest_of(session.caller()),
        compiled: OnceLock::new(),
    };
    let compiled = issued.translator();
    compiled.map_err(|error| ControlError::invalid(error.to_string()))?;
    Ok(issued)
}

fn format_called(name: &str) -> Result<Format, ControlError> {
    let found = Format::ALL.into_iter().find(|it| it.name() == name);
    found.ok_or_else(|| {
        let known = Format::ALL.map(Format::name).join(", ");
        ControlError::invalid(format!("`format` must be one of {known}"))
    })
}

fn require_length(field: &str, text: Option<&str>, most: usize) -> Result<(), ControlError> {
    if text.is_some_and(|text| text.len() > most) {
        let why = format!("`{field}` may hold {most} bytes; shorten it");
        return Err(ControlError::invalid(why));
    }
    Ok(())
}

async fn revoke(hooks: &Hooks, session: &Session, name: Name) -> Result<(), ControlError> {
    principal_of(session)?;
    if session.caller().is_admin() && hooks.configured_as(&name).is_some() {
        let why = format!("this hook is in the settings; remove [hook.{name}] there, and reload");
        return Err(ControlError::Conflict(why));
    }
    let _turn = hooks.changing.lock().await;
    let issued = managed_by(hooks, session, &name).ok_or(ControlError::NotFound("hook"))?;
    hooks.issued.delete(&name).await?;
    session.note(AuditAction::Revoke, &issued.channel);
    hooks.forget_refusals_of_former_hooks();
    Ok(())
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

fn principal_of(session: &Session) -> Result<&PrincipalName, ControlError> {
    let principal = session.caller().principal();
    principal.ok_or_else(|| ControlError::Denied("this is for a principal of this site".into()))
}

fn with_secret(hooks: &Hooks, issued: &IssuedHook) -> NewHookView {
    let secret = issued.secret(&hooks.signing_key);
    let hook = view_of_issued(hooks, issued);
    NewHookView {
        secret_url: format!("{}/{secret}", hook.url),
        secret,
        hook,
    }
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
        format: hook.translator.format().map(Format::name),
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
        format: issued.format.map(Format::name),
        label: issued.label.clone(),
        created: Some(issued.created),
        stopped: maker.err().map(|error| error.to_string()),
        url: hooks.url_of(&issued.name),
    }
}
