//! Making a window of the events that are due, each as its destination is to be given it.

use std::sync::Arc;

use super::DeliveryWorker;

use crate::delivery::layout::{Layout, Wording};
use crate::delivery::renderer::Renderer;
use crate::delivery::rendition::Rendition;
use crate::log::store::StoreError;
use crate::log::stored::PassReason;
use crate::model::{Cursor, Entry, Event, MessageChange, Name, Target};
use crate::monitoring::TemplateKind;
use crate::policy::{Abilities, Due, Interest};

/// An event that is ready to go.
pub(super) struct Outgoing {
    pub(super) entry: Entry,
    pub(super) interest: Option<Interest>,
    pub(super) rendition: Rendition,
    pub(super) wording: Wording,
    /// It has the text of the correction at this cursor, which then need not follow.
    pub(super) includes: Option<Cursor>,
}

impl Outgoing {
    pub(super) fn verbatim(Due { entry, interest }: Due) -> Self {
        Self {
            rendition: Rendition::verbatim(Arc::clone(&entry.event)),
            entry,
            interest,
            wording: Wording::Usual,
            includes: None,
        }
    }
}

enum Preparation {
    Send(Rendition, Wording, Option<Cursor>),
    Pass(PassReason),
}

impl DeliveryWorker {
    /// Prepares the first events that are due, and settles those that need not go.
    pub(super) async fn prepare(&mut self, due: Vec<Due>) -> Result<Vec<Outgoing>, StoreError> {
        let is_digest = self.period.is_some();
        let width = if is_digest {
            due.len()
        } else {
            self.state.width()
        };
        let setup = self.context.policy.setup();
        let mut window: Vec<Outgoing> = Vec::new();
        for due in due.into_iter().take(width) {
            let event = &due.entry.event;
            let named = [event.reply_to, event.change().map(MessageChange::target)];
            let follows_its_message = named != [None, None]
                && window
                    .iter()
                    .any(|earlier| named.contains(&Some(earlier.entry.event.message_id())));
            // Whether that message arrives, and under which id, is known only once the window has ended.
            if follows_its_message && !is_digest {
                break;
            }
            let is_included = event.change().is_some()
                && window.iter().any(|earlier| {
                    earlier.entry.event.id == event.message_id()
                        && earlier.includes >= Some(due.entry.cursor)
                });
            let preparation = if is_included {
                Preparation::Pass(PassReason::Handled)
            } else if self.context.is_plain(&setup, &due.entry)
                && !self.layout_for(&due).changes(event)
            {
                Preparation::Send(Rendition::verbatim(Arc::clone(event)), Wording::Usual, None)
            } else {
                self.prepare_one(&due).await?
            };
            match preparation {
                Preparation::Send(rendition, wording, includes) => window.push(Outgoing {
                    entry: due.entry,
                    interest: due.interest,
                    rendition,
                    wording,
                    includes,
                }),
                Preparation::Pass(reason) => self.state.settle(due.entry.cursor, reason),
            }
        }
        Ok(window)
    }

    pub(super) fn layout_for<'a>(&'a self, due: &'a Due) -> Layout<'a> {
        Layout::new(
            self.destination.leg.as_deref(),
            self.destination.flood_control_for(due),
        )
    }

    fn lay_out(&self, layout: Layout<'_>, event: &mut Arc<Event>, abilities: Abilities) -> Wording {
        let (wording, failure) = layout.apply(event, abilities, &self.context.policy.setup().pages);
        if let Some(leg) = self.destination.target.leg()
            && (failure.is_some() || wording == Wording::Templated)
        {
            let in_words =
                |failure| format!("the event {} went with its usual text: {failure}", event.id);
            let health = &self.destination.adapter.monitor.health;
            health.note_template(leg, TemplateKind::Text, failure.map(in_words));
        }
        wording
    }

    pub(super) fn link(&self) -> Option<&Name> {
        self.destination.leg.as_ref().map(|leg| &leg.link)
    }

    async fn prepare_one(&self, due: &Due) -> Result<Preparation, StoreError> {
        let entry = &due.entry;
        let log = &*self.context.log;
        let target = &self.destination.target;
        let conversation = match target {
            Target::Leg(_) => Arc::default(),
            Target::Endpoint(_) => self.context.conversations.around(log, entry),
        };
        let subscription = due.interest.as_ref().map(|interest| interest.subscription);
        let leg = self.destination.leg.as_deref();
        let file_reader = self.context.policy.read().file_reader_at(leg, subscription);
        let layout = self.layout_for(due);
        let renderer = Renderer {
            log,
            policy: &self.context.policy,
            file_reader,
            abilities: layout.restrict(self.abilities_for(entry)),
            link: self.link(),
            person: match target {
                Target::Leg(_) => None,
                Target::Endpoint(address) => Some(self.context.policy.read().person_at(address)),
            },
            may_quote: &|parent| self.context.policy.read().may_quote_at(target, parent),
        };
        if let Some(change) = entry.event.change()
            && let Some(reason) = self
                .reason_to_pass_change(due, change, renderer.abilities, &conversation)
                .await?
        {
            return Ok(Preparation::Pass(reason));
        }
        let mut wording = Wording::Usual;
        let lay_out =
            |event: &mut Arc<Event>| wording = self.lay_out(layout, event, renderer.abilities);
        let rendition = renderer.render_with(entry, &conversation, lay_out).await?;
        let mut includes = None;
        if rendition.version != entry.event.id
            && let Some(message) = conversation.message(log, entry).await?
            // A place that has the first text already may take this for a repeat.
            && !self.is_confirmed_by_link(&message.confirmed_by)
        {
            includes = Some(message.newest.cursor);
        }
        Ok(Preparation::Send(rendition, wording, includes))
    }

    /// In a place with a history, an author waits to see each version of their own message come back.
    fn abilities_for(&self, entry: &Entry) -> Abilities {
        let state = self.context.policy.read();
        let mut abilities = state.abilities_of(&self.destination.target);
        if let Target::Endpoint(address) = &self.destination.target
            && abilities.has_history
            && state.person_at(address) == entry.event.sender.address
        {
            abilities.takes_newest_text = false;
        }
        abilities
    }

    pub(super) fn is_confirmed_by_link(&self, links: &[Name]) -> bool {
        self.link().is_some_and(|link| links.contains(link))
    }
}
