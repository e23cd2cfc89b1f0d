//! A `[hook.NAME]` table.

use std::path::PathBuf;

use axum::http::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;
use windrose_core::model::{Channel, Content, Finding, Name, PrincipalName, SettingError};
use windrose_core::policy::Site;
use windrose_core::runtime::{Secret, SecretSource};
use windrose_http::Body;

use super::error::FormatError;
use super::post::Post;
use super::secret::check_hook_secret;
use super::translator::{Format, Translator};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HookSettings {
    channel: Channel,
    /// The hook publishes in this name, under the rules.
    principal: PrincipalName,
    format: Option<Format>,
    /// Makes the text of any JSON, in place of a `format`.
    template: Option<String>,
    secret: Option<Secret>,
    secret_file: Option<PathBuf>,
}

/// A hook of the settings, whose secret has not been read yet.
#[derive(Clone)]
pub struct ConfiguredHook {
    pub(super) channel: Channel,
    pub(super) principal: PrincipalName,
    pub(super) translator: Translator,
    pub(super) secret: SecretSource,
}

impl ConfiguredHook {
    pub fn new(settings: HookSettings) -> Result<Self, SettingError> {
        let translator = Translator::new(settings.format, settings.template.as_deref())?;
        if let Some(secret) = &settings.secret {
            check_hook_secret(secret).map_err(|why| SettingError::new("secret", why))?;
        }
        let secret = SecretSource::choose("secret", settings.secret, settings.secret_file)?;
        let missing = || SettingError::new("secret", "set `secret_file` or `secret`");
        Ok(Self {
            channel: settings.channel,
            principal: settings.principal,
            translator,
            secret: secret.ok_or_else(missing)?,
        })
    }

    /// Warns if the rules would refuse its events, since few tools try again after that.
    pub(crate) fn examine(&self, name: &Name, site: &Site) -> Option<Finding> {
        let why = site.refusal_to_publish(&self.principal, &self.channel)?;
        let advice = format!(
            "{} may not publish on {}: {why}",
            self.principal, self.channel
        );
        Some(Finding::warning(format!("hook {name}"), advice))
    }

    /// Gives the event that a request would become, unless it is skipped. It asks for no proof, and no rule.
    pub fn preview(
        &self,
        headers: &HeaderMap,
        body: &Body,
    ) -> Result<Option<(Channel, Content)>, FormatError> {
        let post = Post {
            headers: headers.clone(),
            json: Post::json_in(body)?,
        };
        let translated = self.translator.translate(&self.channel, post)?;
        Ok(translated.map(|(channel, message)| (channel, message.content)))
    }
}
