//! Where a mail stands in its thread. It is worked out for each reader, since a subject is the
//! words of an earlier message.

use std::sync::Arc;

use windrose_core::delivery::Parcel;
use windrose_core::log::store::StoreError;
use windrose_core::model::{Event, EventId, MessageName, Target};

use crate::Service;
use crate::threads::{self, MessageIds};

/// Mail programs need only the root and the nearest few to find a mail's place.
const MAX_ANCESTORS: usize = 10;

#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct ThreadPosition {
    /// The references run from the root down to the parent.
    pub(super) references: Vec<String>,
    /// A mail that begins a thread cites its own original, and has no parent.
    pub(super) parent: Option<String>,
    /// This is the subject of the thread, if the reader may see it.
    pub(super) topic: Option<String>,
}

/// Finds the messages before one parcel that its reader may see.
struct Finder<'a> {
    service: &'a Service,
    to: &'a Target,
    parcel: &'a Parcel,
}

impl ThreadPosition {
    /// `cited` is the id that the event's original has in In-Reply-To, if it came as a mail.
    pub(super) async fn find(
        service: &Service,
        to: &Target,
        parcel: &Parcel,
        cited: Option<&str>,
    ) -> Result<Self, StoreError> {
        let ids = MessageIds(&service.settings.domain);
        let event = &parcel.event;
        let corrected = parcel.relations.as_ref().and_then(|it| it.target.as_ref());
        let parent = corrected.map(|message| message.id).or(event.reply_to);
        let root = event.content.thread.as_deref().map(|it| ids.root_of(it));
        if parent.is_none() && threads::begins_thread(event) {
            return Ok(Self {
                references: Vec::from_iter(root),
                ..Self::default()
            });
        }

        // The core gives no `reply_to` to a sender who may not read the parent.
        let nearest = match parent {
            Some(id) => Some(MessageName::Id(id)),
            None => cited.and_then(|id| ids.message_named(id)),
        };
        let finder = Finder {
            service,
            to,
            parcel,
        };
        let mut ancestors = finder.ancestors(nearest).await?;
        let unseen_parent = parent.filter(|_| ancestors.is_empty());
        if let Some(name) = root.as_deref().and_then(|id| ids.message_named(id))
            && !ancestors
                .last()
                .is_some_and(|oldest| is_named(oldest, &name))
            && let Some(first) = finder.find(&name).await?
            && ancestors.iter().all(|ancestor| ancestor.id != first.id)
        {
            ancestors.push(first);
        }
        Ok(Self::of(ids, event, unseen_parent, &ancestors))
    }

    /// `ancestors` are those that the reader may see, the nearest first.
    fn of(
        ids: MessageIds<'_>,
        event: &Event,
        unseen_parent: Option<EventId>,
        ancestors: &[Arc<Event>],
    ) -> Self {
        let mut references: Vec<String> = ancestors
            .iter()
            .rev()
            .map(|ancestor| ids.of_event(ancestor))
            .collect();
        references.extend(unseen_parent.map(|id| ids.of_same_kind(id, event)));
        if let Some(thread) = &event.content.thread {
            let root = ids.root_of(thread);
            let first = ids.event_in(&root);
            if first.is_none() || references.iter().all(|id| ids.event_in(id) != first) {
                references.insert(0, root);
            }
        }
        let subject = ancestors
            .iter()
            .find_map(|it| it.content.subject.as_deref());
        let topic = subject.or(ancestors.last().map(|oldest| oldest.content.title()));
        Self {
            parent: references.last().cloned(),
            references,
            topic: topic.map(str::to_owned),
        }
    }
}

impl Finder<'_> {
    /// Follows `reply_to` upwards, and ends before a message that cannot be shown.
    async fn ancestors(&self, nearest: Option<MessageName>) -> Result<Vec<Arc<Event>>, StoreError> {
        let mut ancestors = Vec::new();
        let mut next = nearest;
        while ancestors.len() < MAX_ANCESTORS
            && let Some(name) = next
            && let Some(ancestor) = self.find(&name).await?
        {
            next = ancestor.reply_to.map(MessageName::Id);
            ancestors.push(ancestor);
        }
        Ok(ancestors)
    }

    async fn find(&self, name: &MessageName) -> Result<Option<Arc<Event>>, StoreError> {
        let Parcel { event, cursor, .. } = self.parcel;
        let port = &self.service.port;
        let found = port
            .quotable_at(self.to, name, &event.channel, *cursor)
            .await?;
        Ok(found.filter(|earlier| shares_audience(event, earlier)))
    }
}

fn is_named(event: &Event, name: &MessageName) -> bool {
    match name {
        MessageName::Id(id) => event.id == *id,
        MessageName::Alias(alias) => event.origin.aliases.contains(alias),
    }
}

/// An answer repeats the mail's subject, so all who would get that answer must know it already.
fn shares_audience(event: &Event, earlier: &Event) -> bool {
    if event.is_broadcast() {
        return earlier.is_broadcast();
    }
    let sender = event.sender.party();
    let is_known_to_sender = !earlier.is_broadcast()
        && sender.is_some()
        && (earlier.recipient == sender || earlier.sender.party() == sender);
    is_known_to_sender || event.reply_to == Some(earlier.id)
}

#[cfg(test)]
mod tests {
    use windrose_core::testing::event;

    use super::*;

    const IDS: MessageIds<'static> = MessageIds("lists.example.org");

    fn in_thread(thread: &str, text: &str) -> Event {
        let mut event = event("help", text);
        event.content.thread = Some(thread.into());
        event
    }

    #[test]
    fn references_are_the_parents_and_then_the_parent() {
        let root = Arc::new(event("help", "Out of toner\nagain"));
        let thread = root.id.to_string();
        let ancestors = [Arc::new(in_thread(&thread, "Which?")), root];
        let expected = ThreadPosition {
            references: vec![IDS.of(ancestors[1].id), IDS.of(ancestors[0].id)],
            parent: Some(IDS.of(ancestors[0].id)),
            topic: Some("Out of toner".into()),
        };
        let reply = in_thread(&thread, "Cyan");
        assert_eq!(ThreadPosition::of(IDS, &reply, None, &ancestors), expected);
    }

    #[test]
    fn a_parent_that_cannot_be_shown_is_cited_and_gives_no_subject() {
        let parent = EventId::generate();
        let reply = in_thread("<first@mua.example>", "Cyan");
        let expected = ThreadPosition {
            references: vec!["first@mua.example".into(), IDS.of(parent)],
            parent: Some(IDS.of(parent)),
            topic: None,
        };
        assert_eq!(ThreadPosition::of(IDS, &reply, Some(parent), &[]), expected);
    }

    #[test]
    fn no_subject_passes_between_a_personal_and_those_who_have_not_seen_it() {
        let broadcast = event("help", "for all");
        let mut personal = event("help", "for bob");
        personal.recipient = "bob".parse().ok();
        assert!(!shares_audience(&broadcast, &personal));
        assert!(!shares_audience(&personal, &broadcast));
        personal.reply_to = Some(broadcast.id);
        assert!(shares_audience(&personal, &broadcast));
    }
}
