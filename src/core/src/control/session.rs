//! One caller, and what the rules let them do.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use super::error::{ControlError, ControlResult};
use super::services::Services;
use crate::log::AttachmentViewer;
use crate::log::store::StoreError;
use crate::model::{AuditAction, AuditRecord, Channel, Depth, Entry, Filter, Party, PrincipalName};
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
        self.require_enabled()?;
        self.caller
            .party()
            .ok_or_else(|| ControlError::Denied("this needs a verified name".into()))
    }

    pub(crate) fn require(&self, action: Action, channel: &Channel) -> ControlResult<()> {
        let decision = {
            let state = self.services.policy.read();
            state.rules.decide(&self.caller, action, channel)
        };
        if let Err(refusal) = decision.required() {
            if !refusal.awaits_directory() {
                self.note_refusal(action, channel);
            }
            return Err(refusal.into());
        }
        Ok(())
    }

    /// Refuses for now if the rules cannot yet be asked all about the caller. An adapter calls this before it gives a
    /// final answer on the word of [`Self::may`] or [`Self::access`].
    pub fn require_directory(&self) -> ControlResult<()> {
        if self.caller.awaits_directory() {
            return Err(StoreError::AwaitsDirectory.into());
        }
        Ok(())
    }

    fn require_enabled(&self) -> ControlResult<()> {
        if self.caller.is_disabled {
            return Err(ControlError::Denied(
                "this principal is disabled; ask an administrator".into(),
            ));
        }
        Ok(())
    }

    pub fn require_admin(&self) -> ControlResult<()> {
        if self.caller.admin {
            return Ok(());
        }
        let audit = &self.services.audit;
        audit.note_refusal(&self.caller, AuditAction::Administer, &Channel::root());
        Err(ControlError::Denied(
            "this is for a principal with `admin = true`".into(),
        ))
    }

    /// What would come of subscribing.
    pub fn access(&self, channel: &Channel, depth: Depth) -> Access {
        let state = self.services.policy.read();
        state.rules.access(&self.caller, depth, channel)
    }

    /// Gives the whole tree, unless the caller could get no more than the channel itself.
    pub fn widest_depth(&self, channel: &Channel) -> Depth {
        match self.access(channel, Depth::Tree) {
            Access::Open | Access::OnApproval => Depth::Tree,
            Access::Restricted | Access::Barred => Depth::Exact,
        }
    }

    pub fn may(&self, action: Action, channel: &Channel) -> bool {
        let state = self.services.policy.read();
        match action {
            Action::Publish => state.authorize(&self.caller, channel).is_ok(),
            _ => state.rules.decide(&self.caller, action, channel).allows(),
        }
    }

    /// Asks what [`Self::may`] does, but a refusal says why, and is noted.
    pub fn require_action(&self, action: Action, channel: &Channel) -> ControlResult<()> {
        if self.may(action, channel) {
            Ok(())
        } else {
            self.require(action, channel)
        }
    }

    /// Gives events that the caller may read their attachments, with URLs that are the caller's own.
    pub(crate) async fn show_files(&self, entries: &mut [Entry]) -> Result<(), StoreError> {
        let viewer = AttachmentViewer {
            log: &self.services.log,
            policy: &self.services.policy,
        };
        viewer.show_to(&self.caller, entries).await
    }

    pub(crate) async fn with_files(&self, mut entry: Entry) -> Result<Entry, StoreError> {
        self.show_files(std::slice::from_mut(&mut entry)).await?;
        Ok(entry)
    }

    pub(crate) fn spell_filter(&self, filter: &Filter) -> Filter {
        self.services.policy.read().directory.spell_filter(filter)
    }

    /// Marks what may change the caller's personal messages, or what is unread at their addresses. What another gateway
    /// keeps as unread is not marked.
    pub fn own_changes(&self) -> Vec<watch::Receiver<()>> {
        let addresses = self.caller.addresses.iter().cloned().map(Party::Outsider);
        let parties = self.caller.party().into_iter().chain(addresses);
        let watchers = &self.services.log.party_watchers;
        parties.map(|party| watchers.watch(&party)).collect()
    }

    /// The secure channel above this one that the caller must be let into first, if they may apply for it.
    pub fn gate_above(&self, channel: &Channel) -> Option<Channel> {
        let mut above = (1..channel.depth()).map(|depth| channel.truncated(depth));
        above.find(|gate| self.access(gate, Depth::Exact) == Access::OnApproval)
    }

    /// Notes one read for each channel, given the channel of each event.
    pub(crate) fn note_reads<'a>(&self, channels: impl Iterator<Item = &'a Channel>) {
        let mut counts: BTreeMap<&Channel, usize> = BTreeMap::new();
        for channel in channels {
            *counts.entry(channel).or_default() += 1;
        }
        for (channel, count) in counts {
            self.note_read(channel, count);
        }
    }

    pub fn note_read(&self, channel: &Channel, count: usize) {
        self.services.audit.note_read(&self.caller, channel, count);
    }

    /// The widest depth at which the caller may read now, if any.
    pub fn readable_depth(&self, channel: &Channel) -> Option<Depth> {
        [Depth::Tree, Depth::Exact]
            .into_iter()
            .find(|depth| self.may(Action::Subscribe(*depth), channel))
    }

    /// Notes a refusal that an adapter gives on the word of [`Self::may`] or [`Self::access`].
    pub fn note_refusal(&self, action: Action, channel: &Channel) {
        self.services
            .audit
            .note_refusal(&self.caller, action.into(), channel);
    }

    /// Notes an action that leaves no event from which the audit could read it.
    pub fn note(&self, action: AuditAction, channel: &Channel) {
        self.services
            .audit
            .note(&self.caller, AuditRecord::of(action, channel));
    }

    /// Notes a token or a signature that did not hold.
    pub fn note_false_proof(&self) {
        self.services
            .audit
            .note_refusal(&self.caller, AuditAction::Authenticate, &Channel::root());
    }

    pub(crate) fn access_to(&self, state: &PolicyState, channel: &Channel) -> Ruling {
        let action = Action::Subscribe(Depth::Exact);
        state.rules.decide(&self.caller, action, channel).ruling
    }

    /// The same caller as the settings now describe them, unless what they showed has ended.
    pub fn renewed(&self) -> Option<Self> {
        self.services.log.require_current().ok()?;
        let state = self.services.policy.read();
        let caller = state.directory.renewed(&self.caller, Timestamp::now())?;
        Some(Self {
            caller,
            ..self.clone()
        })
    }

    /// Lets the caller look after the subscriptions of nameless callers, for a protocol in which a
    /// channel's managers do so.
    #[must_use]
    pub fn keeping_nameless(self) -> Self {
        Self {
            keeps_nameless: true,
            ..self
        }
    }

    pub(crate) fn principal(&self) -> ControlResult<&PrincipalName> {
        self.require_enabled()?;
        self.caller
            .principal()
            .ok_or_else(|| ControlError::Denied("this is for a principal of this site".into()))
    }

    /// The key under which the caller's requests for codes and links are counted.
    pub(crate) fn asker(&self) -> String {
        match self.caller.party() {
            Some(party) => party.to_string(),
            None => format!("{:?}", self.caller.network_address),
        }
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
        let lock = self.services.locks.lock_alone().await?;
        run_to_end(lock, change(self.clone())).await
    }

    /// Makes a change that touches nothing of others', and so can share a sync.
    pub(crate) async fn change_own<T, F>(&self, change: impl FnOnce(Self) -> F) -> ControlResult<T>
    where
        T: Send + 'static,
        F: Future<Output = ControlResult<T>> + Send + 'static,
    {
        let lock = self.services.locks.lock_shared().await?;
        run_to_end(lock, change(self.clone())).await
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
