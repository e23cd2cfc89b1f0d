//! Making, listing and revoking hooks. An adapter keeps them, and offers this to every other way in.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;

use super::error::{ControlError, ControlResult};
use crate::model::{Channel, Name, PrincipalName};
use crate::policy::Caller;

#[derive(Debug)]
pub struct HookRequest {
    pub channel: Channel,
    /// One of [`HookService::formats`].
    pub format: Option<String>,
    pub template: Option<String>,
    pub label: Option<String>,
    /// A request that is repeated with this key makes no second hook.
    pub once: Option<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct HookView {
    pub name: Name,
    pub channel: Channel,
    pub principal: PrincipalName,
    /// A hook with a template has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// A hook of the settings has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub created: Option<Timestamp>,
    /// Why it takes no requests just now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    /// It is only a path on a gateway without a public URL.
    pub url: String,
}

#[derive(Serialize, JsonSchema)]
pub struct NewHookView {
    #[serde(flatten)]
    pub hook: HookView,
    pub secret: String,
    /// For a tool that takes only a URL.
    pub secret_url: String,
}

/// A format in which a tool can post.
#[derive(Debug, Clone, Copy)]
pub struct HookFormat {
    pub name: &'static str,
    /// What people call the tool.
    pub title: &'static str,
}

/// The hooks of an adapter. Each call checks what the caller may do.
pub trait HookService: Send + Sync {
    fn formats(&self) -> Vec<HookFormat>;

    /// Those of the settings come first, and then the oldest.
    fn list(&self, caller: &Caller) -> Result<Vec<HookView>, ControlError>;

    fn issue<'a>(
        &'a self,
        caller: &'a Caller,
        request: HookRequest,
    ) -> BoxFuture<'a, Result<NewHookView, ControlError>>;

    fn revoke<'a>(
        &'a self,
        caller: &'a Caller,
        name: Name,
    ) -> BoxFuture<'a, Result<(), ControlError>>;
}

/// The service ends with its adapter, which this must not keep alive.
#[derive(Default)]
pub(crate) struct OfferedHooks(Mutex<Option<Weak<dyn HookService>>>);

impl OfferedHooks {
    pub(crate) fn set(&self, service: Weak<dyn HookService>) {
        *self.0.lock() = Some(service);
    }

    pub(crate) fn get(&self) -> ControlResult<Arc<dyn HookService>> {
        let service = self.0.lock().as_ref().and_then(Weak::upgrade);
        service.ok_or(ControlError::NotFound(
            "service: hooks need a `queue` adapter; ask the operator",
        ))
    }
}
