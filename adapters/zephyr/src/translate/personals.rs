//! Personals between the realm's users and a gateway that is only a client, and so has one name for everybody.
//!
//! The instance names the person at the other end. A client's reply keeps the instance, and so finds its way back.

use windrose_core::delivery::Parcel;
use windrose_core::ingest::Refusal;
use windrose_core::model::Party;
use windrose_core::text::{fold, wrapping};

use super::incoming::UTF_8_LABEL;
use super::outgoing::{AUTOMATIC, compose, personal};
use crate::markup;
use crate::naming::DEFAULT_INSTANCE;
use crate::wire::Notice;

pub(crate) const PERSONAL_CLASS: &[u8] = b"message";
/// A longer name leaves too little room in a signed datagram.
const MAX_NAME_BYTES: usize = 100;
const MAX_REFUSAL_BYTES: usize = 160;
/// It sets a name apart from an instance that has a meaning of its own.
const NAME_MARK: char = '@';

/// Writes the parcel as a personal to which a plain reply reaches its author, if it is one that can be answered.
pub(crate) fn answerable(parcel: &Parcel, recipient: &str) -> Notice {
    let Some(instance) = author_of(parcel).as_ref().map(instance_for) else {
        return personal(parcel, recipient);
    };
    if instance.len() > MAX_NAME_BYTES {
        return personal(parcel, recipient);
    }
    compose(parcel, PERSONAL_CLASS, instance.as_bytes(), recipient)
}

/// Writes the parcel on the instance that every client takes. Its signature says how to answer.
pub(crate) fn with_way_to_answer(parcel: &Parcel, recipient: &str, gateway: &str) -> Notice {
    let mut notice = personal(parcel, recipient);
    let signature_end = notice.body.iter().position(|byte| *byte == 0);
    if let Some((author, end)) = author_of(parcel).zip(signature_end) {
        let advice = markup::escape(&format!(" (to answer: {})", command_for(gateway, &author)));
        notice.body.splice(end..end, advice.bytes());
    }
    notice
}

/// Writes the command that reaches somebody through the gateway.
pub(crate) fn command_for(gateway: &str, person: &Party) -> String {
    let words = [
        "zwrite",
        without_realm(gateway),
        "-i",
        &instance_for(person),
    ];
    shlex::try_join(words).unwrap_or_default()
}

/// Gives the name in an instance, unless it is one of those that clients set by themselves.
pub(crate) fn name_in_instance(instance: &str) -> Option<&str> {
    match instance.strip_prefix(NAME_MARK) {
        Some(name) => Some(name),
        None => (!is_customary(instance)).then_some(instance),
    }
}

/// Writes a short personal, which fits in one datagram. There is none for a name that cannot be written to.
pub(crate) fn refusal(recipient: &str, refusal: &Refusal) -> Option<Notice> {
    let is_one_person = recipient.len() <= MAX_NAME_BYTES && !recipient.starts_with('@');
    if recipient.is_empty() || !is_one_person {
        return None;
    }
    let text = markup::escape(&wrapping::wrap(&format!("Not delivered: {refusal}")));
    let text = &text[..text.floor_char_boundary(MAX_REFUSAL_BYTES)];
    Some(Notice {
        class: PERSONAL_CLASS.into(),
        instance: DEFAULT_INSTANCE.into(),
        opcode: AUTOMATIC.into(),
        recipient: recipient.into(),
        charset: UTF_8_LABEL.swap_bytes(),
        body: format!("Windrose\0{text}\n").into(),
        ..Notice::default()
    })
}

pub(crate) fn without_realm(principal: &str) -> &str {
    principal
        .split_once('@')
        .map_or(principal, |(name, _)| name)
}

fn author_of(parcel: &Parcel) -> Option<Party> {
    let event = &parcel.event;
    let is_said_to_them = event.recipient.is_some() && !event.is_notice();
    event.sender.party().filter(|_| is_said_to_them)
}

fn instance_for(person: &Party) -> String {
    let name = person.to_string();
    if is_customary(&name) {
        format!("{NAME_MARK}{name}")
    } else {
        name
    }
}

fn is_customary(instance: &str) -> bool {
    [DEFAULT_INSTANCE, "urgent"].contains(&fold(instance).as_str())
}
