//! The hooks that there are, from the settings and from the store.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use axum::http::StatusCode;
use parking_lot::Mutex;
use windrose_core::adapter::{Mirror, Port};
use windrose_core::control::ControlError;
use windrose_core::log::SigningKey;
use windrose_core::model::{Channel, Digest, Name, PrincipalName};
use windrose_core::policy::Caller;
use windrose_core::runtime::StartError;
use windrose_http::{Problem, Settings};

use super::issued::{ISSUED, IssuedHook};
use super::secret::HookSecret;
use super::settings::ConfiguredHook;
use super::translator::Translator;
use crate::alertmanager::Deduplicator;

pub(super) const PATH: &str = "/hooks/";

pub(crate) struct Hooks {
    pub(super) port: Port,
    pub(super) signing_key: SigningKey,
    public_url: String,
    configured: OnceLock<BTreeMap<Name, Arc<Hook>>>,
    pub(super) issued: Mirror<Name, IssuedHook>,
    /// Changes to `issued` take turns.
    pub(super) changing: tokio::sync::Mutex<()>,
    pub(super) alerts: Mutex<Deduplicator>,
}

/// A hook of either kind, ready for requests.
pub(super) struct Hook {
    pub(super) name: Name,
    pub(super) channel: Channel,
    pub(super) principal: PrincipalName,
    pub(super) translator: Translator,
    pub(super) secret: HookSecret,
    origin: Origin,
}

#[derive(Clone, Copy)]
enum Origin {
    Settings,
    /// It was made at run time, perhaps with a token.
    Issued {
        token: Option<Digest>,
    },
}

impl Hooks {
    pub(crate) fn new(port: Port, signing_key: SigningKey, http: &Settings) -> Self {
        Self {
            issued: Mirror::new(&port, &ISSUED, |hook| &hook.name),
            port,
            signing_key,
            public_url: http.public_url().unwrap_or_default().to_owned(),
            configured: OnceLock::new(),
            changing: tokio::sync::Mutex::default(),
            alerts: Mutex::new(Deduplicator::new()),
        }
    }

    /// Reads the secrets and the records. The routes are served only after this.
    pub(crate) async fn load(&self, tables: Vec<(Name, ConfiguredHook)>) -> Result<(), StartError> {
        let mut configured = BTreeMap::new();
        for (name, table) in tables {
            let hook = Hook {
                name: name.clone(),
                secret: HookSecret::new(table.secret.read().await?.expose().trim()),
                channel: table.channel,
                principal: table.principal,
                translator: table.translator,
                origin: Origin::Settings,
            };
            configured.insert(name, Arc::new(hook));
        }
        self.configured.get_or_init(|| configured);
        self.issued.load().await?;
        self.forget_refusals_of_former_hooks();
        Ok(())
    }

    pub(super) fn configured(&self) -> impl Iterator<Item = &Arc<Hook>> {
        self.configured.get().into_iter().flat_map(BTreeMap::values)
    }

    pub(super) fn configured_as(&self, name: &Name) -> Option<&Arc<Hook>> {
        self.configured.get()?.get(name)
    }

    pub(super) fn find(&self, name: &Name) -> Result<Option<Arc<Hook>>, Problem> {
        if let Some(hook) = self.configured_as(name) {
            return Ok(Some(Arc::clone(hook)));
        }
        let Some(issued) = self.issued.get(name) else {
            return Ok(None);
        };
        let translator = issued.translator().map_err(|_| {
            let why = "this release cannot use the hook's template; make the hook anew";
            self.port.note_hook_refusal(name, why.into());
            Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)
        })?;
        Ok(Some(Arc::new(Hook {
            name: name.clone(),
            channel: issued.channel.clone(),
            principal: issued.principal.clone(),
            translator,
            secret: HookSecret::new(&issued.secret(&self.signing_key)),
            origin: Origin::Issued {
                token: issued.token_digest,
            },
        })))
    }

    /// Gives the caller in whose name a hook publishes. The rules are asked of them for each event.
    pub(super) fn publisher(&self, hook: &Hook) -> Result<Caller, ControlError> {
        match hook.origin {
            Origin::Issued { token } => self.maker(&hook.principal, token, &hook.channel),
            Origin::Settings => Ok(self.port.hook_publisher(&hook.principal)),
        }
    }

    /// Gives the maker of a hook, while their token holds and they own its channel.
    pub(super) fn maker(
        &self,
        principal: &PrincipalName,
        token: Option<Digest>,
        channel: &Channel,
    ) -> Result<Caller, ControlError> {
        let stopped = |why: &str| ControlError::Denied(format!("the hook has stopped: {why}"));
        let control = self.port.control();
        let caller = match token {
            Some(token) => control.acting_for(principal, |theirs| theirs == token),
            None => Some(self.port.hook_publisher(principal)).filter(|it| !it.is_disabled()),
        };
        let caller =
            caller.ok_or_else(|| stopped("its maker is disabled, or their token has ended"))?;
        match self.port.require_owner(principal, channel) {
            Ok(()) => Ok(caller),
            Err(ControlError::Denied(_)) => Err(stopped("its maker does not own its channel")),
            Err(error) => Err(error),
        }
    }

    /// It is only a path on a gateway without a public URL.
    pub(super) fn url_of(&self, name: &Name) -> String {
        format!("{}{PATH}{name}", self.public_url)
    }

    pub(super) fn forget_refusals_of_former_hooks(&self) {
        self.port.retain_hook_refusals(|name| {
            self.configured_as(name).is_some() || self.issued.get(name).is_some()
        });
    }
}
