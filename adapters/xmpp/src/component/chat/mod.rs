//! Chat: between people through `NAME@DOMAIN`, and from the bot.

mod delivery;
mod messages;

use windrose_core::model::PrincipalName;

pub(super) use self::delivery::{NOTICE_SUFFIX, dispatch, write};
pub(super) use self::messages::{handle_message, handle_reference, note_receipt};
use super::address::jid_of_person;
use super::context::{Answer, StanzaContext};
use crate::error_reply::ErrorKind;
use crate::xml::{Build, Element, element};

pub(super) const GATEWAY: &str = "jabber:iq:gateway";

/// Tells a client which JID stands for a name (XEP-0100).
pub(super) fn answer_gateway(context: &StanzaContext, query: &Element, is_set: bool) -> Answer {
    let answer = element("query", GATEWAY);
    let part = |name: &str, text: &str| element(name, GATEWAY).with_text(text);
    if !is_set {
        return Ok(Some(
            answer
                .with_child(part("desc", "Their name at this site, such as alice"))
                .with_child(part("prompt", "Name")),
        ));
    }
    let typed = query
        .get_child("prompt", GATEWAY)
        .map(Element::text)
        .unwrap_or_default();
    let name = typed
        .trim()
        .to_lowercase()
        .parse::<PrincipalName>()
        .map_err(|why| ErrorKind::NOT_ACCEPTABLE.because(why))?;
    let jid = jid_of_person(&name, &context.service.domain)
        .ok_or_else(|| ErrorKind::NOT_ACCEPTABLE.because("that name fits in no JID"))?;
    Ok(Some(answer.with_child(part("jid", &jid))))
}
