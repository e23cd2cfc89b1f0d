//! The console's own addresses.

use url::form_urlencoded;
use windrose_core::model::{Channel, EventId, Party, PrincipalName};
use windrose_http::{Form, path_of, path_segment};

pub(super) const CHANNELS: &str = "/channels";
pub(super) const INBOX: &str = "/inbox";
pub(super) const MANAGE: &str = "/manage";
pub(super) const SUBSCRIPTIONS: &str = "/subscriptions";
pub(super) const HOOKS: &str = "/manage-hooks";
pub(super) const PEOPLE: &str = "/admin/people";

pub(super) fn channel(channel: &Channel) -> String {
    format!("{CHANNELS}/{}", path_of(channel))
}

pub(super) fn manage(channel: &Channel) -> String {
    format!("{MANAGE}/{}", path_of(channel))
}

pub(super) fn hooks(channel: &Channel) -> String {
    format!("{HOOKS}/{}", path_of(channel))
}

pub(super) fn person(name: &PrincipalName) -> String {
    format!("{PEOPLE}/{}", path_segment(name.as_str()))
}

pub(super) fn event(id: EventId) -> String {
    format!("/events/{id}")
}

/// The page of the thread that a message is in. Its form answers that message.
pub(super) fn thread(id: EventId) -> String {
    format!("/threads/{id}")
}

/// The senders who proved no name have one page together.
pub(super) fn conversation(with: Option<&Party>) -> String {
    match with {
        Some(party) => format!("{INBOX}/with/{}", path_segment(&party.to_string())),
        None => format!("{INBOX}/unverified"),
    }
}

pub(super) fn sign_in(back: &str) -> String {
    let is_worth_keeping = back != "/" && !back.starts_with("/sign-in");
    let back = if is_worth_keeping { back } else { "" };
    with("/sign-in", &[("back", back)])
}

/// Sets fields in an address's query. An empty one is taken out.
pub(super) fn with(address: &str, fields: &[(&str, &str)]) -> String {
    let (path, query) = address.split_once('?').unwrap_or((address, ""));
    let stays = |name: &str| name != "done" && fields.iter().all(|(set, _)| *set != name);
    let kept = form_urlencoded::parse(query.as_bytes()).filter(|(name, _)| stays(name));
    let added = fields.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(kept)
        .extend_pairs(added)
        .finish();
    if query.is_empty() {
        path.into()
    } else {
        format!("{path}?{query}")
    }
}

/// Returns where a form asks to return to, if that is one of our own pages.
pub(super) fn back<'a>(form: &'a Form, otherwise: &'a str) -> &'a str {
    let is_ours = |path: &&str| {
        let is_plain = path
            .bytes()
            .all(|byte| byte.is_ascii_graphic() && byte != b'\\');
        is_plain && path.starts_with('/') && !path.starts_with("//")
    };
    form.get("back").filter(is_ours).unwrap_or(otherwise)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_form_leads_back_only_to_our_own_pages() {
        let led_to =
            |path: &str| back(&Form::read(format!("back={path}").as_bytes()), "/").to_owned();
        assert_eq!(led_to("/channels/a%3Ftext=b"), "/channels/a?text=b");
        for elsewhere in [
            "//evil.example",
            "/%5Cevil.example",
            "/%09/evil.example",
            "https://evil.example",
            "/%0D%0AX:1",
        ] {
            assert_eq!(led_to(elsewhere), "/", "{elsewhere}");
        }
    }
}
