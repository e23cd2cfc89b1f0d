//! The console's own addresses.

use axum::http::Uri;
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};
use url::form_urlencoded;
use windrose_core::model::{Channel, EventId};
use windrose_http::{Form, path_of};

use super::widgets::word;

pub(super) const CHANNELS: &str = "/channels";
pub(super) const MANAGE: &str = "/manage";

/// What the next page confirms. Its address holds only this name, so a link cannot put words in our mouth.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Done {
    Applied,
    Approved,
    CodeSent,
    Created,
    Deleted,
    DeletedEarly,
    Denied,
    LinkSent,
    Posted,
    Removed,
    Replaying,
    Revoked,
    Saved,
    SignedOut,
    Subscribed,
}

impl Done {
    pub(super) fn named_in(uri: &Uri) -> Option<Self> {
        serde_json::from_value(Form::read(uri.query()?.as_bytes()).get("done")?.into()).ok()
    }

    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Applied => "The owners have your request. You will be told what they decide.",
            Self::Approved => "Approved. They have been told.",
            Self::CodeSent => "A code is on its way to that address. Enter it below.",
            Self::Created => "The channel is created, and you own it.",
            Self::Deleted => "The channel is deleted.",
            Self::DeletedEarly => {
                "The channel is deleted. Some of its messages had not yet gone out, and are cancelled."
            }
            Self::Denied => "Denied. They have been told.",
            Self::LinkSent => "If that address belongs to somebody here, a link is on its way. It works once.",
            Self::Posted => "Posted.",
            Self::Removed => "Removed.",
            Self::Replaying => "It is being sent again.",
            Self::Revoked => "Revoked.",
            Self::Saved => "Saved.",
            Self::SignedOut => "You are signed out.",
            Self::Subscribed => "You are subscribed.",
        }
    }

    pub(super) fn then(self, path: &str) -> Response {
        Redirect::to(&with(path, &[("done", &word(&self))])).into_response()
    }
}

pub(super) fn channel(channel: &Channel) -> String {
    format!("{CHANNELS}/{}", path_of(channel))
}

pub(super) fn manage(channel: &Channel) -> String {
    format!("{MANAGE}/{}", path_of(channel))
}

pub(super) fn event(id: EventId) -> String {
    format!("/events/{id}")
}

pub(super) fn sign_in(back: &str) -> String {
    with("/sign-in", &[("back", if back == "/" || back.starts_with("/sign-in") { "" } else { back })])
}

/// Sets fields in an address's query. An empty one is taken out.
pub(super) fn with(address: &str, fields: &[(&str, &str)]) -> String {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let stays = |name: &str| name != "done" && fields.iter().all(|(set, _)| *set != name);
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| stays(name)))
        .extend_pairs(fields.iter().filter(|(_, value)| !value.is_empty()))
        .finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

/// Where a form asks to return to, if that is one of our own pages.
pub(super) fn back<'a>(form: &'a Form, otherwise: &'a str) -> &'a str {
    let is_ours = |path: &&str| {
        let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        is_plain && path.starts_with('/') && !path.starts_with("//")
    };
    form.get("back").filter(is_ours).unwrap_or(otherwise)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_leads_back_only_to_our_own_pages() {
        let led_to = |path: &str| back(&Form::read(format!("back={path}").as_bytes()), "/").to_owned();
        assert_eq!(led_to("/channels/a%3Ftext=b"), "/channels/a?text=b");
        for elsewhere in
            ["//evil.example", "/%5Cevil.example", "/%09/evil.example", "https://evil.example", "/%0D%0AX:1"]
        {
            assert_eq!(led_to(elsewhere), "/", "{elsewhere}");
        }
    }
}
