//! An entry as one kind of destination is given it. This is where the fallbacks are written.

use std::sync::Arc;

use crate::format::{fallback, files};
use crate::log::{Message, Reactions};
use crate::model::{Content, Cursor, Entry, Envelope, Event, EventId, EventKind, MessageChange};
use crate::policy::{Abilities, Support};

/// What an adapter needs to name the earlier messages that an event refers to.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Relations {
    /// The message that it answers, if its readers may see that.
    pub parent: Option<Parent>,
    /// The message that it corrects, deletes or reacts to. It is also given with a fallback.
    pub target: Option<Envelope>,
    /// With a reaction, those of everybody who is not at the destination, for a place in which the gateway speaks for
    /// all.
    pub all_reactions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Parent {
    pub envelope: Envelope,
    /// One short line, for readers whose programs know nothing of replies.
    pub quotation: String,
    /// Its `key`, by which a feed names it.
    pub key: Option<String>,
}

/// An event as it is to be shown.
#[derive(Debug, Clone)]
pub struct Rendition {
    /// It may have a correction's text, or be an ordinary message with a fallback's.
    pub event: Arc<Event>,
    /// The id of the entry whose text it has.
    pub version: EventId,
    pub relations: Option<Box<Relations>>,
}

impl Rendition {
    /// An event as it was accepted.
    pub fn verbatim(event: Arc<Event>) -> Self {
        Self {
            version: event.id,
            event,
            relations: None,
        }
    }

    /// A message with its newest text.
    pub(crate) fn as_it_stands(message: &Message) -> Self {
        Self {
            event: message.as_it_stands(),
            version: message.newest.event.id,
            relations: None,
        }
    }

    fn relations_mut(&mut self) -> &mut Relations {
        self.relations.get_or_insert_default()
    }

    pub(crate) fn set_target(&mut self, target: Envelope) {
        self.relations_mut().target = Some(target);
    }

    pub(crate) fn set_parent(&mut self, parent: &Message) {
        self.relations_mut().parent = Some(Parent {
            envelope: parent.envelope.clone(),
            quotation: fallback::quotation(&parent.newest.event),
            key: parent.first.event.content.key.clone(),
        });
    }

    /// Gathers the reactions up to a cursor, but for those that the destination shows already.
    pub(crate) fn set_all_reactions(
        &mut self,
        reactions: &Reactions,
        through: Cursor,
        came_from_there: impl Fn(&Event) -> bool,
    ) {
        let mut sets: Vec<(&Entry, &[String])> =
            reactions.sets_through(through).into_values().collect();
        sets.retain(|(entry, _)| !came_from_there(&entry.event));
        sets.sort_by_key(|(entry, _)| entry.cursor);
        let all = &mut self.relations_mut().all_reactions;
        for reaction in sets.into_iter().flat_map(|(_, set)| set) {
            if !all.contains(reaction) && all.len() < crate::ingest::MAX_REACTIONS {
                all.push(reaction.clone());
            }
        }
    }

    /// Takes out of a correction the files that its reader has had with an earlier version.
    pub(crate) fn leave_out_known_files(&mut self) {
        let target = self.relations.as_ref().and_then(|it| it.target.as_ref());
        if target.is_some_and(|message| !message.has_new_files_in(self.event.id)) {
            Arc::make_mut(&mut self.event).content.attachments.clear();
        }
    }

    /// The original is left out, since it has no URLs.
    fn write_file_lines(&mut self) {
        if self.event.content.attachments.is_empty() {
            return;
        }
        let content = &mut Arc::make_mut(&mut self.event).content;
        content.text = files::text_with_lines(content, |_| true);
        content.payload = None;
        content.jws = None;
    }

    /// Writes as text all that a destination has no form for.
    pub(crate) fn write_fallbacks(&mut self, abilities: Abilities) {
        if abilities.files == Support::Fallback {
            self.write_file_lines();
        }
        let event = &self.event;
        let mut lead = String::new();
        if let Some(change) = event.change()
            && abilities.support_for(change) == Support::Fallback
        {
            match change {
                MessageChange::Correction { .. } => lead.push_str(fallback::CORRECTED),
                MessageChange::Deletion(deleted) => {
                    lead = fallback::deletion(deleted.envelope.time, event.time)
                }
                MessageChange::Reaction { reactions, .. } => {
                    lead = format!("(reacted with {})", reactions.join(" "))
                }
            }
        }
        let is_plain_message = !lead.is_empty();
        let parent = self
            .relations
            .as_ref()
            .and_then(|relations| relations.parent.as_ref());
        if let Some(parent) = parent
            && abilities.replies == Support::Fallback
        {
            lead = format!("{}\n{lead}", parent.quotation);
        }
        let says_the_same = lead.is_empty();
        let writes_action = event.content.action && abilities.actions == Support::Fallback;
        if writes_action {
            lead.push_str(&fallback::action_prefix(event));
        }
        if lead.is_empty() {
            return;
        }

        let event = Arc::make_mut(&mut self.event);
        // An action's original is still true, and its own protocol is sent that.
        let original = event.content.payload.take().filter(|_| says_the_same);
        event.content = with_lead(&lead, &event.content, abilities.has_subjects);
        event.content.payload = original;
        event.content.action &= !writes_action;
        if is_plain_message {
            event.kind = EventKind::Message;
        }
    }
}

/// The original and the signature are left out, since they no longer say the same as the text.
fn with_lead(lead: &str, content: &Content, has_subjects: bool) -> Content {
    let (subject, rest) = if has_subjects {
        (content.subject.clone(), content.text.as_str().into())
    } else {
        (None, content.body())
    };
    Content {
        subject,
        text: format!("{lead}{rest}"),
        action: content.action,
        tags: content.tags.clone(),
        key: content.key.clone(),
        thread: content.thread.clone(),
        attachments: content.attachments.clone(),
        payload: None,
        jws: None,
    }
}
