//! URLs at which a tool publishes in a principal's name, without a token of theirs.

use std::sync::Weak;

use super::Port;
use crate::control::ControlError;
use crate::control::hooks::HookService;
use crate::model::{Channel, Name, PrincipalName};
use crate::policy::{Action, Caller};

impl Port {
    /// Lets the console manage the adapter's hooks, for as long as the adapter keeps them.
    pub fn offer_hooks(&self, service: Weak<dyn HookService>) {
        self.control.services.hooks.set(service);
    }

    /// Identifies a principal whom the settings name as a hook's publisher. They are no administrator.
    pub fn hook_publisher(&self, principal: &PrincipalName) -> Caller {
        Caller {
            admin: false,
            ..self.member(principal)
        }
    }

    /// Refuses unless the maker of a hook owns its channel today. Nothing is audited.
    pub fn require_owner(
        &self,
        maker: &PrincipalName,
        channel: &Channel,
    ) -> Result<(), ControlError> {
        let maker = self.member(maker);
        let state = self.control.services.policy.read();
        state
            .rules
            .decide(&maker, Action::Own, channel)
            .required()?;
        Ok(())
    }

    /// Shows a refused request in the status. The reason must hold nothing of the request.
    pub fn note_hook_refusal(&self, hook: &Name, reason: String) {
        self.adapter.monitor.hook_refusals.note(hook, reason);
    }

    /// Shows in the status that a hook works again.
    pub fn note_hook_success(&self, hook: &Name) {
        self.adapter.monitor.hook_refusals.note_success(hook);
    }

    /// Takes the hooks that are gone out of the status.
    pub fn retain_hook_refusals(&self, exists: impl Fn(&Name) -> bool) {
        self.adapter.monitor.hook_refusals.retain(exists);
    }

    fn member(&self, principal: &PrincipalName) -> Caller {
        let state = self.control.services.policy.read();
        state.directory.member(principal)
    }
}
