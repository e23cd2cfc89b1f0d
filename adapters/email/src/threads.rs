//! An event's `thread`, to and from Message-ID, In-Reply-To and References.
//!
//! A thread that began as a mail is named by that mail's id, in its brackets. One that began as
//! another event is named by that event's id. Any other is cited by a made-up root.

use std::sync::Arc;

use windrose_core::model::{Digest, Event, EventId};

use crate::mail::{self, Head};

/// This prefix tells our ids from those that mail programs make of UUIDs.
const OURS: &str = "windrose.";
const MAX_SPELLED_THREAD_BYTES: usize = 100;
const MAX_ANCESTORS: usize = 10;

/// Message ids at our domain, without their brackets.
#[derive(Clone, Copy)]
pub(crate) struct MessageIds<'a>(pub(crate) &'a str);

/// Where an event stands in its thread.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct ThreadPosition {
    /// The references run from the root down to the parent.
    pub(crate) references: Vec<String>,
    /// This is the subject of the thread's first event.
    pub(crate) topic: Option<String>,
}

impl MessageIds<'_> {
    pub(crate) fn of(self, name: impl std::fmt::Display) -> String {
        format!("{OURS}{name}@{}", self.0)
    }

    pub(crate) fn is_ours(self, id: &str) -> bool {
        self.name_in(id).is_some()
    }

    pub(crate) fn event_in(self, id: &str) -> Option<EventId> {
        self.name_in(id)?.parse().ok()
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

    /// Tells whether an id is an event's: the one that we gave it, or the one that it came with.
    pub(crate) fn names(self, id: &str, event: &Event) -> bool {
        self.event_in(id) == Some(event.id) || mail::came_with_id(event, id)
    }

    /// `earlier` are events before it on its channel, the oldest first.
    pub(crate) fn position_of(self, event: &Event, earlier: &[Arc<Event>]) -> ThreadPosition {
        let Some(thread) = &event.content.thread else {
            return ThreadPosition::default();
        };
        let members: Vec<&Event> = earlier
            .iter()
            .map(|it| &**it)
            .filter(|it| thread_begun_by(it) == *thread)
            .collect();
        let mut references = Vec::new();
        let mut child = event;
        let mut before = &members[..];
        while references.len() < MAX_ANCESTORS
            && let Some(index) = self.parent_among(child, before)
        {
            child = before[index];
            before = &before[..index];
            references.insert(0, self.of(child.id));
        }
        references.insert(0, self.root_of(thread));
        references.dedup();
        ThreadPosition {
            references,
            topic: members
                .first()
                .map(|first| first.content.title().to_owned()),
        }
    }

    /// An event's parent is the one that it names or, since other protocols name none, the one
    /// before it.
    fn parent_among(self, event: &Event, members: &[&Event]) -> Option<usize> {
        let named = mail::head_of(event).and_then(|head| head.parent);
        named
            .and_then(|id| members.iter().rposition(|it| self.names(&id, it)))
            .or(members.len().checked_sub(1))
    }

    fn root_of(self, thread: &str) -> String {
        let bracketed = thread.strip_prefix('<').and_then(|id| id.strip_suffix('>'));
        if let Some(id) = bracketed
            && mail::is_plain_id(id)
        {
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
    use windrose_core::testing::event;

    use super::*;

    const IDS: MessageIds<'static> = MessageIds("lists.example.org");

    fn in_thread(thread: &str, text: &str) -> Arc<Event> {
        let mut event = event("help", text);
        event.content.thread = Some(thread.into());
        event.into()
    }

    #[test]
    fn a_reply_finds_its_thread_even_after_its_parent_is_trimmed() {
        let id = EventId::generate().to_string();
        for thread in [
            "alerts {a=\"ü\"}\r\n",
            "<first@mua.example>",
            "<not an id>",
            &id,
        ] {
            let references = IDS.position_of(&in_thread(thread, "hi"), &[]).references;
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
    fn references_are_the_parents_and_then_the_parent() {
        let root = Arc::new(event("help", "Out of toner\nagain"));
        let thread = root.id.to_string();
        let earlier = [
            root,
            in_thread(&thread, "Which?"),
            in_thread("other", "Lunch"),
        ];
        let references = vec![IDS.of(earlier[0].id), IDS.of(earlier[1].id)];
        let expected = ThreadPosition {
            references,
            topic: Some("Out of toner".into()),
        };
        assert_eq!(
            IDS.position_of(&in_thread(&thread, "Cyan"), &earlier),
            expected
        );
    }
}
