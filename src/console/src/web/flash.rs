//! The confirmation that a page shows after a form has been posted.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};
use windrose_http::Form;

use super::paths;
use super::widgets::serde_name;

/// What the next page confirms. Its address holds only this name, so a link cannot put words in our
/// mouth.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Flash {
    Applied,
    AppliedToPoll,
    Approved,
    CodeSent,
    Corrected,
    Created,
    Deleted,
    DeletedEarly,
    Denied,
    DestinationPaused,
    DestinationResumed,
    DestinationSkipped,
    Disabled,
    Enabled,
    Erased,
    Erasing,
    GivenAway,
    GrantGoneChannelOpen,
    GrantGoneStillOwner,
    NothingToReplay,
    OwnerGiven,
    SecretShownOnce,
    LinkSent,
    Narrowed,
    Posted,
    PresenceAsked,
    Removed,
    Replaying,
    Revoked,
    Saved,
    SignedOut,
    Subscribed,
    SubscribedAskingPresence,
    SubscribedBelowWider,
    SubscribedToPoll,
    SubscribedWhileHeld,
}

impl Flash {
    pub(super) fn named_in(uri: &Uri) -> Option<Self> {
        let query = Form::read(uri.query()?.as_bytes());
        let name = query.get("done")?;
        serde_json::from_value(name.into()).ok()
    }

    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Applied => "The owners have your request. You will be told what they decide.",
            Self::AppliedToPoll => {
                "The owners have your request, and their decision will be in your inbox. The channel will not be sent to you: read it here."
            }
            Self::SubscribedWhileHeld => {
                "You are subscribed, but an administrator has paused that address. Messages wait until they resume it."
            }
            Self::Approved => "Approved. They have been told.",
            Self::CodeSent => "A code is on its way to that address. Enter it below.",
            Self::Corrected => "Corrected.",
            Self::Created => "The channel is created, and you own it.",
            Self::Deleted => "The channel is deleted.",
            Self::DeletedEarly => {
                "The channel is deleted. Some of its messages had not yet gone out, and are cancelled."
            }
            Self::Denied => "Denied. They have been told.",
            Self::DestinationPaused => "Paused. Its events are held until you resume it.",
            Self::DestinationResumed => "Resumed.",
            Self::DestinationSkipped => "What waited for it is given up.",
            Self::Disabled => "Disabled. They can do nothing under this name any more.",
            Self::Enabled => "Enabled.",
            Self::Erased => "Erased. The name stays disabled.",
            Self::Erasing => "Nobody is shown any of it now. The store is still erasing it.",
            Self::GivenAway => "Saved. You are not an owner of that channel.",
            Self::GrantGoneChannelOpen => {
                "The grant is gone, but they still read this channel, since it is not secure."
            }
            Self::GrantGoneStillOwner => {
                "The grant is gone, but they still read this channel, since they are an owner."
            }
            Self::NothingToReplay => {
                "Nothing was sent: those letters are on their way already, or their destination is gone."
            }
            Self::OwnerGiven => "They are an owner now. The channel's members have been told.",
            Self::SecretShownOnce => {
                "A token's secret is shown only once. If you have lost one, revoke it and make another."
            }
            Self::LinkSent => {
                "If that address belongs to somebody here, a link is on its way. It works once."
            }
            Self::Narrowed => {
                "You are subscribed. This takes the place of your wider subscription."
            }
            Self::Posted => "Posted.",
            Self::PresenceAsked => "Asked. Accept the contact request in your chat program.",
            Self::Removed => "Removed.",
            Self::Replaying => {
                "It is being sent again. At a paused destination, it waits for Resume."
            }
            Self::Revoked => "Revoked.",
            Self::Saved => "Saved.",
            Self::SignedOut => "You are signed out.",
            Self::Subscribed => "You are subscribed.",
            Self::SubscribedAskingPresence => {
                "You are subscribed. Accept the contact request in your chat program, so that news waits while you are busy."
            }
            Self::SubscribedBelowWider => {
                "You are subscribed. Your subscription to a channel above still sends you more than this."
            }
            Self::SubscribedToPoll => {
                "You are subscribed. Nothing is sent to you: read it here, or by the API."
            }
        }
    }

    /// Whether the form has done less than, or something other than, what its sender will expect.
    pub(super) fn is_warning(self) -> bool {
        matches!(
            self,
            Self::GivenAway
                | Self::GrantGoneChannelOpen
                | Self::GrantGoneStillOwner
                | Self::NothingToReplay
                | Self::SecretShownOnce
                | Self::SubscribedBelowWider
                | Self::SubscribedWhileHeld
        )
    }

    pub(super) fn redirect(self, path: &str) -> Response {
        Redirect::to(&paths::with(path, &[("done", &serde_name(&self))])).into_response()
    }
}
