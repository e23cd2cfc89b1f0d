//! The ids in a chat with one person. Each side names a message by the id that its sender gave it.

use windrose_core::model::{Address, Alias, Digest, Envelope, EventId, IdSource, MessageName};

use crate::client::exchange::Exchange;
use crate::line;

/// Returns the id of one of the stanzas that carry an event to a person. It is the same in every session.
pub(super) fn of_part(
    event: EventId,
    person: &Address,
    part: usize,
    exchange: &Exchange,
) -> String {
    exchange.iq_id(format_args!("{}{part}", stem(event, person)))
}

/// Returns the event that one of our stanzas has carried to this person.
pub(super) fn event_in(id: &str, person: &Address) -> Option<EventId> {
    line::event_in_id(id).filter(|event| id.starts_with(&stem(*event, person)))
}

pub(super) fn alias(person: &Address, id: &str) -> Option<Alias> {
    source(person).alias(id)
}

/// Reads an id of either side.
pub(super) fn name(person: &Address, id: &str) -> Option<MessageName> {
    match event_in(id, person) {
        Some(event) => Some(MessageName::Id(event)),
        None => alias(person, id).map(MessageName::Alias),
    }
}

/// Returns the person's own id for a message, if they have written it in this chat.
pub(super) fn theirs<'a>(message: &'a Envelope, person: &Address) -> Option<&'a str> {
    message.id_from(source(person))
}

fn source(person: &Address) -> IdSource {
    IdSource::of(&["xmpp-account-chat", person.as_str()])
}

fn stem(event: EventId, person: &Address) -> String {
    let person = Digest::of(&[person.as_str().as_bytes()]).short();
    format!("{event}.{person:016x}-")
}
