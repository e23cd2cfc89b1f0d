//! The rules' answer, and its reason in words.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Serialize;

use super::table::{Key, Rule, Setting};
use crate::model::{AuditAction, Channel, Depth, ParseError};
use crate::policy::directory::Caller;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Publish,
    /// Subscribing, or reading history.
    Subscribe(Depth),
    /// Making the channel at run time.
    Create,
    /// Approving, denying, revoking and configuring.
    Own,
}

impl FromStr for Action {
    type Err = ParseError;

    fn from_str(written: &str) -> Result<Self, Self::Err> {
        match &*written.to_ascii_lowercase().replace('-', "_") {
            "publish" => Ok(Self::Publish),
            "subscribe" | "read" => Ok(Self::Subscribe(Depth::Exact)),
            "subscribe_tree" => Ok(Self::Subscribe(Depth::Tree)),
            "create" => Ok(Self::Create),
            "own" | "approve" => Ok(Self::Own),
            _ => Err(ParseError::Action(written.into())),
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Publish => "publish",
            Self::Subscribe(Depth::Exact) => "subscribe",
            Self::Subscribe(Depth::Tree) => "subscribe_tree",
            Self::Create => "create",
            Self::Own => "own",
        })
    }
}

crate::serde_as_text!(Action);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Ruling {
    Allow,
    /// An owner's grant would allow it.
    Pending,
    Deny,
}

/// A ruling on reading, with as much of its reason as the caller is told.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Open,
    /// An owner's grant would open it.
    OnApproval,
    /// The channel is for other people.
    Restricted,
    /// A `!` names the caller, or no rule lets anybody in.
    Barred,
}

#[derive(Debug, Clone)]
pub(super) enum Reason {
    NoRule(Key),
    /// This list allows or denies the caller.
    List(Arc<Rule>),
    /// The caller owns a channel that was made at run time, and may create it.
    Maker(Arc<Rule>),
    /// This `publish_anywhere` list confines the caller to the child that is named after them.
    OwnChild(Arc<Rule>),
    /// The caller passes `create`, but creating would take them round this list.
    KeptOut(Arc<Rule>),
    Disabled,
    /// The answer rests on the directory, of which there is no copy yet.
    AwaitsDirectory,
    Unverified,
    NeedsGrant(Setting),
    /// The gateway keeps the name for itself.
    Reserved,
    /// This private channel was deleted, and its name is closed.
    Deleted(Channel),
    /// The caller is one of those who may create a channel under its closed name.
    Reopening,
}

#[derive(Debug, Clone)]
pub(crate) struct Decision {
    pub(crate) ruling: Ruling,
    pub(super) reason: Reason,
}

impl Decision {
    pub(super) fn allow(reason: Reason) -> Self {
        Self {
            ruling: Ruling::Allow,
            reason,
        }
    }

    pub(super) fn deny(reason: Reason) -> Self {
        Self {
            ruling: Ruling::Deny,
            reason,
        }
    }

    pub(crate) fn reserved() -> Self {
        Self::deny(Reason::Reserved)
    }

    pub(crate) fn no_rule_to_create() -> Self {
        Self::deny(Reason::NoRule(Key::Create))
    }

    pub(crate) fn allows(&self) -> bool {
        self.ruling == Ruling::Allow
    }

    /// Whether it is a refusal only for now, so that the caller must be told to try again.
    pub(crate) fn awaits_directory(&self) -> bool {
        matches!(self.reason, Reason::AwaitsDirectory)
    }

    /// Turns a refusal into an error, so that it can be passed on with `?`.
    pub(crate) fn required(self) -> Result<Self, Self> {
        if self.allows() { Ok(self) } else { Err(self) }
    }

    /// What the caller is told. It names no channel that is hidden from them, and no list's
    /// entries.
    pub(crate) fn for_caller(&self) -> String {
        let key = match &self.reason {
            Reason::NoRule(key) => key,
            Reason::List(rule) | Reason::Maker(rule) => &rule.key,
            Reason::KeptOut(_) => &Key::Create,
            Reason::OwnChild(_) => {
                return "`publish_anywhere` lets you publish only to the child named after you"
                    .into();
            }
            Reason::Disabled
            | Reason::AwaitsDirectory
            | Reason::Unverified
            | Reason::Reserved
            | Reason::Deleted(_)
            | Reason::Reopening => {
                return self.in_full(&Caller::anonymous()).to_string();
            }
            Reason::NeedsGrant(Setting { channel, .. }) => {
                return format!(
                    "{channel:?} is secure; subscribe to it, and wait for an owner's approval"
                );
            }
        };
        format!(
            "no `{}` rule here lets you; ask the operator or an owner",
            key.name()
        )
    }

    /// What the operator is told: the rule, with its file and line.
    pub(crate) fn in_full<'a>(&'a self, caller: &'a Caller) -> impl fmt::Display + 'a {
        let listing = |rule: &Rule| {
            let Rule { key, set_on, list } = rule;
            let entry = match list.deciding(caller) {
                Some(entry) => format!("lists `{entry}`"),
                None => "does not list them".into(),
            };
            format!("`{}` of {set_on} {entry}", key.name())
        };
        fmt::from_fn(move |f| match &self.reason {
            Reason::NoRule(key) => write!(f, "no `{}` rule covers this channel", key.name()),
            Reason::List(rule) => f.write_str(&listing(rule)),
            Reason::Maker(rule) => write!(f, "{}, and they may create that channel", listing(rule)),
            Reason::OwnChild(rule) => {
                write!(
                    f,
                    "{}, so they may publish only to the child named after them",
                    listing(rule)
                )
            }
            Reason::KeptOut(rule) => write!(
                f,
                "{}, and creating a channel may not override that",
                listing(rule)
            ),
            Reason::Disabled => f.write_str("this principal is disabled; ask an administrator"),
            Reason::AwaitsDirectory => {
                f.write_str("that depends on the directory, of which the gateway has no copy yet")
            }
            Reason::Unverified => f.write_str("this needs a verified name"),
            Reason::Reserved => f.write_str("this name is the gateway's own; choose another"),
            Reason::Deleted(channel) => write!(
                f,
                "the private channel {channel:?} was deleted; its name is closed until a former owner, an owner above \
                 it or an administrator creates it again"
            ),
            Reason::Reopening => f.write_str(
                "they owned the deleted channel, own one above it, or are an administrator",
            ),
            Reason::NeedsGrant(set_on) => {
                write!(f, "`secure` of {set_on} asks for an owner's grant")
            }
        })
    }
}

impl From<Action> for AuditAction {
    fn from(action: Action) -> Self {
        match action {
            Action::Publish => Self::Publish,
            Action::Subscribe(_) => Self::Read,
            Action::Create => Self::Create,
            Action::Own => Self::Own,
        }
    }
}
