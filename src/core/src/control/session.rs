//! One caller, and what the rules let them do.

use std::sync::Arc;

use jiff::Timestamp;

use super::error::{ControlError, ControlResult};
use super::services::Services;
use crate::log::store::StoreError;
use crate::model::{AuditAction, AuditRecord, Channel, Depth, Party, PrincipalName};
use crate::policy::{Access, Action, Caller, PolicyState, Ruling};

/// Every request to manage or read something is made through one of these, so no protocol can
/// differ on a rule.
#[derive(Clone)]
pub struct Session {
    pub(crate) services: Arc<Services>,
    pub(crate) caller: Caller,
    /// The subscriptions of callers without a name are the caller's to look after.
    pub(crate) keeps_nameless: bool,
}

impl Session {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    pub(crate) fn party(&self) -> ControlResult<Party> {
        self.caller
            .party()
            .ok_or_else(|| ControlError::Denied("this needs a verified name".into()))
    }

    pub(crate) fn require(&self, action: Action, channel: &Channel) -> ControlResult<()> {
        let decision = self
            .services
            .policy
            .read()
            .rules
            .decide(&self.caller, action, channel);
        decision
            .required()
            .inspect_err(|_| self.note_refusal(action, channel))?;
        Ok(())
    }

    pub fn require_admin(&self) -> ControlResult<()> {
        if self.caller.admin {
            Ok(())
        } else {
            self.services.audit.note_refusal(
                &self.caller,
                AuditAction::Administer,
                &Channel::root(),
            );
            Err(ControlError::Denied(
                "this is for a principal with `admin = true`".into(),
            ))
        }
    }

    /// What would come of subscribing.
    pub fn access(&self, channel: &Channel, depth: Depth) -> Access {
        self.services
            .policy
            .read()
            .rules
            .access(&self.caller, depth, channel)
    }

    /// The tree, unless the caller could get no more than the channel itself.
    pub fn widest_depth(&self, channel: &Channel) -> Depth {
        match self.access(channel, Depth::Tree) {
            Access::Open | Access::OnApproval => Depth::Tree,
            Access::Restricted | Access::Barred => Depth::Exact,
        }
    }

    pub fn may(&self, action: Action, channel: &Channel) -> bool {
        match action {
            Action::Publish => self
                .services
                .policy
                .read()
                .authorize(&self.caller, channel)
                .is_ok(),
            _ => self
                .services
                .policy
                .read()
                .rules
                .decide(&self.caller, action, channel)
                .allows(),
        }
    }

    /// Like [`Self::may`], but a refusal says why, and is noted.
    pub fn require_action(&self, action: Action, channel: &Channel) -> ControlResult<()> {
        if self.may(action, channel) {
            Ok(())
        } else {
            self.require(action, channel)
        }
    }

    pub fn note_read(&self, channel: &Channel, count: usize) {
        self.services.audit.note_read(&self.caller, channel, count);
    }

    /// The widest that the caller may read now, if any.
    pub fn readable_depth(&self, channel: &Channel) -> Option<Depth> {
        [Depth::Tree, Depth::Exact]
            .into_iter()
            .find(|depth| self.may(Action::Subscribe(*depth), channel))
    }

    /// For a refusal that an adapter gives on the word of [`Self::may`] or [`Self::access`].
    pub fn note_refusal(&self, action: Action, channel: &Channel) {
        self.services
            .audit
            .note_refusal(&self.caller, action.into(), channel);
    }

    /// For something done that leaves no event to read it off.
    pub fn note(&self, action: AuditAction, channel: &Channel) {
        self.services
            .audit
            .note(&self.caller, AuditRecord::of(action, channel));
    }

    /// For a token or a signature that did not hold.
    pub fn note_false_proof(&self) {
        self.services
            .audit
            .note_refusal(&self.caller, AuditAction::Authenticate, &Channel::root());
    }

    pub(crate) fn access_to(&self, state: &PolicyState, channel: &Channel) -> Ruling {
        state
            .rules
            .decide(&self.caller, Action::Subscribe(Depth::Exact), channel)
            .ruling
    }

    /// The same caller as the settings now describe them, unless what they showed has ended.
    pub fn renewed(&self) -> Option<Self> {
        self.services.log.require_current().ok()?;
        let caller = self
            .services
            .policy
            .read()
            .directory
            .renewed(&self.caller, Timestamp::now())?;
        Some(Self {
            caller,
            ..self.clone()
        })
    }

    /// For a protocol in which those who manage a channel also look after nameless callers'
    /// subscriptions to it.
    #[must_use]
    pub fn keeping_nameless(self) -> Self {
        Self {
            keeps_nameless: true,
            ..self
        }
    }

    pub(crate) fn principal(&self) -> ControlResult<&PrincipalName> {
        self.caller
            .principal()
            .ok_or_else(|| ControlError::Denied("this is for a principal of this site".into()))
    }

    pub(crate) fn asker(&self) -> String {
        self.caller.party().map_or_else(
            || format!("{:?}", self.caller.network_address),
            |party| party.to_string(),
        )
    }

    /// Makes a change while no other is under way.
    pub(crate) async fn change_alone<T, F>(
        &self,
        change: impl FnOnce(Self) -> F,
    ) -> ControlResult<T>
    where
        T: Send + 'static,
        F: Future<Output = ControlResult<T>> + Send + 'static,
    {
        run_to_end(
            self.services.locks.lock_alone().await?,
            change(self.clone()),
        )
        .await
    }

    /// Makes a change that touches nothing of others', and so can share a sync.
    pub(crate) async fn change_own<T, F>(&self, change: impl FnOnce(Self) -> F) -> ControlResult<T>
    where
        T: Send + 'static,
        F: Future<Output = ControlResult<T>> + Send + 'static,
    {
        run_to_end(
            self.services.locks.lock_shared().await?,
            change(self.clone()),
        )
        .await
    }
}

/// Sees a change to its end even if the caller hangs up, or memory and store would disagree.
pub(crate) async fn run_to_end<T: Send + 'static>(
    lock: impl Send + 'static,
    change: impl Future<Output = ControlResult<T>> + Send + 'static,
) -> ControlResult<T> {
    let task = tokio::spawn(async move {
        let answer = change.await;
        drop(lock);
        answer
    });
    task.await.map_err(StoreError::failed)?
}
