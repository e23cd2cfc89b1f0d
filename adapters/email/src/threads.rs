//! Messages and their threads, to and from the ids in Message-ID, In-Reply-To and References.
//!
//! Our ids hold the id of their event, and any other is an alias. A thread that began as a mail is
//! named by that mail's id, in its brackets. One that began as another event is named by that
//! event's id. Any other is cited by a made-up root.

use windrose_core::model::{Alias, Digest, Event, EventId, IdSource, MessageName};

use crate::mail::{self, Head};

/// This prefix tells our ids from those that mail programs make of UUIDs.
const OURS: &str = "windrose.";
/// A personal mail says so in its id, so that an answer is known for one even when the store has
/// lost the message.
const PERSONAL: &str = "personal.";
const MAX_SPELLED_THREAD_BYTES: usize = 100;

/// Message ids at our domain, without their brackets.
#[derive(Clone, Copy)]
pub(crate) struct MessageIds<'a>(pub(crate) &'a str);

/// Message-IDs are meant to be unique in the world, so all mail has one source.
pub(crate) fn alias_of(id: &str) -> Option<Alias> {
    source().alias(id)
}

fn source() -> IdSource {
    IdSource::of(&["mail"])
}

/// Tells whether an event is the mail that its thread is named after.
pub(crate) fn begins_thread(event: &Event) -> bool {
    let Some(id) = event.content.thread.as_deref().and_then(mail_that_began) else {
        return false;
    };
    // A mail that release 0.1 stored has no alias.
    source().ids_among(&event.origin.aliases).any(|it| it == id) || mail::came_with_id(event, id)
}

fn mail_that_began(thread: &str) -> Option<&str> {
    let id = thread.strip_prefix('<')?.strip_suffix('>')?;
    mail::is_plain_id(id).then_some(id)
}

impl MessageIds<'_> {
    pub(crate) fn of(self, name: impl std::fmt::Display) -> String {
        format!("{OURS}{name}@{}", self.0)
    }

    pub(crate) fn of_personal(self, name: impl std::fmt::Display) -> String {
        self.of(format_args!("{PERSONAL}{name}"))
    }

    /// Returns the id of a message that has the same kind of audience as an event.
    pub(crate) fn of_same_kind(self, id: EventId, event: &Event) -> String {
        if event.is_broadcast() {
            self.of(id)
        } else {
            self.of_personal(id)
        }
    }

    pub(crate) fn of_event(self, event: &Event) -> String {
        self.of_same_kind(event.id, event)
    }

    pub(crate) fn is_ours(self, id: &str) -> bool {
        self.name_in(id).is_some()
    }

    pub(crate) fn is_personal(self, id: &str) -> bool {
        self.name_in(id)
            .is_some_and(|name| name.starts_with(PERSONAL))
    }

    pub(crate) fn event_in(self, id: &str) -> Option<EventId> {
        let name = self.name_in(id)?;
        name.strip_prefix(PERSONAL).unwrap_or(name).parse().ok()
    }

    /// The id of a digest, or of a made-up root, names no message.
    pub(crate) fn message_named(self, id: &str) -> Option<MessageName> {
        if self.is_ours(id) {
            self.event_in(id).map(MessageName::Id)
        } else {
            alias_of(id).map(MessageName::Alias)
        }
    }

    /// `parent` is the event that the mail answers, if that is still known.
    pub(crate) fn thread_of(self, head: &Head, parent: Option<&Event>) -> Option<String> {
        if let Some(parent) = parent {
            return Some(thread_begun_by(parent));
        }
        let root = head
            .references
            .first()
            .or(head.parent.as_ref())
            .or(head.id.as_ref())?;
        if let Some(id) = self.event_in(root) {
            return Some(id.to_string());
        }
        let thread = self.thread_spelled_in(root);
        Some(thread.unwrap_or_else(|| format!("<{root}>")))
    }

    /// Returns the thread whose name [`Self::root_of`] has spelled out in a made-up root.
    fn thread_spelled_in(self, root: &str) -> Option<String> {
        let digits = self.name_in(root)?.strip_prefix('t')?;
        let bytes = hex::decode(digits).ok()?;
        String::from_utf8(bytes).ok()
    }

    pub(crate) fn root_of(self, thread: &str) -> String {
        if let Some(id) = mail_that_began(thread) {
            return id.into();
        }
        let event_id = thread.parse::<EventId>();
        if event_id.is_ok_and(|id| id.to_string() == thread) {
            self.of(thread)
        } else if thread.len() <= MAX_SPELLED_THREAD_BYTES {
            self.of(format_args!("t{}", hex::encode(thread)))
        } else {
            self.of(format_args!("d{}", Digest::of(&[thread.as_bytes()])))
        }
    }

    fn name_in(self, id: &str) -> Option<&str> {
        let (name, domain) = id.strip_prefix(OURS)?.rsplit_once('@')?;
        domain.eq_ignore_ascii_case(self.0).then_some(name)
    }
}

fn thread_begun_by(event: &Event) -> String {
    event
        .content
        .thread
        .clone()
        .unwrap_or_else(|| event.id.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: MessageIds<'static> = MessageIds("lists.example.org");

    #[test]
    fn a_reply_finds_its_thread_even_after_its_parent_is_trimmed() {
        let id = EventId::generate().to_string();
        for thread in [
            "alerts {a=\"ü\"}\r\n",
            "<first@mua.example>",
            "<not an id>",
            &id,
        ] {
            let references = vec![IDS.root_of(thread)];
            assert!(references.iter().all(|id| mail::is_plain_id(id)));
            assert_eq!(
                IDS.thread_of(
                    &Head {
                        references,
                        ..Head::default()
                    },
                    None
                )
                .as_deref(),
                Some(thread)
            );
        }
    }

    #[test]
    fn our_ids_name_their_events_and_all_others_are_aliases() {
        let id = EventId::generate();
        for (ours, is_personal) in [(IDS.of(id), false), (IDS.of_personal(id), true)] {
            assert_eq!(IDS.message_named(&ours), Some(MessageName::Id(id)));
            assert_eq!(IDS.is_personal(&ours), is_personal);
        }
        let digest = IDS.of_personal("digest.00");
        assert!(IDS.is_personal(&digest));
        assert_eq!(IDS.message_named(&digest), None);

        let other_gateways = MessageIds("far.example").of_personal(id);
        assert!(!IDS.is_personal(&other_gateways));
        assert_eq!(
            IDS.message_named(&other_gateways),
            alias_of(&other_gateways).map(MessageName::Alias)
        );
    }
}
